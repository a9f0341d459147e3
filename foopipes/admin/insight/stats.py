"""The numbers behind the console and `/metrics`."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from foopipes.admin.backlogs import backlog_rows
from foopipes.admin.dead import DeadLetterOffice
from foopipes.admin.history.recorder import History
from foopipes.admin.history.totals import StepTotals, add_counts, add_steps
from foopipes.admin.reach import broker_trouble
from foopipes.admin.shapes import PipelineStats, QueueRow, Stats, StepCounts, Waiting
from foopipes.config.definitions import PipelineDefinition
from foopipes.core import clock
from foopipes.core.errors import FoopipesError
from foopipes.core.record import COUNTERS, StepInfo, Tally
from foopipes.core.trigger import Trigger
from foopipes.runtime.control import Control

_PATIENCE_SECONDS = 3


@dataclass(frozen=True)
class Stock:
    queues: dict[str, QueueRow]
    dead: dict[str | None, int]


class Statistics:
    def __init__(self, engine: Control, history: History, dead: DeadLetterOffice) -> None:
        self._engine = engine
        self._history = history
        self._dead = dead
        self._counting: asyncio.Task[Stock | None] | None = None

    async def stock(self) -> Stock | None:
        """None if the queues cannot tell soon. Callers share one count, so that many cost no more than one."""
        if broker_trouble(self._engine):
            return None
        if self._counting is None or self._counting.done():
            self._counting = asyncio.create_task(self._count())
        counting = self._counting
        await asyncio.wait([counting], timeout=_PATIENCE_SECONDS)
        return counting.result() if counting.done() else None

    def stats(self, stock: Stock | None) -> Stats:
        steps, infos = self._steps(), self._engine.steps
        return Stats(
            time=clock.iso(clock.now()),
            pipelines=[self._of(one, infos[one.id], steps, stock) for one in self._engine.project.enabled],
            leftBehind=[row for row in stock.queues.values() if row["state"] in ("removed", "disabled")]
            if stock
            else [],
            unrouted=stock.dead.get(None, 0) if stock else None,
            deadLetters=sum(stock.dead.values()) if stock else None,
        )

    def close(self) -> None:
        if self._counting:
            self._counting.cancel()

    async def _count(self) -> Stock | None:
        with suppress(FoopipesError):
            return Stock({row["pipeline"]: row for row in await backlog_rows(self._engine)}, await self._dead.counts())
        return None

    def _steps(self) -> StepTotals:
        """Wherever a step ran: in its own pipeline's runs, in a caller's, and in those still under way."""
        steps: StepTotals = {}
        for totals in self._history.totals():
            for key, counts in totals.steps.items():
                add_counts(steps, key, counts)
        add_steps(steps, self._engine.running())
        return steps

    def _of(
        self, pipeline: PipelineDefinition, infos: Sequence[StepInfo], steps: StepTotals, stock: Stock | None
    ) -> PipelineStats:
        totals = self._history.ledger(pipeline.id).totals
        running = self._engine.running(pipeline.id)
        counts = [n for i in infos for n in steps.get((i.pipeline, i.mark), [0] * COUNTERS)]
        row = stock.queues.get(pipeline.id) if stock else None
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
            deadLetters=stock.dead.get(pipeline.id, 0) if stock else None,
        )
