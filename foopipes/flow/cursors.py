"""The cursors that a set-aside item takes along. They move past it, so a later `where` would drop its replay."""

from contextlib import suppress

from foopipes.config.definitions import PipelineDefinition
from foopipes.core.bound import StoreRead
from foopipes.core.errors import FoopipesError
from foopipes.core.item import Item
from foopipes.core.message import Cursor
from foopipes.flow.run import Run


def cursor_reads(pipeline: PipelineDefinition) -> tuple[StoreRead, ...]:
    """Its bindings' reads of the keys that it sets with `keep`."""
    steps = pipeline.steps
    cursors = [access.family for step in steps for access in step.accesses if access.keep]
    bounds = (bound for step in steps for bound in (*step.task.bound.values(), *step.options.bound.values()))
    return tuple(read for bound in bounds for read in bound.reads if any(map(read.access.family.overlaps, cursors)))


async def cursors_to_carry(item: Item, run: Run) -> tuple[Cursor, ...]:
    """The cursors that the item's pipeline and its callers read, with their values now."""
    pipelines, values = run.surroundings.pipelines, dict(run.shared.cursors or {})
    callers = (pipelines[call.pipeline] for call in run.calls or () if call.pipeline in pipelines)
    for pipeline in run.pipeline, *callers:
        for read in pipeline.cursor_reads:
            with suppress(FoopipesError, KeyError):  # its key may come from a value that is not there yet
                await run.fetch((read,), item)
                values |= run.fetched
    return tuple(Cursor(store, key, value) for (store, key), value in values.items())
