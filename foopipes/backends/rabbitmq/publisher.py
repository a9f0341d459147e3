"""Confirmed publishing, in order, many messages at a time."""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Struct, field

from foopipes.api import LimitError, TaskError, backoff, limits
from foopipes.backends.rabbitmq.broker import Broker
from foopipes.backends.rabbitmq.channel import FORBIDDEN, NOT_ACCEPTED, NOT_FOUND, BrokerError, Channel, Parcel
from foopipes.backends.rabbitmq.layout import QueueSpec
from foopipes.backends.rabbitmq.properties import read_properties

_WHAT = "take a message"
_MOST_UNCONFIRMED = 4096
_MOST_UNCONFIRMED_BYTES = 16 * limits.MIB
_SURELY_SMALL_ENOUGH = 64 * 1024
_order = itertools.count()


def _new_future() -> asyncio.Future[None]:
    return asyncio.get_running_loop().create_future()


class Outgoing(Struct, eq=False):
    exchange: str
    routing_key: str
    properties: bytes
    body: bytes
    message_id: str = ""
    unroutable: Callable[[], Awaitable[None]] | None = None
    """What to do if no queue takes it. Its outcome is the publish's."""
    needs: tuple[QueueSpec, ...] = ()
    """Or else: queues to declare then, before trying again."""
    done: asyncio.Future[None] = field(default_factory=_new_future)
    order: int = field(default_factory=_order.__next__)
    returned: bool = False
    alone: bool = False
    """Nothing else may be unconfirmed with it, so that a refusal is known to be about this one."""
    attempts: int = 0

    @property
    def address(self) -> tuple[str, str]:
        return self.exchange, self.routing_key


