"""`defer`, with no broker plugin.

A message expires only at the head of a queue, so each delay queue has one fixed time. From there it falls into the
queue `due`, and whichever replica gets it sends it to the longest delay that is not too long, or at last to its topic.
"""

import asyncio
import heapq
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from foopipes.api import (
    DeadLetter,
    DeadLetters,
    Failure,
    FoopipesError,
    Item,
    Message,
    clock,
    dump_json,
    limits,
    new_id,
    pack_body,
    pack_context,
    unpack_message,
)
from foopipes.backends.rabbitmq.broker import Broker
from foopipes.backends.rabbitmq.channel import MAX_PREFETCH, Parcel
from foopipes.backends.rabbitmq.inbox import Inbox
from foopipes.backends.rabbitmq.layout import DELAY_STEPS
from foopipes.backends.rabbitmq.messages import check_headers
from foopipes.backends.rabbitmq.properties import Properties, write_properties
from foopipes.backends.rabbitmq.publisher import Outgoing, Publisher
from foopipes.backends.rabbitmq.shelf import FORMAT_VERSION, Versioned

log = logging.getLogger(__name__)

# The last stretch is waited out here, which puts messages that took different ways back in order.
_LAST_STRETCH_SECONDS = 0.25
_IN_TRANSIT_SECONDS = 0.3
_MOST_HELD_BYTES = 32 * limits.MIB
_PROPERTIES = write_properties(Properties("application/vnd.foopipes.deferred"))


class Route(msgspec.Struct, frozen=True):
    """Where a message is published."""

    service: str
    exchange: str
    pipelines: Sequence[str]


class _Deferred(Versioned):
    due: float
    route: Route
    id: str
    topic: str
    time: float
    headers: bytes
    context: bytes | None
    body: bytes
    binary: bool

    def message(self) -> Message:
        data = self.body if self.binary else msgspec.json.decode(self.body)
        message = unpack_message(self.id, self.topic, self.time, data, self.context)
        return replace(message, headers=msgspec.json.decode(self.headers))


class Delays:
    def __init__(
        self,
        broker: Broker,
        publisher: Publisher,
        folder: Path,
        dead_letters: DeadLetters,
        publish: Callable[[Message, Route], asyncio.Future[None]],
    ) -> None:
        self._broker = broker
        self._publisher = publisher
        self._dead_letters = dead_letters
        self._publish = publish
        self._ladder = tuple(map(broker.layout.delay, DELAY_STEPS))
        self._inbox = Inbox(broker, folder, MAX_PREFETCH)
        self._nearly_due: list[tuple[float, int, Parcel, _Deferred]] = []
        self._arrivals = self._held_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._relaying: asyncio.Task[None] | None = None

    def start(self) -> None:
        if self._relaying is None:
            self._inbox.listen([self._broker.layout.due.name])
            self._relaying = self._broker.spawn(self._relay())

    def defer(self, message: Message, route: Route, seconds: float) -> asyncio.Future[None]:
        check_headers(message)
        due = clock.now() + seconds
        headers = dump_json(dict(message.headers) if message.headers else None)
        about = (message.id, message.topic, message.time, headers, pack_context(message))
        deferred = _Deferred(FORMAT_VERSION, due, route, *about, *pack_body(message.item))
        return self._wait(due, msgspec.msgpack.encode(deferred))

    async def is_empty(self) -> bool:
        """Of the whole group, since nobody knows yet who will get a deferred message."""
        arrivals = self._arrivals
        counts = await self._count()
        if not any(counts) and len(counts) > 1:
            # A message that is falling from one queue into the next is counted in neither.
            await asyncio.sleep(_IN_TRANSIT_SECONDS)
            counts = await self._count()
        return not any(counts) and arrivals == self._arrivals

    async def close(self) -> None:
        if self._relaying:
            self._relaying.cancel()
        if self._timer:
            self._timer.cancel()
        # One that is published and not yet acknowledged would be published again.
        await self._publisher.finish()
        await self._inbox.close()

    async def _count(self) -> list[int]:
        counts = []
        for queue in self._ladder:
            if (found := await self._broker.inspect(queue.name)) is None:
                break
            counts.append(found[0])
        return [*counts, await self._broker.ready_in(self._broker.layout.due.name) + await self._inbox.count()]

    def _steps_within(self, due: float) -> int:
        left = (due - clock.now() - _LAST_STRETCH_SECONDS) * 1000
        return sum(step <= left for step in DELAY_STEPS)

    def _wait(self, due: float, body: bytes) -> asyncio.Future[None]:
        # A delay queue is declared with all shorter ones, so the first that is missing ends the ladder.
        needs = self._ladder[: self._steps_within(due)] or (self._broker.layout.due,)
        return self._publisher.submit(Outgoing("", needs[-1].name, _PROPERTIES, body, needs=needs))

    async def _relay(self) -> None:
        while True:
            await self._broker.until(lambda: self._held_bytes < _MOST_HELD_BYTES)
            for parcel in await self._inbox.take(MAX_PREFETCH):
                self._held_bytes += parcel.size
                self._arrivals += 1
                try:
                    msgspec.msgpack.decode(parcel.body, type=Versioned).check("a deferred message")
                    deferred = msgspec.msgpack.decode(parcel.body, type=_Deferred)
                except (FoopipesError, msgspec.DecodeError) as error:
                    self._broker.spawn(self._give_up(parcel, None, error))
                    continue
                if self._steps_within(deferred.due):
                    self._follow(self._wait(deferred.due, parcel.body), parcel, deferred)
                else:
                    heapq.heappush(self._nearly_due, (deferred.due, self._arrivals, parcel, deferred))
            self._release()

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._nearly_due:
            if (left := self._nearly_due[0][0] - clock.now()) > 0:
                self._timer = asyncio.get_running_loop().call_later(left, self._release)
                return
            *_, parcel, deferred = heapq.heappop(self._nearly_due)
            try:
                self._follow(self._publish(deferred.message(), deferred.route), parcel, deferred)
            except FoopipesError as error:
                self._broker.spawn(self._give_up(parcel, None, error))

    def _follow(self, publishing: asyncio.Future[None], parcel: Parcel, deferred: _Deferred) -> None:
        publishing.add_done_callback(partial(self._published, parcel, deferred))

    def _published(self, parcel: Parcel, deferred: _Deferred, publishing: asyncio.Future[None]) -> None:
        if publishing.cancelled():
            return
        if error := publishing.exception():
            self._broker.spawn(self._give_up(parcel, deferred, error))
        else:
            self._settle(parcel)

    async def _give_up(self, parcel: Parcel, deferred: _Deferred | None, error: BaseException) -> None:
        log.error("a deferred message is kept as a dead letter: %s", error)
        message = deferred.message() if deferred else Message(new_id(), "", Item(parcel.body), clock.now())
        letter = DeadLetter.unrouted(message, deferred.route.service if deferred else "")
        await self._dead_letters.add(replace(letter, error=Failure(str(error), type(error).__name__)))
        self._settle(parcel)

    def _settle(self, parcel: Parcel) -> None:
        self._inbox.acknowledge(parcel)
        self._held_bytes -= parcel.size
        self._broker.notify()
