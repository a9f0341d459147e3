"""Keeps the writes to each remote file in order, and combines those that queue up into one."""

import asyncio
import io
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import IO, Any, NamedTuple

from foopipes.core.batching import Batcher
from foopipes.core.errors import TaskError
from foopipes.core.limits import MAX_BODY_BYTES
from foopipes.formats import CsvWriter, gzip
from foopipes.remote.access import Access
from foopipes.remote.server import ChangedError, FileStatus

_LARGEST_BATCH = 4096
_HEADER_BYTES = 256 * 1024
_PIECE_BYTES = 30 * 1024
"""Every SFTP server takes this much in one request, which a crash cannot cut in two."""


class Replace(NamedTuple):
    content: bytes | IO[bytes] | None
    """None deletes."""


class Rewrite(NamedTuple):
    edit: Callable[[bytes], bytes]


class Append(NamedTuple):
    content: bytes | Sequence[Mapping[str, Any]]
    """A line, or the rows of a CSV file."""
    gzip: bool
    delimiter: str | None = None
    keep_formulas: bool = False


class Barrier(NamedTuple):
    """Changes nothing, and is done once the operations before it are."""


Operation = Replace | Rewrite | Append | Barrier


class Writer:
    def __init__(self, access: Access) -> None:
        self._access, self._server = access, access.server
        self._batchers: dict[str, Batcher[Operation]] = {}
        self._unfinished: Counter[str] = Counter()

    def submit(self, path: str, operation: Operation) -> asyncio.Future[None]:
        if path not in self._batchers:
            self._batchers[path] = Batcher(partial(self._write, path), _LARGEST_BATCH)
        self._unfinished[path] += 1
        future = self._batchers[path].submit(operation)
        future.add_done_callback(partial(self._release, path))
        return future

    async def caught_up(self, is_wanted: Callable[[str], bool]) -> None:
        """Returns once the writes to these files that have started have landed."""
        await asyncio.gather(*(self.submit(path, Barrier()) for path in list(self._batchers) if is_wanted(path)))

    async def caught_up_with(self, path: str) -> None:
        if path in self._batchers:
            await self.submit(path, Barrier())

    async def close(self) -> None:
        await asyncio.gather(*(batcher.abandon() for batcher in self._batchers.values()))
        self._batchers.clear()

    def _release(self, path: str, future: asyncio.Future[None]) -> None:
        if future.cancelled() and path in self._batchers and self._batchers[path].is_writing:
            self.submit(path, Barrier())  # its write may be under way, and the next must not overtake it
        self._unfinished[path] -= 1
        if not self._unfinished[path]:
            del self._unfinished[path]
            self._batchers.pop(path, None)

    async def _write(self, path: str, batch: list[Operation]) -> list[Exception | None]:
        outcomes: list[Exception | None] = []
        for _, alike in groupby(batch, _kind):
            together: list[Any] = list(alike)
            try:
                outcomes += await self._perform(path, together)
            except Exception as error:
                outcomes += [error] * len(together)
        return outcomes

    async def _perform(self, path: str, alike: list[Any]) -> Sequence[Exception | None]:
        match alike[0]:
            case Replace():
                return await self._replace_with_last(path, alike)
            case Rewrite(edit):
                content = await asyncio.to_thread(edit, await self._access.read_whole(path, MAX_BODY_BYTES) or b"")
                await self._replace(path, content)
            case Append():
                while True:
                    try:
                        return await self._access.call(partial(self._append, path, alike))
                    except ChangedError:  # another replica was first
                        continue
        return [None] * len(alike)

    async def _replace_with_last(self, path: str, replacements: list[Replace]) -> list[Exception | None]:
        """Only the last needs writing. If its run was cancelled, the one before takes its place."""
        count = len(replacements)
        while count and not await self._replace(path, replacements[count - 1].content):
            count -= 1
        withdrawn = TaskError(f"cannot write {path}: its content was closed")
        return [None if number < count else withdrawn for number in range(len(replacements))]

    async def _replace(self, path: str, content: bytes | IO[bytes] | None) -> bool:
        """False if the content was closed before it was written, as it is when its run is cancelled."""
        if content is None:
            await self._access.call(partial(self._server.delete, path))
            return True
        file = io.BytesIO(content) if isinstance(content, bytes) else content

        async def write() -> bool:
            try:
                file.seek(0)
                await self._server.write(path, file)
            except Exception:
                if file.closed:
                    return False
                raise
            return True

        return await self._access.call(write)

    async def _append(self, path: str, appends: list[Append]) -> list[Exception | None]:
        first, status = appends[0], await self._server.status(path)
        is_table = not isinstance(first.content, bytes)
        start = await self._part(path, status, 0, _HEADER_BYTES if is_table else len(gzip.SIGNATURE))
        if start and gzip.is_gzip(start) != first.gzip:
            fix = "not gzip data; leave out `compress`" if first.gzip else "gzip data; set `compress: gzip`"
            raise TaskError(f"cannot append to {path}: it is {fix}, or write to a new file")
        table = (
            CsvWriter(gzip.unpacked([start]) if start and first.gzip else [start], first.delimiter)
            if is_table
            else None
        )
        outcomes: list[Exception | None] = [None] * len(appends)
        pieces = [bytearray(b"" if await self._ends_with_whole_line(path, status, first.gzip) else b"\n")]
        for number, (content, _, _, keep_formulas) in enumerate(appends):
            try:
                if not isinstance(content, bytes):
                    assert table
                    content = table.lines(content, keep_formulas=keep_formulas)
            except TaskError as error:
                outcomes[number] = TaskError(f"cannot write {path}: {error}")
                continue
            if len(pieces[-1]) + len(content) > _PIECE_BYTES:
                pieces.append(bytearray())
            pieces[-1] += content
        pack = gzip.packed_lines if first.gzip else bytes
        await self._server.append(path, status, [pack(bytes(piece)) for piece in pieces if piece])
        return outcomes

    async def _ends_with_whole_line(self, path: str, status: FileStatus | None, is_gzip: bool) -> bool:
        if not (status and status.size):
            return True
        end = await self._part(path, status, max(0, status.size - len(gzip.LINE_BREAK)), len(gzip.LINE_BREAK))
        if not is_gzip or end == gzip.LINE_BREAK:
            return is_gzip or end.endswith((b"\r", b"\n"))
        unpacker, last = gzip.Gunzip(), b"\n"  # only a file that another program wrote last has to be read through
        for start in range(0, status.size, _HEADER_BYTES):
            for piece in unpacker.feed(await self._part(path, status, start, _HEADER_BYTES)):
                last = piece
        return last.endswith((b"\r", b"\n"))

    async def _part(self, path: str, status: FileStatus | None, start: int, most: int) -> bytes:
        size = min(most, status.size - start) if status else 0
        return await self._server.read(path, status, start, size) if status and size else b""


def _kind(operation: Operation) -> object:
    """Consecutive operations of one kind are combined. Each `Rewrite` is a kind of its own."""
    if isinstance(operation, Append):
        return isinstance(operation.content, bytes), operation.gzip
    return object() if isinstance(operation, Rewrite) else type(operation)
