"""Messages on their way from queues in the broker to whoever works on them, across any number of reconnections."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from foopipes.backends.rabbitmq.broker import Broker
from foopipes.backends.rabbitmq.buffer import Buffer
from foopipes.backends.rabbitmq.channel import NOT_FOUND, BrokerError, Channel, Parcel
from foopipes.backends.rabbitmq.locks import STANDBY_SECONDS, Locks
from foopipes.backends.rabbitmq.orphans import Orphans

log = logging.getLogger(__name__)


class Inbox:
    def __init__(self, broker: Broker, folder: Path, prefetch: int) -> None:
        self._broker = broker
        self._prefetch = prefetch
        self._feeds: list[asyncio.Task[None]] = []
        self._consuming: set[Channel] = set()
        self._buffer = Buffer(folder)
        self._arrived = asyncio.Event()
        self._in_hand: set[Parcel] = set()
        self._orphans = Orphans()

    def listen(self, queues: Collection[str], *, turns: Locks | None = None) -> None:
        """Replaces the queues that it takes from. With `turns`, each only while no other replica does."""
        self._stop()
        self._feeds = [self._broker.spawn(self._feed_forever(queue, turns)) for queue in queues]

    def consumes(self, queue: str) -> bool:
        return any(channel.queue == queue for channel in self._consuming)

    async def take(self, most: int) -> list[Parcel]:
        while not self._buffer:
            self._arrived.clear()
            await self._arrived.wait()
        batch = self._buffer.take(most)
        self._in_hand.update(batch)
        return batch

    def acknowledge(self, parcel: Parcel) -> None:
        self._in_hand.remove(parcel)
        if parcel.channel.ended.done():
            self._orphans.finish(parcel)
        else:
            parcel.channel.acknowledge(parcel.tag)

    async def count(self) -> int:
        """Of those that have left the broker's count and are not acknowledged."""
        for channel in list(self._consuming):
            with suppress(BrokerError):
                await channel.catch_up()
        return len(self._buffer) + len(self._in_hand)

    async def close(self) -> None:
        if closing := self._stop():
            await self._broker.briefly("reading", asyncio.gather(*closing, return_exceptions=True))

    def _stop(self) -> list[asyncio.Future[None]]:
        closing = [channel.stop_consuming() for channel in list(self._consuming)]
        for feed in self._feeds:
            feed.cancel()
        return closing

    async def _feed_forever(self, queue: str, turns: Locks | None) -> None:
        what = f"let the queue {queue!r} be consumed"
        await self._broker.persist(what, partial(self._feed, what, queue, turns))

    async def _feed(self, what: str, queue: str, turns: Locks | None) -> None:
        try:
            await self._broker.bound.wait()
            async with self._broker.channel() as channel:
                channel.on_parcel, channel.on_end = self._arrive, partial(self._abandon, channel)
                if turns:
                    await self._consume_in_turn(what, channel, queue, turns)
                else:
                    await self._consume(channel, queue)
                self._broker.works(what)
                error = await asyncio.shield(channel.ended)
                if error.code:
                    log.warning("RabbitMQ took back the messages of %r, which is consumed anew: %s", queue, error)
                raise error
        except BrokerError as error:
            if error.code == NOT_FOUND and self._broker.layout.owns(queue):
                await self._broker.outlast_deletion(queue)
                self._broker.on_doubt()
            raise

    async def _consume_in_turn(self, what: str, channel: Channel, queue: str, turns: Locks) -> None:
        """A consumer leaves the count as its messages go back, so whoever finds none starts with the oldest message."""
        declare = self._broker.layout.declare
        while True:
            if not (await channel.inspect(queue))[1]:
                async with AsyncExitStack() as stack:
                    if declare:
                        await stack.enter_async_context(turns.hold(f"turn.{queue}"))
                    if not (await channel.inspect(queue))[1]:
                        await self._consume(channel, queue, exclusive=not declare)
                        return
            self._broker.works(what)
            await asyncio.sleep(STANDBY_SECONDS)

    async def _consume(self, channel: Channel, queue: str, *, exclusive: bool = False) -> None:
        # First, since messages arrive before the request returns.
        if not channel.ended.done():
            self._consuming.add(channel)
        await channel.consume(queue, self._prefetch, exclusive=exclusive)

    def _arrive(self, parcel: Parcel) -> None:
        if not (parcel.redelivered and self._orphans.adopt(parcel)):
            self._buffer.add(parcel)
            self._arrived.set()

    def _abandon(self, channel: Channel) -> None:
        """The broker has taken back all that came on this channel, and will deliver it again."""
        self._consuming.discard(channel)
        self._buffer.drop(channel)
        for parcel in self._in_hand:
            if parcel.channel is channel:
                self._orphans.add(parcel)
