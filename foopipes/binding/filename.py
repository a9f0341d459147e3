"""A file or folder name with bindings, in which no value can lead out of the folder written before it."""

import os
import re
from pathlib import PurePath

from foopipes.binding.template import Template, fill
from foopipes.core.arguments import Namespaces, Written
from foopipes.core.bound import Bound
from foopipes.core.errors import ArgumentError, BindingError
from foopipes.core.item import Item
from foopipes.core.task import RunContext

_DRIVE = re.compile(r"[A-Za-z]:(?:/|$)")


def _climbs(name: str) -> int:
    return re.split(r"[/\\]", name).count("..")


def compile_folder_name(written: Written, namespaces: Namespaces) -> str | Bound[str]:
    template = Template(written, namespaces)
    template.write_out_constants()
    skeleton = template.skeleton().replace("\\", "/")
    if os.name != "nt" and _DRIVE.match(skeleton):
        raise ArgumentError(f"{written.text!r} starts with a drive letter, which only Windows has")
    if not template.bindings:
        return skeleton
    climbs, anchored = _climbs(skeleton), bool(PurePath(skeleton.replace("\0", "x")).anchor)

    def render(item: Item, run: RunContext) -> str:
        name = fill(skeleton, [binding.text(item, run) for binding in template.bindings])
        if "\0" in name:
            raise BindingError(f"{written.text} gives a name with a NUL character")
        absolute = name.startswith("/") or (os.name == "nt" and bool(PurePath(name).anchor))
        if _climbs(name) > climbs or (absolute and not anchored):
            raise BindingError(f"{written.text} gives {name[:200]!r}, which leads out of its folder")
        return name

    return Bound(render, template.reads)


def compile_file_name(written: Written, namespaces: Namespaces) -> str | Bound[str]:
    compiled = compile_folder_name(written, namespaces)
    if not isinstance(compiled, Bound):
        if not compiled:
            raise ArgumentError("the file name is empty")
        return compiled
    folder_name = compiled.evaluate

    def render(item: Item, run: RunContext) -> str:
        name = folder_name(item, run)
        if name.rpartition("/")[2] in ("", "."):
            raise BindingError(f"{written.text} gives an empty file name")
        return name

    return Bound(render, compiled.reads)
