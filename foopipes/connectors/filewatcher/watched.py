"""What a `filewatcher` needs of a folder, here or on another server."""

import itertools
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import NamedTuple, Self

from foopipes.api import Versions, clock, stable_id


class Stamp(NamedTuple):
    """It differs whenever anything was done to the file. Times are in nanoseconds."""

    modified: int
    changed: int
    size: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)


class WatchedFolder(ABC):
    """Names start at the folder. Calls raise `OSError` or `TaskError`."""

    has_archive: bool

    @abstractmethod
    def message_path(self, name: str) -> str:
        """The file's `path` in the message, which the log uses too."""

    @abstractmethod
    async def files(self) -> dict[str, Stamp]: ...

    @abstractmethod
    async def gone(self, names: Collection[str]) -> list[str]:
        """Which of these names, all missing from the last listing, are certain to have been removed."""

    @abstractmethod
    async def sha256(self, name: str, stamp: Stamp) -> str | None:
        """None if the file is no longer as stamped."""

    async def is_open_for_writing(self, name: str) -> bool:
        return False

    @abstractmethod
    async def versions_since(self, name: str, since: float) -> Versions: ...

    @abstractmethod
    async def move_to_archive(self, name: str, stamp: Stamp, sha256: str) -> bool:
        """False if the file is no longer as stamped. A newer version stays in the folder, or is put back.

        An upload may come just before the move, so the file is checked under its `name_in_transit`. Calling this again
        finishes a move that was cut short there.
        """

    def name_in_transit(self, name: str, stamp: Stamp, sha256: str) -> str:
        return f".{stable_id(self.message_path(name), stamp.modified, sha256)}.moving"


def archived_stems(stem: str) -> Iterator[str]:
    """The names to try in the archive, in order: the stem, then with the time added, then with a number too."""
    dated = f"{stem}.{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(clock.now()))}"
    return itertools.chain([stem, dated], (f"{dated}-{number}" for number in itertools.count(2)))
