"""The parts that paths and bindings are made of."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from foopipes.core.item import MISSING

# Letters, digits, `_-@#:$` and all beyond ASCII. Listed that way, each pattern with it takes 3 ms to compile.
NAME = r"[^\x00-\x22%-,./;-?\[-^`{-\x7f]+"
QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
PYTHON_STRING = "|".join(rf"{quote}(?:\\.|[^\\])*?{quote}" for quote in ('"{3}', "'{3}", '"', "'"))

Expand = Callable[[Any, Any], Iterable[Any]]
"""From a value and the root to what one segment selects."""


class Key(Struct, frozen=True):
    """A segment that selects one value at most."""

    name: str | int
    any_case: bool = False

    def get(self, value: Any) -> Any:
        name = self.name
        if isinstance(name, int):
            return value[name] if type(value) is list and -len(value) <= name < len(value) else MISSING
        if isinstance(value, dict):
            found = value.get(name, MISSING)
            if found is MISSING and self.any_case:
                return next((v for k, v in value.items() if k.lower() == name.lower()), MISSING)
            return found
        return value if name == "#text" and type(value) is str else MISSING


def fill(skeleton: str, values: Iterable[str]) -> str:
    """Puts the values in the places of the NULs."""
    first, *rest = skeleton.split("\0")
    return first + "".join(value + written for value, written in zip(values, rest, strict=True))
