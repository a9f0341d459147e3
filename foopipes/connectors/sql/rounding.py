"""Finds the fractions that a plain `insert` or `update` assigns, since servers round them to fit in silence."""

import re
from collections.abc import Iterator
from typing import Any

from foopipes.api import SqlDialect, Statement

_NAME = r"""(?:\w+|"[^"]+"|`[^`]+`)"""
_TABLE = rf"(?P<table>{_NAME}(?:\.{_NAME})?)"
_INSERT = re.compile(rf"\s*(?:insert|replace)\b[\w\s]*?\binto\s+{_TABLE}\s*\((?P<columns>[^()]*)\)\s*values\s*\(", re.I)
_UPDATE = re.compile(rf"\s*update\s+{_TABLE}\s+set\b", re.I)
_ASSIGNED = re.compile(rf"(?:\bset\s|,)\s*({_NAME})\s*=\s*\0(?=\s*(?:,|where\b|returning\b|;|$))", re.I)
_FRACTION = re.compile(r"\s*[+-]?\d*\.\d+\s*")


def assigned_fractions(statement: Statement, dialect: SqlDialect) -> Iterator[tuple[str, str, Any]]:
    """The table, column and value of each fraction that the statement assigns."""
    values = statement.values
    if not any(map(_is_fraction, values)):
        return
    skeleton = statement.skeleton
    if start := _INSERT.match(skeleton):
        places = _values_in(statement.code(dialect), start.end(), start["columns"].split(","))
    elif start := _UPDATE.match(skeleton):
        places = ((each[1], each.end() - 1) for each in _ASSIGNED.finditer(skeleton))
    else:
        return
    for column, place in places:
        if _is_fraction(value := values[skeleton.count("\0", 0, place)]):
            yield start["table"], column.strip().strip('"`'), value


def _is_fraction(value: Any) -> bool:
    return isinstance(value, float) or (type(value) is str and _FRACTION.fullmatch(value) is not None)


def _values_in(code: str, start: int, columns: list[str]) -> Iterator[tuple[str, int]]:
    """The columns whose value in the list that begins at `start` is one parameter, and where that stands."""
    depth, names = 0, iter(columns)
    for sign in re.compile("[(),]").finditer(code, start):
        depth += (sign[0] == "(") - (sign[0] == ")")
        if depth < 0 or (sign[0] == "," and not depth):
            if (column := next(names, None)) and code[start : sign.start()].strip() == "\0":
                yield column, code.index("\0", start)
            if depth < 0:
                return
            start = sign.end()
