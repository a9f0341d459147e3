"""A job from the start of its run to its acknowledgement. Only this, a commit, and gathering acknowledge."""

import asyncio
import logging
from collections.abc import Awaitable
from functools import partial

from msgspec.structs import replace

from foopipes.core import clock
from foopipes.core.backend import Backend
from foopipes.core.errors import Abort, FutureError, LateError, LimitError, TaskError
from foopipes.core.event import event_of
from foopipes.core.ids import digest, new_id, stable_id
from foopipes.core.item import Item
from foopipes.core.limits import MAX_GATHERED_ITEMS
from foopipes.core.lineage import Lineage, joined
from foopipes.core.logs import current_run
from foopipes.core.message import DeadLetter, Envelope, Failure, Message, Reason, Reply, Resume
from foopipes.core.record import RunRecord, masked_record
from foopipes.core.secrets import group_secrets, request_secrets
from foopipes.core.topics import RUN_COMPLETED, RUN_FAILED, RUN_STARTED
from foopipes.core.trigger import Outcome
from foopipes.flow.aside import restore
from foopipes.flow.correlate import evaluate_keys
from foopipes.flow.failure import InterruptedRunError, RunFailure, StepFailure, forget_frames, summary
from foopipes.flow.pipeline import CompiledPipeline
from foopipes.flow.run import Run, SharedRunState, Stage
from foopipes.flow.write_order import WriteOrder
from foopipes.runtime.crashes import GIVE_UP_AFTER
from foopipes.runtime.environment import Environment
from foopipes.runtime.job import Job
from foopipes.runtime.quarantine import is_suspect

log = logging.getLogger(__name__)


def new_run(environment: Environment, pipeline: CompiledPipeline, job: Job, shared: SharedRunState) -> Run:
    message = job.message
    envelope = message.envelope
    trigger = envelope.trigger or message.topic
    run_id = envelope.run_id or new_id()
    record = RunRecord(run_id, pipeline.id, trigger, "running", clock.now(), envelope.invoked_by, message.id)
    if lineage := envelope.lineage:
        record.inherit(lineage)
    if facts := message.item.system_metadata:
        if not lineage:
            record.inherit(Lineage.from_headers(facts.get("headers")) or Lineage(record.trace_id))
        record.message_id = facts.get("messageId", message.id)
    if type(event := event_of(message)) is dict and "query" in event:  # spares other messages two calls
        record.secrets = request_secrets(event)
        if not lineage and (callers := Lineage.from_headers(event.get("headers"))):
            record.inherit(callers)
    elif envelope.gathered or envelope.resume:
        record.secrets = group_secrets(event)
    return Run(environment, pipeline, job, record, shared)


def open_run(environment: Environment, pipeline: CompiledPipeline, order: WriteOrder, job: Job) -> Run:
    """`run_and_settle` or `complete` must follow."""
    shared = SharedRunState(job, order, order.enter(), bool(job.crashes) and is_suspect(job))
    run = job.run = new_run(environment, pipeline, job, shared)
    envelope = job.message.envelope
    current_run.set(run.record)
    if job.wants_outputs:
        job.outputs = []
        run.sink = gathering_into(job.outputs)
    if envelope.ticket:
        shared.awaited_by = environment.router.replies.awaiting_run(envelope.ticket)
    if envelope.run_id and (reason := environment.cancelled.pop(envelope.run_id, None)):
        job.unusable = InterruptedRunError(reason)
    return run


def is_routine(environment: Environment, pipeline: CompiledPipeline, job: Job) -> bool:
    """Whether the job starts at the first step, and an acknowledgement is all that follows its last write."""
    envelope = job.message.envelope
    return (
        pipeline.is_plain
        and not (pipeline.places or job.unusable or job.crashes or envelope.resume or envelope.run_id)
        and not _is_followed(environment, job, envelope)
    )


