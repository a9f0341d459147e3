"""`defer`, with no broker plugin.

A message expires only at the head of a queue, so each delay queue has one fixed time. From there it falls into the
queue `due`, and whichever replica gets it sends it to the longest delay that is not too long, or at last to its topic.
"""

import asyncio
import heapq
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from foopipes.api import (
    DeadLetter,
    DeadLetters,
    Failure,
    FoopipesError,
    Item,
    Message,
    Outbox,
    Outgoing,
    Packet,
    UnroutedError,
    clock,
    decode_json,
    dump_json,
    limits,
    new_id,
    unpack,
)
from foopipes.backends.rabbitmq.channel import MAX_PREFETCH, AmqpMessage
from foopipes.backends.rabbitmq.client import RabbitClient
from foopipes.backends.rabbitmq.inbox import Inbox
from foopipes.backends.rabbitmq.layout import DELAY_STEPS
from foopipes.backends.rabbitmq.messages import check_headers
from foopipes.backends.rabbitmq.properties import Properties, write_properties
from foopipes.backends.rabbitmq.publisher import AmqpPublish
from foopipes.backends.rabbitmq.storage import FORMAT_VERSION, Versioned, read_stored

log = logging.getLogger(__name__)

# The last stretch is waited out here, which puts messages that took different ways back in order.
_LAST_STRETCH_SECONDS = 0.25
_IN_TRANSIT_SECONDS = 0.3
_MOST_HELD_BYTES = 32 * limits.MIB
_PROPERTIES = write_properties(Properties("application/vnd.foopipes.deferred"))
_RELAY = "pass deferred messages on"
_KEEP = "keep a deferred message as a dead letter"


class _DeferredRoute(msgspec.Struct):
    service: str | None
    exchange: str
    pipelines: Sequence[str]


class _Deferred(Versioned):
    due: float
    route: _DeferredRoute
    id: str
    topic: str
    time: float
    headers: bytes
    context: bytes | None
    body: bytes
    binary: bool

    def packet(self) -> Packet:
        headers = decode_json(self.headers)
        return Packet(self.id, self.topic, self.time, self.body, self.binary, self.context, headers)


