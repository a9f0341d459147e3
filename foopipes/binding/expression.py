"""The value of `#{= expression}`."""

import ast
from collections.abc import Sequence
from typing import Any

from foopipes.binding.letter_case import CaseMismatch, case_mismatch
from foopipes.binding.namespaces import ValueReader
from foopipes.binding.python.expression import Expression
from foopipes.binding.python.failures import CodeError
from foopipes.binding.python.reads import fields_in, top_level_names
from foopipes.binding.python.values import to_json
from foopipes.core.arguments import Namespaces, Variable
from foopipes.core.code import Code
from foopipes.core.errors import ArgumentError, BindingError
from foopipes.core.item import MISSING, Item
from foopipes.core.task import RunContext

_VARYING_NAMES = ("obj", "metadata", "run", "datetime")


class BoundExpression:
    """`parts` are its Python, and readers of the bindings that stand in it."""

    def __init__(self, written: str, parts: Sequence[str | ValueReader], namespaces: Namespaces) -> None:
        self._written = written
        bindings = {f"__binding{number}__": part for number, part in enumerate(parts) if not isinstance(part, str)}
        source = "".join(part if isinstance(part, str) else f" __binding{n}__ " for n, part in enumerate(parts))
        variables = {name: _reader(variable) for name, variable in namespaces.variables.items()}
        expression = Expression(Code(source, "", 1), "expression", variables | bindings)
        if isinstance(expression.tree, ast.GeneratorExp):
            raise ArgumentError("it makes a generator; for a list, put it in [ ]")
        outline = expression.outline
        self._variables = [variable for name, variable in namespaces.variables.items() if outline.uses(name)]
        of_item, others = fields_in(expression.tree), [*variables, *bindings]
        self._fields = sorted(fields_in(expression.tree, others) if others else of_item)
        self._top_fields = sorted(top_level_names(outline.nodes) & of_item)
        self._reads_last_json = bool(of_item)
        namespaces.reads_fields(self._fields)
        namespaces.reads_constants(outline.constants)
        fixed = {*bindings, *(variable.name for variable in self._variables if variable.is_constant)}
        self.is_constant = (
            expression.only_computes
            and expression.variables.keys() <= fixed
            and not any(map(outline.uses, _VARYING_NAMES))
        )
        """Whether it is the same for every item, as long as the bindings in it are."""
        self.reads_config = outline.uses("config")
        match expression.tree:
            case ast.Call(ast.Name(function)):
                self.outer_call = function
            case ast.Call(ast.Attribute(ast.Name(module), function)):
                self.outer_call = f"{module}.{function}"
            case _:
                self.outer_call = ""
        self._evaluate = expression.compile(namespaces.config, namespaces.position, to_json)

    def evaluate(self, item: Item, run: RunContext) -> Any:
        if type(item.data) is bytes and self._reads_last_json and item.last_json is not MISSING:
            item = item.with_data(item.last_json)  # bytes have no fields, so read the last JSON, as paths do
        try:
            return self._evaluate(item, run)
        except CodeError as error:
            hint = self.case_mismatch(item, deep=True) or ("None" in str(error) and self._without_value(item))
            raise BindingError(f"{self._written} failed: {error}" + (f"; {hint}" if hint else "")) from None

    def _without_value(self, item: Item) -> str | None:
        data = item.data if type(item.data) is dict else {}
        names = [f"obj.{name}" for name in self._top_fields if data.get(name) is None]
        return f"missing or null: {', '.join(names)}" if names else None

    def case_mismatch(self, item: Item, *, deep: bool) -> CaseMismatch | None:
        """A `deep` search visits the whole item, so it is only for explaining a failure."""
        values = [item.json, *(variable.current.get() for variable in self._variables)]
        return case_mismatch(self._fields, values, deep=deep) if self._fields else None


def _reader(variable: Variable) -> ValueReader:
    return lambda _item, _run: variable.current.get()
