"""Copies for users' code to change, and what it gives back as plain JSON."""

import dataclasses
import math
from collections import deque
from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from datetime import date, time
from decimal import Decimal
from enum import Enum
from numbers import Integral
from pathlib import PurePath
from typing import Any
from uuid import UUID

from foopipes.binding.python.floats import loans
from foopipes.core.errors import TaskError
from foopipes.core.limits import MAX_BODY_BYTES, MAX_DEPTH, MAX_INTEGER_DIGITS
from foopipes.core.numbers import NUMBER_TYPES, Exact, from_decimal

_SCALARS = frozenset({str, int, float, bool, type(None), bytes})
_INTEGER_BOUND = 10**MAX_INTEGER_DIGITS
_BINARY = (bytes, bytearray, memoryview)


def copy_json(value: Any, objects: type[dict[str, Any]] = dict, plain_floats: bool = True) -> Any:
    """A deep copy, whose objects are of the given class. `to_json` gives its plain floats their digits back."""
    if type(value) in _SCALARS:
        return value
    if type(value) is Exact:
        return loans.lend(value) if plain_floats else value
    if isinstance(value, list | tuple):
        return [v if type(v) in _SCALARS else copy_json(v, objects, plain_floats) for v in value]
    copy = objects(value)
    for key, member in value.items():
        if type(member) not in _SCALARS:
            copy[key] = copy_json(member, objects, plain_floats)
    return copy


def to_data(value: Any, what: str = "the result") -> Any:
    """As `to_json`, but the whole value may be bytes."""
    if not isinstance(value, _BINARY):
        return to_json(value, what)
    if len(data := bytes(value)) > MAX_BODY_BYTES:
        raise TaskError(f"{what} is larger than the limit of {MAX_BODY_BYTES >> 20} MiB")
    return data


def to_json(value: Any, what: str = "the result") -> Any:
    """A JSON value that shares nothing with `value`. Raises `TaskError` where its meaning would change."""
    try:
        return _convert(value, MAX_DEPTH)
    except _NotJson as fault:
        steps = (f"[{step}]" if type(step) is int else f".{step}" for step in reversed(fault.path))
        place = f" at ${''.join(steps)[:200]}" if fault.path else ""
        raise TaskError(f"{what} is not JSON{place}: {fault}") from None
    except RecursionError:
        raise TaskError(f"{what} contains itself, or is nested deeper than the limit of {MAX_DEPTH} levels") from None


class _NotJson(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.path: list[str | int] = []


def _convert(value: Any, levels_left: int) -> Any:
    kind = type(value)
    if kind is str:
        return value if value.isascii() else _whole_text(value)
    if kind is int:
        if abs(value) >= _INTEGER_BOUND:
            raise _NotJson(f"an integer is longer than the limit of {MAX_INTEGER_DIGITS:,} digits")
        return value
    if kind is float or kind is Exact:
        if not math.isfinite(value):
            raise _NotJson(f"JSON has no {value}; use None")
        return loans.with_digits(value)
    if kind is bool or value is None:
        return value
    if isinstance(value, dict):
        return _object(value, levels_left)
    if isinstance(value, list | tuple):
        return _array(value, levels_left)
    return _convert(_simpler(value), levels_left)


def _object(value: dict[Any, Any], levels_left: int) -> dict[str, Any]:
    if not levels_left:
        raise RecursionError
    converted: dict[str, Any] = {}
    for key, member in list(value.items()):
        name = key if type(key) is str and key.isascii() else _key(key)
        if name in converted:
            raise _NotJson(f"two keys are both written {name!r}")
        try:
            converted[name] = _convert(member, levels_left - 1)
        except _NotJson as fault:
            fault.path.append(name)
            raise
    return converted


def _array(value: list[Any] | tuple[Any, ...], levels_left: int) -> list[Any]:
    if not levels_left:
        raise RecursionError
    converted: list[Any] = []
    try:
        for member in value:
            converted.append(_convert(member, levels_left - 1))
    except _NotJson as fault:
        fault.path.append(len(converted))
        raise
    return converted


def _key(key: Any) -> str:
    name = None if isinstance(key, tuple) else _convert(key, 1)
    if type(name) is str:
        return name
    if type(name) in NUMBER_TYPES:
        return str(name)
    raise _NotJson(f"a key must be text or a number, not {key!r:.60}")


def _whole_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise _NotJson(f"the text holds the lone surrogate {text[error.start]!a}") from None
    return text


def _simpler(value: Any) -> Any:
    match value:
        case Enum():
            return value.value
        case str():
            return str.__str__(value)
        case Integral():
            return int(value)
        case float():
            return float(value)
        case Decimal():
            return _exact_number(value)
        case date() | time():
            return value.isoformat()
        case UUID() | PurePath():
            return str(value)
        case Mapping():
            return dict(value)
        case KeysView() | ValuesView() | ItemsView() | deque() | range():
            return list(value)
        case set() | frozenset():
            raise _NotJson("a set has no order; use sorted()")
        case bytes() | bytearray() | memoryview():
            raise _NotJson("bytes cannot stand inside JSON; decode them, or use base64")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise _NotJson(f"JSON has no form for a value of type {type(value).__name__}")


def _exact_number(value: Decimal) -> int | float:
    try:
        return from_decimal(value)
    except ValueError:
        raise _NotJson(f"no number holds the Decimal {value!s:.60}; use str()") from None
