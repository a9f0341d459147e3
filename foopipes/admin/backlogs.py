"""What waits in the queues, and moving or purging what a pipeline left behind."""

from foopipes.admin.shapes import QueueRow, RefusedError
from foopipes.core import clock
from foopipes.core.broker import Backlog
from foopipes.core.queue import QueueService
from foopipes.core.suggest import did_you_mean
from foopipes.runtime.control import Control


async def backlog_rows(engine: Control) -> list[QueueRow]:
    """A row for each enabled pipeline, and for each backlog that no pipeline consumes."""
    backlogs = await engine.backlogs() + [Backlog(id_, 0, uncounted=True) for id_ in _unread_streams(engine)]
    rows = {id_: _empty_row(engine, id_) for id_ in (*engine.steps, *(b.pipeline for b in backlogs))}
    for backlog in backlogs:
        row = rows[backlog.pipeline]
        row["backlog"] += backlog.waiting
        row["deferred"] += backlog.deferred
        row["groups"] += backlog.groups
        if backlog.uncounted:
            row["uncounted"] = True
        if backlog.oldest is not None:
            row["oldestAge"] = max(row["oldestAge"] or 0.0, round(clock.now() - backlog.oldest, 3))
    return list(rows.values())


async def move_backlog(engine: Control, source: str, target: str | None) -> int:
    """With no target, purges the backlog. Hold the reload lock, or a reload could enable the source meanwhile."""
    if engine.is_consumed(source):
        raise RefusedError(409, f"the pipeline {source!r} consumes this backlog; remove or disable it first")
    if stream := _unread_streams(engine).get(source):
        raise RefusedError(
            409,
            f"what {source!r} has not read stays in the broker {stream!r}, where it cannot be moved or purged; "
            "to skip it, give the pipeline a new id and `from: end`, and then move or purge what the old id has here",
        )
    if source not in (known := {backlog.pipeline for backlog in await engine.backlogs()}):
        raise RefusedError(404, f"there is no backlog of {source!r}{did_you_mean(source, known)}")
    if (count := await engine.move(source, target)) is None:
        raise RefusedError(409, f"the pipeline {target!r} does not read the queue that holds this backlog")
    return count


def _unread_streams(engine: Control) -> dict[str, str]:
    """For each disabled pipeline that reads a stream, the name of that service."""
    return {
        pipeline.id: when.service.name
        for pipeline in engine.project.pipelines
        if not engine.is_enabled(pipeline.id)
        for when in pipeline.triggers
        if isinstance(when.service, QueueService) and when.service.is_stream
    }


def _empty_row(engine: Control, pipeline: str) -> QueueRow:
    row = QueueRow(pipeline=pipeline, state="removed", backlog=0, deferred=0, groups=0, oldestAge=None)
    if engine.is_consumed(pipeline):
        row["state"] = "paused" if engine.is_paused(pipeline) else "active"
    elif any(definition.id == pipeline for definition in engine.project.pipelines):
        row["state"] = "disabled"
    return row
