"""What all runs in the process share, and what the runtime does for a run when a step asks."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from msgspec.structs import replace

from foopipes.config.definitions import Project
from foopipes.core import clock
from foopipes.core.broker import Delivery, Source
from foopipes.core.codec import pack
from foopipes.core.errors import TaskError, UnavailableError
from foopipes.core.ids import new_id
from foopipes.core.item import Item
from foopipes.core.lineage import TRACEPARENT, Lineage
from foopipes.core.message import PLAIN, DeadLetter, Envelope, Message, Resume
from foopipes.core.outages import Outage
from foopipes.core.queue import QueueService
from foopipes.core.record import Note, Status
from foopipes.core.service import Host
from foopipes.core.supervisor import Supervisor
from foopipes.core.topics import RUN_COMPLETED, SERVICE_DOWN, SERVICE_UP
from foopipes.core.trigger import Outcome, SuccessListener
from foopipes.flow.claims import Claim, StateKey
from foopipes.flow.locks import KeyLocks
from foopipes.flow.pending import StagedValue
from foopipes.flow.pipeline import CompiledPipeline
from foopipes.flow.run import Run, RunTask, SharedRunState
from foopipes.flow.waits import Firmness, Node, WaitGraph
from foopipes.runtime.commit import commit
from foopipes.runtime.control import Observer
from foopipes.runtime.crashes import CrashJournal
from foopipes.runtime.decoding import decode
from foopipes.runtime.elections import Election
from foopipes.runtime.feeding import Feeding
from foopipes.runtime.gate import IntakeGate
from foopipes.runtime.job import Job
from foopipes.runtime.quarantine import Quarantine
from foopipes.runtime.replies import Replies
from foopipes.runtime.router import Router


class PipelineWorker(Protocol):
    running: dict[Job, RunTask]

    def call(self, job: Job) -> None: ...

    def overtake(self, job: Job) -> None: ...

    async def rest(self, job: Job, waiting: Awaitable[Any]) -> None: ...

    def wake(self) -> None: ...


class Environment:
    project: Project

    def __init__(self, host: Host, journal: CrashJournal, workers: Mapping[str, PipelineWorker]) -> None:
        self.host = host
        self.pipelines: dict[str, CompiledPipeline] = {}
        self.supervisor = Supervisor(longest_wait=30)
        self.gate = IntakeGate(self.wake_all)
        self.router = Router(host.data.backend, Replies(host.outages, self.supervisor, self.wake))
        self.quarantine = Quarantine(journal, self._flush_acks)
        self.waits = WaitGraph()
        self.locks = KeyLocks(self.waits)
        self.claims: dict[StateKey, Claim] = {}
        self.sources: set[Source] = set()
        self.elections: dict[str, Election] = {}
        """By pipeline."""
        self.observers: list[Observer] = []
        self.success_listeners: dict[str | None, SuccessListener] = {}
        """By the trigger's name."""
        self.paused: set[str] = set()
        self._pauses_changed = asyncio.Event()
        self.calls: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """How those that `pipeline` steps made of each have ended."""
        self.note_listeners: list[Callable[[Note], None]] = []
        self.cancelled: dict[str, str] = {}
        """Why, by the id of a run that has not started."""
        self.without_letter: set[str] = set()
        """The ids that `newest_only` letters would have, where there is known to be none."""
        self.any_failed = False
        self.feeding = Feeding()
        self.is_daemon = False
        """If not, whoever started the process is waiting for it to end."""
        host.outages.on_change = self._announce_outage
        self.exit_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._workers = workers

    def request_exit(self, code: int) -> None:
        self.gate.open = False
        if not self.exit_code.done():
            self.exit_code.set_result(code)

    def call(
        self, pipeline: str, message: Message, *, outputs: bool = False, keep: bool = False
    ) -> asyncio.Future[Outcome]:
        """With `keep`, a failure is a dead letter."""
        if pipeline not in self._workers or self.exit_code.done():
            raise UnavailableError(f"the pipeline {pipeline!r} is not running")
        outcome = asyncio.get_running_loop().create_future()
        self._workers[pipeline].call(
            Job(message, self.router.direct if keep else None, outcome=outcome, wants_outputs=outputs)
        )
        return outcome

    def wake(self, pipeline: str) -> None:
        if worker := self._workers.get(pipeline):
            worker.wake()

    def wake_all(self) -> None:
        for worker in list(self._workers.values()):
            worker.wake()

    def publish(
        self, run: Run, message: Message, service: QueueService | None, defer: float, wait: bool
    ) -> asyncio.Future[None]:
        router = self.router
        service = service or router.service
        if not self.is_daemon:
            self.feeding.note(run.record.pipeline, router.subscribers(service.name, message.topic))
        lineage = message.envelope.lineage
        assert lineage
        if service.has_other_clients:
            message = _for_other_clients(message, lineage, run, service)
        written = (
            self._publish_and_wait(run, message, service, defer) if wait else router.publish(message, service, defer)
        )
        if lineage.keys:
            pipelines, due = router.subscribers(service.name, message.topic), message.time + defer if defer else None
            note = Note("sent", lineage.keys, run.record.id, message.id, message.topic, pipelines, message.time, due)
            if wait:
                self.note(note)
            else:
                written.add_done_callback(partial(self._note_if_sent, note))
        return written

    def _note_if_sent(self, note: Note, written: asyncio.Future[None]) -> None:
        if not (written.cancelled() or written.exception()):
            self.note(note)

    def _publish_and_wait(
        self, run: Run, message: Message, service: QueueService, defer: float
    ) -> asyncio.Future[None]:
        router = self.router
        direct = self._sharing_locks(run, router.subscribers(service.name, message.topic))
        sent, written, outcome = router.publish_and_wait(message, service, defer, run, direct)
        if direct:
            written.add_done_callback(partial(self._hand_over, sent, service, defer))
        self.waits.add(run.node, outcome, partial(self._runs_before, sent.envelope), Firmness.OUTCOME)
        return self.blocked_on(run, outcome)

    async def commit(
        self, run: Run, rest: Resume | None, values: Mapping[StateKey, StagedValue], claims: Sequence[Claim]
    ) -> None:
        job: Job = run.shared.job
        is_followed = job.message.envelope.trigger in self.success_listeners
        if rest is None and (job.absorbed or is_followed or self.router.listeners[RUN_COMPLETED]):
            rest = Resume("end")
        await commit(job, run, rest, values, claims)

    async def keep(self, run: Run, letter: DeadLetter) -> None:
        await self.router.letters_of(run.shared.job.backend or self.router.direct).add(letter)
        run.record.note_letter(letter.id)
        if (lineage := letter.message.envelope.lineage) and lineage.keys:
            self.note(Note("letter", lineage.keys, run.record.id, letter.id, letter.error.message))

    def note(self, note: Note) -> None:
        for listener in self.note_listeners:
            listener(note)

    def set_paused(self, pipeline: str, paused: bool) -> None:
        (self.paused.add if paused else self.paused.discard)(pipeline)
        self._pauses_changed.set()
        self._pauses_changed.clear()
        self.wake(pipeline)

    def paused_for(self, run: Run, pipeline: str) -> Awaitable[None] | None:
        async def resumed() -> None:
            while pipeline in self.paused:
                await self._pauses_changed.wait()

        if pipeline in self.paused and self.has_waiting_caller(run):
            raise TaskError(f"the pipeline {pipeline!r} is paused")
        return self.rest(run, resumed()) if pipeline in self.paused else None

    def count_call(self, pipeline: str, status: Status) -> None:
        self.calls[pipeline][status] += 1

    def keep_for(self, holder: SharedRunState, run: Run, letter: DeadLetter) -> None:
        if not holder.handed_back:  # or it comes again, with the item
            holder.job.run.before_settling(self.supervisor.spawn(self.keep(run, letter)))

    def outlives_a_crash(self, holder: SharedRunState) -> bool:
        job: Job = holder.job
        if job.source is None and holder.awaited_by:
            return self.outlives_a_crash(holder.awaited_by.shared)
        return job.backend is not None

    def has_waiting_caller(self, run: Run) -> bool:
        return not self.is_daemon or run.shared.job.wants_outputs or run.message.envelope.caller_waits

    async def rest(self, run: Run, waiting: Awaitable[Any]) -> None:
        job, worker = run.shared.job, self._workers.get(run.record.pipeline)
        callees = map(self.pipelines.get, (*run.scope[::2], run.pipeline.id)[1:])
        # A callee keeps its own place, so whoever took the run's could end up waiting for it.
        stays = any(callee and callee.places for callee in callees)
        with self.router.replies.still_waiting(run):
            await (worker.rest(job, waiting) if worker and not stays else waiting)

    def _announce_outage(self, outage: Outage, is_down: bool) -> None:
        topic = SERVICE_DOWN if is_down else SERVICE_UP
        if pipelines := self.router.listeners[topic]:
            data = {**outage.to_json(), **({} if is_down else {"seconds": round(clock.now() - outage.since)})}
            message = Message(new_id(), topic, Item(self.host.secrets.mask_value(data)), clock.now())
            send = partial(self.router.send, message, pipelines)
            self.supervisor.spawn(self.supervisor.retry_forever(f"publish {topic}", send, on=Exception))

    def blocked_on(self, run: Run, future: asyncio.Future[Any]) -> asyncio.Future[Any]:
        return self.quarantine.blocked_on(run.shared.job, future)

    def _sharing_locks(self, run: Run, subscribers: Sequence[str]) -> tuple[str, ...]:
        """The subscribers whose backlogs may be waiting for this run's locks, so that the message must go round."""
        reaching = tuple(id_ for id_ in subscribers if self.pipelines[id_].guard.reaches_locks)
        return reaching if reaching and self.locks.has_any(run.state.lineage) else ()

    def _hand_over(self, sent: Message, service: QueueService, defer: float, written: asyncio.Future[None]) -> None:
        """If the process dies, the publisher runs again, so this copy needs no queue."""

        def start() -> None:
            message, _ = decode(Delivery(pack(replace(sent, envelope=replace(sent.envelope, handled_by=()))), None))
            for pipeline in self._workers.keys() & sent.envelope.handled_by:
                self._workers[pipeline].overtake(Job(message, self.router.backend_for(service.broker)))

        if not written.cancelled() and not written.exception():
            asyncio.get_running_loop().call_later(defer, start)

    def _runs_before(self, awaited: Envelope) -> Iterator[Node]:
        """The runs of an awaited message or, while it has no place, those that fill the places."""
        for pipeline in self._workers.keys() & self.router.replies.unanswered(awaited.ticket or ""):
            runs = [job.run for job in self._workers[pipeline].running if job.run]
            is_full = len(runs) >= self.pipelines[pipeline].definition.semaphore and pipeline not in awaited.handled_by
            own = [run for run in runs if run.shared.job.envelope.ticket == awaited.ticket]
            yield from (run.shared for run in own or (runs if is_full else ()))

    async def _flush_acks(self) -> None:
        await asyncio.gather(*(source.flush() for source in self.sources), return_exceptions=True)


def _for_other_clients(message: Message, lineage: Lineage, run: Run, service: QueueService) -> Message:
    if traceparent := run.record.traceparent:
        return replace(message, headers={**(message.headers or {}), TRACEPARENT: traceparent})
    if service.has_headers or lineage.keys:
        return message
    envelope = replace(message.envelope, lineage=None)
    return replace(message, envelope=PLAIN if envelope == PLAIN else envelope)
