"""Finds the fractions that a plain `insert` or `update` assigns, since servers round them to fit in silence."""

import re
from collections.abc import Iterator
from typing import Any

from foopipes.api import SqlDialect, Statement

_NAME = r"""(?:\w+|"[^"]+"|`[^`]+`)"""
_TABLE = rf"(?P<table>{_NAME}(?:\.{_NAME})?)"
_INSERT = re.compile(
    rf"\s*(?:insert|replace)\b[\w\s]*?\binto\s+{_TABLE}\s*(?:\((?P<columns>[^()]*)\)\s*)?\bvalues\s*\(", re.I
)
_NEXT_ROW = re.compile(r"\s*,\s*\(")
_UPDATE = re.compile(rf"\s*update\s+{_TABLE}\s+set\b", re.I)
_ASSIGNED = re.compile(rf"(?:\bset\s|,)\s*({_NAME})\s*=\s*\0(?=\s*(?:,|where\b|returning\b|;|$))", re.I)
_FRACTION = re.compile(r"\s*[+-]?\d*\.\d+\s*")


def assigned_fractions(statement: Statement, dialect: SqlDialect) -> Iterator[tuple[str, str | int, Any]]:
    """The table, the column's name or else its place, and the value of each fraction that the statement assigns."""
    values = statement.values
    if not any(map(_is_fraction, values)):
        return
    skeleton = statement.skeleton
    places: Iterator[tuple[str | int, int]]
    if start := _INSERT.match(skeleton):
        names = dict(enumerate(map(_bare, start["columns"].split(",")))) if start["columns"] else {}
        places = ((names.get(n, n), place) for n, place in _parameters_in_rows(statement.code(dialect), start.end()))
    elif start := _UPDATE.match(skeleton):
        places = ((_bare(each[1]), each.end() - 1) for each in _ASSIGNED.finditer(skeleton))
    else:
        return
    for column, place in places:
        if _is_fraction(value := values[skeleton.count("\0", 0, place)]):
            yield start["table"], column, value


def _bare(name: str) -> str:
    return name.strip().strip('"`')


def _is_fraction(value: Any) -> bool:
    return isinstance(value, float) or (type(value) is str and _FRACTION.fullmatch(value) is not None)


def _parameters_in_rows(code: str, start: int) -> Iterator[tuple[int, int]]:
    """Each value that is one parameter, from the row that begins at `start`: its place in its row, and in the code."""
    depth = number = 0
    for sign in re.compile(r"[(),]").finditer(code, start):
        if sign.start() < start:  # between two rows
            continue
        depth += (sign[0] == "(") - (sign[0] == ")")
        if depth < 0 or (sign[0] == "," and not depth):
            if code[start : sign.start()].strip() == "\0":
                yield number, code.index("\0", start)
            start, number = sign.end(), number + 1
        if depth < 0:
            if not (following := _NEXT_ROW.match(code, start)):
                return
            start, depth, number = following.end(), 0, 0
