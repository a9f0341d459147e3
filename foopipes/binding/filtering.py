"""Takes a binding's value through its filters."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from foopipes.binding.filters import Filter, NoMatchError, as_text, parse_filter
from foopipes.binding.scan import WrittenPath
from foopipes.core.errors import BindingError
from foopipes.core.numbers import canonical


class FilterChain:
    """A filter takes each member of a list that a path or an earlier filter has made, unless it takes whole lists."""

    def __init__(self, written: WrittenPath, *, singular: bool, optional: bool, in_key: bool) -> None:
        self._written, self._optional, self._in_key = written.text, optional, in_key
        self._may_find_nothing = optional or written.default is not None
        self._has_default = written.default is not None
        self._levels = 0 if singular else 1
        self._filters = [found for found in map(parse_filter, written.filters) if found.name != "raw"]
        self._steps: list[tuple[Callable[[Any], Any], int]] = []
        levels = self._levels
        for found in self._filters:
            self._steps.append((partial(self._convert, found), 0 if found.whole_list else levels))
            levels = 1 if found.whole_list else levels + 1

    def apply(self, value: Any) -> Any:
        return _through(value, self._steps)

    def typed(self, default: Any) -> Any:
        """A default is written as text. It gets the type of the filters' results, if it spells such a value."""
        steps = [(found.for_default, self._levels) for found in self._filters if found.for_default]
        try:
            typed = _through(default, steps)
        except ValueError:
            return None if self._optional and default == "" else default
        return canonical(typed) if self._in_key else typed

    def _convert(self, found: Filter, value: Any) -> Any:
        if value is None and not found.takes_null:
            if self._optional or (self._has_default and found is not self._filters[0]):
                return None
            raise BindingError(f"{self._written} is null; a ? before the first filter lets null pass")
        if self._optional and value == "" and not found.takes_empty:
            return None
        try:
            converted = found.apply(value)
        except ValueError as error:
            if self._may_find_nothing and isinstance(error, NoMatchError):
                return None
            raise BindingError(f"{self._written} cannot convert {as_text(value)[:80]!r}: {error}") from None
        return canonical(converted) if self._in_key else converted


def _through(value: Any, steps: Iterable[tuple[Callable[[Any], Any], int]]) -> Any:
    for convert, levels in steps:
        value = _mapped(convert, value, levels) if levels and type(value) is list else convert(value)
    return value


def _mapped(convert: Callable[[Any], Any], values: list[Any], levels: int) -> list[Any]:
    """`levels` is how many levels of lists may hold the values to convert."""
    return [
        _mapped(convert, value, levels - 1) if levels > 1 and type(value) is list else convert(value)
        for value in values
    ]
