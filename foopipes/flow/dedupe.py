"""The task `dedupe`."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator
from typing import Annotated, Any

from msgspec.structs import replace

from foopipes.binding import Name
from foopipes.core import clock
from foopipes.core.arguments import BOUND, DefaultService
from foopipes.core.documents import Address
from foopipes.core.errors import ArgumentError, TaskError
from foopipes.core.ids import stable_id
from foopipes.core.item import MISSING, Item
from foopipes.core.quantities import Period
from foopipes.core.store import Store
from foopipes.core.task import RunContext, Setup, Task
from foopipes.flow.pending import Claim
from foopipes.flow.run import Run
from foopipes.flow.waits import Firmness

INDEX = "foopipes-dedupe"


class Dedupe(Task, names="dedupe", default="key"):
    """Drops an item whose key has been delivered before.

    A key is saved once its item, and all that came of it, has passed `to`, and what it `set` is saved. An item that
    failed therefore comes through again. A duplicate of an item that is on its way in another run waits for that one.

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
        self._pipeline = setup.pipeline
        self._is_constant = isinstance(self.key, str)
        if self._is_constant:
            setup.warn(f'every item gets the key {self.key!r}; for a field, write "#{{{self.key}}}"', "key")
        if self.name is None and (first := setup.only_once((Dedupe, self.service is BOUND or self.service.name))):
            raise ArgumentError(
                f"this step and the `dedupe` at {first} would share their keys and drop each other's items; "
                "give this one a `name`"
            )

    async def run(self, item: Item, run: RunContext) -> AsyncIterator[Item]:
        if self._is_constant and type(item.json) is dict and str(self.key).partition(".")[0] in item.json:
            raise TaskError(
                f'the key {self.key!r} would drop all items but one; for the field, write "#{{{self.key}}}"'
            )
        address = Address(stable_id(self.name or self._pipeline, self.key or _digest(item.data)), INDEX)
        assert isinstance(run, Run)
        key, claims = (self.service.name, address), run.surroundings.claims
        while other := claims.get(key):
            if other.owner is run.shared:
                if other not in item.claims:
                    return
                break
            in_deadlock = await _outcome_of(other, run)
            # To go on beside the other would repeat the item, which a run that updates state cannot afford.
            leave_it = in_deadlock and run.guard.reaches_locks and other.owner not in run.state.lineage
            if other.saved or leave_it or (in_deadlock and not other.holds):
                return
            if in_deadlock:
                break
        claim = Claim(self.service, address, self.for_, run.pending.root, run.shared, claims)
        claims.setdefault(key, claim)
        passed = False
        try:
            stored = await self.service.get(address)
            if stored is MISSING or stored["seen"] + self.for_ <= clock.now():
                yield replace(item, claims=(*item.claims, claim))
            passed = True
        finally:
            claim.release(passed)


async def _outcome_of(claim: Claim, run: Run) -> bool:
    """Waits until the claim has ended. True if it never would, because its run is waiting for this one."""
    await run.pending.release_keys()
    if claim.saved is not None:
        return False
    ended = asyncio.get_running_loop().create_future()
    claim.duplicates += (ended,)
    run.surroundings.waits.add(run.node, ended, lambda: (claim.owner,), Firmness.DUPLICATE)
    return await run.surroundings.blocked_on(run, ended) is not None


def _digest(data: Any) -> str:
    """The order of an object's fields makes no difference."""
    content = data if type(data) is bytes else json.dumps(data, sort_keys=True, separators=(",", ":")).encode()
    return hashlib.sha256(content).hexdigest()
