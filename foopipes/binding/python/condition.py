"""The expressions of `if` and `assert`."""

import ast
import builtins
import re
from collections.abc import Callable, Mapping
from typing import Any

from foopipes.binding.python.failures import as_failure
from foopipes.binding.python.fields import Fields
from foopipes.binding.python.run import ScriptRun, own_position, save_changes
from foopipes.binding.python.source import GIVEN_NAMES, STANDARD_IMPORTS, Outline, build_function, syntax_checked
from foopipes.binding.python.values import copy_json
from foopipes.core.code import Code
from foopipes.core.errors import ArgumentError
from foopipes.core.item import Item
from foopipes.core.task import RunContext

_CHANGING_METHODS = frozenset(
    {"append", "clear", "extend", "insert", "pop", "popitem", "remove", "reverse", "setdefault", "sort", "update"}
)
_STRING_OR_COMMENT = re.compile(
    r"""(?P<comment>#[^\n]*)|(?P<prefix>(?:\b[A-Za-z]{1,2})?)(?P<quote>"{3}|'{3}|["'])(?:\\.|[^\\])*?(?P=quote)""", re.S
)
# Not `#{2}`, which in a regular expression repeats the sign.
_BINDING = re.compile(r"#\{\s*(?=[^\W\d]|[$@\[])(?:([\w-]+):(?!-))?([^{}]*)\}")
_NO_BINDINGS = "a condition is Python and takes no #{} binding"


def compile_condition(
    code: Code, config: Mapping[str, Any], reads_constants: Callable[[list[str] | None], None] = lambda _names: None
) -> Callable[[Item, RunContext], bool]:
    """Raises `ArgumentError` for a syntax error. The test runs inline, and raises `CodeError` or `Abort`."""
    expression = _parse(code)
    outline = Outline(expression)
    _check_names(outline)
    reads_constants(outline.constants)
    function = build_function([ast.copy_location(ast.Return(expression), expression)], code, STANDARD_IMPORTS)
    copies, uses_metadata, uses_run = _may_change(outline), outline.uses("metadata"), outline.uses("run")
    constants = copy_json(config) if outline.uses("config") else None
    position = f"{code.file}:{code.line}"

    def test(item: Item, context: RunContext) -> bool:
        values = (item.data, context.metadata(item) if uses_metadata else None, constants)
        run = ScriptRun(context, item, position) if uses_run else None
        try:
            holds = bool(function(*(copy_json(values, Fields) if copies else values), run))
            if run and copies:
                save_changes(run, own_position(run))
        except BaseException as error:
            raise as_failure(error, code.file.__eq__) from None
        return holds

    return test


def _parse(code: Code) -> ast.expr:
    if not code.text.strip():
        raise ArgumentError("the condition is empty")
    _refuse_bindings(code.text)
    with syntax_checked(code):
        tree = ast.parse(f"({code.text}\n)", code.file, "eval")  # In brackets it may span lines.
        compile(tree, code.file, "eval")  # Refuses `yield`, which a function would take.
    if isinstance(tree.body, ast.Tuple | ast.GeneratorExp):
        raise ArgumentError("this condition never depends on its parts: join them with `and`, `or`, any() or all()")
    return tree.body


def _refuse_bindings(text: str) -> None:
    """Python would take one for a comment or, in quotes, for text that is the same for every item."""
    for token in _STRING_OR_COMMENT.finditer(text):
        if token["comment"] is not None:
            if token[0].startswith("#{"):
                raise ArgumentError(f"{_NO_BINDINGS}; write obj.name or metadata.name")
        elif "f" not in token["prefix"].lower() and (binding := _BINDING.search(token[0])):
            namespace, name = binding.groups()
            owner = namespace if namespace in ("metadata", "config") else "obj"
            is_plain = namespace in (None, "data", owner) and all(map(str.isidentifier, name.split(".")))
            raise ArgumentError(
                f"{_NO_BINDINGS}, so {binding[0]} in quotes is only text; "
                f"write {owner}.{name if is_plain else 'name'} with no quotes, or '#' + '{{' for those two signs"
            )


def _check_names(outline: Outline) -> None:
    """A field named without `obj.` is unknown, or worse: `type == "test"` compares a builtin, and is always false."""
    own = {node.id for node in outline.nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    known = {*own, *(node.arg for node in outline.nodes if isinstance(node, ast.arg)), *GIVEN_NAMES}
    wrong = [
        n.id for n in outline.nodes if isinstance(n, ast.Name) and n.id not in known and not hasattr(builtins, n.id)
    ]
    for node in outline.nodes:
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            if any(isinstance(part, ast.Constant) for side in sides for part in getattr(side, "elts", [side])):
                wrong += [side.id for side in sides if isinstance(side, ast.Name) and side.id not in known]
    if isinstance(whole := outline.nodes[0], ast.Name) and whole.id not in known:
        wrong.append(whole.id)
    if wrong:
        raise ArgumentError(f"{wrong[0]!r} is not a value here; for the item's field, write obj.{wrong[0]}")


def _may_change(outline: Outline) -> bool:
    """Nearly every condition only reads, and so needs no copy of the item."""
    assigns = any(isinstance(n, ast.Attribute | ast.Subscript) and isinstance(n.ctx, ast.Store) for n in outline.nodes)
    return assigns or not outline.self_contained or not outline.attributes.isdisjoint(_CHANGING_METHODS)
