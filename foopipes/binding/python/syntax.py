"""Parses an expression, and refuses at load what is valid Python but surely a mistake."""

import ast
import builtins
import re
from collections.abc import Collection

from foopipes.binding.python.source import GIVEN_NAMES, Outline, syntax_checked
from foopipes.binding.segments import PYTHON_STRING
from foopipes.core.code import Code
from foopipes.core.errors import ArgumentError

ARGUMENTS_NAME = "with_"
"""What `with` stands for. It is a keyword, but one that no expression has a use for."""

_TOKEN = re.compile(
    rf"(?P<comment>#[^\n]*)|(?P<prefix>(?:\b[A-Za-z]{{1,2}})?)(?:{PYTHON_STRING})|(?P<with>(?<!\.)\bwith\b)", re.DOTALL
)
_WITH_IN_F_STRING = re.compile(r"(?<=\{)with\b")
# Not `#{2}`, which in a regular expression repeats the sign.
_BINDING = re.compile(r"#\{\s*(?=[^\W\d]|[$@\[])(?:([\w-]+):(?!-))?([^{}]*)\}")
# Builtins that are far more often the names of fields.
_LIKELY_FIELDS = frozenset({"id", "type"})


def as_source(text: str) -> str:
    """What Python parses. In brackets, an expression may span lines."""

    def spelled(token: re.Match[str]) -> str:
        if "f" in (token["prefix"] or "").lower():
            return _WITH_IN_F_STRING.sub(ARGUMENTS_NAME, token[0])
        return ARGUMENTS_NAME if token["with"] else token[0]

    return f"({_TOKEN.sub(spelled, text)}\n)"


def parse_expression(code: Code, what: str) -> ast.expr:
    """`what` names it in errors."""
    if not code.text.strip():
        raise ArgumentError(f"the {what} is empty")
    if "#" in code.text:
        _refuse_bindings(code.text, what)
    with syntax_checked(code):
        tree = ast.parse(as_source(code.text), code.file, "eval")
        compile(tree, code.file, "eval")  # Refuses `yield`, which a function would take.
    return tree.body


def _refuse_bindings(text: str, what: str) -> None:
    """Python would take one for a comment or, in quotes, for text that is the same for every item."""
    for token in _TOKEN.finditer(text):
        if token["comment"] is not None:
            if token[0].startswith("#{"):
                raise ArgumentError(f"a {what} is Python and takes no #{{}} binding; write obj.name or metadata.name")
        elif "f" not in (token["prefix"] or "").lower() and (binding := _BINDING.search(token[0])):
            namespace, name = binding.groups()
            owner = namespace if namespace in ("metadata", "config", "with") else "obj"
            is_plain = namespace in (None, "data", owner) and all(map(str.isidentifier, name.split(".")))
            raise ArgumentError(
                f"the {what} is Python and takes no #{{}} binding in quotes, so {binding[0]} is only text; "
                f"write {owner}.{name if is_plain else 'name'} with no quotes, or '#' + '{{' for those two signs"
            )


def check_names(outline: Outline, variables: Collection[str], functions: Collection[str]) -> None:
    """A field named without `obj.` is unknown, or worse: `type == "test"` compares a builtin, and is always false."""
    parameters = (node.arg for node in outline.nodes if isinstance(node, ast.arg))
    known = {*outline.assigned, *parameters, *GIVEN_NAMES, *variables}
    if not (unknown := [node for node in outline.nodes if isinstance(node, ast.Name) and node.id not in known]):
        return
    as_functions = {function for node in outline.nodes for function in _used_as_functions(node)}
    as_values = {outline.nodes[0], *(side for node in outline.nodes for side in _compared_with_constants(node))}
    for node in unknown:
        if node.id in functions or node.id in _LIKELY_FIELDS:
            is_right = node in as_functions
        else:
            is_right = hasattr(builtins, node.id) and node not in as_values
        if not is_right:
            raise ArgumentError(f"{node.id!r} is not a value here; for the item's field, write obj.{node.id}")


def _used_as_functions(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Call(ast.Name("map" | "filter") as function, [first, *_]):
            return [function, first]
        case ast.Call(function) | ast.keyword("key" | "default", function):
            return [function]
    return []


def _compared_with_constants(node: ast.AST) -> list[ast.expr]:
    sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
    has_constant = any(isinstance(part, ast.Constant) for side in sides for part in getattr(side, "elts", [side]))
    return sides if has_constant else []
