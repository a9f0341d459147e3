"""Completes each pipeline's `fields_read` with those of the pipelines that it calls."""

from collections.abc import Sequence

from msgspec.structs import replace

from foopipes.binding.python.reads import fields_in_code
from foopipes.config.definitions import PipelineDefinition, matching
from foopipes.config.fingerprint import fingerprint


def with_callees_fields(pipelines: Sequence[PipelineDefinition]) -> list[PipelineDefinition]:
    """The fields go into the fingerprint, so that a caller reloads when an edit changes what its callees read."""
    fields = [_reached_fields(p, pipelines) if p.uses.needs_fields_read else None for p in pipelines]
    completed = list(pipelines)
    for number, (pipeline, names) in enumerate(zip(pipelines, fields, strict=True)):
        if names is not None:
            pipeline.uses.fields_read.update(names)
            completed[number] = replace(pipeline, fingerprint=fingerprint(pipeline.fingerprint, sorted(names)))
    return completed


def _reached_fields(first: PipelineDefinition, pipelines: Sequence[PipelineDefinition]) -> set[str]:
    reached, waiting = {first.id: first}, [first]
    while waiting:
        uses = waiting.pop().uses
        named = [callee for name, _ in uses.calls for callee in matching(pipelines, name)]
        callees = pipelines if uses.calls_bound_pipeline else named
        waiting += [reached.setdefault(callee.id, callee) for callee in callees if callee.id not in reached]
    for uses in (pipeline.uses for pipeline in reached.values()):
        while uses.code:
            uses.fields_read.update(fields_in_code(uses.code.pop()))
    return {name for pipeline in reached.values() for name in pipeline.uses.fields_read}
