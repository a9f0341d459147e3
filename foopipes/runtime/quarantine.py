"""Runs a suspected poison message alone, so that the next crash is blamed on it and on no bystander."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from foopipes.runtime.crashes import GIVE_UP_AFTER, QUARANTINE_AFTER, CrashJournal
from foopipes.runtime.job import Job

# Other runs may be stuck for good.
_PATIENCE_SECONDS = 30.0


class Quarantine:
    """A fair readers-writer lock, whose writers are the suspects. A run that waits for another run does not hold it."""

    def __init__(self, journal: CrashJournal, flush_acks: Callable[[], Awaitable[None]]) -> None:
        self._journal = journal
        self._flush_acks = flush_acks
        self._active: set[Job] = set()
        self._waiting: deque[tuple[Job, asyncio.Future[None]]] = deque()
        self._quarantined_job: Job | None = None
        self._quarantine_timer: asyncio.TimerHandle | None = None

    def enter(self, job: Job) -> Awaitable[None] | None:
        """None if the job may run now. Either way, `leave` must follow."""
        if self._journal.suspects:
            job.crashes = self._journal.crashes(job.key)
        if self._waiting or self._quarantined_job or (job.crashes and is_suspect(job)):
            return self._take_turn(job)
        self._active.add(job)
        job.slot = self._journal.begin(job.key) if job.key else None
        return None

    def leave(self, job: Job, *, settled: bool) -> None:
        if job.slot is not None:
            self._journal.end(job.slot)
            job.slot = None
        # A poison message keeps its count, for the copies that its publisher's reruns have left.
        if settled and 0 < job.crashes < GIVE_UP_AFTER:
            self._journal.clear(job.key)
        self._active.discard(job)
        if self._quarantined_job is job:
            self._quarantined_job = None
        if self._waiting:
            self._advance()

    def blocked_on(self, job: Job, future: asyncio.Future[Any]) -> asyncio.Future[Any]:
        if is_suspect(job):
            stepping_aside = asyncio.create_task(self._step_aside(job, future))
            stepping_aside.add_done_callback(lambda _: future.cancel())
            return stepping_aside
        job.blocked += 1
        self._active.discard(job)
        future.add_done_callback(partial(self._unblocked, job))
        self._advance()
        return future

    def _unblocked(self, job: Job, _future: object) -> None:
        job.blocked -= 1
        if not job.blocked and job.run:
            self._active.add(job)

    async def _step_aside(self, job: Job, future: asyncio.Future[Any]) -> Any:
        self.leave(job, settled=False)
        try:
            await asyncio.wait([future])
            await self._take_turn(job)
        finally:
            if job.run and job.slot is None:  # it timed out, and `error` may still run
                job.slot = self._journal.begin(job.key)
        return future.result()

    async def _take_turn(self, job: Job) -> None:
        self._waiting.append((job, turn := asyncio.get_running_loop().create_future()))
        self._advance()
        try:
            await turn
        finally:
            self._advance()
        if is_suspect(job):
            await self._flush_acks()  # or its crash would bring finished messages back
        job.slot = self._journal.begin(job.key) if job.key else None

    def _advance(self) -> None:
        while self._waiting and self._quarantined_job is None:
            job, turn = self._waiting[0]
            if not turn.done():
                if not is_suspect(job):
                    self._active.add(job)
                elif self._active:
                    loop = asyncio.get_running_loop()
                    self._quarantine_timer = self._quarantine_timer or loop.call_later(_PATIENCE_SECONDS, self._give_up)
                    return
                else:
                    self._quarantined_job = job
                turn.set_result(None)
            self._waiting.popleft()
            if self._quarantine_timer:
                self._quarantine_timer.cancel()
                self._quarantine_timer = None

    def _give_up(self) -> None:
        self._active.clear()
        self._advance()


def is_suspect(job: Job) -> bool:
    return QUARANTINE_AFTER <= job.crashes < GIVE_UP_AFTER
