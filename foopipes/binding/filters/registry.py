"""How a filter is declared, and what a binding and an expression get from the declaration."""

import builtins
import inspect
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from decimal import Decimal
from functools import cache, cached_property, lru_cache
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from foopipes.binding.filters.arguments import check_arguments, parse_arguments
from foopipes.core.errors import ArgumentError
from foopipes.core.numbers import from_decimal
from foopipes.core.suggest import did_you_mean

Conversion = Callable[[Any], Any]
"""Raises `ValueError` for a value that does not convert."""
Maker = TypeVar("Maker", bound=Callable[..., Conversion])


class Declaration(Struct, frozen=True, dict=True):
    name: str
    make: Callable[..., Conversion]
    """Takes the arguments, and raises `ValueError` for bad ones. Its docstring is the filter's description."""
    example: tuple[Any, str]
    """A value, and the filter as it is written after it."""
    whole_list: bool = False
    """It takes the list of a path's matches, where other filters take each match."""
    takes_null: bool = False
    """It is given null too. With any other filter null fails, or stays null under `?`."""
    takes_empty: bool = False
    """It is given "" under `?` too. With any other filter that becomes null."""
    for_default: Conversion | None = None
    """Gives a binding's default, which is written as text, the type of this filter's results."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.make)

    def with_arguments(self, /, *args: Any, **keywords: Any) -> Conversion:
        check_arguments(self.name, self.signature, args, keywords)
        return self.make(*args, **keywords)


class Filter(Declaration, frozen=True):
    """A declaration with the arguments that one binding gives it."""

    apply: Conversion = lambda value: value

    def __call__(self, value: Any) -> Any:
        return self.apply(value)


DECLARED: dict[str, Declaration] = {}


def declare(name: str, example: tuple[Any, str], **traits: Any) -> Callable[[Maker], Maker]:
    def register(make: Maker) -> Maker:
        DECLARED[name] = Declaration(name, make, example, **traits)
        return make

    return register


@lru_cache(maxsize=256)
def parse_filter(written: str) -> Filter:
    """From `name` or `name(arguments)`. Raises `ArgumentError`."""
    name, bracket, rest = written.partition("(")
    if not (declared := DECLARED.get(name := name.strip())):
        raise ArgumentError(f"unknown filter {name!r}{did_you_mean(name, DECLARED)}")
    if bracket and not rest.endswith(")"):
        raise ArgumentError(f"the arguments of {name} do not end with ')'")
    try:
        args, keywords = parse_arguments(rest[:-1], declared.signature)
        apply = declared.with_arguments(*args, **keywords)
    except ValueError as error:
        raise ArgumentError(str(error)) from None
    return Filter(**asdict(declared), apply=apply)


@cache
def expression_functions() -> Mapping[str, Callable[..., Any]]:
    """Each filter whose name is free in an expression, as `name(value, arguments)`. They raise `ValueError`."""
    taken = {*vars(builtins), "json"}
    return {name: _as_function(declared) for name, declared in DECLARED.items() if name not in taken}


def _as_function(declared: Declaration) -> Callable[..., Any]:
    with_arguments = lru_cache(maxsize=256, typed=True)(declared.with_arguments)

    def function(value: Any, /, *args: Any, **keywords: Any) -> Any:
        try:
            if value is None and not declared.takes_null:
                raise ValueError("it is null")
            return with_arguments(*args, **keywords)(_as_data(value))
        except ValueError as error:
            raise ValueError(f"{declared.name}() cannot convert {value!r:.80}: {error}") from None

    function.__name__ = function.__qualname__ = declared.name
    return function


def _as_data(value: Any) -> Any:
    """Python has more types than a path can give."""
    if isinstance(value, Decimal):
        return from_decimal(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return [_as_data(member) for member in value]
    return value
