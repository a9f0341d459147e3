"""Follows a file's name from one file to the next, through rotation and truncation. Every call blocks."""

import logging
import os
import re
import time
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace

from foopipes.connectors.tail.reader import FORMAT_VERSION, Lines, Position, Reader

log = logging.getLogger(__name__)

_LINGER_SECONDS = 5.0
_NUMBER = re.compile("[0-9]+")


class Follower:
    def __init__(self, path: Path, encoding: str) -> None:
        self.path = path
        self.position = Position(FORMAT_VERSION)
        """Just past the lines that `read` has returned."""
        self._encoding = encoding
        self._reader: Reader | None = None
        self._rotated: Reader | None = None
        """The previous file. It is read for a while longer, since writers change over at different moments."""
        self._linger_until = 0.0

    @property
    def look_again_in(self) -> float | None:
        return None if self._rotated is None else self._linger_until - time.monotonic()

    def first_position(self, *, at_end: bool) -> Position:
        with suppress(FileNotFoundError), closing(Reader(self.path, self._encoding)) as reader:
            if at_end:
                reader.go_to_last_line()
            return reader.position
        return Position(FORMAT_VERSION)

    def read(self) -> Lines | None:
        """The next lines, or None when there is nothing more for now. An empty list means to call again."""
        try:
            late = self._read_rotated()
            return self._read_current() if late is None else late
        except FileNotFoundError:  # Not there yet, or being rotated just now.
            return None

    def close(self) -> None:
        for reader in self._reader, self._rotated:
            if reader:
                reader.close()
        self._reader = self._rotated = None

    def _read_current(self) -> Lines | None:
        if self._reader and not self._reader.holds(self.position):
            self._reader.close()
            self._reader = None
        reader = self._reader = self._reader or self._reopen()
        lines = reader.read()
        if lines is None and (following := self._next_file(reader)):
            lines = self._read_rotated(finished=True)
            if lines is None:
                lines = reader.read(finished=True)
            if lines is None:
                self._reader, lines = Reader(following, self._encoding), []
                self._linger(reader)
        self.position = replace(self._reader.position, rotated=self.position.rotated)
        return lines

    def _read_rotated(self, *, finished: bool = False) -> Lines | None:
        if self.position.rotated and not (self._rotated or self._reader):  # after a restart
            self._linger(self._reopen_rotated(self.position.rotated))
        if not (reader := self._rotated):
            return None
        finished = finished or time.monotonic() >= self._linger_until
        lines = reader.read(finished=finished) if reader.holds(reader.position) else None
        self.position = replace(self.position, rotated=reader.position)
        if lines is None and finished:
            reader.close()
            self._rotated = None
        return lines

    def _linger(self, reader: Reader | None) -> None:
        if self._rotated:
            self._rotated.close()
        self._rotated, self._linger_until = reader, time.monotonic() + _LINGER_SECONDS
        self.position = replace(self.position, rotated=reader.position if reader else None)

    def _reopen_rotated(self, position: Position) -> Reader | None:
        same = [path for path, status in self._files_beside().items() if status.st_ino == position.inode]
        others = [path for path in same if path != self._real_path()]
        try:
            return self._open_at(position, [path for path in others if position.offset or self._rotation_suffix(path)])
        except PermissionError as error:
            log.warning("cannot look for late lines in %s: %s", error.filename, error.strerror)
            return None

    def _open_at(self, position: Position, candidates: list[Path]) -> Reader | None:
        """The first of these files that holds the position."""
        for path in candidates:
            reader = Reader(path, self._encoding)
            if reader.holds(position):
                reader.go_to(position.offset, in_long_line=position.in_long_line)
                return reader
            reader.close()
        return None

    def _reopen(self) -> Reader:
        """The file that holds the position, under whatever name, or else the oldest one that is newer."""
        position = self.position
        if position.inode is None:
            return Reader(self.path, self._encoding)
        files, real = self._files_beside(), self._real_path()
        same = [path for path, status in files.items() if status.st_ino == position.inode]
        copies = [path for path, status in files.items() if status.st_mtime_ns >= position.modified and position.offset]
        # With nothing read there is no mark, and any new file may have been given the inode.
        candidates = [path for path in same if position.offset or path == real or self._rotation_suffix(path)]
        candidates += sorted(filter(self._rotation_suffix, copies), key=lambda path: _age(path, files[path]))
        if reader := self._open_at(position, candidates):
            return reader
        # -1000 sorts before every counter in `_age`, so any file written after the last read counts.
        rotated = self._oldest_rotated(files, f"{real.suffix}.0", (position.modified + 1, -1000))
        reader = Reader(rotated or self.path, self._encoding)
        log.warning("%s was truncated or replaced; going on from the start of %s", self.path, rotated or "it")
        return reader

    def _next_file(self, reader: Reader) -> Path | None:
        """The file to go on with. Until the new file has content, writers may still be using the old one."""
        own, named = reader.status(), self.path.stat()
        if os.path.samestat(own, named):
            return None
        files = self._files_beside()
        for path, status in files.items():
            if os.path.samestat(own, status) and (suffix := self._rotation_suffix(path)):
                if rotated := self._oldest_rotated(files, suffix, _age(path, status)):
                    return rotated
                break
        return self.path if named.st_size else None

    def _oldest_rotated(self, files: dict[Path, os.stat_result], suffix: str, after: tuple[int, int]) -> Path | None:
        ages = {path: _age(path, status) for path, status in files.items() if self._rotation_suffix(path) == suffix}
        newer = [path for path, age in ages.items() if age > after and not self._was_read(files[path])]
        return min(newer, key=ages.__getitem__, default=None)

    def _was_read(self, status: os.stat_result) -> bool:
        """Late lines can make the previous file look newer than the one after it."""
        read, found = self.position.rotated, (status.st_ino, status.st_size, status.st_mtime_ns)
        return read is not None and (read.inode, read.offset, read.modified) == found

    def _rotation_suffix(self, path: Path) -> str | None:
        """What the rotated files of one series have in common: `.log.0` for `app.log.1` and `app.log.2`."""
        real = self._real_path()
        rest = path.name.removeprefix(real.stem)
        is_rotated = path != real and path.name.startswith(real.stem) and not rest[:1].isalnum()
        return _NUMBER.sub("0", rest) if is_rotated else None

    def _real_path(self) -> Path:
        return Path(os.path.realpath(self.path))

    def _files_beside(self) -> dict[Path, os.stat_result]:
        files = {}
        for entry in list(os.scandir(self._real_path().parent)):
            with suppress(FileNotFoundError):
                if entry.is_file(follow_symlinks=False):
                    files[Path(entry.path)] = entry.stat()
        return files


def _age(path: Path, status: os.stat_result) -> tuple[int, int]:
    """Sorts oldest first. Among files with one time, `app.log.2` is older than `app.log.1`."""
    counter = re.search(r"\.([0-9]{1,3})$", path.name)
    return status.st_mtime_ns, -int(counter[1]) if counter else 0
