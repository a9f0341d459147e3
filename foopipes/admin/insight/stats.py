"""The numbers behind the console and `/metrics`."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from msgspec import Struct

from foopipes.admin.backlogs import backlog_rows
from foopipes.admin.dead import DeadLetterOffice
from foopipes.admin.history.recorder import History
from foopipes.admin.history.totals import StepTotals, add_counts, add_steps
from foopipes.admin.reach import broker_problem
from foopipes.admin.shapes import PipelineStats, QueueRow, Stats, StepCounts, Waiting
from foopipes.config.definitions import PipelineDefinition
from foopipes.core import clock
from foopipes.core.errors import FoopipesError
from foopipes.core.record import COUNTERS, StepInfo, Tally
from foopipes.core.trigger import Trigger
from foopipes.runtime.control import Control

_COUNT_TIMEOUT_SECONDS = 3


class QueueDepths(Struct, frozen=True):
    queues: dict[str, QueueRow]
    dead: dict[str | None, int]


class Statistics:
    def __init__(self, engine: Control, history: History, dead: DeadLetterOffice) -> None:
        self._engine = engine
        self._history = history
        self._dead = dead
        self._counting: asyncio.Task[QueueDepths | None] | None = None

    async def queue_depths(self) -> QueueDepths | None:
        """None if the queues do not answer in time. Concurrent callers share one count, to spare the broker."""
        if broker_problem(self._engine):
            return None
        if self._counting is None or self._counting.done():
            self._counting = asyncio.create_task(self._count())
        counting = self._counting
        await asyncio.wait([counting], timeout=_COUNT_TIMEOUT_SECONDS)
        return counting.result() if counting.done() else None

    def stats(self, depths: QueueDepths | None) -> Stats:
        steps, infos = self._steps(), self._engine.steps
        queues = depths.queues if depths else {}
        return Stats(
            time=clock.iso(clock.now()),
            pipelines=[self._pipeline_stats(one, infos[one.id], steps, depths) for one in self._engine.project.enabled],
            leftBehind=[row for row in queues.values() if row["state"] in ("removed", "disabled")],
            unrouted=depths.dead.get(None, 0) if depths else None,
            deadLetters=sum(depths.dead.values()) if depths else None,
        )

    def close(self) -> None:
        if self._counting:
            self._counting.cancel()

    async def _count(self) -> QueueDepths | None:
        with suppress(FoopipesError):
            queues = {row["pipeline"]: row for row in await backlog_rows(self._engine)}
            return QueueDepths(queues, await self._dead.counts())
        return None

    def _steps(self) -> StepTotals:
        """Sums each step's counts over its own pipeline's runs, its callers' runs, and the runs under way."""
        steps: StepTotals = {}
        for totals in self._history.totals():
            for key, counts in totals.steps.items():
                add_counts(steps, key, counts)
        add_steps(steps, self._engine.running())
        return steps

    def _pipeline_stats(
        self, pipeline: PipelineDefinition, infos: Sequence[StepInfo], steps: StepTotals, depths: QueueDepths | None
    ) -> PipelineStats:
        totals = self._history.ledger(pipeline.id).totals
        running = self._engine.running(pipeline.id)
        counts = [n for i in infos for n in steps.get((i.pipeline, i.mark), [0] * COUNTERS)]
        row = depths.queues.get(pipeline.id) if depths else None
        return PipelineStats(
            id=pipeline.id,
            name=pipeline.name,
            paused=self._engine.is_paused(pipeline.id),
            running=len(running),
            runs=dict(totals.runs),
            calls=dict(self._engine.calls.get(pipeline.id, {})),
            answersWebhooks=any(isinstance(w.service, Trigger) and w.service.has_callers for w in pipeline.triggers),
            seconds=round(totals.seconds, 6),
            retries=totals.retries + sum(record.retries for record in running),
            failedItems=totals.failed_items + sum(record.failed_items for record in running),
            steps=cast(list[StepCounts], list(Tally(infos, counts).rows())),
            queue=Waiting(
                backlog=row["backlog"], deferred=row["deferred"], groups=row["groups"], oldestAge=row["oldestAge"]
            )
            if row and not row.get("uncounted")
            else None,
            deadLetters=depths.dead.get(pipeline.id, 0) if depths else None,
        )
