"""Which files a config was read from, and whether they have changed since."""

import asyncio
import glob
import os
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from msgspec import Struct

Stamp = tuple[int, int, int] | None

# A config that is refused for a missing module or plugin is read again when one appears.
CODE_PATTERNS = ("modules/*.*", "plugins/*.py")


def stamp(file: Path) -> Stamp:
    """Follows links, so that it also changes when one is pointed elsewhere."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def matching_files(folder: Path, pattern: str) -> list[Path]:
    names = sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207 - it takes absolute patterns too
    return [
        folder / name for name in names if (folder / name).is_file() and not name.endswith((".test.yml", ".test.yaml"))
    ]


class Footprint(Struct, frozen=True):
    folder: Path
    patterns: tuple[str, ...]
    stamps: dict[Path, Stamp]
    """Each taken before its file was read."""

    def now(self, more: Iterable[Path] = ()) -> "Footprint":
        matches = (file for pattern in self.patterns for file in matching_files(self.folder, pattern))
        return Footprint(self.folder, self.patterns, {file: stamp(file) for file in (*self.stamps, *matches, *more)})

    def joined(self, other: "Footprint") -> "Footprint":
        patterns = tuple(dict.fromkeys((*self.patterns, *other.patterns)))
        return Footprint(self.folder, patterns, {**self.stamps, **other.stamps})

    def has_changed(self) -> bool:
        return self.now() != self

    async def until_stable(self, seconds: float) -> None:
        seen = None
        while seen != (seen := self.now()):
            await asyncio.sleep(seconds)

    def folders(self) -> set[Path]:
        """The paths to watch. A file among them means its folder, and the folder of its target if it is a link."""
        watched = set(self.stamps)
        for pattern in self.patterns:
            parts = Path(pattern).parent.parts
            fixed = self.folder.joinpath(*takewhile(lambda part: not glob.has_magic(part), parts))
            watched.add(fixed)
            if glob.has_magic(os.sep.join(parts)):  # noqa: PTH118
                watched.update(Path(name) for name, _, _ in os.walk(fixed) if "/." not in name[len(str(fixed)) :])
        return watched
