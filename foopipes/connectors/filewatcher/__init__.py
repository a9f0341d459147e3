"""The `filewatcher` service."""

import logging
from pathlib import Path

from foopipes.api import ArgumentError, Duration, FolderName, Host, Outlet, Trigger
from foopipes.connectors.filewatcher.folder import Folder
from foopipes.connectors.filewatcher.intake import Intake
from foopipes.connectors.filewatcher.pattern import Pattern

logger = logging.getLogger(__name__)


class FileWatcher(Trigger, names="filewatcher"):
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
    stable_for: Duration = 1.0
    """How long a file must stay unchanged to count as finished."""
    archive: FolderName | None = None
    """A folder that the file moves to once all its runs have succeeded."""

    _pattern: Pattern
    _host: Host

    def prepare(self, folder: Path) -> None:
        self._pattern = Pattern(self.pattern)
        if self.archive is not None and (folder / self.archive).resolve() == (folder / self.path).resolve():
            raise ArgumentError("`archive` must be another folder than `path`", "archive")

    async def open(self, host: Host) -> None:
        self._host = host

    async def serve(self, outlet: Outlet) -> None:
        host = self._host
        archive = None if self.archive is None else host.folder / self.archive
        folder = Folder(host.folder / self.path, self._pattern, archive, home=host.folder, skipped=host.data.path)
        if not folder.path.is_dir():
            logger.warning("filewatcher %s: there is no folder %s yet", self.name, folder.path)
        await Intake(folder, self.stable_for, host.data.documents(f"filewatcher:{self.name}"), outlet).serve()
