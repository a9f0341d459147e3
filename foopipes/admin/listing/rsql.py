"""RSQL filters over JSON rows. docs/api.md gives the grammar."""

import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NoReturn

from foopipes.admin.shapes import RefusedError
from foopipes.core.numbers import NUMBER_TYPES, compare_numbers, number_from_text
from foopipes.core.suggest import did_you_mean
from foopipes.formats import dump_json

MAX_LENGTH = 4000
MAX_NESTING = 30

Test = Callable[[Any], bool]

_WORD = re.compile(r"""\s*([^\s"'();,=!<>]+)""")
_QUOTED = re.compile(r"""\s*(?:"((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)')""", re.DOTALL)
_OPERATOR = re.compile(r"\s*(==|!=|=[a-z]+=|[<>]=?)")
_AND = re.compile(r"\s*;|\s+and\s")
_OR = re.compile(r"\s*,|\s+or\s")
_OPEN, _CLOSE, _COMMA, _END = (re.compile(rf"\s*{sign}") for sign in (r"\(", r"\)", ",", r"\Z"))
_CHARACTER = re.compile(r"\\?.", re.DOTALL)
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_ORDERS = {
    **dict.fromkeys(("=lt=", "<"), operator.lt),
    **dict.fromkeys(("=le=", "<="), operator.le),
    **dict.fromkeys(("=gt=", ">"), operator.gt),
    **dict.fromkeys(("=ge=", ">="), operator.ge),
}


class Filter:
    """Raises `RefusedError` for a query that cannot be read, or that names a field outside `known`."""

    def __init__(self, query: str, known: Collection[str]) -> None:
        self.fields: set[str] = set()
        """The top-level fields that it reads."""
        self._query, self._known, self._at = query, known, 0
        if len(query) > MAX_LENGTH:
            raise RefusedError(400, f"ql: it is longer than the limit of {MAX_LENGTH:,} characters")
        self.matches = self._any_of(0)
        self._expect(_END, "; or , or the end")

    def _any_of(self, depth: int) -> Test:
        tests = [self._all_of(depth)]
        while self._take(_OR):
            tests.append(self._all_of(depth))
        return lambda row: any(test(row) for test in tests)

    def _all_of(self, depth: int) -> Test:
        tests = [self._term(depth)]
        while self._take(_AND):
            tests.append(self._term(depth))
        return lambda row: all(test(row) for test in tests)

    def _term(self, depth: int) -> Test:
        if not self._take(_OPEN):
            return self._comparison()
        if depth == MAX_NESTING:
            self._fail(f"parentheses are nested deeper than the limit of {MAX_NESTING}")
        inner = self._any_of(depth + 1)
        self._expect(_CLOSE, ")")
        return inner

    def _comparison(self) -> Test:
        path = self._expect(_WORD, "a field's name")[1].split(".")
        if path[0] not in self._known:
            raise RefusedError(400, f"ql: there is no field {path[0]!r}{did_you_mean(path[0], self._known)}")
        self.fields.add(path[0])
        sign = self._expect(_OPERATOR, "an operator such as == or =in=")[1]
        if order := _ORDERS.get(sign):
            bound = self._argument()
            return lambda row: any(bound.is_ordered(value, order) for value in _values(row, path))
        if sign not in ("==", "!=", "=in=", "=out="):
            self._fail(f"there is no operator {sign}")
        wanted = self._arguments() if sign in ("=in=", "=out=") else [self._argument()]
        negated = sign in ("!=", "=out=")
        return lambda row: negated != any(one.equals(value) for value in _values(row, path) for one in wanted)

    def _arguments(self) -> list["_Argument"]:
        if not self._take(_OPEN):
            return [self._argument()]
        arguments = [self._argument()]
        while self._take(_COMMA):
            arguments.append(self._argument())
        self._expect(_CLOSE, ", or )")
        return arguments

    def _argument(self) -> "_Argument":
        quoted = self._take(_QUOTED)
        if quoted is None:
            return _Argument(self._expect(_WORD, "a value, bare or in closed quotes")[1].split("*"), bare=True)
        parts = [""]
        for character in _CHARACTER.findall(quoted[1] or quoted[2] or ""):
            if character == "*":
                parts.append("")
            else:
                parts[-1] += character[-1]
        return _Argument(parts, bare=False)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._query, self._at):
            self._at = match.end()
        return match

    def _expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        return self._take(pattern) or self._fail(f"expected {what}")

    def _fail(self, message: str) -> NoReturn:
        raise RefusedError(400, f"ql: at character {self._at + 1}, {message}")


class _Argument:
    """A value in a query. It is compared as a number, a time or text, to suit the field's value."""

    def __init__(self, between_wildcards: Sequence[str], *, bare: bool) -> None:
        self._parts = between_wildcards
        self._text = text = "*".join(between_wildcards)
        self._is_null = bare and text == "null"
        self._number = number_from_text(text) if _NUMBER.fullmatch(text) else None
        self._instant = _instant(text)

    def equals(self, value: Any) -> bool:
        if value is None:
            return self._is_null
        if self._number is not None and type(value) in NUMBER_TYPES:
            return not compare_numbers(value, self._number)
        text = value if isinstance(value, str) else dump_json(value).decode()
        return _matches_wildcards(text, self._parts) if len(self._parts) > 1 else text == self._text

    def is_ordered(self, value: Any, order: Callable[[Any, Any], bool]) -> bool:
        if type(value) in NUMBER_TYPES:
            return self._number is not None and order(compare_numbers(value, self._number), 0)
        if not isinstance(value, str):
            return False
        instant = self._instant and _instant(value)
        return order(instant, self._instant) if instant else order(value, self._text)


def _instant(text: str) -> datetime | None:
    with suppress(ValueError):
        if _DATE.match(text):
            instant = datetime.fromisoformat(text)
            return instant if instant.tzinfo else instant.replace(tzinfo=UTC)
    return None


def _matches_wildcards(text: str, parts: Sequence[str]) -> bool:
    """Matches in one pass, since a regular expression with many wildcards could backtrack for very long."""
    first, *middle, last = parts
    at, end = len(first), len(text) - len(last)
    if at > end or not (text.startswith(first) and text.endswith(last)):
        return False
    for part in middle:
        if (found := text.find(part, at, end)) < 0:
            return False
        at = found + len(part)
    return True


def _values(value: Any, path: Sequence[str]) -> Iterator[Any]:
    """A list stands for each of its members. What is missing is null, and so is an empty list."""
    if isinstance(value, list):
        for member in value or [None]:
            yield from _values(member, path)
    elif path:
        yield from _values(value.get(path[0]) if isinstance(value, Mapping) else None, path[1:])
    else:
        yield value
