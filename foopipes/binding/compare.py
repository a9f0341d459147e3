"""How values compare: for `where`, `set` with `keep`, and the filters that put values in order."""

import re
from typing import Any

from foopipes.binding.times import Moment, spelled_moment
from foopipes.core.errors import TaskError
from foopipes.core.item import MISSING
from foopipes.core.json import encode_json
from foopipes.core.numbers import NUMBER_TYPES, compare_numbers, number_from_text, same_value
from foopipes.core.task import Keep

_DAY_OR_MONTH = r"(?:0?[1-9]|[12][0-9]|3[01])"
_YEAR_LAST = re.compile(
    rf"\s*(?:{_DAY_OR_MONTH}([./-]) ?{_DAY_OR_MONTH}\1 ?[0-9]{{4}}"
    rf"|{_DAY_OR_MONTH}/{_DAY_OR_MONTH}/[0-9]{{2}}|[0-3][0-9]([.-])[01][0-9]\2[0-9]{{2}})(?:$|[\s,T])"
)
"""A date such as 31.12.2026 or 12/31/26, but not a version such as 1.2.10."""


def equal(a: Any, b: Any) -> bool:
    """Text equals the number or boolean that it spells. A boolean equals no number."""
    if type(b) is str:
        a, b = b, a
    if type(a) is not str:
        return same_value(a, b) and (type(a) is bool) == (type(b) is bool)
    if type(b) is str:
        return a == b
    if type(b) is bool:
        return a.lower() == ("true" if b else "false")
    return type(b) in NUMBER_TYPES and same_value(number_from_text(a), b)


def compare(a: Any, b: Any) -> int:
    """Negative, zero or positive. Texts that both spell numbers, or both times, are compared as those."""
    x: Any = number_from_text(a) if type(a) is str else a
    y: Any = number_from_text(b) if type(b) is str else b
    if type(x) in NUMBER_TYPES and type(y) in NUMBER_TYPES:
        return compare_numbers(x, y)
    if type(a) is not str or type(b) is not str:
        raise TaskError(f"{_shown(a)} and {_shown(b)} have no order")
    x, y = _moment(a), _moment(b)
    if x is None or y is None:
        _refuse_dates(a, b)
        x, y = a, b
    return 1 if x > y else -1 if x < y else 0


def _moment(text: str) -> Moment | None:
    try:
        return spelled_moment(text)
    except (ValueError, OverflowError):
        return None


def _refuse_dates(a: str, b: str) -> None:
    """Compared as text, dates such as 31.12.2026 would be ordered by day or month rather than by year."""
    for text in (a, b):
        if _YEAR_LAST.match(text):
            raise TaskError(
                f"{_shown(a)} and {_shown(b)} have no certain order; read each with its layout, as in date(%d.%m.%Y)"
            )


def _shown(value: Any) -> str:
    return repr((value if type(value) is str else encode_json(value).decode())[:60])


def improves(value: Any, current: Any, keep: Keep | None) -> bool:
    """Whether `set` with this `keep` replaces the current value."""
    if keep is None:
        return True
    if value is None or current is None or current is MISSING:
        return value is not None
    return compare(value, current) * (1 if keep == "max" else -1) > 0
