"""Numbers that keep their digits. A decimal is a plain float where that writes the same text, and otherwise `Exact`."""

import math
import re
from collections.abc import Iterable, Iterator
from decimal import MAX_EMAX, MIN_EMIN, ROUND_HALF_UP, Context, Decimal, InvalidOperation
from functools import reduce
from typing import Any, cast

import msgspec

from foopipes.core.limits import MAX_INTEGER_DIGITS

_NUMBER = re.compile(r"([+-]?)(?=\.?[0-9])([0-9]*+)(\.[0-9]*+)?([eE][+-]?[0-9]++)?")
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?")
_CONTEXT = Context(prec=2 * MAX_INTEGER_DIGITS, rounding=ROUND_HALF_UP, Emin=MIN_EMIN, Emax=MAX_EMAX)
_MOST_LEADING_ZEROS = 30
_LARGEST_SAFE_INTEGER = 2**53
_CACHED_NUMBERS = 2048
_LONGEST_CACHED = 32
_encode_plain = msgspec.json.Encoder().encode


class Exact(float):
    """A float that keeps the JSON `text` that it was read from. To operators, `str` and `repr` it is any float."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> "Exact":
        number = float.__new__(cls, text)
        # Code that rebuilds a value, as `statistics` does, calls its type with whatever `float` takes.
        number.text = text if type(text) is str and _JSON_NUMBER.fullmatch(text) else float.__repr__(number)
        return number

    def __reduce__(self) -> tuple[Any, ...]:
        return Exact, (self.text,)


# Users' code is promised floats, and its errors should speak of those.
Exact.__name__ = "float"

NUMBER_TYPES = frozenset({int, float, Exact})
"""For `type(value) in NUMBER_TYPES`, which unlike `isinstance` leaves out booleans."""


class _Floats(dict[str, float]):
    """Amounts repeat, and one that is found here costs the decoder no call into Python."""

    def __missing__(self, text: str) -> float:
        number = float(text)
        if math.isinf(number):
            raise ValueError("a number is out of range")
        if _encode_plain(number).decode() != text:
            number = float.__new__(Exact, number)  # the text needs no check
            number.text = text
        if len(text) <= _LONGEST_CACHED:
            if len(self) >= _CACHED_NUMBERS:
                self.clear()
            self[text] = number
        return number


float_from_json = _Floats().__getitem__
"""The float for a number in JSON's syntax. Raises `ValueError` for one that is too large."""


def number_from_text(text: str) -> int | float | None:
    """The number that a text spells, with a point for decimals. None if it spells none, or one that is too large."""
    if not (match := _NUMBER.fullmatch(text.strip())):
        return None
    sign, whole, fraction, exponent = match.groups("")
    if not fraction and not exponent:
        return int(sign + whole) if len(whole) <= MAX_INTEGER_DIGITS else None
    try:
        return float_from_json(
            f"{sign.strip('+')}{whole.lstrip('0') or 0}{fraction.ljust(2, '0') if fraction else ''}{exponent}"
        )
    except ValueError:
        return None


def to_decimal(number: int | float) -> Decimal:
    """The exact value. A plain float is taken at its shortest spelling, so 0.1 is a tenth."""
    if isinstance(number, int):
        return Decimal(number, _CONTEXT)
    try:
        return Decimal(number.text if type(number) is Exact else float.__repr__(number), _CONTEXT)
    except InvalidOperation:  # an exponent of some twenty digits, which makes it zero or all but
        return Decimal(f"{cast(Exact, number).text.lower().partition('e')[0]}e{MIN_EMIN // 2}")


def from_decimal(value: Decimal) -> int | float:
    """An integer if it has no decimal places, or else a float that keeps them. Raises `ValueError` if out of range."""
    # The usual case. It also spares the task a decimal context of its own, which would keep it from running more jobs.
    if value and "." in (text := _CONTEXT.to_sci_string(value)) and "E" not in text and len(text) <= _LONGEST_CACHED:
        return float_from_json(text)
    if not value.is_finite() or (value and value.adjusted() >= MAX_INTEGER_DIGITS):
        raise ValueError("a number is out of range")
    if int(value.as_tuple().exponent) >= 0:
        return int(value)
    value = value or value.copy_abs()  # nobody wants -0.00
    return float_from_json(format(value, "f" if value.adjusted() >= -_MOST_LEADING_ZEROS else "e"))


def round_half_away(number: int | float, places: int = 0) -> Decimal:
    """With exactly so many decimal places; a half goes away from zero. Raises `ValueError` if out of range."""
    try:
        rounded = _CONTEXT.quantize(to_decimal(number), Decimal((0, (1,), -places)))
    except ArithmeticError:
        raise ValueError("a number is out of range") from None
    return rounded or rounded.copy_abs()


def exact_sum(numbers: Iterable[int | float]) -> int | float:
    return from_decimal(reduce(_CONTEXT.add, map(to_decimal, numbers), to_decimal(0)))


def compare_numbers(a: int | float, b: int | float) -> int:
    """Negative, zero or positive, by exact value."""
    x: Any = a
    y: Any = b
    # Rounding keeps the order of numbers, so only a tie or a large integer needs a closer look.
    if (type(a) is not type(b) or type(a) is Exact) and (a == b or abs(a) >= _LARGEST_SAFE_INTEGER):
        x, y = to_decimal(a), to_decimal(b)
    return 1 if x > y else -1 if x < y else 0


def same_value(a: Any, b: Any) -> bool:
    """As `==` for JSON values, with numbers at their exact values."""
    if type(a) in NUMBER_TYPES and type(b) in NUMBER_TYPES:
        return not compare_numbers(a, b)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same_value(member, b[name]) for name, member in a.items())
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same_value, a, b))
    return bool(a == b)


def exact_numbers(value: Any) -> Iterator[Exact]:
    """Those at any depth of a JSON value, whose digits the standard library's `json` would not write."""
    waiting = [value]
    while waiting:
        if type(value := waiting.pop()) is Exact:
            yield value
        elif isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, list | tuple):
            waiting += value


def canonical(value: Any) -> Any:
    """A JSON value for use in a key: equal decimals are spelled alike, and as a float spells them if one holds them."""
    if type(value) is Exact:
        exact, plain = to_decimal(value), float(value)
        if exact == to_decimal(plain):
            return plain
        shortest = exact.normalize(Context(prec=len(value.text), Emin=MIN_EMIN, Emax=MAX_EMAX))
        return Exact(str(shortest) if int(shortest.as_tuple().exponent) < 0 else f"{shortest:f}.0")
    if isinstance(value, dict):
        return {name: canonical(member) for name, member in value.items()}
    return [canonical(member) for member in value] if isinstance(value, list) else value
