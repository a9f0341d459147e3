"""A file or folder name with bindings. No value can lead out of the folder written before it, or to a hidden name."""

import os
import posixpath
import re
from functools import partial
from pathlib import PurePath

from foopipes.binding.segments import fill
from foopipes.binding.template import Template
from foopipes.core.arguments import Namespaces, Written
from foopipes.core.bound import Bound
from foopipes.core.errors import ArgumentError, BindingError
from foopipes.core.files import BoundName
from foopipes.core.item import Item
from foopipes.core.limits import MAX_PATH_CHARACTERS
from foopipes.core.task import RunContext

_DRIVE = re.compile(r"[A-Za-z]:(?:/|$)")


def _climbs(name: str) -> int:
    return re.split(r"[/\\]", name).count("..")


def _leads_to_hidden(name: str, skeleton: str, values: list[str]) -> bool:
    """A part may start with a dot only if the config writes that dot and some other text, as in `.#{id}.tmp`."""
    outline = fill(skeleton, ["\0" + "/\0" * value.count("/") for value in values])
    return any(
        part.startswith(".") and part not in (".", "..") and not (written.startswith(".") and written.strip(".\0"))
        for part, written in zip(name.split("/"), outline.split("/"), strict=True)
    )


def _compile(written: Written, namespaces: Namespaces, *, of_file: bool) -> str | Bound[BoundName]:
    template = Template(written, namespaces.for_key())
    template.write_out_constants()
    skeleton = template.skeleton().replace("\\", "/")
    if os.name != "nt" and _DRIVE.match(skeleton):
        raise ArgumentError(f"{written.text!r} starts with a drive letter, which only Windows has")
    if of_file and not skeleton:
        raise ArgumentError("the file name is empty")
    if not template.bindings:
        return skeleton
    climbs, anchored = _climbs(skeleton), bool(PurePath(skeleton.replace("\0", "x")).anchor)
    folder = posixpath.dirname(skeleton.partition("\0")[0])
    has_extension = "." in posixpath.basename(skeleton.rpartition("\0")[2])

    def render(item: Item, run: RunContext) -> BoundName:
        values = [binding.text(item, run) for binding in template.bindings]
        name, fault = fill(skeleton, values), None
        if "\0" in name:
            raise BindingError(f"{written.text} gives a name with a NUL character")
        if len(name) > MAX_PATH_CHARACTERS:
            raise BindingError(f"{written.text} gives a name longer than the limit of {MAX_PATH_CHARACTERS:,}")
        absolute = name.startswith("/") or (os.name == "nt" and bool(PurePath(name).anchor))
        if _climbs(name) > climbs or (absolute and not anchored):
            fault = "leads out of its folder"
        elif of_file and name.rpartition("/")[2] in ("", "."):
            raise BindingError(f"{written.text} gives an empty file name")
        elif "/." in f"/{name}" and _leads_to_hidden(name, skeleton, values):
            fault = "leads to a hidden file or folder"
        return BoundName(name, folder, fault and f"{written.text} gives {name[:200]!r}, which {fault}", has_extension)

    return Bound(render, template.reads)


def _compile_checked(written: Written, namespaces: Namespaces, *, of_file: bool) -> str | Bound[str]:
    compiled = _compile(written, namespaces, of_file=of_file)
    if not isinstance(compiled, Bound):
        return compiled

    def render(item: Item, run: RunContext) -> str:
        name = compiled.evaluate(item, run)
        if name.refusal:
            raise BindingError(name.refusal)
        return str(name)

    return Bound(render, compiled.reads)


compile_file_name = partial(_compile_checked, of_file=True)
compile_folder_name = partial(_compile_checked, of_file=False)
# These give a `BoundName`, and leave it to the task to raise its `refusal`.
compile_unchecked_file_name = partial(_compile, of_file=True)
compile_unchecked_folder_name = partial(_compile, of_file=False)
NAME_FORMS = (compile_file_name, compile_folder_name, compile_unchecked_file_name, compile_unchecked_folder_name)
