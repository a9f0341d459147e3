"""Locks between replicas. Each is an exclusive queue, which the broker deletes with its connection."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from foopipes.api import UnroutedError, backoff
from foopipes.backends.rabbitmq import requests
from foopipes.backends.rabbitmq.broker import Broker
from foopipes.backends.rabbitmq.channel import LOCKED, BrokerError, Channel
from foopipes.backends.rabbitmq.connection import Connection
from foopipes.backends.rabbitmq.layout import QueueSpec
from foopipes.backends.rabbitmq.properties import Properties, write_properties
from foopipes.backends.rabbitmq.publisher import Outgoing, Publisher

STANDBY_SECONDS = 1.0
"""How often a replica that waits its turn looks. AMQP has no way to be told."""

_EAGER_ATTEMPTS = 5
_PROBE_SECONDS = 5


class Locks:
    def __init__(self, broker: Broker, publisher: Publisher) -> None:
        self._broker = broker
        self._publisher = publisher
        # The broker lets one connection declare its exclusive queue any number of times.
        self._here: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def hold(self, name: str) -> AsyncIterator[Connection]:
        """Gives the connection that the lock lasts as long as."""
        async with self.try_hold(name, wait=True) as connection:
            assert connection
            yield connection

    @asynccontextmanager
    async def try_hold(self, name: str, *, wait: bool) -> AsyncIterator[Connection | None]:
        lock, here = self._broker.layout.lock(name), self._here[name]
        if not wait and here.locked():
            yield None
            return
        await here.acquire()
        channels: list[Channel] = []
        try:
            held = await self._broker.persist(f"lock {lock.name!r}", partial(self._acquire, lock, wait, channels))
            yield channels[0].connection if held else None
        finally:
            if channels:
                # On the channel that declared it, so that this comes second even if that was cut short.
                releasing = channels[0].close(requests.DeleteQueue(queue=lock.name))
                releasing.add_done_callback(lambda _: here.release())
                await channels[0].connection.briefly(releasing)
            else:
                here.release()

    async def _acquire(self, lock: QueueSpec, wait: bool, channels: list[Channel]) -> bool:
        for attempt in itertools.count():
            channels[:] = [(await self._broker.connection()).channel()]
            try:
                await channels[0].call(requests.DeclareQueue(queue=lock.name, exclusive=True, arguments=lock.arguments))
            except BrokerError as error:
                if error.code != LOCKED:
                    raise
            else:
                return True
            if not wait:
                break
            await asyncio.sleep(backoff(attempt, first=0.02, longest=STANDBY_SECONDS))
            while attempt >= _EAGER_ATTEMPTS and await self._is_held(lock):
                await asyncio.sleep(STANDBY_SECONDS)
        return False

    async def _is_held(self, lock: QueueSpec) -> bool:
        """Asks by an empty message, since the broker logs an error for every declaration that it refuses."""

        async def is_free() -> None:
            raise UnroutedError(lock.name)

        probe = Outgoing("", lock.name, write_properties(Properties()), b"", unroutable=is_free)
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await self._publisher.submit(probe)
        except (UnroutedError, TimeoutError):
            return False
        return True
