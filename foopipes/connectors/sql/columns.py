"""Tables and columns, and an item's value as one of a column's type. A value that would change is refused."""

import base64
import json
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct

from foopipes.api import TaskError, as_text, did_you_mean, dump_json, parse_filter, parse_json, to_decimal

Kind = Literal["integer", "decimal", "float", "boolean", "text", "json", "bytes", "date", "instant", "array", "other"]
"""The server reads the text of an `other`, such as a UUID."""

_to_int, _to_number, _to_bool, _to_instant = (parse_filter(name).apply for name in ("int", "number", "bool", "date"))
_NOT_FINITE = ("NaN", "Infinity", "-Infinity", "infinity", "-infinity")
_LETTERS = {"t": True, "y": True, "f": False, "n": False}
_HEX = re.compile(r"\\x(?:[0-9a-fA-F]{2})*+")
_BASE64_OBJECT = re.compile(r'\{"base64":"[\w+/=]*+"\}')
_MIDNIGHT = " 00:00:00"
_NEEDS_NO_CONVERSION: Mapping[Kind, type] = {"integer": int, "text": str, "boolean": bool}


class Column(Struct, frozen=True):
    name: str
    kind: Kind
    sql_type: str = ""
    places: int | None = None
    """How many decimals it holds, if that is limited."""
    is_required: bool = False
    """A new row must have a value for it."""
    member: "Column | None" = None
    """Of an array."""
    rounds_in_json: bool = False
    """MySQL keeps a number in a JSON document as a 64-bit integer or a double."""

    def convert(self, value: Any) -> Any:
        """Null, a bool, int, `Decimal`, float, text, bytes or list. Times are text, in UTC."""
        # A CSV file has no other way to say null. For JSON, `JsonReading` has decided.
        if value is None or (value == "" and self.kind not in ("text", "json")):
            return None
        try:
            return _CONVERSIONS[self.kind](value, self)
        except (ValueError, TaskError) as error:
            raise TaskError(f"{self.name} cannot take {as_text(value)[:80]!r}: {error}") from None

    def convert_all(self, values: Sequence[Any]) -> Sequence[Any]:
        types = set(map(type, values))
        if types == {_NEEDS_NO_CONVERSION.get(self.kind)}:
            return values
        takes_whole_numbers = self.kind in ("decimal", "float") and (self.places or 0) >= 0
        return list(map(Decimal if takes_whole_numbers and types == {int} else self.convert, values))


class Table(Struct, frozen=True, dict=True):
    sql_name: str
    """Quoted."""
    columns: Sequence[Column]
    unique: Sequence[frozenset[str]]
    """The columns of its primary key and of each unique index."""
    generated: frozenset[str] = frozenset()
    """The columns that the server numbers."""

    @cached_property
    def _by_name(self) -> Mapping[str, Column]:
        folded = [column.name.casefold() for column in self.columns]
        in_any_case = {
            name: column for name, column in zip(folded, self.columns, strict=True) if folded.count(name) == 1
        }
        return in_any_case | {column.name: column for column in self.columns}

    def column(self, field: str) -> Column:
        """In any letter case, unless two columns differ only in that."""
        if column := self._by_name.get(field) or self._by_name.get(field.casefold()):
            return column
        hint = did_you_mean(field, (column.name for column in self.columns))
        raise TaskError(f"the table {self.sql_name} has no column for the field {field!r}{hint}")


def instant_in_utc(value: Any) -> str:
    """As every server reads it in a session that is in UTC."""
    if type(value) is str and value.startswith("0000-00-00"):
        raise ValueError("it is MySQL's zero date; to read that as null, select nullif(column, 0)")
    return str(_to_instant(value)).removesuffix("Z").replace("T", " ")[: len("2000-01-01 00:00:00.000000")]


def bytes_in(value: Any) -> bytes | None:
    """Bytes stand in JSON as `{base64}`, which is also how a listener gives a file."""
    if type(value) is dict and type(value.get("base64")) is str:
        return base64.b64decode("".join(value["base64"].split()), validate=True)
    return None


def _decimal(value: Any, column: Column) -> Any:
    if value in _NOT_FINITE:
        return value
    number = to_decimal(value if type(value) is int else _to_number(value))
    if column.places is not None and _has_more_places(number, column.places):
        raise ValueError(f"it would be rounded to {column.places} decimals; for that, write |round({column.places})")
    return number


def _has_more_places(number: Decimal, places: int) -> bool:
    """Zeros at the end do not count."""
    _, digits, exponent = number.as_tuple()
    surplus = -int(exponent) - places
    return surplus > 0 and any(digits[-surplus:])


def _bytes(value: Any, _: Column) -> bytes:
    """In a CSV cell, PostgreSQL writes them in hex and `file` as JSON."""
    if type(value) is str and _HEX.fullmatch(value):
        return bytes.fromhex(value[2:])
    if type(value) is str and _BASE64_OBJECT.fullmatch(value):
        value = parse_json(value)
    return found if (found := bytes_in(value)) is not None else as_text(value).encode()


def _boolean(value: Any, _: Column) -> Any:
    if type(value) in (int, bool):  # to MySQL a boolean is a small integer
        return value
    return _LETTERS[letter] if (letter := as_text(value).lower()) in _LETTERS else _to_bool(value)


def _json(value: Any, column: Column) -> str:
    text = dump_json(value).decode()
    if column.rounds_in_json:
        json.loads(text, parse_int=_check_64_bits, parse_float=_check_double)
    return text


def _check_64_bits(digits: str) -> None:
    if not -(2**63) <= int(digits) < 2**64:
        _check_double(digits)


def _check_double(digits: str) -> None:
    if Decimal(digits) != Decimal(repr(float(digits))):
        raise ValueError(f"MySQL would round the number {digits[:40]} in it; make that a text")


def _date(value: Any, _: Column) -> str:
    if value in _NOT_FINITE:
        return str(value)
    if not (instant := instant_in_utc(value)).endswith(_MIDNIGHT):
        raise ValueError("it has a time of day; for its date, write |format(%Y-%m-%d)")
    return instant.removesuffix(_MIDNIGHT)


def _array(value: Any, column: Column) -> Any:
    assert column.member
    members = parse_json(value) if type(value) is str and value.lstrip().startswith("[") else value
    if type(members) is str:  # in the server's own syntax
        return members
    if type(members) is not list:
        raise ValueError("it is not a list")
    is_nested = column.member.kind != "json"
    return [_array(m, column) if type(m) is list and is_nested else column.member.convert(m) for m in members]


_CONVERSIONS: Mapping[Kind, Callable[[Any, Column], Any]] = {
    "integer": lambda value, _: int(value) if type(value) in (int, bool) else _to_int(value),
    "decimal": _decimal,
    "float": _decimal,
    "boolean": _boolean,
    "text": lambda value, _: as_text(value),
    "json": _json,
    "bytes": _bytes,
    "date": _date,
    "instant": lambda value, _: value if value in _NOT_FINITE else instant_in_utc(value),
    "array": _array,
    "other": lambda value, _: as_text(value),
}
