"""A pipeline's lines in its config."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from foopipes.admin.masking.credentials import written_credentials
from foopipes.admin.pipelines import Listed
from foopipes.admin.shapes import Source, StepLine
from foopipes.config.changes import stamp
from foopipes.config.definitions import Project
from foopipes.config.document import parse_document
from foopipes.config.nodes import Node, Problems, Table, lines_of, members
from foopipes.config.scalars import as_written
from foopipes.core.json import encode_json


def source_of(listed: Listed, shown: dict[str, Any], project: Project) -> Source:
    """The pipeline's lines from its file if they can be shown, or else `shown`, its masked definition, as JSON."""
    definition, node = listed.definition, None
    if definition and not listed.stored and (lines := _file_lines(definition.node, project)):
        place = definition.node.position
        source = Source(file=place.file, verbatim=True, firstLine=place.line, lines=lines, steps=[])
    else:
        file = listed.stored.file if listed.stored else definition.node.position.file if definition else ""
        text = msgspec.json.format(encode_json(shown), indent=2).decode()
        source = Source(file=file, verbatim=False, firstLine=1, lines=text.split("\n"), steps=[])
        node = parse_document(text, file, Problems())
    shown_lines = range(source["firstLine"], source["firstLine"] + len(source["lines"]))
    for step in definition.steps if definition else ():
        line = step.position.line if source["verbatim"] else _line_at(node, step.address)
        line = line if line in shown_lines else None  # an alias may bring a step in from elsewhere
        source["steps"].append(
            StepLine(pipeline=listed.id, address=step.address, task=step.name, position=str(step.position), line=line)
        )
    return source


def _file_lines(node: Table, project: Project) -> list[str] | None:
    """None if the file no longer says what is running, or if a credential in it cannot be masked for certain."""
    file, lines = Path(node.position.file).absolute(), []
    with suppress(OSError, ValueError):
        lines = file.read_text("utf-8-sig").split("\n")
    if not lines or stamp(file) != project.documents.stamps.get(file):
        return None
    first, last = lines_of(node)
    margin = node.position.column - 1
    # A long text or a closing bracket may follow the line on which the last value starts.
    for number, line in enumerate(lines[last:], last + 1):
        if text := line.lstrip():
            indent = len(line) - len(text)
            if indent < margin or (indent == margin and text.startswith("{")):
                break
            last = number
    excerpt = "\n".join(lines[first - 1 : last])
    masked = project.namespaces.secrets.mask(excerpt)
    unsure = any(one not in excerpt or one in masked for one in written_credentials(as_written(node)))
    return None if unsure or masked.count("\n") != excerpt.count("\n") else masked.split("\n")


def _line_at(node: Node | None, address: str) -> int | None:
    parts = address.split(".")
    for key, number in zip(parts[::2], map(int, parts[1::2]), strict=True):
        steps = members(node.get(key)) if isinstance(node, Table) else ()
        node = steps[number] if number < len(steps) else None
    return node.position.line if node else None
