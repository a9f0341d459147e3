"""Decimal `+ - * /`, `sum`, `round` and comparisons for an expression, whose numbers stay ints and floats.

The expression is rewritten to call the functions here, which leave anything but a float to Python.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable
from decimal import MAX_EMAX, MIN_EMIN, ROUND_HALF_UP, Context, Decimal, Inexact
from functools import reduce
from typing import Any

from foopipes.core.numbers import (
    NUMBER_TYPES,
    Exact,
    float_from_json,
    from_decimal,
    number_from_text,
    round_half_away,
    to_decimal,
)

_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP, Emin=MIN_EMIN, Emax=MAX_EMAX)
_TERMINATING = Context(prec=100, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[Inexact])
_RECURRING = Context(prec=28, rounding=ROUND_HALF_UP, Emin=MIN_EMIN, Emax=MAX_EMAX)
# Within these bounds, floats are in the same order as the decimals that they spell.
_FAITHFUL_DIGITS = 15
_FAITHFUL_SIZE = 2.0**53

_NUMERIC_TEXT = re.compile(r"\s*+[+-]?[0-9]++(?:[.,][0-9]++)*+\s*+")

Operation = Callable[[Any, Any], Any]


def _as_float(value: Decimal) -> float:
    """What Python would give as a float stays one, even if it is written with no decimals."""
    number = from_decimal(value)
    return number if isinstance(number, float) else float_from_json(str(number))


def _is_finite_number(value: Any) -> bool:
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, int)


def _decimal(native: Operation, exact: Callable[[Decimal, Decimal], Decimal]) -> Operation:
    def operate(a: Any, b: Any) -> Any:
        if (isinstance(a, float) or isinstance(b, float)) and _is_finite_number(a) and _is_finite_number(b):
            return _as_float(exact(to_decimal(a), to_decimal(b)))
        return native(a, b)

    return operate


_add = _decimal(operator.add, _EXACT.add)


def divide(a: Any, b: Any) -> Any:
    if not (_is_finite_number(a) and _is_finite_number(b) and b):
        return a / b
    operands = to_decimal(a), to_decimal(b)
    try:
        return _as_float(_TERMINATING.divide(*operands))
    except Inexact:
        return _as_float(_RECURRING.divide(*operands))


def _negate(value: Any) -> Any:
    return _as_float(_EXACT.minus(to_decimal(value))) if type(value) is Exact else -value


def _sum(values: Iterable[Any], /, start: Any = 0) -> Any:
    return reduce(_add, values, start)


def _round(number: Any, ndigits: int | None = None) -> Any:
    if type(number) not in NUMBER_TYPES or not _is_finite_number(number):
        return round(number, ndigits)
    if ndigits is None or type(number) is int:
        return int(round_half_away(number, min(ndigits or 0, 0)))
    is_short = -int(to_decimal(number).as_tuple().exponent) <= ndigits
    return number if is_short else _as_float(round_half_away(number, ndigits))


def _comparable(value: Any) -> Any:
    """The value itself, wherever Python's own comparison is right."""
    kind = type(value)
    if kind is int or kind is str:
        return value
    if kind is float:
        return value if abs(value) < _FAITHFUL_SIZE else _Operand(value)
    if kind is Exact:
        return value if len(value.text) <= _FAITHFUL_DIGITS and "e" not in value.text.lower() else _Operand(value)
    return _Operand(value) if isinstance(value, list | tuple | dict) else value


def _with_decimals(value: Any) -> Any:
    if isinstance(value, float):
        return to_decimal(value)
    if isinstance(value, dict):
        return {name: _with_decimals(member) for name, member in value.items()}
    return type(value)(map(_with_decimals, value)) if type(value) in (list, tuple) else value


def _plain(value: Any) -> Any:
    return value.value if type(value) is _Operand else value


def _ordering(holds: Operation) -> Operation:
    return lambda self, other: holds(_with_decimals(self.value), _with_decimals(_plain(other)))


