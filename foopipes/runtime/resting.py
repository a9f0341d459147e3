"""A run that only waits to try again gives up its place, so that healthy messages go on."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from foopipes.core.broker import Source
from foopipes.flow.run import Run
from foopipes.flow.waits import Firmness, Node, WaitGraph
from foopipes.runtime.job import Job
from foopipes.runtime.quarantine import Quarantine

# One part of a run often ends just before another goes on.
_SETTLING_SECONDS = 0.02


class Resting:
    """Of one pipeline. Its runs keep their `orderBy` keys and their locks, and come back before any new one starts."""

    def __init__(self, waits: WaitGraph, quarantine: Quarantine, wake: Callable[[], None]) -> None:
        self.most = 0
        self.with_place: set[Job] = set()
        self.jobs: dict[Job, asyncio.Task[None] | None] = {}
        """Those that have no place, each with its way back once that has begun."""
        self.returning: dict[Job, asyncio.Future[Any]] = {}
        self._waits = waits
        self._quarantine = quarantine
        self._wake = wake
        self._by_source: Counter[Source] = Counter()

    async def rest(self, job: Job, waiting: Awaitable[Any]) -> None:
        assert job.run
        shared, loop = job.run.shared, asyncio.get_running_loop()
        shared.on_idle = partial(loop.call_later, _SETTLING_SECONDS, self._give_up_place, job)
        job.resting += 1
        shared.count_working(-1)
        try:
            await waiting
        except BaseException:
            self._count_as_running(job)  # its `error` cannot wait
            raise
        finally:
            job.resting -= 1
            shared.count_working(1)
            if not job.resting:
                shared.on_idle = None
        if job in self.jobs:
            way_back = self.jobs[job] = self.jobs[job] or asyncio.create_task(self._come_back(job, job.run))
            await way_back

    def fill(self, places: int) -> None:
        while len(self.with_place) < places and self.returning:
            job = next(iter(self.returning))
            if not (turn := self.returning.pop(job)).done():
                turn.set_result(None)
                self._count_as_running(job)

    def _give_up_place(self, job: Job) -> None:
        is_idle = job.resting and job.run and not job.run.shared.working
        if job.run and is_idle and job in self.with_place and len(self.jobs) < self.most:
            self.jobs[job] = None
            self.with_place.remove(job)
            self._count(job, 1)
            job.run.leave_place()
            self._quarantine.leave(job, settled=False)
            self._wake()

    async def _come_back(self, job: Job, run: Run) -> None:
        turn = self.returning[job] = asyncio.get_running_loop().create_future()
        self._wake()
        if not turn.done():  # those who have the places may be waiting for its locks
            self._waits.add(run.shared, turn, self._place_holders, Firmness.PLACE)
        try:
            await turn
        finally:
            self.returning.pop(job, None)
            self._count_as_running(job)
        if (entering := self._quarantine.enter(job)) is not None:
            await entering
        await run.take_place()

    def _place_holders(self) -> list[Node]:
        return [job.run.shared for job in self.with_place if job.run]

    def _count_as_running(self, job: Job) -> None:
        if job in self.jobs:
            del self.jobs[job]
            self.with_place.add(job)
            self._count(job, -1)

    def _count(self, job: Job, change: int) -> None:
        if job.source:
            self._by_source[job.source] += change
            job.source.widen(self._by_source[job.source])
            if not self._by_source[job.source]:
                del self._by_source[job.source]
