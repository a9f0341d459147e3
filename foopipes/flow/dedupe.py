"""The task `dedupe`."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Annotated

from msgspec.structs import replace

from foopipes.binding import Name
from foopipes.core import clock
from foopipes.core.arguments import BOUND, DefaultService
from foopipes.core.documents import Address
from foopipes.core.errors import ArgumentError, TaskError
from foopipes.core.ids import content_digest, digest, stable_id
from foopipes.core.item import MISSING, Item
from foopipes.core.message import DeadLetter, DedupeKey
from foopipes.core.quantities import Period
from foopipes.core.store import DEDUPE_INDEX, Store
from foopipes.core.task import RunContext, Setup, Task
from foopipes.flow.aside import item_letter
from foopipes.flow.claims import Claim
from foopipes.flow.failure import StepFailure
from foopipes.flow.run import Run, Stage
from foopipes.flow.waits import Firmness

INDEX = DEDUPE_INDEX


class Dedupe(Task, names="dedupe", default="key"):
    """Drops an item whose key has been delivered before.

    A key is saved once its item, and all that came of it, has passed `to`, and what it `set` is saved. An item that
    failed therefore comes through again, and if it was set aside, its replay is then the duplicate. A part of it that
    is set aside after a later fan-out counts as handled. A duplicate of an item that is on its way in another run
    waits for that one.

    ```yaml
    pipelines:
      - when: [{ queue: feed }]
        do:
          - select: "items[*]"
          - { dedupe: "#{guid}", for: 90d }
        to: [log]
    ```
    """

    key: Name | None = None
    """A binding, such as `"#{id}"`. By default the SHA-256 of the data."""
    service: Annotated[Store, DefaultService("state")]
    """Where the keys are kept."""
    for_: Period = 30 * 86400.0
    """How long a key is remembered after it was last seen."""
    name: Name | None = None
    """Steps with one name share their keys. By default the pipeline's id, so a second step needs one."""

    fans_out = False
    one_output = True

    def prepare(self, setup: Setup) -> None:
        self._pipeline, self._step = setup.pipeline, setup.address
        self._is_constant = isinstance(self.key, str)
        if self._is_constant:
            setup.warn(f'every item gets the key {self.key!r}; for a field, write "#{{{self.key}}}"', "key")
        if self.name is None and (first := setup.only_once((Dedupe, self.service is BOUND or self.service.name))):
            raise ArgumentError(
                f"this step and the `dedupe` at {first} would share their keys and drop each other's items; "
                "give this one a `name`"
            )

    def run(self, item: Item, run: RunContext) -> AsyncIterator[Item]:
        if self._is_constant and type(item.json) is dict and str(self.key).partition(".")[0] in item.json:
            raise TaskError(
                f'the key {self.key!r} would drop all items but one; for the field, write "#{{{self.key}}}"'
            )
        address = Address(stable_id(self.name or self._pipeline, self.key or content_digest(item.data)), INDEX)
        assert isinstance(run, Run)
        return _unless_delivered(run.through(self.service), address, self.for_, item, run, step=self._step)


async def past_keys(keys: Sequence[DedupeKey], stage: Stage, item: Item, run: Run) -> None:
    """Takes a replayed item to `stage`, unless a duplicate of it has been delivered meanwhile."""
    if not keys:
        if (rest := stage(item, run)) is not None:
            await rest
        return
    first, is_duplicate = keys[0], True
    store, address = run.store(first.store), Address(first.key, INDEX)
    outputs = _unless_delivered(store, address, first.ttl, item, run, replayed_item=first.item)
    async with aclosing(outputs):
        async for output in outputs:
            is_duplicate = False
            await past_keys(keys[1:], stage, output, run)
    if is_duplicate:
        run.record.report("info", None, "the item is dropped, since a duplicate of it has been delivered", None)


async def _unless_delivered(
    store: Store,
    address: Address,
    ttl: float,
    item: Item,
    run: Run,
    *,
    step: str = "",
    replayed_item: str | None = None,
) -> AsyncGenerator[Item, None]:
    key, claims = (store.name, address), run.surroundings.claims
    while other := claims.get(key):
        if other.owner is run.shared:
            if other not in item.claims:
                return
            break
        if _came_with(other, run):
            yield item  # its key is the publisher's to save
            return
        if await _outcome_of(other, run):
            await _leave_to(other, item, step, run)
        if other.saved is not False:
            return
    claim = Claim(store, address, ttl, run.pending.root.save_soon, run.shared, claims, len(item.fanout_path))
    claims.setdefault(key, claim)
    passed = False
    try:
        stored = await store.get(address)
        is_new = stored is MISSING or stored["seen"] + ttl <= clock.now()
        claim.replayed_item = replayed_item if is_new else stored.get("replayed")
        if is_new or (replayed_item and claim.replayed_item == replayed_item):
            yield replace(item, claims=(*item.claims, claim))
        passed = True
    finally:
        claim.release(passed)


def _came_with(claim: Claim, run: Run) -> bool:
    """Whether the run's message is the claim's own item, which its publisher awaits. One item may pass as that."""
    awaited = run
    while publisher := awaited.shared.awaited_by:
        if claim in (publisher.shared.awaited_claims or {}).get(awaited.message.id, ()):
            passed = run.cache.setdefault(Claim, set())
            is_first = claim not in passed
            passed.add(claim)
            return is_first
        awaited = publisher
    return False


async def _leave_to(claim: Claim, item: Item, step: str, run: Run) -> None:
    """Drops this copy before the other is delivered. If that never is, this one becomes a dead letter."""
    if claim.owner not in run.state.lineage and not run.surroundings.outlives_a_crash(claim.owner):
        raise TaskError("a duplicate of this item is in a run that waits for this one, and has no queue behind it")
    lost = TaskError("a duplicate item was left to another run, which then did not deliver it")
    failed = StepFailure(lost, replace(item, claims=()), run)
    if run.calls is not None and (place := run.pipeline.call_sites.get(step)):
        letter = await item_letter(failed, place, run, None)
    else:  # a replay could not start at this step
        message, pipeline = run.message, run.record.pipeline
        letter_id = stable_id("left", message.id, pipeline, message.envelope.replays, digest(message.item.data))
        letter = DeadLetter(letter_id, pipeline, "failed", failed.failure, message, clock.now(), run_id=run.record.id)
    claim.if_given_up += (partial(run.surroundings.keep_for, claim.owner, run, letter),)


async def _outcome_of(claim: Claim, run: Run) -> bool:
    """Waits until the claim has ended. True if it never would, because its run is waiting for this one."""
    await run.pending.release_keys()
    if claim.saved is not None:
        return False
    ended = asyncio.get_running_loop().create_future()
    claim.duplicates += (ended,)
    run.surroundings.waits.add(run.node, ended, lambda: (claim.owner,), Firmness.DUPLICATE)
    return await run.surroundings.blocked_on(run, ended) is not None
