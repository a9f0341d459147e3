"""`[namespace:]path`, as a binding or an argument reads it."""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Any, TypeVar

from msgspec import Struct

from foopipes.binding.letter_case import CaseMismatch, CaseWarning
from foopipes.binding.namespaces import ValueReader, fallback_root
from foopipes.binding.path import Path
from foopipes.core.bound import StoreRead
from foopipes.core.errors import ArgumentError, BindingError, TaskError
from foopipes.core.item import MISSING, Item
from foopipes.core.task import RunContext

T = TypeVar("T")

_CACHED_PATHS = 256
_SHOWN_FIELDS = 8


class Selector:
    """A path, and what it is followed from."""

    def __init__(
        self, root: ValueReader, path: Path, namespace: str | None, warning: CaseWarning | None = None
    ) -> None:
        self._root = root
        self._of_item = namespace is None
        self._warning = warning
        self.path = path
        self.namespace = namespace
        """What is written before its colon, if anything."""
        self.keys = tuple(key.name for key in path.keys)
        """The names and indexes that the path starts with."""
        self.singular = path.singular
        """Whether it can have one match at most."""
        self.find = path.find
        """The matches in any JSON value."""

    def check_readable(self, item: Item) -> None:
        """Fails if the data is bytes, unless the path finds something in the JSON that the item held before."""
        if type(item.data) is bytes and self._of_item and (not self.path.keys or self.path.start(item.json) is MISSING):
            raise TaskError("the data is bytes, which a path cannot read; parse it, or give the step before a `format`")

    def matches(self, item: Item, run: RunContext) -> Iterable[Any]:
        """Call it before the task's first `await`, while the store values that it may read are at hand."""
        matches = iter(self.find(self._root(item, run)))
        if (first := next(matches, MISSING)) is not MISSING:
            return chain((first,), matches)
        self.warn_of_letter_case(item, run)
        return ()

    def field_or(self, otherwise: ValueReader) -> ValueReader:
        """Most paths name a field that the data has. This reads that in one call, and `otherwise` does the rest."""
        if not (self._of_item and (names := self.path.field_names)):
            return otherwise

        def read(item: Item, run: RunContext) -> Any:
            value = item.data
            for name in names:
                if type(value) is not dict or name not in value:
                    return otherwise(item, run)
                value = value[name]
            return value

        return read

    @cached_property
    def match(self) -> ValueReader:
        """Gives the match of a singular selector, or `MISSING`."""
        return self.field_or(self._match)

    def _match(self, item: Item, run: RunContext) -> Any:
        if (match := self.path.start(self._root(item, run))) is MISSING:
            self.warn_of_letter_case(item, run)
        return match

    @cached_property
    def value(self) -> ValueReader:
        """For a binding: gives the value or `MISSING`, or for a path with a wildcard or filter the list of matches."""
        root, path, start = self._root, self.path, self.path.start
        if not self._of_item or not path.keys:
            if path.singular:
                return lambda item, run: start(root(item, run))
            return lambda item, run: list(path.find(root(item, run)))
        metadata = fallback_root(path)

        def one(item: Item, run: RunContext) -> Any:
            value = start(item.json)
            return start(metadata(item, run)) if value is MISSING else value

        def many(item: Item, run: RunContext) -> Any:
            return list(path.find(metadata(item, run) if start(item.json) is MISSING else item.json))

        return one if path.singular else many

    def case_mismatch(self, item: Item, run: RunContext) -> CaseMismatch | None:
        return self.path.case_mismatch(self._root(item, run))

    def fields_there(self, item: Item) -> str:
        """Lists the fields of a row that lacks the path's first name. They reveal a wrong header row or sheet."""
        row = item.json
        if not (self._of_item and item.place and self.keys and type(row) is dict) or self.keys[0] in row:
            return ""
        shown = ", ".join(repr(name[:40]) for name in islice(row, _SHOWN_FIELDS))
        return f"; there are {shown}" + (", …" if len(row) > _SHOWN_FIELDS else "")

    def warn_of_letter_case(self, item: Item, run: RunContext) -> None:
        """After a miss that is no failure: warns if the field exists in another letter case."""
        if self._warning and (mismatch := self.case_mismatch(item, run)):
            self._warning.give(mismatch, item, run)


class PathSource(Struct, frozen=True):
    selector: Selector
    """For a path that holds bindings, this one only shows its shape."""
    bound: Callable[[Item, RunContext], Selector] | None = None
    """Gives the selector for an item, where the path holds bindings."""
    reads: tuple[StoreRead, ...] = ()
    is_constant: bool = False
    """Whether it gives the same for every item."""

    def selector_for(self, item: Item, run: RunContext) -> Selector:
        return self.bound(item, run) if self.bound else self.selector

    def value_reader(self) -> ValueReader:
        if not (bound := self.bound):
            return self.selector.value
        return lambda item, run: bound(item, run).value(item, run)


def compiled_per_item(render: ValueReader, make: Callable[[str], T]) -> Callable[[Item, RunContext], T]:
    """For a path that holds bindings: `render` gives its text for an item, and `make` compiles that, with a cache."""
    cached = lru_cache(maxsize=_CACHED_PATHS)(make)

    def evaluate(item: Item, run: RunContext) -> T:
        try:
            return cached(render(item, run))
        except ArgumentError as error:
            raise BindingError(str(error)) from None

    return evaluate
