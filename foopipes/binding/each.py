"""`#{each NAME in PATH}`, the key of a mapping that becomes a list."""

import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from foopipes.binding.scan import EACH, WrittenBinding, part_of, scan
from foopipes.binding.template import MUST_BE_CONSTANT, compile_binding
from foopipes.core.arguments import Namespaces, Variable, Written
from foopipes.core.bound import Bound, StoreRead
from foopipes.core.errors import ArgumentError, BindingError
from foopipes.core.item import Item
from foopipes.core.task import RunContext

T = TypeVar("T")

_HEAD = re.compile(r"\s*#\{\s*each\s+([^\W\d]\w*)(?:\s*,\s*([^\W\d]\w*))?\s+in\s")
_TAKEN_NAMES = ("obj", "metadata", "config", "run", "with")


def is_each(key: str) -> bool:
    return EACH.match(key.lstrip()) is not None


class Each:
    """Raises `ArgumentError`. `at_load` is true for an argument whose value must be known at load."""

    def __init__(self, written: Written, namespaces: Namespaces, *, at_load: bool) -> None:
        head = _HEAD.match(written.text)
        if not head:
            raise ArgumentError("write #{each NAME in PATH}, with a name of letters, digits and _")
        names = [name for name in head.groups() if name]
        for number, name in enumerate(names):
            if name in (*_TAKEN_NAMES, *names[:number]):
                raise ArgumentError(f"{name!r} already means something in an expression; choose another name")
        rest = part_of(written, head.end(), len(written.text.rstrip()))
        parts = scan(Written("#{" + rest.text, tuple((start + 2, end + 2) for start, end in rest.inert)))
        if len(parts) > 1 or not isinstance(path := parts[0], WrittenBinding):
            raise ArgumentError("nothing can stand beside #{each NAME in PATH} in a key")
        # A missing field gives no matches, as in `select`. A missing constant is a typo, and so an error.
        optional = path.optional or not rest.text.lstrip().startswith("config:")
        self._matches = compile_binding(replace(path, text=written.text.strip(), optional=optional), namespaces)
        if at_load and not self._matches.is_constant:
            raise ArgumentError(MUST_BE_CONSTANT)
        variables = {name: Variable(name, ContextVar(name), is_constant=at_load) for name in names}
        self._currents = [variable.current for variable in variables.values()]
        self.namespaces = replace(namespaces, variables={**namespaces.variables, **variables})
        """For the mapping's value, where NAME is the current match, and an optional second name its number from 1."""

    def map(self, function: Callable[[Item, RunContext], T], item: Item, run: RunContext) -> list[T]:
        """Calls `function` once for each match, with NAME set to that match."""
        matches = self._matches.value(item, run)
        results: list[T] = []
        tokens = [current.set(None) for current in self._currents]
        try:
            for match in matches if type(matches) is list else () if matches is None else (matches,):
                for current, value in zip(self._currents, (match, len(results) + 1), strict=False):
                    current.set(value)
                results.append(function(item, run))
        except BindingError as error:
            raise BindingError(f"{error} (in match {len(results) + 1} of {self._matches.written})") from None
        finally:
            for token in tokens:
                token.var.reset(token)
        return results

    def repeat(self, member: Any) -> Bound[list[Any]]:
        """`member` is a constant or a `Bound`."""
        bound = member if isinstance(member, Bound) else Bound(lambda _item, _run: member)
        return Bound(partial(self.map, bound.evaluate), (*self._matches.reads, *map(self._for_all, bound.reads)))

    def _for_all(self, read: StoreRead) -> StoreRead:
        def keys(item: Item, run: RunContext) -> Iterable[str]:
            return dict.fromkeys(key for of_match in self.map(read.keys, item, run) for key in of_match)

        return replace(read, keys=keys, repeated=True) if read.template.rest else read
