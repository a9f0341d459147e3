"""Puts one pipeline's messages into their groups, many in one commit, and then acknowledges them."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import accumulate, filterfalse, takewhile
from math import inf

from msgspec.structs import replace

from foopipes.core import clock
from foopipes.core.broker import Broker, Source
from foopipes.core.codec import pack_body
from foopipes.core.ids import stable_id
from foopipes.core.limits import MIB
from foopipes.core.lineage import Lineage, joined
from foopipes.core.message import Resume
from foopipes.core.record import Note
from foopipes.core.trigger import Outcome
from foopipes.core.waiting import is_set_within
from foopipes.flow.correlate import evaluate_keys
from foopipes.flow.failure import forget_frames
from foopipes.flow.pipeline import CompiledPipeline
from foopipes.flow.run import Run, SharedRunState, embeddable
from foopipes.runtime.environment import Environment
from foopipes.runtime.gather.batches import Batches
from foopipes.runtime.gather.deadlines import Deadlines
from foopipes.runtime.gather.groups import Arrival, RejectedError
from foopipes.runtime.gather.keeping import KINDS, disband, ledger_of
from foopipes.runtime.gather.ledger import ConflictError
from foopipes.runtime.gather.recent import RecentIds
from foopipes.runtime.gather.records import Member
from foopipes.runtime.job import Job
from foopipes.runtime.settle import acknowledge, new_run

_MOST_WAITING = 8192
_ROUND_MESSAGES = 4096
_ROUND_BYTES = 16 * MIB
_MESSAGES_A_TURN = 128
_LOOK_EVERY_SECONDS = 2.0


def is_for_gathering(job: Job) -> bool:
    envelope = job.message.envelope
    resume = envelope.resume
    return not (job.unusable or envelope.gathered or (resume and (resume.steps or resume.section)))


class Gatherer:
    """It may be stopped at any point: what it had not acknowledged comes again, and counts once."""

    def __init__(
        self,
        environment: Environment,
        pipeline: CompiledPipeline,
        brokers: Sequence[Broker],
        sources: Sequence[Source],
        held: Callable[[], int],
        on_done: Callable[[list[Job]], None],
    ) -> None:
        """`on_done` is called after each commit, with the jobs that need a run, as one that was refused does."""
        gathering = pipeline.definition.gathering
        assert gathering
        self.jobs: list[Job] = []
        self.left_open = 0
        """How many groups `close_what_is_due` last found not to be due."""
        self._environment, self._pipeline, self._on_done = environment, pipeline, on_done
        self._ledger = ledger = ledger_of(environment, pipeline.id)
        self._recent = RecentIds(ledger)
        self._groups = KINDS[gathering.kind](
            ledger, lambda closed: ledger.send(pipeline.id, closed.message()), gathering
        )
        self._deadlines = Deadlines(environment, pipeline, brokers, held)
        self._sources = sources
        self._notes: dict[Job, Note] = {}
        self._has_peers = environment.router.has_peers
        self._is_loaded = self._is_busy = False
        self._in_round = 0
        self._caught_up = -inf
        self._work = asyncio.Event()
        self._subject = f"gather the messages of {pipeline.id!r}"
        self._set_busy(True)
        supervisor = environment.supervisor
        self._tasks = [
            supervisor.keep_running(self._subject, self._serve),
            supervisor.keep_running(f"keep the deadlines of {pipeline.id!r}", self._deadlines.watch),
        ]

    @property
    def room(self) -> int:
        return _MOST_WAITING - len(self.jobs)

    def add(self, job: Job) -> None:
        self.jobs.append(job)
        self._deadlines.count_read(job.broker)
        if not self._is_busy:
            self._set_busy(True)

    def withdraw(self, is_lost: Callable[[Job], bool]) -> list[Job]:
        waiting = self.jobs[self._in_round :]
        self.jobs[self._in_round :] = filterfalse(is_lost, waiting)
        return list(filter(is_lost, waiting))

    async def close_what_is_due(self) -> None:
        """For when the queues are empty and no more is to come. Batches are due then."""
        head = await self._ledger.peek()
        due = self._groups.next_due(head)
        until = inf if isinstance(self._groups, Batches) else clock.now()
        if not head.unsent and (due is None or due > until):
            self.left_open = head.open
        else:
            self._caught_up, self._is_loaded = until, False
            self._set_busy(True)

    def stop(self) -> list[Job]:
        for task in self._tasks:
            task.cancel()
        self._set_busy(False)
        jobs, self.jobs = self.jobs, []
        return jobs

    def _set_busy(self, is_busy: bool) -> None:
        """A busy gatherer counts as a run, so that stopping and `--until-idle` wait for it."""
        gate = self._environment.gate
        gate.running += is_busy - self._is_busy
        self._is_busy = is_busy
        if is_busy:
            gate.started += 1
            self._work.set()
        elif not gate.running:
            gate.changed.set()

    async def _serve(self) -> None:
        self._is_loaded = False
        await self._look()
        while True:
            self._work.clear()
            with suppress(ConflictError):
                while await self._round():
                    self._environment.supervisor.recovered(self._subject)
                self._environment.supervisor.recovered(self._subject)
                self._caught_up = -inf
                self._set_busy(False)
                while self._has_peers and not await is_set_within(self._work, _LOOK_EVERY_SECONDS):
                    await self._look()
                await self._work.wait()

    async def _look(self) -> None:
        """A standby writes nothing. It only sends markers, one of which it will read once it has taken over."""
        head = await self._ledger.peek()
        due = self._groups.next_due(head)
        is_unfinished = head.unsent or head.unwritten or (head.timelines and head.kind != self._groups.kind)
        self._deadlines.expect(0 if is_unfinished or self._groups.has_overdue(head) else due)

    async def _load(self, *, afresh: bool) -> None:
        ledger = self._ledger
        await ledger.load()
        if ledger.head.kind != self._groups.kind:
            await disband(self._environment, self._pipeline.id, self._pipeline.id)
            await ledger.load()
            ledger.head.kind, ledger.head.watermark = self._groups.kind, None
        await self._recent.load(afresh=afresh)

    async def _round(self) -> bool:
        """False if there was nothing to do."""
        if not (self.jobs or self._caught_up > -inf or (self._is_loaded and self._environment.gate.open)):
            return False
        sizes = accumulate(job.size for job in self.jobs[:_ROUND_MESSAGES])
        self._in_round = max(1, sum(1 for _ in takewhile(_ROUND_BYTES.__gt__, sizes))) if self.jobs else 0
        jobs = self.jobs[: self._in_round]
        markers = [job for job in jobs if job.message.envelope.marker]
        was_loaded, self._is_loaded = self._is_loaded, False
        if not was_loaded or (self._has_peers and jobs):
            await self._load(afresh=not was_loaded)
        counted = self._ledger.head.counted
        refused = await self._add_all([job for job in jobs if not job.message.envelope.marker])
        for job in markers:
            if job.broker:
                self._deadlines.mark(job.broker, job.message.time)
        horizon = self._groups.horizon(max(self._deadlines.read_through, self._caught_up))
        head = self._ledger.head
        if (has_closed := await self._groups.close_some(horizon)) or head.counted != counted:
            await self._ledger.commit()
        self._ledger.trim_cache()
        for_runs = await self._settle(jobs, refused)
        self._is_loaded = True
        del self.jobs[: self._in_round]
        self._in_round = 0
        self._deadlines.expect(self._groups.next_due(head))
        self._environment.gate.release(sum(job.size for job in jobs) - sum(job.size for job in for_runs))
        self._on_done(for_runs)
        return bool(jobs or self.jobs or has_closed)

    async def _add_all(self, jobs: Sequence[Job]) -> dict[Job, Exception]:
        """Returns the jobs that could not be added, each with its error."""
        refused: dict[Job, Exception] = {}
        arrivals: dict[Job, Arrival] = {}
        for number, job in enumerate(jobs, 1):
            try:
                if (member := _member(job)).id not in self._recent:
                    run = new_run(self._environment, self._pipeline, job, SharedRunState())
                    if run.record.trace or self._pipeline.definition.correlate:
                        self._follow(job, member, run)
                    arrivals[job] = self._groups.read(member, run)
            except Exception as error:
                forget_frames(refused.setdefault(job, error))
            if not number % _MESSAGES_A_TURN:
                await asyncio.sleep(0)
        await self._groups.prefetch(list(arrivals.values()))
        partitions = self._groups.partitions
        partitions.expect(self._unread_partitions(), (job.partition for job in arrivals))
        for job, arrival in arrivals.items():
            partitions.turn_to(job.partition)
            if arrival.member.id not in self._recent:
                try:
                    await self._groups.add(arrival, arrival.member.time if _is_dated(job) else -inf)
                except RejectedError as rejected:
                    refused[job] = rejected.reason
                else:
                    self._recent.add(arrival.member.id)
                    if job in self._notes:
                        self._environment.note(self._notes[job])
        self._notes.clear()
        return refused

    def _follow(self, job: Job, member: Member, run: Run) -> None:
        """Carries the trace and the correlation keys into the group. A window keeps no keys: they have no bound."""
        record, message, is_window = run.record, job.message, self._groups.kind == "window"
        keys = joined(evaluate_keys(self._pipeline.definition.correlate, message.item, run, None), record.keys)
        member.lineage = Lineage(record.trace_id, record.parent_run, () if is_window else keys, record.span)
        if keys:
            about = record.parent_run, message.id, message.topic, (self._pipeline.id,), clock.now()
            self._notes[job] = Note("counted" if is_window else "gathered", keys, *about)

    def _unread_partitions(self) -> set[Hashable]:
        """The partitions with messages that come after this round."""
        unread = {job.partition for job in self.jobs[self._in_round :]}
        return unread.union(*(source.unread_partitions() for source in self._sources))

    async def _settle(self, jobs: Sequence[Job], refused: dict[Job, Exception]) -> list[Job]:
        environment, for_runs = self._environment, []
        for job in jobs:
            envelope = job.message.envelope
            if job in refused or envelope.run_id:
                for_runs.append(job)
            elif envelope.ticket or envelope.trigger or job.outcome:
                await acknowledge(environment, job, self._pipeline.id, None)
                if job.outcome and not job.outcome.done():
                    record = new_run(environment, self._pipeline, job, SharedRunState()).record
                    record.status, record.finished_at = "completed", clock.now()
                    job.outcome.set_result(Outcome(record, []))
            else:
                job.ack()
        for job in for_runs:
            job.unusable = refused.get(job)
            if not job.unusable:  # someone follows its run, which has nothing left to do
                job.message = replace(
                    job.message, envelope=replace(job.message.envelope, resume=Resume("end"), quiet=True)
                )
        return for_runs


def _is_dated(job: Job) -> bool:
    """Whether it is known when the message was accepted."""
    return job.partition is None and not (job.is_foreign or job.message.envelope.replays)


def _member(job: Job) -> Member:
    message, now = job.message, clock.now()
    item, envelope = message.item, message.envelope
    time = min(envelope.due or message.time, now) if _is_dated(job) else now
    size = job.size or len(pack_body(item)[0])
    id_ = stable_id(message.id, envelope.replays)[:24]
    return Member(embeddable(item.data), id_, message.topic, time, 0, size, dict(item.metadata), envelope.quiet)
