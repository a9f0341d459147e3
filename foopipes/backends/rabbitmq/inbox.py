"""Messages on their way from queues in the broker to whoever works on them, across any number of reconnections."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial

from foopipes.api import is_set_within
from foopipes.backends.rabbitmq.buffer import SpillBuffer
from foopipes.backends.rabbitmq.channel import MAX_PREFETCH, AmqpChannel, AmqpMessage
from foopipes.backends.rabbitmq.client import RabbitClient
from foopipes.backends.rabbitmq.locks import TokenLock
from foopipes.backends.rabbitmq.management import outlast_deletion
from foopipes.backends.rabbitmq.orphans import Orphans
from foopipes.backends.rabbitmq.sockets import through_reconnects
from foopipes.backends.rabbitmq.wire import ANSWER_SECONDS, NOT_FOUND, RESOURCE_ERROR, BrokerError

log = logging.getLogger(__name__)

_STANDBY_SECONDS = 2
_POLL_SECONDS = 0.1


class Inbox:
    def __init__(
        self, client: RabbitClient, prefetch: int, on_lock_lost: Callable[[bool], Iterable[AmqpMessage]] = lambda _: ()
    ) -> None:
        """`on_lock_lost` is told whether another replica takes over, and gives the messages that are given up."""
        self._on_lock_lost = on_lock_lost
        self._resting = 0
        self._client = client
        self._prefetch = prefetch
        self._feeds: list[asyncio.Task[None]] = []
        self._consuming: set[AmqpChannel] = set()
        self._closing: set[asyncio.Future[None]] = set()
        self._buffer = SpillBuffer(client.data.path)
        self._arrived = asyncio.Event()
        self._in_hand: set[AmqpMessage] = set()
        self._orphans = Orphans()

    def listen(self, queues: Collection[str], lock: str | None = None) -> None:
        """Replaces the queues that it takes from. With `lock`, it takes only while no other replica does."""
        self._stop()
        if lock is not None and self._client.layout.declare:
            self._feeds = [self._client.supervisor.spawn(self._feed_in_turn(queue, lock)) for queue in queues]
        else:
            self._feeds = [self._start_feed(queue, None, exclusive=lock is not None) for queue in queues]

    def consumes(self, queue: str) -> bool:
        return any(channel.queue == queue for channel in self._consuming)

    async def take(self, most: int) -> list[AmqpMessage]:
        while not self._buffer:
            self._arrived.clear()
            if self._resting and len(self._in_hand) >= self._prefetch:
                await self._take_past_prefetch()
            else:
                await self._arrived.wait()
        batch = self._buffer.take(most)
        self._in_hand.update(batch)
        return batch

    def widen(self, resting: int) -> None:
        self._resting = resting
        self._arrived.set()

    def ack(self, message: AmqpMessage) -> None:
        self._in_hand.discard(message)
        if message.channel.ended.done():
            self._orphans.finish(message)
        else:
            message.channel.ack(message.tag)

    async def count(self) -> int:
        """How many messages are delivered and not acknowledged. The broker's own count leaves these out."""
        for channel in list(self._consuming):
            with suppress(BrokerError):
                await channel.catch_up()
        return len(self._buffer) + len(self._in_hand)

    async def close(self) -> None:
        self._stop()
        await self._client.sockets.wait_on_shutdown(*self._closing, *self._feeds)

    async def _take_past_prefetch(self) -> None:
        """A consumer's prefetch is fixed, but a get ignores it. Someone else's queue may refuse gets."""
        for channel in list(self._consuming):
            if self._client.layout.owns(channel.queue) and len(self._in_hand) < MAX_PREFETCH + self._prefetch:
                with suppress(BrokerError):
                    await channel.get(channel.queue)
        await is_set_within(self._arrived, _POLL_SECONDS)

    def _stop(self) -> None:
        for channel in list(self._consuming):
            channel.close()
        for feed in self._feeds:
            feed.cancel()

    async def _feed_in_turn(self, queue: str, name: str) -> None:
        while True:
            async with self._client.locks.share(f"turn.{name}") as lock, lock.consumers[queue]:
                feed = self._start_feed(queue, lock)
                try:
                    await asyncio.shield(lock.lost)
                finally:
                    feed.cancel()
                for message in self._on_lock_lost(lock.has_peers):
                    self._give_up(message)

    def _give_up(self, message: AmqpMessage) -> None:
        self._in_hand.discard(message)
        self._orphans.forget(message)

    def _start_feed(self, queue: str, lock: TokenLock | None, *, exclusive: bool = False) -> asyncio.Task[None]:
        what = f"consume the queue {queue!r}"
        feed = partial(self._feed, what, queue, lock, exclusive)
        return self._client.supervisor.keep_running(what, partial(through_reconnects, feed))

    async def _feed(self, what: str, queue: str, lock: TokenLock | None, exclusive: bool) -> None:
        sockets, in_order = self._client.sockets, exclusive or lock is not None
        while True:
            if in_order and self._closing:  # they still hold older messages
                await asyncio.wait(self._closing, timeout=ANSWER_SECONDS)
            await sockets.until(lambda: sockets.bound)
            try:
                async with (lock or await sockets.consuming()).channel() as channel:
                    await self._consume(channel, queue, exclusive, in_order)
                    sockets.supervisor.recovered(what)
                    raise await asyncio.shield(channel.ended)
            except BrokerError as error:
                if error.code == NOT_FOUND and self._client.layout.owns(queue):
                    await outlast_deletion()
                    sockets.on_topology_lost()
                if exclusive and "in exclusive use" in str(error):
                    if not await self._consumers_of(queue):
                        advice = "a classic queue with a single active consumer takes no exclusive one"
                        raise BrokerError(f"{error}, though it has no consumer; {advice}", error.code) from None
                    sockets.supervisor.recovered(what)
                    await asyncio.sleep(_STANDBY_SECONDS)
                elif "timed out" in str(error) and error.code:
                    log.warning("RabbitMQ took back the messages of %r, which is consumed anew: %s", queue, error)
                    await asyncio.shield(channel.closed)
                else:
                    raise

    async def _consume(self, channel: AmqpChannel, queue: str, exclusive: bool, in_order: bool) -> None:
        channel.on_message, channel.on_end = self._arrive, partial(self._abandon, channel)
        self._consuming.add(channel)  # first, since messages arrive before the request returns
        await channel.consume(queue, self._prefetch, exclusive=exclusive, in_order=in_order)
        if exclusive and await self._consumers_of(queue) > 1:
            log.warning("%r has other consumers, so order is kept only if it has a single active consumer", queue)

    async def _consumers_of(self, queue: str) -> int:
        """Used only to warn the user: the count can be wrong, and the broker decides who consumes."""
        return found.consumers if (found := await self._client.management.count(queue)) else 0

    def _arrive(self, message: AmqpMessage) -> None:
        if message.redelivered and self._orphans.adopt(message):
            return
        try:
            self._buffer.add(message)
        except OSError as error:
            message.channel.close(BrokerError(f"a message cannot be kept in the data folder: {error}", RESOURCE_ERROR))
        self._arrived.set()

    def _abandon(self, channel: AmqpChannel) -> None:
        """The broker has taken back all that came on this channel, and will deliver it again."""
        self._consuming.discard(channel)
        self._closing.add(channel.closed)
        channel.closed.add_done_callback(self._closing.discard)
        self._buffer.drop(channel)
        for message in self._in_hand:
            if message.channel is channel:
                self._orphans.add(message)
