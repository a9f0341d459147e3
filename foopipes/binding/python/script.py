"""A script: the body of a function."""

import ast
from collections.abc import Callable, Mapping
from typing import Any

from foopipes.binding.python.fields import Fields
from foopipes.binding.python.importing import Importer, imported_names
from foopipes.binding.python.outputs import CodeCall
from foopipes.binding.python.source import STANDARD_IMPORTS, Outline, build_function, syntax_checked
from foopipes.binding.python.values import copy_json
from foopipes.core.code import Code
from foopipes.core.item import Item
from foopipes.core.task import Outputs, RunContext, Setup

_REPEATS = (ast.For, ast.While, ast.comprehension, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def compile_script(
    code: Code, imports: Mapping[str, Any], importer: Importer, setup: Setup
) -> tuple[Callable[[Item, RunContext], Outputs], bool]:
    """Also says whether it may yield. Raises `ArgumentError` for a syntax error."""
    with syntax_checked(code):
        tree = ast.parse(code.text, code.file)
    importer.watch_imports(imported_names(tree))
    outline = Outline(tree)
    setup.reads_constants(outline.constants)
    # Straight-line code that only computes needs no thread, which is faster and keeps runs in their order.
    inline = (
        outline.is_self_contained()
        and not outline.has(ast.Yield, ast.YieldFrom, *_REPEATS)
        and not any(outline.uses(name) for name, module in imports.items() if module is not STANDARD_IMPORTS.get(name))
    )
    function = build_function(tree.body, code, imports)
    uses_obj, uses_metadata = outline.uses("obj"), outline.uses("metadata")
    config, position = setup.config if outline.uses("config") else None, setup.position

    def run(item: Item, context: RunContext) -> Outputs:
        call = CodeCall(item, context, position, code.file)
        values = (item.data if uses_obj else None, context.metadata(item) if uses_metadata else None, config)
        return (call.inline if inline else call.outputs)(function, *copy_json(values, Fields), call.run)

    return run, outline.has(ast.Yield, ast.YieldFrom)