class Publisher:
    """What is unconfirmed when a channel ends goes first on the next one."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._loop = asyncio.get_running_loop()
        self._channel: Channel | None = None
        self._waiting: deque[Outgoing] = deque()
        self._unconfirmed: dict[int, Outgoing] = {}
        self._unconfirmed_bytes = 0
        self._parked: dict[tuple[str, str], list[Outgoing]] = {}
        """Those to try again, and all later ones to the same address. Other addresses are not held up."""
        self._unrouted: set[asyncio.Future[None]] = set()
        self._last_tag = self._last_returned = 0
        self._largest_taken = _SURELY_SMALL_ENOUGH
        self._scheduled = self._proven = False
        broker.spawn(self._publish_forever())

    def submit(self, outgoing: Outgoing) -> asyncio.Future[None]:
        """Done once confirmed. Cancelling withdraws a message that has not left yet."""
        self._waiting.append(outgoing)
        self._schedule()
        return outgoing.done

    def to_queue(self, queue: QueueSpec, properties: bytes, body: bytes, message_id: str = "") -> asyncio.Future[None]:
        return self.submit(Outgoing("", queue.name, properties, body, message_id, needs=(queue,)))

    def _pending(self) -> list[asyncio.Future[None]]:
        everything = itertools.chain(self._unconfirmed.values(), self._waiting, *self._parked.values())
        return [*self._unrouted, *(outgoing.done for outgoing in everything)]

    async def flush(self) -> None:
        if pending := self._pending():
            await asyncio.wait(pending)

    async def finish(self) -> None:
        """As `flush`, but does not wait for a broker that is down."""
        await self._broker.briefly("publishing", self._broker.spawn(self.flush()))

    async def _publish_forever(self) -> None:
        try:
            while True:
                await self._broker.persist(_WHAT, self._publish)
        finally:
            for future in self._pending():
                future.cancel()

    async def _publish(self) -> None:
        async with self._broker.channel("publishing") as channel:
            await self._broker.bound.wait()
            channel.on_confirm, channel.on_parcel = self._confirmed, self._returned
            self._channel, self._proven = channel, False
            self._last_tag = self._last_returned = 0
            try:
                self._send()
                if not self._unconfirmed:
                    self._broker.works(_WHAT)
                error = await asyncio.shield(channel.ended)
            finally:
                unconfirmed = list(self._unconfirmed.values())
                self._waiting.extendleft(reversed(unconfirmed))
                self._channel, self._unconfirmed, self._unconfirmed_bytes = None, {}, 0
        if error.code == NOT_ACCEPTED or (error.code == FORBIDDEN and "access to topic" in str(error)):
            _blame(unconfirmed, error)
            return
        if error.code == NOT_FOUND:
            self._broker.on_doubt()
        raise error

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._send)

    def _send(self) -> None:
        self._scheduled = False
        channel, waiting, unconfirmed = self._channel, self._waiting, self._unconfirmed
        if channel is None or (len(unconfirmed) == 1 and next(iter(unconfirmed.values())).alone):
            return
        frames: list[bytes] = []
        while waiting and len(unconfirmed) < _MOST_UNCONFIRMED and self._unconfirmed_bytes < _MOST_UNCONFIRMED_BYTES:
            outgoing = waiting.popleft()
            if outgoing.done.done():
                continue
            if self._parked and outgoing.address in self._parked:
                self._parked[outgoing.address].append(outgoing)
                continue
            # The broker does not tell its size limit, and ends the channel over a message that is past it.
            outgoing.alone |= len(outgoing.body) > self._largest_taken
            if outgoing.alone and unconfirmed:
                waiting.appendleft(outgoing)
                break
            frames += self._frames(channel, outgoing)
            if outgoing.alone and unconfirmed:
                break
        if frames:
            channel.write(frames)

    def _frames(self, channel: Channel, outgoing: Outgoing) -> list[bytes]:
        try:
            frames = channel.publish_frames(outgoing.exchange, outgoing.routing_key, outgoing.properties, outgoing.body)
        except LimitError as error:
            outgoing.done.set_exception(error)
            return []
        self._last_tag += 1
        self._unconfirmed[self._last_tag] = outgoing
        self._unconfirmed_bytes += len(outgoing.body) + len(outgoing.properties)
        outgoing.returned = False
        return frames

    def _returned(self, parcel: Parcel) -> None:
        """A return has no tag, but returns come in order, each before its confirm."""
        returned = (parcel.exchange, parcel.routing_key, read_properties(parcel.properties).message_id, parcel.body)
        oldest = next(iter(self._unconfirmed), 0)
        for tag in range(max(oldest, self._last_returned + 1), self._last_tag + 1):
            sent = self._unconfirmed.get(tag)
            if sent and (sent.exchange, sent.routing_key, sent.message_id, sent.body) == returned:
                sent.returned, self._last_returned = True, tag
                return

    def _confirmed(self, last: int, and_earlier: bool, taken: bool) -> None:
        unconfirmed = self._unconfirmed
        for tag in list(itertools.takewhile(last.__ge__, unconfirmed)) if and_earlier else [last]:
            outgoing = unconfirmed.pop(tag)
            self._unconfirmed_bytes -= len(outgoing.body) + len(outgoing.properties)
            if outgoing.alone:
                self._largest_taken = max(self._largest_taken, len(outgoing.body))
            if outgoing.done.done():
                continue
            if not taken or (outgoing.returned and outgoing.needs):
                self._park(outgoing)
            elif outgoing.returned and outgoing.unroutable:
                self._unrouted.add(outgoing.done)
                self._broker.spawn(self._settle_unroutable(outgoing.done, outgoing.unroutable))
            else:
                outgoing.done.set_result(None)
        if not self._proven:
            self._proven = True
            self._broker.works(_WHAT)
        if self._waiting:
            self._schedule()

    async def _settle_unroutable(self, done: asyncio.Future[None], unroutable: Callable[[], Awaitable[None]]) -> None:
        try:
            await unroutable()
            if not done.done():
                done.set_result(None)
        except Exception as error:
            if not done.done():
                done.set_exception(error)
        finally:
            done.cancel()
            self._unrouted.discard(done)

    def _park(self, outgoing: Outgoing) -> None:
        if outgoing.address not in self._parked:
            self._parked[outgoing.address] = []
            self._broker.spawn(self._retry(outgoing))
        self._parked[outgoing.address].append(outgoing)

    async def _retry(self, first: Outgoing) -> None:
        what = f"take a message for {first.routing_key!r}"
        if first.attempts:
            self._broker.report(what, f"refuses to {what}: a queue is full or down")
            await asyncio.sleep(backoff(first.attempts, first=0.05, longest=10))
        # Later ones that are still on their way must be refused too, or they would overtake.
        while any(sent.address == first.address for sent in self._unconfirmed.values()):
            await asyncio.sleep(0.02)
        if first.returned:
            await self._broker.outlast_deletion(first.routing_key)
            await self._broker.persist(f"declare the queue {first.routing_key!r}", partial(self._declare, first.needs))
        parked = sorted(self._parked.pop(first.address), key=lambda outgoing: outgoing.order)
        parked[0].alone, parked[0].attempts = True, first.attempts + 1
        parked[0].done.add_done_callback(lambda _: self._broker.works(what))
        self._waiting.extendleft(reversed(parked))
        self._schedule()

    async def _declare(self, queues: tuple[QueueSpec, ...]) -> None:
        async with self._broker.channel() as channel:
            for queue in queues:
                await channel.declare(queue)


def _blame(suspects: list[Outgoing], error: BrokerError) -> None:
    """Fails the message that the broker refused, or if it is one of several, has them sent singly."""
    for suspect in suspects:
        suspect.alone = True
    if len(suspects) == 1 and not suspects[0].done.done():
        kind = LimitError if "message size" in str(error) else TaskError
        suspects[0].done.set_exception(kind(f"RabbitMQ refused the message: {error}"))
