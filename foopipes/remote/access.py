"""A file server whose calls wait through an outage, a few at a time."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from typing import TypeVar

from foopipes.core.errors import OutageError, TaskError
from foopipes.core.limits import MIB
from foopipes.core.supervisor import Supervisor
from foopipes.remote.server import ChangedError, FileServer, FileStatus

T = TypeVar("T")

_AT_ONCE = 16
_RANGE_BYTES = 4 * MIB
_CHUNK_BYTES = 256 * 1024


class Access:
    def __init__(self, server: FileServer, title: str) -> None:
        self.server = server
        self._title = title
        self._supervisor = Supervisor(title, longest_wait=5)
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._probe = self._start_probe()

    @property
    def problem(self) -> str | None:
        return self._supervisor.problem or (None if self._probe.done() else f"connecting to {self._title}")

    async def call(self, work: Callable[[], Awaitable[T]]) -> T:
        """Retries `work` through an outage. All callers wait for one probe, so that the server is not flooded."""

        async def attempt() -> T:
            async with self._slots:
                while not self._probe.done():
                    await asyncio.wait([self._probe])
                try:
                    return await work()
                except OutageError:
                    if self._probe.done():
                        self._probe = self._start_probe()
                    raise

        return await self._supervisor.retry_forever("", attempt)

    async def status(self, path: str) -> FileStatus | None:
        return await self.call(partial(self.server.status, path))

    async def entries(self, folder: str) -> dict[str, FileStatus | None]:
        return await self.entries_if_present(folder) or {}

    async def entries_if_present(self, folder: str) -> dict[str, FileStatus | None] | None:
        async def entries() -> dict[str, FileStatus | None] | None:
            try:
                return {name: status async for name, status in self.server.entries(folder)}
            except FileNotFoundError:
                return None

        return await self.call(entries)

    async def read(self, path: str, status: FileStatus) -> AsyncGenerator[bytes, None]:
        """Reads in ranges, so that a slow reader holds no connection, and reading resumes after an outage."""
        for start in range(0, status.size, _RANGE_BYTES):
            size = min(_RANGE_BYTES, status.size - start)
            content = await self.call(partial(self.server.read, path, status, start, size))
            if len(content) != size:
                raise ChangedError(f"{path} was cut short while it was being read", transient=True)
            for offset in range(0, size, _CHUNK_BYTES):
                yield content[offset : offset + _CHUNK_BYTES]

    async def read_whole(self, path: str, most: int) -> bytes | None:
        while status := await self.status(path):
            if status.size > most:
                raise TaskError(f"{path} is larger than the limit of {most // MIB} MiB")
            try:
                return b"".join([chunk async for chunk in self.read(path, status)])
            except ChangedError:
                continue
        return None

    async def close(self) -> None:
        await self._supervisor.close()
        await self.server.close()

    def _start_probe(self) -> asyncio.Task[None]:
        return self._supervisor.spawn(self._supervisor.retry_forever("be used", self.server.check, on=Exception))
