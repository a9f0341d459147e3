"""The CSV files and workbooks that hold all the rows of one run."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import Self
from weakref import WeakSet, WeakValueDictionary

from foopipes.api import Files, FinalWork, Host, RunContext, TaskError, clock, dump_json, parse_json
from foopipes.tasks.files.spool import Spool
from foopipes.tasks.files.tables import TABLES, Rows, Style

_FILES_AT_ONCE = 32
_MOST_CHECKED = 20_000


class _RunExports:
    """What the exports of a run and of the pipelines that it calls have in common."""

    def __init__(self, run: RunContext) -> None:
        self.origin = run.record.pipeline, run.message.time
        """The same for a run and for the replays of its items."""
        self.folder = str(run.host.data.path) if run.host.data.path.is_dir() else None
        self.services: dict[str, Files] = {}
        self.checked: dict[tuple[str, type, str, Style], tuple[str, bytes]] = {}
        self.styles: dict[str, Style] = {}
        self.begun: set[str] = set()
        """Files that had to be written before the run's end. Later rows are added to them."""


class _DaemonExports:
    def __init__(self, host: Host) -> None:
        self.unwritten: WeakSet[Export] = WeakSet()
        self.locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def close(self) -> None:
        self.unwritten.clear()


class Export(FinalWork):
    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._of_run: _RunExports = run.cache.get(_RunExports) or run.cache.setdefault(_RunExports, _RunExports(run))
        self._of_daemon = run.host.shared(_DaemonExports)
        self._spool = Spool(self._of_run.folder)
        resume = run.message.envelope.resume
        self._is_item_replay = bool(resume and resume.steps)
        if not self._is_item_replay:
            self._of_daemon.unwritten.add(self)

    def add(self, files: Files, name: str, style: Style, sheet: str | None, rows: Rows) -> None:
        """Checks the name and the rows now, so that a fault fails this item and not the whole run at its end."""
        key = name, type(name), files.name, style
        checked = self._of_run.checked
        file, label = checked.get(key) or checked.setdefault(key, self._check(files, name, style))
        self._spool.add(file, label, TABLES[style.format].spooled(sheet, rows))

    def _check(self, files: Files, name: str, style: Style) -> tuple[str, bytes]:
        """Returns the file's identity, and the label that tells `_write` its service, name and style."""
        files.check_replacing(name)
        of_run, file, kind = self._of_run, files.identity(name), style._replace(delimiter=None)
        if len(of_run.checked) >= _MOST_CHECKED:
            of_run.checked.clear()
            of_run.styles.clear()
        if of_run.styles.setdefault(file, kind) != kind:
            raise TaskError(f"this run has already written {name} with another `format`, `formulas` or `compress`")
        of_run.services[files.name] = files
        return file, dump_json([files.name, str(name), list(style)])

    def take_over(self, called: Self) -> None:
        for file, label in called._spool.files():
            for chunk in called._spool.chunks(file):
                self._spool.add(file, label, chunk)

    async def finish(self, *, last: bool) -> None:
        if self._is_item_replay and any(e._of_run.origin == self._of_run.origin for e in self._of_daemon.unwritten):
            raise TaskError("the run that set this item aside has not written its file yet; replay it after that")
        files = self._spool.files()
        while some := list(islice(files, _FILES_AT_ONCE)):
            for failure in await asyncio.gather(*(self._write(*one, last) for one in some), return_exceptions=True):
                if failure:
                    raise failure

    def discard(self) -> None:
        self._of_daemon.unwritten.discard(self)
        self._spool.clear()

    async def _write(self, file: str, label: bytes, last: bool) -> None:
        service, name, values = parse_json(label)
        files, style, begun = self._of_run.services[service], Style(*values), self._of_run.begun
        chunks, in_order = partial(self._spool.chunks, file), partial(self._in_order, file)
        table = TABLES[style.format](files, name, style, self._of_run.folder, chunks, in_order)
        is_one_of_several = self._is_item_replay or not last
        async with self._of_daemon.locks.setdefault(file, asyncio.Lock()) if is_one_of_several else nullcontext():
            try:
                if file in begun or (self._is_item_replay and not await self._is_from_earlier_run(files, name)):
                    await table.extend()
                else:
                    await table.replace()
            except OSError as error:
                raise TaskError(f"cannot put {file} together in the data folder: {error.strerror}") from None
            if not last:
                begun.add(file)

    async def _is_from_earlier_run(self, files: Files, name: str) -> bool:
        """Whether the file is older than the message, which means that the replayed item's run wrote no row there."""
        age = clock.now() - self._run.message.time
        return age > 0 and not await files.was_written_within(name, age)

    async def _in_order(self, file: str, write: Callable[[], asyncio.Future[None]]) -> None:
        """A replayed item is left out of the order of writes, or it would make another run's file look outdated."""
        await (write() if self._is_item_replay else self._run.write_in_order(file, write))
