"""The daemon's one line of file writes. Sharing it keeps their order, however a file is named and by which service."""

import asyncio
import errno
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec import Struct

from foopipes.api import Batcher, CsvWriter, Host, OutageError, Supervisor, TaskError, sync_path
from foopipes.connectors.file.appending import locked_for_append
from foopipes.connectors.file.durable import need_folder

_LARGEST_BATCH = 4096
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_PASSING = (errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ESTALE, errno.ETIMEDOUT)


def explain(error: OSError, action: str) -> TaskError:
    return TaskError(f"cannot {action}: {error.strerror or error}", transient=error.errno in _PASSING)


class Operation(Struct, kw_only=True, eq=False):
    future: asyncio.Future[None] | None = None
    finished: bool = False
    error: Exception | None = None
    check: Callable[[], None] | None = None
    """Blocks, and raises if the operation is not allowed. Checks that are equal are made once for each batch."""


class Append(Operation):
    path: str
    create_folders: bool
    content: bytes | Sequence[Mapping[str, Any]]
    """A line, or the rows of a CSV file."""
    gzip: bool
    delimiter: str | None = None
    keep_formulas: bool = False


class Change(Operation):
    target: Hashable
    """Of several changes in a row to one target, only the last needs to be made."""
    action: str
    apply: Callable[[], Path | None]
    """Blocks, and gives the folder that must be synced."""


class Barrier(Change):
    """It sees all the changes before it, even one that a later change would outdate."""


class Writer:
    def __init__(self, host: Host) -> None:
        self._supervisor = Supervisor(longest_wait=2)
        self._batcher = Batcher(self._write, _LARGEST_BATCH)
        self._last: asyncio.Future[None] | None = None

    @property
    def problem(self) -> str | None:
        return self._supervisor.problem

    def submit(self, operation: Operation, check: Callable[[], None] | None = None) -> asyncio.Future[None]:
        operation.check = check
        self._last = operation.future = future = self._batcher.submit(operation)
        return future

    async def caught_up(self) -> None:
        """Returns once every write that has started has landed."""
        if self._last and (not self._last.done() or self._last.cancelled()):
            await self.submit(Barrier(None, "wait", lambda: None))

    async def close(self) -> None:
        await self._batcher.abandon()

    async def _write(self, batch: list[Operation]) -> list[Exception | None]:
        async def attempt() -> None:
            """A full disk ends it. What it has not finished is tried again, in the same order."""
            if left := [each for each in batch if not each.finished and each.future and not each.future.cancelled()]:
                await asyncio.to_thread(_perform, left)

        await self._supervisor.retry_forever("", attempt)
        return [operation.error for operation in batch]


def _perform(operations: list[Operation]) -> None:
    by_check = defaultdict(list)
    for operation in operations:
        if operation.check:
            by_check[operation.check].append(operation)
    for check, checked in by_check.items():
        with _failing(checked, "check a file's name"):
            check()
    for _, run in itertools.groupby((each for each in operations if not each.finished), type):
        alike: list[Any] = list(run)
        if isinstance(alike[0], Append):
            _append_all(alike)
        else:
            _change_all(alike)


@contextmanager
def _failing(operations: Sequence[Operation], action: str) -> Iterator[None]:
    """A failure inside is that of these operations alone."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError):
            if error.errno in _DISK_FULL:
                raise OutageError(f"cannot {action}: the disk is full, and file writes wait for room") from None
            error = explain(error, action)
        for operation in operations:
            operation.error, operation.finished = error, True


def _finish(operations: Sequence[Operation]) -> None:
    for operation in operations:
        operation.finished = True


def _append_all(appends: list[Append]) -> None:
    real = {path: os.path.realpath(path) for path in {append.path for append in appends}}
    by_file = defaultdict(list)
    for append in appends:
        by_file[real[append.path]].append(append)
    for path, together in by_file.items():
        for _, run in itertools.groupby(together, lambda append: (type(append.content) is bytes, append.gzip)):
            alike = list(run)
            with _failing(alike, f"write {path}"):
                _append(Path(path), alike)
            _finish(alike)


def _append(path: Path, appends: list[Append]) -> None:
    need_folder(path.parent, create=appends[0].create_folders)
    with locked_for_append(path, is_gzip=appends[0].gzip) as file:
        lines, table = [], None
        for append in appends:
            if isinstance(append.content, bytes):
                lines.append(append.content)
                continue
            table = table or CsvWriter(file.chunks(), append.delimiter)
            try:
                lines.append(table.lines(append.content, keep_formulas=append.keep_formulas))
            except TaskError as error:
                append.error = TaskError(f"cannot write {path}: {error}")
        if content := b"".join(lines):
            file.append(content)


def _change_all(changes: list[Change]) -> None:
    by_target: dict[Hashable, list[Change]] = {}
    for change in changes:
        # Each target takes the place of its last change.
        by_target[change.target] = same = by_target.pop(change.target, [])
        same.append(change)
    unsynced: dict[Path | None, list[Change]] = defaultdict(list)
    try:
        for same in by_target.values():
            with _failing(same, same[-1].action):
                folder = _apply_newest(same)
                unsynced[folder] += same
    finally:
        for folder, made in unsynced.items():
            if folder:
                with _failing(made, f"write in {folder}"):
                    sync_path(folder)
            _finish(made)


def _apply_newest(changes: list[Change]) -> Path | None:
    """A run that is cancelled meanwhile closes its content, and the change before its own then counts."""
    for change in reversed(changes[1:]):
        try:
            return change.apply()
        except ValueError:
            if not (change.future and change.future.cancelled()):
                raise
    return changes[0].apply()
