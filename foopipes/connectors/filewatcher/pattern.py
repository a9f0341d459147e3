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
        return len(self._globs) in self._places_after(parts)

    def enters_folder(self, parts: Sequence[str]) -> bool:
        return any(place < len(self._globs) for place in self._places_after(parts))

    def _places_after(self, parts: Sequence[str]) -> set[int]:
        """How many of the globs these parts can use up."""
        places = {0}
        for part in parts:
            places = {after for place in places for after in self._step(place, part.lower())}
        return places

    def _step(self, place: int, part: str) -> list[int]:
        if place == len(self._globs):
            return []
        glob = self._globs[place]
        if glob == "**":
            return ([place] if _matches(part, "*") else []) + self._step(place + 1, part)
        return [place + 1] if _matches(part, glob) else []


def _matches(part: str, glob: str) -> bool:
    if part.startswith(_TEMPORARY_STARTS) and not glob.startswith(part[0]):
        return False
    if part.endswith(_TEMPORARY_ENDS) and not glob.endswith(_TEMPORARY_ENDS):
        return False
    return fnmatchcase(part, glob)
