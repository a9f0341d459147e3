"""Which names a `filewatcher` takes."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from foopipes.api import ArgumentError

# What editors, browsers, uploaders and desktops call the files that they are still writing, or keep for themselves.
_TEMPORARY_STARTS = (".", "~$")
_TEMPORARY_ENDS = ("~", ".tmp", ".part", ".partial", ".filepart", ".crdownload", ".swp", "thumbs.db", "desktop.ini")


class Pattern:
    """A glob. Names are given as their parts, from the watched folder."""

    def __init__(self, written: str) -> None:
        self._globs = written.lower().replace("\\", "/").removeprefix("./").split("/")
        if not all(self._globs) or ".." in self._globs:
            raise ArgumentError(f"the pattern {written!r} must name files inside `path`, such as *.csv", "pattern")
        if self._globs[-1] == "**":
            self._globs.append("*")
        self.recursive = len(self._globs) > 1

    def takes_file(self, parts: Sequence[str]) -> bool:
        return len(self._globs) in self._positions_after(parts)

    def enters_folder(self, parts: Sequence[str]) -> bool:
        return any(position < len(self._globs) for position in self._positions_after(parts))

    def _positions_after(self, parts: Sequence[str]) -> set[int]:
        """Each number of globs that these parts can use up. There may be several, because of `**`."""
        positions = {0}
        for part in parts:
            positions = {after for position in positions for after in self._step(position, part.lower())}
        return positions

    def _step(self, position: int, part: str) -> list[int]:
        if position == len(self._globs):
            return []
        glob = self._globs[position]
        if glob == "**":
            return ([position] if _matches(part, "*") else []) + self._step(position + 1, part)
        return [position + 1] if _matches(part, glob) else []


def _matches(part: str, glob: str) -> bool:
    if part.startswith(_TEMPORARY_STARTS) and not glob.startswith(part[0]):
        return False
    if part.endswith(_TEMPORARY_ENDS) and not glob.endswith(_TEMPORARY_ENDS):
        return False
    return fnmatchcase(part, glob)
