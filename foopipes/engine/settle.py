"""A job from the start of its run to its acknowledgement. This is the one place that acknowledges."""

import asyncio
import logging
from typing import TYPE_CHECKING

from msgspec.structs import replace

from foopipes.core import clock
from foopipes.core.backoff import backoff
from foopipes.core.errors import Abort, FoopipesError, LimitError, TaskError
from foopipes.core.event import event_of
from foopipes.core.ids import new_id, stable_id
from foopipes.core.item import Item
from foopipes.core.limits import MAX_GATHERED_ITEMS
from foopipes.core.logs import current_run
from foopipes.core.message import DeadLetter, Envelope, Failure, Message, Reason, Reply, Resume
from foopipes.core.record import RunRecord, masked_record
from foopipes.core.secrets import request_secrets
from foopipes.core.topics import RUN_COMPLETED, RUN_FAILED, RUN_STARTED
from foopipes.core.trigger import Outcome
from foopipes.engine.crashes import GIVE_UP_AFTER
from foopipes.engine.failure import RunFailure, StepFailure, summary
from foopipes.engine.job import Job
from foopipes.engine.pipeline import Pipeline
from foopipes.engine.run import Run, Stage

if TYPE_CHECKING:
    from foopipes.engine.engine import Engine

log = logging.getLogger(__name__)

_ANNOUNCEMENT = Envelope(quiet=True)


def new_run(engine: "Engine", pipeline: Pipeline, job: Job) -> Run:
    message, envelope = job.message, job.message.envelope
    trigger = envelope.trigger or message.topic
    record = RunRecord(envelope.run_id or new_id(), pipeline.id, trigger, "running", clock.now(), envelope.invoked_by)
    record.secrets = request_secrets(event_of(message))
    queue = job.source.queue if job.source else engine.router.direct
    return Run(engine, pipeline, message, record, queue.dead_letters)


async def run_and_settle(engine: "Engine", pipeline: Pipeline, job: Job) -> None:
    """If it is cancelled, nothing has been acknowledged, and the message comes again."""
    run = job.run = new_run(engine, pipeline, job)
    record, item, resume = run.record, job.message.item, job.message.envelope.resume
    current_run.set(record)
    outputs: list[Item] = []
    if job.wants_outputs:
        run.sink = _gathering_into(outputs)
    if resume:
        item = _restored(resume, item, run)
    for observer in engine.observers:
        observer.started(record)
    listeners = engine.router.listeners
    if listeners[RUN_STARTED] and (announced := _announce(engine, RUN_STARTED, run)):
        run.before_settling(announced)
    try:
        try:
            if job.crashes >= GIVE_UP_AFTER:
                raise RunFailure(StepFailure(_crashed(job), item, run), resume)
            await pipeline.execute(item, run, resume, job.unusable)
            record.status = "completed"
        except Abort as abort:
            record.status, record.abort_reason = "aborted", str(abort) or None
        except RunFailure as failed:
            record.status, record.error, resume = "failed", failed.failure, failed.resume
        except Exception as error:
            log.exception("Foopipes itself failed")
            record.status, record.error = "failed", StepFailure(error, item, run).failure
        job.settling = True
        if run.whole.writes:
            await _finish_writes(run)
        record.finished_at = clock.now()
        if record.error:
            log.error("the run failed: %s", summary(record.error))
            if job.source:
                await _keep(_dead_letter(job, record, record.error, resume), run)
        if listeners[topic := RUN_FAILED if record.error else RUN_COMPLETED]:
            await asyncio.gather(*filter(None, [_announce(engine, topic, run)]), return_exceptions=True)
        for settled in (*job.absorbed, job):
            if settled.source and (address := settled.message.envelope.reply_to):
                said = summary(record.error) if record.error else None
                await settled.source.queue.reply(address, Reply(settled.message.id, pipeline.id, said))
            acknowledge(settled)
    except asyncio.CancelledError:
        record.status, record.finished_at = "queued", None
        for observer in engine.observers:
            observer.handed_back(record)
        raise
    for observer in engine.observers:
        observer.finished(record)
    if job.outcome and not job.outcome.done():
        job.outcome.set_result(Outcome(record, outputs))
    engine.any_failed |= bool(record.error or record.failed_items)
    if run.whole.exit_code is not None:
        engine.request_exit(run.whole.exit_code)


def acknowledge(job: Job) -> None:
    if job.source and job.delivery:
        job.source.consumer.acknowledge(job.delivery)


def _crashed(job: Job) -> TaskError:
    return TaskError(f"the process crashed {job.crashes} times while it was running this message")


def _gathering_into(outputs: list[Item]) -> Stage:
    def gather(item: Item, run: Run) -> None:
        if len(outputs) >= MAX_GATHERED_ITEMS:
            raise StepFailure(LimitError(f"an answer may hold {MAX_GATHERED_ITEMS:,} outputs at most"), item, run)
        outputs.append(item)

    return gather


def _restored(resume: Resume, item: Item, run: Run) -> Item:
    run.attributes.update(resume.attributes)
    run.empty, run.aborted = resume.empty or bool(resume.steps), resume.aborted
    if not resume.steps:
        return item
    run.event = resume.event
    return replace(item, fanout_path=resume.fanout_path, place=resume.place)


async def _finish_writes(run: Run) -> None:
    for result in await asyncio.gather(*(run.whole.writes or ()), return_exceptions=True):
        if isinstance(result, BaseException) and not run.record.error:
            run.record.status, run.record.error = "failed", StepFailure(result, run.message.item, run).failure


def _dead_letter(job: Job, record: RunRecord, error: Failure, resume: Resume | None) -> DeadLetter:
    reason: Reason = "crashes" if job.crashes >= GIVE_UP_AFTER else "item" if resume and resume.steps else "failed"
    if job.delivery and job.delivery.problem:
        resume = Resume(malformed=True)
    message = replace(job.message, envelope=replace(job.message.envelope, resume=resume))
    letter_id = stable_id(message.id, record.pipeline, message.envelope.replays, resume.fanout_path if resume else ())
    return DeadLetter(letter_id, record.pipeline, reason, error, message, clock.now(), run_id=record.id)


async def _keep(letter: DeadLetter, run: Run) -> None:
    """Never gives up: until the letter is kept, its message must not be acknowledged."""
    assert run.whole.dead_letters
    letters, failures = run.whole.dead_letters, 0
    while True:
        try:
            return await letters.add(letter)
        except (FoopipesError, OSError) as error:
            log.error("cannot keep the dead letter yet: %s", error)
        await asyncio.sleep(backoff(failures))
        letters, failures = run.host.data.queue.dead_letters, failures + 1


def _announce(engine: "Engine", topic: str, run: Run) -> asyncio.Future[None] | None:
    if run.message.envelope.quiet:
        return None
    data = masked_record(run.record, run.host.secrets).to_json()
    message = Message(new_id(), topic, Item(data), clock.now(), _ANNOUNCEMENT)
    return engine.router.direct.send(message, engine.router.listeners[topic])