class _Operand:
    """A long number, or a container that may hold one. Python hands it each comparison that it takes part in."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)

    def __eq__(self, other: object) -> bool:
        a, b = self.value, _plain(other)
        return bool((isinstance(a, float) or a == b) and _with_decimals(a) == _with_decimals(b))

    def __hash__(self) -> int:
        return hash(self.value)

    def __contains__(self, member: Any) -> bool:
        if type(member) is float or type(member) is Exact:
            return member in self.value and _Operand(member) in self.value
        return member in self.value


def _unless_numeric_text(operate: Operation, *, repeats: bool) -> Operation:
    """Cells of CSV and XML are text, and Python makes "53" of "5" + "3", and "n/an/a" of "n/a" * 2."""

    def checked(a: Any, b: Any) -> Any:
        if (type(a) is str or type(b) is str) and (repeats or (_spells_number(a) and _spells_number(b))):
            text = a if type(a) is str else b
            raise TypeError(f"{text!r:.40} is text; for its number write number(…) or |number, and to join texts f'…'")
        return operate(a, b)

    return checked


def _spells_number(value: Any) -> bool:
    return type(value) in NUMBER_TYPES or (type(value) is str and _NUMERIC_TEXT.fullmatch(value) is not None)


DECIMAL_HELPERS: dict[str, Callable[..., Any]] = {
    "__Add__": _add,
    "__Sub__": _decimal(operator.sub, _EXACT.subtract),
    "__Mult__": _decimal(operator.mul, _EXACT.multiply),
    "__Div__": divide,
    "__USub__": _negate,
    "__comparable__": _comparable,
    "__literal__": float_from_json,
    "sum": _sum,
    "round": _round,
}
"""The globals that a rewritten expression needs."""
DECIMAL_HELPERS |= {
    f"__checked{name}__": _unless_numeric_text(DECIMAL_HELPERS[f"__{name}__"], repeats=name == "Mult")
    for name in ("Add", "Sub", "Mult", "Div")
}


class DecimalOperators(ast.NodeTransformer):
    def __init__(self, source: str, *, refuses_numeric_text: bool) -> None:
        self._source, self._refuses_numeric_text = source, refuses_numeric_text

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        is_checked = self._refuses_numeric_text and not (_is_meant_as_text(node.left) or _is_meant_as_text(node.right))
        self.generic_visit(node)
        return _as_call(node, "checked" * is_checked + type(node.op).__name__, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _as_call(node, type(node.op).__name__, node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        operands = [node.left, *node.comparators]
        is_of_text = len(operands) == 2 and any(map(_holds_no_number, operands))
        if not is_of_text and not any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
            node.left, *node.comparators = (
                side if isinstance(side, ast.Constant) else _as_call(side, "comparable", side) for side in operands
            )
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        """A number in the expression keeps its digits, as one in the data does."""
        if type(node.value) is float:
            number = number_from_text((ast.get_source_segment(self._source, node) or "").replace("_", ""))
            if type(number) is Exact and number == node.value:
                return _as_call(node, "literal", ast.Constant(number.text))
            if abs(node.value) >= _FAITHFUL_SIZE and math.isfinite(node.value):
                return _as_call(node, "literal", ast.Constant(repr(node.value)))
        return node


def _is_meant_as_text(node: ast.expr) -> bool:
    match node:
        case ast.Constant(str()) | ast.JoinedStr() | ast.Call(ast.Name("str")) | ast.Subscript(_, ast.Slice()):
            return True
        case ast.Call(ast.Attribute(_, "zfill" | "rjust" | "ljust" | "join" | "format")):
            return True
        case ast.BinOp(left, ast.Add() | ast.Mult() | ast.Mod(), right):
            return _is_meant_as_text(left) or _is_meant_as_text(right)
    return False


def _holds_no_number(node: ast.expr) -> bool:
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return all(map(_holds_no_number, node.elts))
    return isinstance(node, ast.Constant) and type(node.value) not in NUMBER_TYPES


def _as_call(node: ast.expr, helper: str, *arguments: ast.expr) -> ast.expr:
    """The node as it is, if there is no such helper."""
    if (name := f"__{helper}__") not in DECIMAL_HELPERS:
        return node
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), list(arguments), []), node)
