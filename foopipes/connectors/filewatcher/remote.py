"""A watched folder on another server, which is polled."""

import asyncio
import hashlib
import logging
import posixpath
import re
import zlib
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from foopipes.api import ChangedError, FileStatus, Outlet, RemoteFiles, TaskError, Versions, Watch, ends_before
from foopipes.connectors.filewatcher.pattern import Pattern
from foopipes.connectors.filewatcher.watched import Stamp, WatchedFolder, archived_stems

log = logging.getLogger(__name__)


class PollingWatch(Watch):
    def __init__(self, seconds: float, until: asyncio.Event) -> None:
        super().__init__([], until=until)
        self._seconds = seconds

    async def __aenter__(self) -> "PollingWatch":
        self.wake()
        return self

    async def __aexit__(self, *_: object) -> None:
        """There is no thread to end."""

    async def wait(self, timeout: float | None = None) -> bool:
        return await super().wait(self._seconds if timeout is None else timeout)


async def while_leased(outlet: Outlet, work: Callable[[], Awaitable[None]]) -> None:
    """Runs `work` while this replica holds the lease, since all see the folder. Returns once the daemon is stopping."""

    async def lead() -> None:
        while True:
            async with outlet.lease() as lease:
                if not lease or await ends_before(work(), lease.lost()):
                    return

    await ends_before(lead(), outlet.stopping.wait())


class RemoteFolder(WatchedFolder):
    def __init__(self, service: RemoteFiles, path: str, pattern: Pattern, archive: str | None) -> None:
        self.has_archive = archive is not None
        self._service, self._path, self._pattern, self._archive = service, path, pattern, archive
        self._warned: set[str] = set()
        self._listing_is_complete = False

    def message_path(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self._path, name))

    async def files(self) -> dict[str, Stamp]:
        found, problems, misnamed = {}, set(), set()
        skipped = None if self._archive is None else self._service.path_of(self._archive)
        folders: list[tuple[str, ...]] = [()]
        for above in folders:
            try:
                entries = await self._service.access.entries_if_present(self._on_server("/".join(above)))
            except TaskError as error:
                problems.add(str(error))
                continue
            if entries is None:  # it may only be unmounted, so its files are not taken to be gone
                problems.add(f"there is no folder {self._service.locate(self.message_path('/'.join(above)))}")
                continue
            for name, status in entries.items():
                relative = "/".join(parts := (*above, name))
                if not (self._pattern.takes_file(parts) if status else self._pattern.enters_folder(parts)):
                    continue
                if re.search("[\udc80-\udcff]", name):
                    location = self._service.locate(self.message_path(relative))
                    misnamed.add(f"{location!r} is left alone until it is given a name in UTF-8")
                elif status:
                    found[relative] = _stamp(status)
                elif self._on_server(relative) != skipped:
                    folders.append(parts)
        for problem in (problems | misnamed) - self._warned:
            log.warning("%s", problem)
        self._warned, self._listing_is_complete = problems | misnamed, not problems
        return found

    async def gone(self, names: Collection[str]) -> list[str]:
        return list(names) if self._listing_is_complete else []

    async def sha256(self, name: str, stamp: Stamp) -> str | None:
        status = await self._service.access.status(path := self._on_server(name))
        return await self._sha256(path, status) if status and _stamp(status) == stamp else None

    async def versions_since(self, name: str, since: float) -> Versions:
        access, present, archived, last = self._service.access, None, set(), None
        with suppress(TaskError):
            if self._pattern.takes_file(name.split("/")) and (status := await access.status(self._on_server(name))):
                present = await self._sha256(self._on_server(name), status)
            if self._archive is not None:
                folder, file = posixpath.split(self._in_archive(name))
                stem, suffix = posixpath.splitext(file)
                is_version = re.compile(rf"{re.escape(stem)}(\.\d{{8}}T\d{{6}}Z(-\d+)?)?{re.escape(suffix)}").fullmatch
                found = [(s.modified, n, s) for n, s in (await access.entries(folder)).items() if s and is_version(n)]
                if found:
                    modified, newest, status = max(found)
                    last = await self._sha256(posixpath.join(folder, newest), status)
                    if last and modified / 1e9 >= since - 1:  # servers give times in whole seconds
                        archived.add(last)
        return Versions(present, archived, last)

    async def move_to_archive(self, name: str, stamp: Stamp, sha256: str) -> bool:
        access, path, wanted = self._service.access, self._on_server(name), self._in_archive(name)
        held = posixpath.join(posixpath.dirname(wanted), self.name_in_transit(name, stamp, sha256))
        if (status := await access.status(path)) and _stamp(status) == stamp:
            if status.tag:  # the server itself checks the version
                return await self._move(path, wanted, only=status)
            await self._move(path, held, only=status)
        if not (moved := await access.status(held)):
            return False
        # On some servers a move sets the time.
        is_same = _stamp(moved) == stamp or (moved.size == stamp.size and await self._sha256(held, moved) == sha256)
        return await self._move(held, wanted if is_same else path) and is_same

    async def _move(self, path: str, wanted: str, *, only: FileStatus | None = None) -> bool:
        """Takes the first free name. False if the file has changed or gone."""
        server, (stem, suffix) = self._service.access.server, posixpath.splitext(wanted)
        target: str | None = None

        async def move() -> bool:
            nonlocal target
            status = await server.status(path)
            if not status or (only and status != only):
                return bool(target and await server.status(target))  # an outage may have hidden the move
            for each in archived_stems(stem):
                if not await server.status(each + suffix):
                    await server.move(path, status, target := each + suffix)
                    break
            return True

        with suppress(ChangedError):
            return await self._service.access.call(move)
        return False

    def _on_server(self, name: str) -> str:
        return self._service.path_of(self.message_path(name))

    def _in_archive(self, name: str) -> str:
        return self._service.path_of(posixpath.join(self._archive or "", name))

    async def _sha256(self, path: str, status: FileStatus) -> str | None:
        digest = hashlib.sha256()
        with suppress(ChangedError):
            async for chunk in self._service.access.read(path, status):
                digest.update(chunk)
            return digest.hexdigest()
        return None


def _stamp(status: FileStatus) -> Stamp:
    return Stamp(status.modified, status.modified, status.size, zlib.crc32(status.tag.encode()))
