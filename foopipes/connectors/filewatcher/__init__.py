"""The `filewatcher` service."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from foopipes.api import (
    ArgumentError,
    Duration,
    FolderName,
    FolderWatcher,
    FolderWatchers,
    Host,
    Outlet,
    Period,
    RemoteFiles,
    Store,
    Trigger,
    Versions,
    Watch,
    stable_id,
)
from foopipes.connectors.filewatcher.folder import LocalFolder
from foopipes.connectors.filewatcher.intake import Intake
from foopipes.connectors.filewatcher.ledger import Ledger
from foopipes.connectors.filewatcher.pattern import Pattern
from foopipes.connectors.filewatcher.remote import PollingWatch, RemoteFolder, while_leased
from foopipes.connectors.filewatcher.watched import WatchedFolder

log = logging.getLogger(__name__)

_STABLE_SECONDS, _STABLE_UPLOAD_SECONDS = 1.0, 10.0


class FileWatcher(Trigger, FolderWatcher, names="filewatcher"):
    """Triggers once for each finished file in a folder, also for those that came while the daemon was down.

    The data is `{path, name, size, sha256}`. `name` starts at the watched folder. `path` starts at the config's
    folder, or is absolute for a file outside it. `readfile: "#{path}"` reads it either way.

    ```yaml
    services:
      inbox: { type: filewatcher, path: inbox, pattern: "*.csv", archive: done }
    pipelines:
      - when: [inbox]
        from: [{ readfile: "#{path}", format: csv }]
        to: [{ file: orders.jsonl, append: true }]
    ```
    """

    path: FolderName
    """The folder to watch."""
    pattern: str = "*"
    """Which files count, in any letter case. `**/*.csv` looks in subfolders too. Hidden and temporary files count
    only if the pattern spells them out, as `*.tmp` does."""
    stable_for: Duration | None = None
    """How long a file must stay unchanged to count as finished: 1s, or 10s on SFTP, where an upload may stall."""
    archive: FolderName | None = None
    """A folder that the file moves to once all its runs have succeeded."""
    service: RemoteFiles | None = None
    """The `s3` or `sftp` service that `path` and `archive` are in. The data's `path` then starts at its folder."""
    interval: Period = 5.0
    """With `service`: how often to look."""

    _pattern: Pattern
    _folder: WatchedFolder
    _ledger: Ledger
    _outlet: Outlet | None = None
    _intake: Intake | None = None

    def prepare(self, folder: Path) -> None:
        self._pattern = Pattern(self.pattern)
        if self.archive is not None and (folder / self.archive).resolve() == (folder / self.path).resolve():
            raise ArgumentError("`archive` must be another folder than `path`", "archive")

    async def open(self, host: Host) -> None:
        archive = None if self.archive is None else host.folder / self.archive
        self._path = host.folder / self.path
        self._folder = (
            RemoteFolder(self.service, self.path, self._pattern, self.archive)
            if self.service
            else LocalFolder(self._path, self._pattern, archive, home=host.folder, skipped=host.data.path)
        )
        self._ledger = self._open_ledger(host)
        self._host, self._watchers = host, host.shared(FolderWatchers)

    def _open_ledger(self, host: Host) -> Ledger:
        """A folder on a server is every replica's, so what was taken from it is kept in `state`."""
        own = host.data.documents(f"filewatcher:{self.name}")
        if not self.service:
            return Ledger(lambda: own, self.name)
        owner = stable_id(self.name, self.service.locate(self._folder.message_path("")))
        return Ledger(lambda: host.state if isinstance(host.state, Store) else own, self.name, owner=owner)

    async def start(self, outlet: Outlet) -> None:
        earlier = self._watchers.get(self.name)
        if isinstance(earlier, FileWatcher) and earlier._ledger.owner == self._ledger.owner:
            self._ledger = earlier._ledger  # on a reload, the old watcher and the new one overlap for a while
        self._watchers[self.name], self._outlet = self, outlet
        if self.archive is not None:
            outlet.on_success(self._note_success)

    async def serve(self, outlet: Outlet) -> None:
        if self.service:
            await while_leased(outlet, partial(self._take, outlet, PollingWatch(self.interval, outlet.stopping)))
            return
        if not self._path.is_dir():
            log.warning("filewatcher %s: there is no folder %s yet", self.name, self._path)
        await self._take(outlet, Watch([self._path], recursive=self._pattern.recursive, until=outlet.stopping))

    async def _take(self, outlet: Outlet, watch: Watch) -> None:
        usual = _STABLE_UPLOAD_SECONDS if self.service and self.service.shows_uploads else _STABLE_SECONDS
        stable_for = usual if self.stable_for is None else self.stable_for
        self._intake = Intake(self._folder, watch, stable_for, self._ledger, outlet)
        await self._intake.serve()

    async def close(self) -> None:
        # In a batch job, replays and what an earlier start queued may end after `serve` has returned.
        is_cut_off = self.service and any(each and each.problem for each in (self.service, self._host.state))
        if self._intake and self._outlet and self._outlet.once and not is_cut_off:
            await self._intake.archive_finished()

    def sends_to(self, pipeline: str | None) -> bool:
        outlet = self._outlet
        return outlet is not None and not outlet.stopping.is_set() and pipeline in (None, *outlet.pipelines)

    async def versions_since(self, name: str, time: float) -> Versions:
        return await self._folder.versions_since(name, time)

    async def _note_success(self, data: Any, pipeline: str) -> None:
        match data:
            case {"name": str(name), "sha256": str(sha256)}:
                await self._ledger.note_success(name, sha256, pipeline)
                if self._intake:
                    self._intake.wake()
