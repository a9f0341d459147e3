"""Starts the runs of one pipeline's messages, in order."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Sequence
from contextvars import copy_context
from functools import partial
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from foopipes.binding import as_text
from foopipes.core.broker import Broker, Source, TagFilter
from foopipes.core.errors import UnavailableError
from foopipes.core.lineage import joined
from foopipes.core.numbers import canonical
from foopipes.core.waiting import is_set_within
from foopipes.flow.failure import forget_frames
from foopipes.flow.pipeline import CompiledPipeline
from foopipes.flow.run import RunTask, SharedRunState
from foopipes.runtime.crashes import journal_key
from foopipes.runtime.environment import Environment
from foopipes.runtime.executor import Executor
from foopipes.runtime.gather.gatherer import Gatherer, is_for_gathering
from foopipes.runtime.intake import Intake
from foopipes.runtime.job import Job
from foopipes.runtime.resting import Resting
from foopipes.runtime.runners import Runners
from foopipes.runtime.settle import is_routine, new_run
from foopipes.runtime.turns import Bursts, Lanes

MOST_WAITING = 10_000
_BROKER_PREFETCH = 2000
_SETTLING_SECONDS = 1.0
# Short, so that a batch of writes is on its way while the next is being made.
_TIME_SLICE_SECONDS = 0.004


class Worker:
    def __init__(self, environment: Environment, pipeline: CompiledPipeline, brokers: Sequence[Broker]) -> None:
        self.id = pipeline.id
        self.pipeline = pipeline
        self.brokers = brokers
        self.running: dict[Job, RunTask] = {}
        self.lingering: dict[Job, RunTask] = {}
        """Runs of an earlier definition, whose callers are waiting."""
        self.calls = 0
        """Direct calls that wait for a place."""
        self._environment = environment
        self._gate = environment.gate
        self._awaited = environment.router.replies.awaited
        self._executor = Executor(environment, self.running, self._ended, self.wake)
        self._draining = False
        self._starting = 0
        self._needs_tasks = False
        """Whether the last run to start needed a task to wait in. If not, one task is enough to start them all."""
        self._runners = Runners(environment.supervisor, self._run_jobs)
        self._ready: deque[Job] = deque()
        self._overtaking: deque[Job] = deque()
        self.resting = Resting(environment.waits, environment.quarantine, self.wake)
        self._with_place = self.resting.with_place
        self._lanes = Lanes()
        self._bursts = Bursts(self._after_burst)
        self.gatherer: Gatherer | None = None
        self._intake = Intake(environment, self)
        self._room = self._intake.room
        self._quiet = asyncio.Event()
        self._cut_short: list[Job] = []

    @property
    def paused(self) -> bool:
        return self.id in self._environment.paused

    @property
    def waiting(self) -> int:
        gathering = len(self.gatherer.jobs) if self.gatherer else 0
        return len(self._ready) + self._lanes.waiting + len(self._bursts) + gathering

    def call(self, job: Job) -> None:
        if self.paused:
            raise UnavailableError(f"the pipeline {self.id!r} is paused")
        self.calls += 1
        self._admit(job)
        self.wake()

    async def rest(self, job: Job, waiting: Awaitable[Any]) -> None:
        """Lets the run give up its place while it waits. With a concurrency of 1 it keeps it, to keep the order."""
        is_shared = job.partition is not None or (job.source and self._environment.router.service.replicated)
        self.resting.most = (
            0 if self.pipeline.definition.semaphore == 1 else _BROKER_PREFETCH if is_shared else MOST_WAITING
        )
        await self.resting.rest(job, waiting)

    def overtake(self, job: Job) -> None:
        """It needs no place, since the runs that fill them may be waiting for a lock that its publisher holds."""
        self._overtaking.append(job)
        self.wake()

    def wake(self) -> None:
        """Starts whatever may start now, and asks for more."""
        if self.paused and not self.running and not self._draining:
            self._refuse(self._hand_back(), "is paused")
        if self.resting.returning:
            self.resting.fill(self._places)
        while self._overtaking and not (self.paused or self._draining):
            job = self._overtaking.popleft()
            if self.pipeline.definition.gathering and is_for_gathering(job):
                self._admit(job)
            else:
                self._begin(job, self._environment.supervisor.spawn(self._run_jobs(job)))
        if self._may_start:
            places = self._places - len(self._with_place) if self._needs_tasks else 1
            for _ in range(min(len(self._ready), places) - self._starting):
                self._starting += 1
                self._runners.start_one()
        self._ask_for_more()

    async def drain(self, grace: float, *, spare_callers: bool = False) -> list[Job]:
        """Lets runs finish, then hands everything else back. Gives the direct calls that got no outcome."""
        self._draining = True
        await self._until_quiet(grace)
        if spare_callers:
            for job in [job for job in self.running if job.wants_outputs and job.outcome and not job.outcome.done()]:
                self.lingering[job] = self.running.pop(job)
        else:
            self.running |= self.lingering
        for settling in (False, True):  # a run that is over gets a moment to have that recorded
            for job, task in self.running.items():
                if settling or not job.settling:
                    if job.run:
                        job.run.shared.handed_back = True
                    task.cancel()
            await self._until_quiet(_SETTLING_SECONDS)
        await self._until_quiet(_SETTLING_SECONDS)
        calls = self._hand_back()
        await self._intake.until_closed()
        return calls

    async def replace(self, pipeline: CompiledPipeline, brokers: Sequence[Broker], grace: float) -> None:
        """Messages go back to their queues, and ticks start again. A run whose caller is waiting goes on as it was."""
        unanswered = await self.drain(grace, spare_callers=True)
        self.pipeline, self.brokers, self._draining = pipeline, brokers, False
        for job in unanswered + self._hand_back():
            self.calls += 1
            self._admit(Job(job.message, job.backend, outcome=job.outcome, wants_outputs=job.wants_outputs))
        self.wake()

    async def close(self, grace: float) -> None:
        self._refuse(await self.drain(grace) + self._hand_back(), "is stopping")

    def _ask_for_more(self) -> None:
        if self.wanted() > 0:
            self._room.set()
            if not self._intake.is_open:
                definition = self.pipeline.definition
                if definition.gathering:
                    self._gatherer()
                prefetch = _BROKER_PREFETCH if definition.has_one_consumer else definition.most_runs
                self._intake.open(self.brokers, prefetch)

    def wanted(self) -> int:
        if self.paused or self._draining or not (self._gate.has_room or self._awaited.get(self.id)):
            return 0
        # Extra places are earned by filling the others, so that many pipelines cannot all claim them at once.
        ahead = min(self._places, self.pipeline.definition.semaphore + len(self.running)) - len(self._ready)
        if self.gatherer and ahead > 0:
            ahead = self.gatherer.room
        return min(ahead, MOST_WAITING - self._lanes.waiting - len(self._bursts))

    def receive(self, jobs: list[Job]) -> None:
        for job in jobs:
            envelope = job.envelope
            if self.id in envelope.handled_by or (envelope.marker and not self.gatherer):
                job.ack()
            else:
                self._gate.hold(job.size)
                self._admit(job)
        self.wake()

    def withdraw(self, source: Source, only: TagFilter = None) -> list[Any]:
        """Drops the source's waiting jobs, since another replica may be running them now. Gives their tags."""
        is_lost = partial(Job.is_from, source=source, only=only)
        jobs = [*self._lanes.withdraw(is_lost), *self._bursts.withdraw(is_lost)]
        jobs += self.gatherer.withdraw(is_lost) if self.gatherer else ()
        for job in [self._ready.popleft() for _ in range(len(self._ready))]:
            if not is_lost(job):
                self._ready.append(job)
                continue
            jobs.append(job)
            if job.lane is not None and (following := self._lanes.leave(job)):
                self._ready.append(following)
        self._gate.release(sum(job.size for job in jobs))
        self.wake()
        return [each.tag for job in jobs for each in (job, *job.absorbed) if each.source is source]

    def abandon(self, source: Source, only: TagFilter = None) -> list[Any]:
        """Cancels the runs of messages that the source took back, so that they overwrite no later message's work."""
        tags = []
        for job, task in self.running.items():
            if job.is_from(source, only) and not job.settling and not (job.run and job.run.shared.committing):
                tags += [each.tag for each in (job, *job.absorbed) if each.source is source and each.tag is not None]
                job.is_abandoned = True
                if job.run:
                    job.run.shared.handed_back = True
                task.cancel()
        return tags

    def _admit(self, job: Job) -> None:
        definition = self.pipeline.definition
        if definition.gathering or definition.is_ordered:
            job.decode()
        if definition.gathering and self._gathers(job):
            return
        order_by, pause = definition.order_by, definition.options.debounce
        if definition.is_ordered and not job.unusable:
            try:
                run = new_run(self._environment, self.pipeline, job, SharedRunState())
                value = order_by.evaluate(job.message.item, run) if order_by else ""
                job.lane = as_text(canonical(value)).encode()
            except Exception as error:
                forget_frames(error)
                resume = job.message.envelope.resume
                job.unusable = None if resume and resume.steps else error  # a lone item need not hold the value
        elif job.partition is not None and not definition.is_ordered:
            job.lane = key.encode() if (key := job.stream_key) else None
        if job.lane is None:
            self._ready.append(job)
        elif pause and job.source and not (job.envelope.replays or job.envelope.run_id or job.envelope.resume):
            if replaced := self._bursts.add(job, pause):
                self._fold(replaced, job)
        elif self._lanes.enter(job):
            self._ready.append(job)

    def _gatherer(self) -> Gatherer:
        def held() -> int:
            return len(self.running) + self.waiting

        if not self.gatherer:
            self.gatherer = Gatherer(
                self._environment, self.pipeline, self.brokers, self._intake.sources, held, self._after_gathering
            )
        return self.gatherer

    def _gathers(self, job: Job) -> bool:
        envelope = job.message.envelope
        if envelope.invoked_by and not envelope.replays:  # its data stands for a whole group
            job.message = replace(job.message, envelope=replace(envelope, gathered=True))
        if is_taken := is_for_gathering(job):
            self.calls -= job.outcome is not None
            self._gatherer().add(job)
        return is_taken

    def _after_gathering(self, for_runs: list[Job]) -> None:
        for job in for_runs:
            self.calls += job.outcome is not None
            self._admit(job)
        self.wake()

    def _fold(self, replaced: Job, job: Job) -> None:
        job.absorbed, replaced.absorbed = replaced.absorbed, ()
        envelope, earlier = job.message.envelope, replaced.message.envelope.lineage
        if earlier and earlier.keys:  # the one run is for those too
            lineage = envelope.lineage or earlier
            lineage = replace(lineage, keys=joined(lineage.keys, earlier.keys))
            job.message = replace(job.message, envelope=replace(envelope, lineage=lineage))
        if replaced.message.envelope.reply_to:
            job.absorbed += (replaced,)
        else:
            replaced.ack()
        self._gate.release(replaced.size)

    def _after_burst(self, job: Job) -> None:
        if self._lanes.enter(job):
            self._ready.append(job)
        self.wake()

    @property
    def _places(self) -> int:
        definition = self.pipeline.definition
        return definition.most_runs if self._gate.holds_little else definition.semaphore

    @property
    def _may_start(self) -> bool:
        """Whether the first ready job may start now."""
        return (
            bool(self._ready)
            and len(self._with_place) < self._places
            and not (self._draining or self.id in self._environment.paused)
            and (self._gate.open or self.calls > 0 or bool(self._awaited.get(self.id)))
        )

    async def _run_jobs(self, job: Job | None = None) -> None:
        """One after another, from `job` if that has begun already."""
        environment, quarantine, executor = self._environment, self._environment.quarantine, self._executor
        task, slice_ends = asyncio.current_task(), perf_counter() + _TIME_SLICE_SECONDS
        assert task
        self._starting -= job is None
        try:
            # Only the run's own context variable may be set. One that users' code has set must not reach the next.
            while not task.cancelling() and len(copy_context()) <= 1:
                if job is None and self._may_start:
                    self._begin(job := self._ready.popleft(), task)
                if job is None:
                    if self.paused or not self._room.is_set():
                        self.wake()
                    if not await self._runners.stay():
                        return
                    self._starting -= 1
                    continue
                pipeline, rest, turn = self.pipeline, None, quarantine.enter(job)
                if not turn and is_routine(environment, pipeline, job) and not (rest := executor.start(pipeline, job)):
                    self._needs_tasks = False
                    if perf_counter() > slice_ends:  # a new task goes on, once the loop has seen to its other work
                        return
                else:
                    if not self._needs_tasks:
                        self._needs_tasks = True
                        self.wake()
                    elif not self._room.is_set():
                        self._ask_for_more()
                    await executor.finish(pipeline, job, rest, turn)
                job = None
        finally:
            self.wake()

    def _begin(self, job: Job, task: asyncio.Task[None]) -> None:
        message = job.decode()
        if job.backend:
            job.key = journal_key(self.id, message)
        self.running[job] = task
        self._with_place.add(job)
        self.calls -= job.outcome is not None
        self._gate.running += 1
        self._gate.started += 1

    def _ended(self, job: Job, settled: bool) -> None:
        job.run = None
        self._environment.quarantine.leave(job, settled=settled)
        gate = self._gate
        gate.running -= 1
        gate.release(job.size)
        self._with_place.discard(job)
        if self.resting.returning:
            self.resting.fill(self._places)
        self.lingering.pop(job, None)
        if not gate.running:
            gate.changed.set()
        if self.running.pop(job, None) is None:  # it outlasted a drain, which has forgotten it
            return
        if not (settled or job.is_abandoned):
            self._cut_short.append(job)  # its lane stays blocked, so that nothing overtakes it
        elif job.lane is not None and (following := self._lanes.leave(job)):
            self._ready.append(following)
        if not self.running:
            self._quiet.set()

    async def _until_quiet(self, seconds: float) -> None:
        self._quiet.clear()
        if self.running:
            await is_set_within(self._quiet, seconds)

    def _hand_back(self) -> list[Job]:
        """Gives the direct calls, which no queue holds."""
        self._intake.close()
        waiting = [*self._ready, *self._lanes.clear(), *self._bursts.withdraw()]
        waiting += self.gatherer.stop() if self.gatherer else ()
        self.gatherer = None
        for job in waiting:
            self._gate.release(job.size)
        jobs = [*self._cut_short, *self.running, *waiting]
        self._cut_short, self.calls = [], 0
        self._ready.clear()
        self._with_place.difference_update(self.running)
        self.running.clear()
        self._overtaking += [Job(job.message, job.backend) for job in jobs if not (job.source or job.outcome)]
        return [job for job in jobs if job.outcome]

    def _refuse(self, calls: Sequence[Job], state: str) -> None:
        for job in calls:
            if job.outcome and not job.outcome.done():
                job.outcome.set_exception(UnavailableError(f"the pipeline {self.id!r} {state}"))
