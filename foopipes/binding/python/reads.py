"""Which fields of the item a piece of Python reads by name."""

import ast
from collections.abc import Iterable, Iterator

from foopipes.binding.python.syntax import as_source


def fields_in_code(text: str) -> set[str]:
    """Of a script or a condition. One that does not parse is reported by whatever compiles it."""
    for source in (as_source(text), text):
        try:
            return fields_in(ast.parse(source))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return set()


def fields_in(tree: ast.AST, variables: Iterable[str] = ()) -> set[str]:
    """The names read from `obj`, from `variables`, and from what a loop or an assignment takes out of those."""
    nodes = list(ast.walk(tree))
    holders = {"obj", *variables}
    assignments = [(_names(target), _names(source)) for node in nodes for target, source in _assignments(node)]
    while more := {name for targets, sources in assignments if sources & holders for name in targets} - holders:
        holders |= more
    methods = {node.func for node in nodes if isinstance(node, ast.Call)}
    return {name for node in nodes if node not in methods for owner, name in _reads(node) if _root(owner) in holders}


def top_level_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The names read from `obj` itself, those of its methods included."""
    return {name for node in nodes for owner, name in _reads(node) if isinstance(owner, ast.Name) and owner.id == "obj"}


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _assignments(node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    match node:
        case ast.comprehension(target, source) | ast.For(target, source) | ast.NamedExpr(target, source):
            yield target, source
        case ast.Assign([ast.Name() as target], ast.Attribute() | ast.Subscript() | ast.Name() as source):
            yield target, source
        case ast.Lambda(arguments):
            yield from ((ast.Name(argument.arg), ast.Name("obj")) for argument in arguments.args)


def _reads(node: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    match node:
        case (
            ast.Attribute(owner, name, ast.Load())
            | ast.Subscript(owner, ast.Constant(str(name)), ast.Load())
            | ast.Call(ast.Attribute(owner, "get"), [ast.Constant(str(name)), *_])
            | ast.Compare(ast.Constant(str(name)), [ast.In() | ast.NotIn()], [ast.Name() as owner])
        ):
            yield owner, name


def _root(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None
