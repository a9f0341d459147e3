"""Turns Python from a config into a function whose line numbers are the config's."""

import ast
import builtins
import datetime
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from typing import Any

from foopipes.binding.python.fields import FIELD_HELPERS, FieldAccess
from foopipes.core.code import Code
from foopipes.core.errors import ArgumentError

STANDARD_IMPORTS: Mapping[str, Any] = {"json": json, "re": re, "math": math, "datetime": datetime}

_JSON_WORDS = {"true": True, "false": False, "null": None}
GIVEN_NAMES = frozenset({"obj", "metadata", "config", "run", *_JSON_WORDS, *STANDARD_IMPORTS})
_FINDS_NAMES = frozenset({"eval", "exec", "locals", "vars"})
_PLAIN_NAMES = frozenset(
    "obj metadata config run json re math datetime true false null abs all any bool bytes chr dict divmod enumerate"  # noqa: SIM905
    " float format frozenset hex int isinstance len list max min ord repr reversed round set sorted str sum tuple zip"
    " Exception KeyError RuntimeError TypeError ValueError".split()
)


class Outline:
    """What a piece of code mentions, which tells what it can do."""

    def __init__(self, tree: ast.AST) -> None:
        self.nodes = list(ast.walk(tree))
        self.attributes = {node.attr for node in self.nodes if isinstance(node, ast.Attribute)}
        self._names = {n.id for n in self.nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
        self.assigned = {n.id for n in self.nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}

    def uses(self, name: str) -> bool:
        return name in self._names or not self._names.isdisjoint(_FINDS_NAMES)

    @property
    def constants(self) -> list[str] | None:
        """The names that it reads in `config`, or None if it may read any."""
        mentions = sum(map(_is_config, self.nodes))
        names = [name for node in self.nodes if (name := _constant_read_by(node)) is not None] if mentions else []
        return names if len(names) == mentions and self._names.isdisjoint(_FINDS_NAMES) else None

    def has(self, *kinds: type[ast.AST]) -> bool:
        return any(isinstance(node, kinds) for node in self.nodes)

    def is_self_contained(self, harmless: Set[str] = frozenset()) -> bool:
        """Whether it uses only its own values, the standard imports, builtins that merely compute, and `harmless`."""
        return (
            self._names <= _PLAIN_NAMES | harmless | (self.assigned - vars(builtins).keys())
            and "cache" not in self.attributes
            and not any(name.startswith("__") for name in self.attributes)
            and not self.has(ast.Import, ast.ImportFrom, ast.Global)
        )


def _is_config(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "config"


def _constant_read_by(node: ast.AST) -> str | None:
    match node:
        case ast.Attribute(owner, name) if _is_config(owner) and not hasattr(dict, name):
            return name
        case ast.Subscript(owner, ast.Constant(str(name))) if _is_config(owner):
            return name
        case ast.Call(ast.Attribute(owner, "get"), [ast.Constant(str(name)), *_]) if _is_config(owner):
            return name
    return None


@contextmanager
def syntax_checked(code: Code) -> Iterator[None]:
    """Around parsing and compiling, while lines still count from the code's first."""
    try:
        yield
    except SyntaxError as error:
        line = code.line + min(error.lineno or 1, len(code.text.splitlines()) or 1) - 1
        reason = re.sub(r"(?<=line )\d+", lambda n: str(int(n[0]) + code.line - 1), error.msg)
        where = f" ({code.file}:{line})" if code.file else ""
        raise ArgumentError(f"{type(error).__name__}: {reason}{where}") from None
    except ValueError as error:
        raise ArgumentError(f"this is not valid Python: {error}") from None
    except (RecursionError, MemoryError):
        raise ArgumentError("this is not valid Python: it is nested too deeply") from None


def build_function(
    body: list[ast.stmt], code: Code, imports: Mapping[str, Any], variables: Iterable[str] = ()
) -> Callable[..., Any]:
    """A function of `obj, metadata, config, *variables, run`."""
    module = ast.parse("def script(obj, metadata, config, run): pass")
    definition = module.body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.args.args[-1:-1] = [ast.arg(name, lineno=1, col_offset=0) for name in variables]
    definition.body = body or definition.body
    with syntax_checked(code):
        ast.fix_missing_locations(module)
        compile(module, code.file, "exec")  # Some errors, such as a stray `break`, are found only here.
        ast.increment_lineno(ast.fix_missing_locations(FieldAccess().visit(module)), code.line - 1)
    names: dict[str, Any] = {"__name__": "script", **_JSON_WORDS, **imports, **FIELD_HELPERS}
    exec(compile(module, code.file, "exec"), names)
    function: Callable[..., Any] = names.pop("script")
    return function
