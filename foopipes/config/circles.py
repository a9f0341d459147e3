"""Finds the publishes that a pipeline makes for every message, whatever the message holds."""

from collections.abc import Iterator
from itertools import takewhile

from foopipes.config.definitions import PipelineDefinition, Publication, Step, every_step
from foopipes.config.select_keys import SELECT_NAMES

# Any other task, a plugin's too, may be there to end the circle.
_PASSING_ON = frozenset(
    {"log", "report", "set", "text", "throttle", "publish", "enqueue", "queue", "store", "file", "http", "httpget"}
)
_ONLY_DROPPING = frozenset({*SELECT_NAMES, "where", "dedupe", "abort"})


def unconditional_publications(pipeline: PipelineDefinition) -> list[Publication]:
    addresses = {step.address for step in _always_completed(pipeline) if not _is_conditional(step)}
    return [publication for publication in pipeline.uses.publications if publication.step in addresses]


def _always_completed(pipeline: PipelineDefinition) -> Iterator[Step]:
    sections = pipeline.sections
    if any(step.name == "exit" for step in pipeline.steps):
        return
    main = (*sections["from"], *sections["do"])
    yield from takewhile(_passes_on, main)
    if all(map(_passes_on, main)):
        yield from filter(_passes_on, sections["to"])
    # A dropped item or an abort does not keep `then` from running.
    if all(step.name in _PASSING_ON | _ONLY_DROPPING for step in every_step((*main, *sections["to"]))):
        yield from takewhile(_passes_on, sections["then"])
    yield from takewhile(_passes_on, sections["finally"])


def _passes_on(step: Step) -> bool:
    builds = step.name in SELECT_NAMES and "path" not in step.task.given
    always = builds or (step.name in _PASSING_ON and step.task.fixed.one_output)
    return always and all(map(_passes_on, step.options.fixed.else_ or ()))


def _is_conditional(step: Step) -> bool:
    return not step.options.given.keys().isdisjoint(("if_", "empty", "aborted"))
