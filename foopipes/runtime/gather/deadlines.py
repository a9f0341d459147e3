"""Finds out when all that was accepted before a deadline has been read, by sending a marker along behind it."""

import asyncio
from collections.abc import Callable, Sequence
from math import inf

from foopipes.core import clock
from foopipes.core.backend import Backend
from foopipes.core.broker import Broker
from foopipes.core.ids import new_id
from foopipes.core.item import Item
from foopipes.core.message import Envelope, Message
from foopipes.core.waiting import is_set_within
from foopipes.flow.pipeline import CompiledPipeline
from foopipes.runtime.environment import Environment

_MARKER = Envelope(marker=True)
_BETWEEN_MARKERS = 0.2
_FIRST_PATIENCE, _LONGEST_PATIENCE = 5.0, 60.0


class Deadlines:
    def __init__(
        self, environment: Environment, pipeline: CompiledPipeline, brokers: Sequence[Broker], held: Callable[[], int]
    ) -> None:
        """`held` counts the messages that this process has read and not yet acknowledged."""
        self._unmarked_read = 0
        self._environment, self._pipeline, self._held = environment, pipeline.id, held
        self._marks = {broker: -inf for broker in brokers if isinstance(broker, Backend)}
        theirs = [when.service.broker for when in pipeline.definition.triggers if when.existing_queue]  # type: ignore[attr-defined]
        self._unmarked = [broker for broker in brokers if broker in theirs or broker not in self._marks]
        self._due: float | None = None
        self._changed = asyncio.Event()

    @property
    def read_through(self) -> float:
        return min(self._marks.values())

    def count_read(self, broker: Broker | None) -> None:
        self._unmarked_read += broker in self._unmarked

    def mark(self, broker: Broker, time: float) -> None:
        if isinstance(broker, Backend):
            self._marks[broker] = max(self._marks[broker], time)

    def expect(self, due: float | None) -> None:
        if due != self._due:
            self._due = due
            self._changed.set()

    async def watch(self) -> None:
        patience = _FIRST_PATIENCE
        while True:
            self._changed.clear()
            if self._due is None:
                await self._changed.wait()
            elif (left := self._due - clock.now()) > 0:
                # In steps, as timers stand still while the machine sleeps, and ignore a clock that is set.
                await is_set_within(self._changed, max(min(left, max(_LONGEST_PATIENCE, left / 2)), 0.001))
            else:
                await self._send_markers()
                await asyncio.sleep(_BETWEEN_MARKERS)
                # A replica that took the marker may not share this one's groups.
                is_heard = await is_set_within(self._changed, patience)
                patience = _FIRST_PATIENCE if is_heard else min(2 * patience, _LONGEST_PATIENCE)

    async def _send_markers(self) -> None:
        marker, router = Message(new_id(), "deadline", Item(None), clock.now(), _MARKER), self._environment.router
        if self._unmarked:  # others' queues take no marker, so their messages are counted
            goal = self._unmarked_read + await self._unread()
            while self._unmarked_read < goal and await self._unread() > 0:
                await asyncio.sleep(_BETWEEN_MARKERS)
        await asyncio.gather(*(router.send(marker, [self._pipeline], backend) for backend in self._marks))

    async def _unread(self) -> int:
        while True:
            every = [backlog for broker in self._unmarked for backlog in await broker.backlogs()]
            own = [backlog for backlog in every if backlog.pipeline == self._pipeline]
            if not any(backlog.uncounted for backlog in own):
                return sum(backlog.waiting for backlog in own) - self._held()
            await asyncio.sleep(1)