def complete(environment: Environment, job: Job, run: Run) -> None:
    """For a routine run whose writes have all landed."""
    run.pending.is_open, run.task = False, None
    run.record.status, run.record.finished_at = "completed", clock.now()
    try:
        job.ack()
    finally:
        _release(environment, run.shared)
    _announce_end(environment, job, run)


async def run_and_settle(
    environment: Environment, pipeline: CompiledPipeline, job: Job, run: Run, rest: Awaitable[None] | None
) -> None:
    """If it is cancelled before the acknowledgement, the message comes again."""
    record, envelope = run.record, job.message.envelope
    resume = envelope.resume
    try:
        try:
            item = job.message.item if rest else announce_start(environment, pipeline, job, run)
            await pipeline.execute(item, run, resume, job.unusable, rest)
            record.status = "completed"
        except Abort as abort:
            record.status, record.abort_reason = "aborted", str(abort) or None
            forget_frames(abort)
        except RunFailure as failed:
            record.status, record.error, resume = "failed", failed.failure, failed.resume
            forget_frames(failed)
        except Exception as error:
            _fail(run, error)
        job.settling = True
        if run.pending.has_changes:
            await _finish_writes(run)
        record.finished_at = clock.now()
        if record.error:
            log.error("the run failed: %s", summary(record.error))
        try:
            if record.error or _is_followed(environment, job, job.message.envelope):
                await _settle(environment, job, run, resume, None)
            else:
                job.ack()
        except Exception:
            # The data folder stands in for a backend that refuses, and until then nothing overtakes the message.
            again = partial(_settle, environment, job, run, resume, environment.host.data.backend)
            await environment.supervisor.retry_forever(f"settle a message of {pipeline.id!r}", again, on=Exception)
    except asyncio.CancelledError:
        run.pending.close()
        record.status, record.finished_at = "queued", None
        for observer in environment.observers:
            observer.handed_back(record, queued=bool(job.source and envelope.run_id))
        raise
    finally:
        _release(environment, run.shared)
    _announce_end(environment, job, run)


def announce_start(environment: Environment, pipeline: CompiledPipeline, job: Job, run: Run) -> Item:
    """Gives the item to start with."""
    record, message = run.record, job.message
    resume = message.envelope.resume
    item = restore(resume, run) if resume else message.item
    if (definition := pipeline.definition).correlate and not (job.unreadable or (resume and resume.steps)):
        keys = evaluate_keys(definition.correlate, item, run, str(definition.node.position))
        record.keys = joined(keys, record.keys)
    for observer in environment.observers:
        observer.started(record)
    if environment.router.listeners[RUN_STARTED] and not message.envelope.quiet:
        run.before_settling(_announce(environment, RUN_STARTED, run))
    if job.crashes >= GIVE_UP_AFTER:
        raise TaskError(f"the process crashed {job.crashes} times while it was running this message")
    return item


def _is_followed(environment: Environment, job: Job, envelope: Envelope) -> bool:
    """Whether someone is to hear of its success."""
    return bool(
        job.absorbed
        or envelope.ticket
        or envelope.newest_only
        or envelope.trigger in environment.success_listeners
        or environment.router.listeners[RUN_COMPLETED]
    )


def _release(environment: Environment, shared: SharedRunState) -> None:
    assert shared.order
    shared.order.leave(shared.number)
    environment.locks.release(shared)


def _announce_end(environment: Environment, job: Job, run: Run) -> None:
    record = run.record
    if record.error or record.failed_items:
        environment.any_failed = True
    if job.outcome and not job.outcome.done():
        job.outcome.set_result(Outcome(record, job.outputs or []))
    if run.shared.exit_code is not None:
        environment.request_exit(run.shared.exit_code)
    for observer in environment.observers:
        observer.finished(record)


