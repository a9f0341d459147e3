"""`continueOnError`: the dead letter of one item, and the way back to its step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from foopipes.config.scalars import as_written
from foopipes.core import clock
from foopipes.core.errors import TaskError
from foopipes.core.ids import stable_id
from foopipes.core.item import MISSING, Item
from foopipes.core.message import DeadLetter, Envelope, Resume, StepRef
from foopipes.engine.call import called_outputs
from foopipes.engine.failure import StepFailure
from foopipes.engine.run import Run, Runtime, Stage
from foopipes.formats import dump_json

if TYPE_CHECKING:
    from foopipes.engine.pipeline import Pipeline

_SMALL_EVENT_BYTES = 64 * 1024


def item_letter(failed: StepFailure, step: StepRef, run: Run, *, malformed: bool) -> DeadLetter:
    item, record, cause = failed.item, run.record, run.message.envelope
    steps = (*(run.calls or ()), step)
    resume = Resume(None, steps, malformed, _kept_event(run), dict(run.attributes), item.fanout_path, item.place)
    envelope = Envelope(trigger=cause.trigger, quiet=cause.quiet, replays=cause.replays, resume=resume)
    message = replace(
        run.message, item=Item(item.data, item.metadata, item.system_metadata, item.last_json), envelope=envelope
    )
    letter_id = stable_id(run.item_id(item), step.pipeline, step.address, cause.replays)
    return DeadLetter(letter_id, record.pipeline, "item", failed.failure, message, clock.now(), run_id=record.id)


def _kept_event(run: Run) -> Any:
    """A large event is kept only if something could read it, or each bad row would store the whole input again."""
    whole = run.whole
    if whole.kept_event is MISSING:
        event = None if run.event is MISSING else run.event
        pipelines = [run.runtime.pipelines.get(tally.steps[0].pipeline) for tally in run.record.tallies if tally.steps]
        read = any(_could_read_event(pipeline) for pipeline in pipelines if pipeline)
        whole.kept_event = event if read or len(dump_json(event)) <= _SMALL_EVENT_BYTES else None
    return whole.kept_event


def _could_read_event(pipeline: "Pipeline") -> bool:
    definition = pipeline.definition
    return bool(definition.uses.files or definition.uses.calls) or "event:" in str(as_written(definition.node))


def why_not_resumable(steps: Sequence[StepRef], runtime: Runtime) -> str | None:
    for ref in steps:
        pipeline = runtime.pipelines.get(ref.pipeline)
        step = pipeline.steps.get(ref.address) if pipeline else None
        if step is None or step.ref != ref:
            now = f"is now {step.info.task!r}" if step else "is gone"
            return f"it was set aside at step {ref.address} of {ref.pipeline!r}, which was {ref.task!r} and {now}"
    return None


def resumed_start(pipeline: "Pipeline", steps: Sequence[StepRef], run: Run) -> Stage:
    if reason := why_not_resumable(steps, run.runtime):
        raise StepFailure(TaskError(reason), run.message.item, run)
    step = pipeline.steps[steps[0].address]
    if len(steps) == 1:
        resume = run.message.envelope.resume
        return step.following if resume and resume.malformed else step.stage
    callee = run.runtime.pipelines[steps[1].pipeline]
    return lambda item, run: step.finish(
        called_outputs(callee, item, run, step.info.address, Resume(steps=tuple(steps[1:]))),
        item,
        run,
        step.fixed_options,
    )