class Delays:
    def __init__(
        self,
        client: RabbitClient,
        service: str,
        dead_letters: DeadLetters,
        write: Callable[[Sequence[Outgoing]], Awaitable[Sequence[Exception | None]]],
    ) -> None:
        self.exchanges: dict[str | None, str] = {}
        """The exchanges of the group's other services, whose deferred messages arrive here too."""
        self._client = client
        self._service = service
        self._dead_letters = dead_letters
        self._outbox = Outbox(write, client.supervisor)
        self._ladder = tuple(map(client.layout.delay, DELAY_STEPS))
        self._inbox = Inbox(client, MAX_PREFETCH)
        self._nearly_due: list[tuple[float, int, AmqpMessage, _Deferred]] = []
        self._arrivals = self._held_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._relaying: asyncio.Task[None] | None = None
        self._settling: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        if self._relaying is None:
            self._inbox.listen([self._client.layout.due.name])
            self._relaying = self._client.supervisor.keep_running(_RELAY, self._relay)

    def defer(self, outgoing: Outgoing) -> AmqpPublish:
        packet, due = outgoing.packet, clock.now() + outgoing.defer
        check_headers(packet)
        route = _DeferredRoute(outgoing.service, self._client.layout.exchange, list(outgoing.pipelines))
        headers = dump_json(dict(packet.headers) if packet.headers else None)
        about = packet.id, packet.topic, packet.time, headers, packet.context, packet.body, packet.binary
        return self._to_delay(due, msgspec.msgpack.encode(_Deferred(FORMAT_VERSION, due, route, *about)))

    async def is_empty(self) -> bool:
        """Looks at the whole group, since a deferred message has no pipeline until it is routed."""
        arrivals = self._arrivals
        counts = await self._count()
        if not any(counts) and len(counts) > 1:
            # A message that is falling from one queue into the next is counted in neither.
            await asyncio.sleep(_IN_TRANSIT_SECONDS)
            counts = await self._count()
        return not any(counts) and arrivals == self._arrivals

    async def close(self) -> None:
        for work in self._relaying, self._timer:
            if work:
                work.cancel()
        # One that is published and not yet acknowledged would be published again.
        await self._client.sockets.wait_on_shutdown(*self._settling)
        await self._inbox.close()

    async def _count(self) -> list[int]:
        management, counts = self._client.management, []
        for queue in self._ladder:
            if (found := await management.count(queue.name)) is None:
                break
            counts.append(found.ready)
        return [*counts, await management.ready_in(self._client.layout.due.name) + await self._inbox.count()]

    def _to_delay(self, due: float, body: bytes) -> AmqpPublish:
        # A delay queue is declared with all shorter ones, so the first that is missing ends the ladder.
        needs = self._ladder[: _steps_within(due)] or (self._client.layout.due,)
        return AmqpPublish("", needs[-1].name, _PROPERTIES, body, needs)

    async def _relay(self) -> None:
        self._client.supervisor.recovered(_RELAY)
        while True:
            await self._client.sockets.until(lambda: self._held_bytes < _MOST_HELD_BYTES)
            for message in await self._inbox.take(MAX_PREFETCH):
                self._held_bytes += message.size
                self._arrivals += 1
                try:
                    deferred = read_stored(message, _Deferred, msgspec.msgpack.decode)
                except Exception as error:
                    self._settle(message, self._give_up(message, None, error))
                    continue
                if _steps_within(deferred.due):
                    self._settle(message, self._pass_on(message, deferred, is_due=False))
                else:
                    heapq.heappush(self._nearly_due, (deferred.due, self._arrivals, message, deferred))
            self._release_due()

    def _release_due(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._nearly_due:
            if (left := self._nearly_due[0][0] - clock.now()) > 0:
                self._timer = asyncio.get_running_loop().call_later(left, self._release_due)
                return
            *_, message, deferred = heapq.heappop(self._nearly_due)
            self._settle(message, self._pass_on(message, deferred, is_due=True))

    def _settle(self, message: AmqpMessage, work: Coroutine[Any, Any, None]) -> None:
        """Acknowledges it once `work` has put it somewhere else."""

        def done(task: asyncio.Task[None]) -> None:
            self._settling.discard(task)
            if not task.cancelled() and not task.exception():
                self._inbox.ack(message)
            self._held_bytes -= message.size
            self._client.sockets.notify()

        self._settling.add(task := self._client.supervisor.spawn(work))
        task.add_done_callback(done)

    async def _pass_on(self, message: AmqpMessage, deferred: _Deferred, *, is_due: bool) -> None:
        route = deferred.route
        if route.service != self._service:
            self.exchanges[route.service] = route.exchange
        try:
            if is_due:
                await self._outbox.submit(Outgoing(deferred.packet(), route.pipelines, route.service))
            else:
                await self._client.publisher.put(self._to_delay(deferred.due, message.body))
        except Exception as error:
            await self._give_up(message, deferred, error)

    async def _give_up(self, message: AmqpMessage, deferred: _Deferred | None, error: Exception) -> None:
        kept, service = Message(new_id(), "", Item(message.body), clock.now()), self._service
        if deferred:
            with suppress(Exception):
                kept, service = unpack(deferred.packet()), deferred.route.service or service
        letter = DeadLetter.unrouted(kept, service)
        if not isinstance(error, UnroutedError):
            unexpected = None if isinstance(error, FoopipesError | ValueError) else error
            log.error("a deferred message is kept as a dead letter: %s", error, exc_info=unexpected)
            letter = replace(letter, error=Failure(str(error), type(error).__name__))
        # If this raised, the message would stay unacknowledged until the channel ends.
        await self._client.supervisor.retry_forever(_KEEP, lambda: self._dead_letters.add(letter), on=Exception)


def _steps_within(due: float) -> int:
    left = (due - clock.now() - _LAST_STRETCH_SECONDS) * 1000
    return sum(step <= left for step in DELAY_STEPS)
