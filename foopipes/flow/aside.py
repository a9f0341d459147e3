"""`continueOnError`: the dead letter of one item, with all that its run needs to go on."""

from typing import Any

from msgspec.structs import replace

from foopipes.core import clock
from foopipes.core.item import MISSING, Digest, Item, origin_digest
from foopipes.core.message import DeadLetter, DedupeKey, Envelope, Resume, StepRef
from foopipes.core.provenance import describe_provenance, restore_provenance
from foopipes.flow.cursors import cursors_to_carry
from foopipes.flow.failure import StepFailure, Unread
from foopipes.flow.mended import kept_input
from foopipes.flow.run import Run
from foopipes.formats import dump_json

_SMALL_EVENT_BYTES = 64 * 1024


async def item_letter(failed: StepFailure, step: StepRef, run: Run, unread: Unread | None) -> DeadLetter:
    item, record, cause = failed.item, run.record, run.message.envelope
    steps = run.pipeline.step_map
    step = replace(step, outline=steps.outline)
    resume = Resume(
        steps=(*(run.calls or ()), run.resumption.carried_over(step) if run.resumption else step),
        malformed=unread is not None,
        layout=unread.layout if unread else None,
        reader_input=kept_input(steps.steps[step.address], unread.given) if unread else None,
        event=_kept_event(run),
        attributes=dict(run.attributes),
        fanout_path=item.fanout_path,
        origin=(origin := origin_digest(item.origin)) and str(origin),
        place=item.place,
        provenance=describe_provenance(item.provenance, item.data),
        dedupe_keys=_keys_to_carry(item, run),
        cursors=await cursors_to_carry(item, run),
    )
    envelope = Envelope(
        cause.trigger,
        quiet=cause.quiet,
        replays=cause.replays,
        upstream_replays=cause.upstream_replays,
        resume=resume,
        lineage=record.onward(run.keys_of(item)),
    )
    kept = Item(item.data, item.metadata, item.system_metadata, item.last_json)
    message = replace(run.message, item=kept, envelope=envelope)
    letter_id = run.item_id(item, step.pipeline, step.address, str(cause.replays))
    return DeadLetter(letter_id, record.pipeline, "item", failed.failure, message, clock.now(), run_id=record.id)


def restore(resume: Resume, run: Run) -> Item:
    """Puts the run back as it was, and gives the item to go on with."""
    run.attributes.update(resume.attributes)
    run.empty, run.aborted = resume.empty or bool(resume.steps), resume.aborted
    if not resume.steps:
        return run.message.item
    run.shared.cursors = {(cursor.store, cursor.key): cursor.value for cursor in resume.cursors}
    run.event, origin = resume.event, Digest(resume.origin) if resume.origin else MISSING
    item = run.message.item
    provenance = restore_provenance(resume.provenance, item.data)
    return replace(item, fanout_path=resume.fanout_path, origin=origin, place=resume.place, provenance=provenance)


def _keys_to_carry(item: Item, run: Run) -> tuple[DedupeKey, ...]:
    """Settles the keys of an item that is set aside.

    One from before its last fan-out is saved all the same, or a duplicate would repeat the item's siblings. Its own
    are not, so that it may come through again, and they go with its letter.
    """
    own = [claim for claim in item.claims if claim.depth >= len(item.fanout_path)]
    for claim in own:
        claim.spoiled = True
    if type(item.origin) is tuple:  # a list from `collect` is not a duplicate because one of its members is
        return ()
    return tuple(
        DedupeKey(claim.store.name, claim.address.key, claim.ttl, claim.replayed_item or run.item_id(item))
        for claim in own
    )


def _kept_event(run: Run) -> Any:
    """A large event is kept only if something could read it, or each bad row would store the whole input again."""
    shared, pipelines = run.shared, run.surroundings.pipelines
    if shared.kept_event is MISSING:
        event = None if run.event is MISSING else run.event
        used = [pipelines.get(tally.steps[0].pipeline) for tally in run.record.tallies if tally.steps]
        uses = [pipeline.definition.uses for pipeline in used if pipeline]
        read = any(one.reads_event or one.files or one.calls or one.calls_bound_pipeline for one in uses)
        shared.kept_event = event if read or len(dump_json(event)) <= _SMALL_EVENT_BYTES else None
    return shared.kept_event
