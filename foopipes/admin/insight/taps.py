"""A live look at what leaves each step. It drops items rather than slow the pipeline."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from time import thread_time
from typing import cast

from foopipes.admin.masking.payloads import payload
from foopipes.admin.shapes import Tapped
from foopipes.core import clock
from foopipes.core.item import Item
from foopipes.core.record import RunRecord, StepInfo
from foopipes.core.task import RunContext
from foopipes.core.waiting import is_set_within
from foopipes.runtime.control import Control

MOST_HELD = 1000
_HEARTBEAT_SECONDS = 10
# For each second spent on showing items, it leaves this many to the pipelines.
_REST_PER_WORK = 10


class Tap:
    """Listens from when it is made until it is closed."""

    def __init__(self, engine: Control, pipeline: str) -> None:
        self._engine = engine
        self._listeners = engine.taps(pipeline)
        self._held: deque[tuple[StepInfo, Item, RunRecord, float]] = deque()
        self._room = MOST_HELD
        self._dropped = 0
        self._heard = asyncio.Event()
        self._listeners.append(self._hear)
        engine.exit_code.add_done_callback(self._wake)

    def close(self) -> None:
        self._listeners.remove(self._hear)
        self._engine.exit_code.remove_done_callback(self._wake)

    async def batches(self) -> AsyncGenerator[list[Tapped], None]:
        """Yields until the daemon stops. An empty batch is a heartbeat, which reveals a reader that has gone."""
        while not self._engine.exit_code.done():
            await is_set_within(self._heard, _HEARTBEAT_SECONDS)
            self._heard.clear()
            held, self._held, began = self._held, deque(), thread_time()
            rows = [self._row(*entry) for entry in held]
            if rows:
                rows[0]["dropped"], self._dropped = self._dropped, 0
            spent = thread_time() - began
            # While a slow reader holds this up, only the newest item is kept alive for it.
            held.clear()
            self._room = 1
            yield rows
            self._room = MOST_HELD
            await asyncio.sleep(spent * _REST_PER_WORK)

    def _wake(self, _exit_code: object) -> None:
        self._heard.set()

    def _hear(self, step: StepInfo, item: Item, run: RunContext) -> None:
        """Drops the oldest item when full, so that a later one is always there to report the gap."""
        self._held.append((step, item, run.record, clock.now()))
        if len(self._held) > self._room:
            self._held.popleft()
            self._dropped += 1
        self._heard.set()

    def _row(self, step: StepInfo, item: Item, record: RunRecord, time: float) -> Tapped:
        shown = payload(item, self._engine.host.secrets.including(record.secrets), whole=False)
        return cast(Tapped, {**step.to_json(), "runId": record.id, "time": clock.iso(time), "dropped": 0, **shown})
