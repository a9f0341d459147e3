"""One Python expression over an item: that of `if`, of `assert`, or of `#{= }`."""

import ast
from collections.abc import Callable, Mapping
from typing import Any

from foopipes.binding.filters import expression_functions
from foopipes.binding.namespaces import ValueReader, arguments_root
from foopipes.binding.python.decimals import DECIMAL_HELPERS, DecimalOperators
from foopipes.binding.python.failures import as_failure
from foopipes.binding.python.fields import Fields
from foopipes.binding.python.run import ScriptRun, own_position, save_changes
from foopipes.binding.python.source import STANDARD_IMPORTS, Outline, build_function, syntax_checked
from foopipes.binding.python.syntax import ARGUMENTS_NAME, as_source, check_names, parse_expression
from foopipes.binding.python.values import copy_json
from foopipes.core.code import Code
from foopipes.core.errors import ArgumentError
from foopipes.core.item import EMPTY, Item
from foopipes.core.task import RunContext

_CHANGING_METHODS = frozenset(
    {"append", "clear", "extend", "insert", "pop", "popitem", "remove", "reverse", "setdefault", "sort", "update"}
)
_MOST_NODES_SURE_TO_COMPILE = 100


class Expression:
    """Raises `ArgumentError` for one that is wrong. `variables` are more names that it may read."""

    def __init__(self, code: Code, what: str, variables: Mapping[str, ValueReader] = EMPTY) -> None:
        self._code, self._what = code, what
        self.tree = parse_expression(code, what)
        self.outline = Outline(self.tree)
        self._functions = expression_functions()
        offered = {ARGUMENTS_NAME: arguments_root, **variables}
        self.variables = {name: read for name, read in offered.items() if self.outline.uses(name)}
        check_names(self.outline, self.variables, self._functions)

    @property
    def only_computes(self) -> bool:
        return self.outline.is_self_contained({*self.variables, *self._functions})

    def compile(self, config: Mapping[str, Any], position: str, finish: Callable[[Any], Any]) -> ValueReader:
        """Rewrites `tree` in place, so call it once, and after all else that reads `tree` or `outline.constants`.

        The function runs on the event loop, passes its value through `finish`, and raises `CodeError` or `Abort`.
        """
        code, outline, readers = self._code, self.outline, tuple(self.variables.values())
        operators = DecimalOperators(as_source(code.text), refuses_numeric_text=self._what == "expression")
        with syntax_checked(code):
            tree = operators.visit(self.tree)
        names = {**self._functions, **DECIMAL_HELPERS, **STANDARD_IMPORTS}
        function = build_function([ast.copy_location(ast.Return(tree), tree)], code, names, self.variables)
        copies, uses_metadata, uses_run = self._may_change(), outline.uses("metadata"), outline.uses("run")
        constants = copy_json(config, plain_floats=False) if outline.uses("config") else None

        def evaluate(item: Item, context: RunContext) -> Any:
            values: tuple[Any, ...] = (item.data, context.metadata(item) if uses_metadata else None, constants)
            if readers:
                values += tuple([read(item, context) for read in readers])
            run = ScriptRun(context, item, position) if uses_run else None
            try:
                result = finish(function(*(copy_json(values, Fields, plain_floats=False) if copies else values), run))
                if run and copies:
                    save_changes(run, own_position(run))
            except BaseException as error:
                raise as_failure(error, lambda file: file == code.file != "") from None
            return result

        return evaluate

    def _may_change(self) -> bool:
        """Nearly every expression only reads, and so needs no copy of the item."""
        nodes, attributes = self.outline.nodes, self.outline.attributes
        assigns = any(isinstance(n, ast.Attribute | ast.Subscript) and isinstance(n.ctx, ast.Store) for n in nodes)
        return assigns or not self.only_computes or not attributes.isdisjoint(_CHANGING_METHODS)


def compile_condition(
    code: Code, config: Mapping[str, Any], reads_constants: Callable[[list[str] | None], None] = lambda _names: None
) -> Callable[[Item, RunContext], bool]:
    """Raises `ArgumentError` for a syntax error. The test runs inline, and raises `CodeError` or `Abort`."""
    return _parse_condition(code, reads_constants).compile(config, f"{code.file}:{code.line}", bool)


def check_condition(code: Code, reads_constants: Callable[[list[str] | None], None]) -> None:
    """Refuses what `compile_condition` would, without the cost of compiling."""
    expression = _parse_condition(code, reads_constants)
    if len(expression.outline.nodes) > _MOST_NODES_SURE_TO_COMPILE:  # only compiling shows if it is nested too deeply
        expression.compile({}, "", bool)


def _parse_condition(code: Code, reads_constants: Callable[[list[str] | None], None]) -> Expression:
    expression = Expression(code, "condition")
    if isinstance(expression.tree, ast.Tuple | ast.GeneratorExp):
        raise ArgumentError("this condition never depends on its parts: join them with `and`, `or`, any() or all()")
    reads_constants(expression.outline.constants)
    return expression
