"""The parameters that a plain `insert` or `update` assigns to columns, since servers change some to fit in silence."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from foopipes.api import SqlDialect, Statement
from foopipes.connectors.sql.columns import Column, Table

_NAME = r"""(?:\w+|"[^"]+"|`[^`]+`)"""
_TABLE = rf"(?P<table>{_NAME}(?:\.{_NAME})?)"
_INSERT = re.compile(
    rf"\s*(?:insert|replace)\b[\w\s]*?\binto\s+{_TABLE}\s*(?:\((?P<columns>[^()]*)\)\s*)?\b(?:values\s*\(|select\b)",
    re.I,
)
_SIGN = re.compile(r"[(),]|\b(?:from|where|on|returning|union)\b|;|$", re.I)
_LONE_PARAMETER = re.compile(r"\s*(?:\0|(?:coalesce|ifnull)\s*\(\s*\0\s*,[^()]*\))(?:\s+as\s+\w+)?\s*", re.I)
_NEXT_ROW = re.compile(r"\s*,\s*\(")
_UPDATE = re.compile(rf"\s*update\s+{_TABLE}\s+set\b", re.I)
_END = r"\s*(?:,|where\b|returning\b|;|$)"
_OR_ELSE = rf"(?:coalesce|ifnull)\s*\(\s*\0(?=\s*,[^()]*\){_END})"
_ASSIGNED = re.compile(rf"(?:\bset\s|\bkey\s+update\s|,)\s*({_NAME})\s*=\s*(?:\0(?={_END})|{_OR_ELSE})", re.I)
_FRACTION = re.compile(r"\s*[+-]?\d*\.\d+\s*")


class Assignment(NamedTuple):
    table: str
    field: str | int
    """The column's name, or else its place."""
    parameter: int

    def column_in(self, table: Table | None) -> Column | None:
        for place, column in enumerate(table.columns if table else ()):
            if self.field in (place, column.name.casefold()):
                return column
        return None


@lru_cache(maxsize=512)
def assignments(skeleton: str, dialect: SqlDialect) -> tuple[Assignment, ...]:
    if "\0" not in skeleton or not (start := _INSERT.match(skeleton) or _UPDATE.match(skeleton)):
        return ()
    places: list[tuple[str | int, int]] = [(_bare(each[1]), each.end() - 1) for each in _ASSIGNED.finditer(skeleton)]
    if start.re is _INSERT:
        names = dict(enumerate(map(_bare, start["columns"].split(",")))) if start["columns"] else {}
        in_rows = _parameters_in_rows(Statement(skeleton).code(dialect), start.end())
        places += [(names.get(number, number), place) for number, place in in_rows]
    return tuple(Assignment(start["table"], field, skeleton.count("\0", 0, place)) for field, place in places)


def is_fraction(value: Any) -> bool:
    return isinstance(value, float) or (type(value) is str and _FRACTION.fullmatch(value) is not None)


def _bare(name: str) -> str:
    return name.strip().strip('"`').casefold()


def _parameters_in_rows(code: str, start: int) -> Iterator[tuple[int, int]]:
    """Each value that is one parameter, from the row that begins at `start`: its place in its row, and in the code."""
    depth = number = 0
    for sign in _SIGN.finditer(code, start):
        if sign.start() < start:  # between two rows
            continue
        depth += (sign[0] == "(") - (sign[0] == ")")
        ends_row = depth < 0 or (not depth and sign[0] not in (",", ")"))
        if ends_row or (sign[0] == "," and not depth):
            if code[start : sign.start()].rstrip().endswith("*"):  # it stands for any number of columns
                return
            if _LONE_PARAMETER.fullmatch(code, start, sign.start()):
                yield number, code.index("\0", start)
            start, number = sign.end(), number + 1
        if ends_row:
            if not (following := _NEXT_ROW.match(code, start)):
                return
            start, depth, number = following.end(), 0, 0