async def _settle(environment: Environment, job: Job, run: Run, resume: Resume | None, spare: Backend | None) -> None:
    """It may be repeated."""
    record = run.record
    if job.backend and not spare and run.message.envelope.newest_only:
        await _drop_earlier_letter(environment, job.backend, run)
    if record.error and job.backend:
        letters = spare.dead_letters if spare else environment.router.letters_of(job.backend)
        await letters.add(letter := _dead_letter(job, record, record.error, resume))
        record.note_letter(letter.id)
    topic = RUN_FAILED if record.error else RUN_COMPLETED
    if environment.router.listeners[topic] and not run.message.envelope.quiet:
        await _announce(environment, topic, run, spare)
    for settled in (*job.absorbed, job):
        await acknowledge(environment, settled, record.pipeline, record.error)


async def acknowledge(environment: Environment, job: Job, pipeline: str, error: Failure | None) -> None:
    """Tells whoever follows the message, too."""
    envelope = job.message.envelope
    listener = environment.success_listeners.get(envelope.trigger)
    if listener and not error and not (envelope.resume and envelope.resume.steps):
        await listener(job.message.item.json, pipeline)
    if job.backend and envelope.reply_to and envelope.ticket:
        await job.backend.reply(envelope.reply_to, Reply(envelope.ticket, pipeline, summary(error) if error else None))
    job.ack()


async def _drop_earlier_letter(environment: Environment, backend: Backend, run: Run) -> None:
    async def agree(letter: DeadLetter) -> bool:
        return letter.message.time <= run.message.time

    letter_id = _newest_letter_id(run.message, run.record)
    if letter_id not in environment.without_letter:
        await environment.router.letters_of(backend).remove(agree, ids=[letter_id])
    (environment.without_letter.discard if run.record.error else environment.without_letter.add)(letter_id)


def _newest_letter_id(message: Message, record: RunRecord) -> str:
    return stable_id("newest", message.envelope.trigger, record.pipeline)


def gathering_into(outputs: list[Item]) -> Stage:
    def gather(item: Item, run: Run) -> None:
        if len(outputs) >= MAX_GATHERED_ITEMS:
            raise StepFailure(LimitError(f"an answer may hold {MAX_GATHERED_ITEMS:,} outputs at most"), item, run)
        outputs.append(item)

    return gather


def _fail(run: Run, error: Exception) -> None:
    if not isinstance(error, TaskError):
        log.error("Foopipes itself failed", exc_info=error)
    run.pending.close()
    run.record.status = "failed"
    run.record.error = run.record.error or StepFailure(error, run.message.item, run).failure
    forget_frames(error)


async def _finish_writes(run: Run) -> None:
    try:
        await run.pending.finish_background()
    except Exception as error:
        _fail(run, error)


def _dead_letter(job: Job, record: RunRecord, error: Failure, resume: Resume | None) -> DeadLetter:
    """Messages with one id can differ, if their publisher ran again. Only the copies of a poison message are one."""
    is_poison = job.crashes >= GIVE_UP_AFTER
    reason: Reason = "crashes" if is_poison else "item" if resume and resume.steps else "failed"
    if isinstance(job.unusable, LateError | FutureError):
        reason = "late" if isinstance(job.unusable, LateError) else "future"
    if job.unreadable:
        resume = Resume(malformed=True)
    message = replace(job.message, envelope=replace(job.message.envelope, resume=resume, lineage=record.onward()))
    place = (resume.fanout_path, *(step.address for step in resume.steps)) if resume else ()
    content = "" if is_poison else digest(message.item.data)
    letter_id = stable_id(message.id, record.pipeline, message.envelope.replays, place, content)
    if message.envelope.newest_only:
        letter_id = _newest_letter_id(message, record)
    return DeadLetter(letter_id, record.pipeline, reason, error, message, clock.now(), run_id=record.id)


def _announce(environment: Environment, topic: str, run: Run, backend: Backend | None = None) -> asyncio.Future[None]:
    data = masked_record(run.record, run.host.secrets).to_json()
    message = Message(new_id(), topic, Item(data), clock.now(), Envelope(quiet=True, lineage=run.record.onward()))
    return environment.router.send(message, environment.router.listeners[topic], backend)
