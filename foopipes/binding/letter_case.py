"""Points out a field that is missing but for its letter case."""

import logging
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from foopipes.core.item import Item
from foopipes.core.task import RunContext

log = logging.getLogger(__name__)


class CaseMismatch(NamedTuple):
    written: str
    found: str

    def __str__(self) -> str:
        return f"there is no field {self.written!r}, but there is {self.found!r}, which differs in letter case"


def case_mismatch(names: Iterable[str], values: Collection[Any], *, deep: bool) -> CaseMismatch | None:
    """A name that none of the objects among `values` has, and that one of them has in another letter case."""
    objects = list(_objects_in(values)) if deep else [value for value in values if type(value) is dict]
    for name in names:
        folded = name.casefold()
        for candidate in objects:
            # Optional fields are often missing, so one fast search first rules out any similar name.
            if folded not in "\0".join(candidate).casefold():
                continue
            found = next((field for field in candidate if field != name and field.casefold() == folded), None)
            if found is not None:
                if any(name in other for other in objects):
                    break
                return CaseMismatch(name, found)
    return None


def _objects_in(values: Iterable[Any]) -> Iterator[dict[str, Any]]:
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        if type(value) is dict:
            yield value
            waiting += value.values()
        elif type(value) is list:
            waiting += value


class CaseWarning:
    """For a place where a missing field is no failure. It warns once in the log, and once on each run's record."""

    def __init__(self, written: str, position: str) -> None:
        self._written, self._position = written, position
        self._is_logged = False

    def give(self, mismatch: CaseMismatch, item: Item, run: RunContext) -> None:
        if self in run.cache or mismatch.found in self._written:  # as in #{id:-#{ID}}, which takes either
            return
        run.cache[self] = True
        message, position = f"{self._written} finds nothing: {mismatch}", run.position(self._position, item)
        run.report("warning", "LetterCase", message, position)
        if not self._is_logged:
            self._is_logged = True
            log.warning("%s (%s)", message, position)
