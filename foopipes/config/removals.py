"""Tells whether an edit takes something away, as a save that is only half done does."""

from collections.abc import Iterator
from typing import AnyStr

from foopipes.config.definitions import PipelineDefinition, Project, every_step
from foopipes.config.nodes import Items, Node, Scalar, Table
from foopipes.config.scalars import as_written


def removals(old: Project, new: Project) -> Iterator[str]:
    """Names what is gone. `new` is from the files alone."""
    now = {pipeline.id: pipeline for pipeline in new.pipelines}
    for before in old.pipelines:
        if before.from_api:
            continue
        if (after := now.get(before.id)) is None:
            yield f"the pipeline {before.id!r}"
        elif _triggers(before) - _triggers(after):
            yield f"a trigger of {before.id!r}"
        elif _has_fewer_steps(before, after):
            yield f"steps of {before.id!r}"
    for file, root in old.documents.roots.items():
        if file not in new.documents.roots:
            yield f"all of {file.name}"
        elif _ends_early(root, new.documents.roots[file]):
            yield f"the end of {file.name}"
    for file, code in old.code.items():
        if file in new.code and _is_cut_short(code, new.code[file]):
            yield f"the end of {file.name}"


def signs_of_half_a_save(old: Project, new: Project) -> Iterator[str]:
    """Reasons to suspect a half-written file, each worded to follow "the edit"."""
    yield from (f"takes away {gone}" for gone in removals(old, new))
    known = {pipeline.id for pipeline in old.pipelines}
    for added in (pipeline for pipeline in new.pipelines if pipeline.id not in known):
        # It would save cursors and `dedupe` keys, and archive files, for data that goes nowhere.
        if added.triggers and not added.sections["to"] and not added.node.flow:
            yield f"adds {added.id!r} with no `to`"


def _triggers(pipeline: PipelineDefinition) -> set[tuple[str, str | None, str | None]]:
    return {(when.service.name, when.topic, when.existing_queue) for when in pipeline.triggers}


def _has_fewer_steps(old: PipelineDefinition, new: PipelineDefinition) -> bool:
    return any(
        len(new.sections[name]) < len(chain) or len([*every_step(new.sections[name])]) < len([*every_step(chain)])
        for name, chain in old.sections.items()
    )


def _ends_early(old: Node, new: Node) -> bool:
    """Follows the last entries down. Only there can a save have stopped, and never inside brackets or quotes."""
    if not (new.plain or new.block if isinstance(new, Scalar) else not new.flow):
        return False
    match old, new:
        case Table(), Table():
            last = max(new.entries, key=lambda key: new.entries[key].key.position, default=None)
            if old.entries.keys() - new.entries.keys():
                return True
            return last in old.entries and _ends_early(old.entries[last].value, new.entries[last].value)
        case Items(_, [*_, old_last]), Items(_, [*_, new_last]):
            if len(new.items) < len(old.items):
                return True
            return as_written(old_last) not in as_written(new) and _ends_early(old_last, new_last)
        case Scalar(), Scalar():
            return _is_cut_short(old.raw, new.raw) or len(new.raw.splitlines()) < len(old.raw.splitlines())
        case Scalar(), _:
            return False
    return type(old) is not type(new)


def _is_cut_short(old: AnyStr, new: AnyStr) -> bool:
    return len(new) < len(old) and old.startswith(new)
