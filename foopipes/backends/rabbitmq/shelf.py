"""Queues that are used as storage, and read without taking anything out. The reader holds a lock."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from foopipes.api import FoopipesError, dump_json
from foopipes.backends.rabbitmq.channel import MAX_PREFETCH, BrokerError, Channel, Parcel, ignore
from foopipes.backends.rabbitmq.connection import Connection
from foopipes.backends.rabbitmq.layout import QueueSpec
from foopipes.backends.rabbitmq.messages import JSON
from foopipes.backends.rabbitmq.properties import Properties, write_properties
from foopipes.backends.rabbitmq.publisher import Publisher

FORMAT_VERSION = 1
_LULL_SECONDS = 2


class Versioned(Struct):
    v: int

    def check(self, what: str) -> None:
        if self.v > FORMAT_VERSION:
            raise FoopipesError(f"{what} has format {self.v}, from a newer Foopipes; this one reads {FORMAT_VERSION}")


async def check_out(channel: Channel, queue: QueueSpec, visit: Callable[[Parcel], None]) -> None:
    """Visits what the queue holds now. It all goes back when the channel closes, unless acknowledged after this."""
    seen = 0
    arrived = asyncio.Event()

    def count(parcel: Parcel) -> None:
        nonlocal seen
        seen += 1
        visit(parcel)
        arrived.set()

    channel.on_parcel = count
    await channel.declare(queue)
    # A declaration's count may lack what the last reader has just handed back. A get's does not.
    left = await channel.get(queue.name)
    total = seen + (left or 0)
    while left and seen < total:
        # Gets are slow, and a consumer is given only so many, so each share has a consumer of its own.
        share = min(left, total - seen, MAX_PREFETCH)
        goal = seen + share
        await channel.consume(queue.name, share)
        with suppress(TimeoutError):  # Some may have expired.
            while seen < goal and not channel.ended.done():
                arrived.clear()
                async with asyncio.timeout(_LULL_SECONDS):
                    await arrived.wait()
        if seen < total:
            left = await channel.get(queue.name)
    await channel.catch_up()
    channel.on_parcel = ignore


class _Saved(Versioned):
    serial: tuple[int, int]
    """Which holder saved it, and then which of its saves it is. A late write by an earlier holder never wins."""
    value: Any


class Cell:
    """One JSON value, for as long as a lock is held on `connection`. The new one is written before the old one goes."""

    def __init__(self, queue: QueueSpec, connection: Connection, publisher: Publisher) -> None:
        self._queue = queue
        self._connection = connection
        self._publisher = publisher
        self._holder = self._saves = 0
        self._reading = asyncio.Lock()

    async def read(self) -> Any:
        """None if nothing was ever saved. Comes before any `write`."""
        newest = await self._keep_newest()
        self._holder = newest.serial[0] + 1 if newest else 1
        return newest.value if newest else None

    async def write(self, value: Any) -> None:
        self._saves += 1
        body = dump_json(_Saved(FORMAT_VERSION, (self._holder, self._saves), value))
        await self._publisher.to_queue(self._queue, write_properties(Properties(JSON)), body)
        with suppress(BrokerError):  # The next reader tidies up.
            await self._keep_newest()

    async def _keep_newest(self) -> _Saved | None:
        parcels: list[Parcel] = []
        async with self._reading, self._connection.channel() as channel:
            await check_out(channel, self._queue, parcels.append)
            found = {parcel.tag: self._decode(parcel) for parcel in parcels}
            oldest_first = sorted(found, key=lambda tag: found[tag].serial)
            for tag in oldest_first[:-1]:
                channel.acknowledge(tag)
        return found[oldest_first[-1]] if found else None

    def _decode(self, parcel: Parcel) -> _Saved:
        what = f"the queue {self._queue.name!r}"
        try:
            msgspec.json.decode(parcel.body, type=Versioned).check(what)
            return msgspec.json.decode(parcel.body, type=_Saved)
        except msgspec.DecodeError as error:
            raise FoopipesError(f"{what} holds a message that Foopipes did not write: {error}") from None
