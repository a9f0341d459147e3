"""What a run knows of the watched file that it is for, and what it may ask of that file's watcher."""

import os
import posixpath
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

from foopipes.core.event import event_of
from foopipes.core.files import Files
from foopipes.core.service import Host
from foopipes.core.task import RunContext


class WatchedVersion(NamedTuple):
    watcher: str
    name: str
    """From the watched folder."""
    sha256: str


class Versions(NamedTuple):
    """The SHA-256 of each file of one name that a watcher has taken, or will."""

    present: str | None
    archived: set[str]
    last_archived: str | None = None
    """Where the time of a move cannot be told, so that `archived` may lack it."""


class FolderWatcher(ABC):
    @abstractmethod
    def sends_to(self, pipeline: str | None) -> bool:
        """Whether a file that is saved now triggers this pipeline or, with None, any."""

    @abstractmethod
    async def versions_since(self, name: str, time: float) -> Versions: ...


class FolderWatchers(dict[str, FolderWatcher]):
    """Those that have started, by their names. The daemon's are `host.shared(FolderWatchers)`."""

    def __init__(self, host: Host) -> None:
        super().__init__()

    async def close(self) -> None:
        self.clear()


def triggering_file(run: RunContext) -> Path | None:
    """The file that a filewatcher started this run for. Data that only looks like a filewatcher's does not count."""
    own_files, event = run.host.own_files, event_of(run.message)
    folder = own_files and own_files.watched.get(run.message.envelope.trigger or "")
    name = event.get("name") if isinstance(event, dict) else None
    return folder / name if folder and isinstance(name, str) and _stays_inside(name) else None


def watched_version(run: RunContext, path: str) -> WatchedVersion | None:
    """The version of this file that the run's data describes, also if another pipeline has passed that data on."""
    own_files, event = run.host.own_files, event_of(run.message)
    if not (own_files and own_files.watched and isinstance(event, dict)):
        return None
    name, sha256, trigger = event.get("name"), event.get("sha256"), run.message.envelope.trigger
    if isinstance(name, str) and isinstance(sha256, str) and _stays_inside(name):
        real = os.path.realpath(run.host.folder / path)
        for watcher in sorted(own_files.watched, key=lambda watcher: watcher != trigger):
            if os.path.realpath(own_files.watched[watcher] / name) == real:
                return WatchedVersion(watcher, name, sha256)
    return None


def remote_file(run: RunContext, name: str, files: Files | None) -> tuple[Files, WatchedVersion] | None:
    """As `watched_version`, on another server. With no `files`, it can only be the file that triggered the run."""
    own_files, event = run.host.own_files, event_of(run.message)
    if not (own_files and own_files.watched_remotely and isinstance(event, dict)):
        return None
    inner, sha256, trigger = event.get("name"), event.get("sha256"), run.message.envelope.trigger
    if isinstance(inner, str) and isinstance(sha256, str) and _stays_inside(inner):
        for watcher in sorted(own_files.watched_remotely, key=lambda watcher: watcher != trigger):
            service, folder = own_files.watched_remotely[watcher]
            is_its_service = service is files or (files is None and watcher == trigger)
            if is_its_service and posixpath.normpath(name) == posixpath.normpath(posixpath.join(folder, inner)):
                return service, WatchedVersion(watcher, inner, sha256)
    return None


def _stays_inside(name: str) -> bool:
    """A replay may have changed the data."""
    return "\0" not in name and {"", ".."}.isdisjoint(name.split("/"))
