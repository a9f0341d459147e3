"""Takes one pipeline's messages from its brokers, for as long as its worker has room."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from foopipes.core.broker import Broker, Delivery, Source, TagFilter
from foopipes.core.waiting import ends_before
from foopipes.flow.run import RunTask
from foopipes.runtime.environment import Environment
from foopipes.runtime.job import Job

log = logging.getLogger(__name__)

_PROBE_SECONDS = 1.0
_HANDOVER_SECONDS = 10


class Taker(Protocol):
    id: str
    running: dict[Job, RunTask]

    def wanted(self) -> int: ...

    def receive(self, jobs: list[Job]) -> None: ...

    def withdraw(self, source: Source, only: TagFilter = None) -> list[Any]: ...

    def abandon(self, source: Source, only: TagFilter = None) -> list[Any]: ...


class Intake:
    def __init__(self, environment: Environment, taker: Taker) -> None:
        self.room = asyncio.Event()
        """Whoever makes room sets it."""
        self.sources: list[Source] = []
        self._environment, self._taker = environment, taker
        self._taking: list[asyncio.Task[None]] = []
        self._closing: list[asyncio.Task[None]] = []

    @property
    def is_open(self) -> bool:
        return bool(self._taking)

    def open(self, brokers: Sequence[Broker], prefetch: int) -> None:
        spawn = self._environment.supervisor.spawn
        self._taking = [spawn(self._take_from(broker, prefetch, self._closing)) for broker in brokers]

    def close(self) -> None:
        """Closing a source returns all that it has out."""
        for task in self._taking:
            task.cancel()
        self._closing = [task for task in (*self._closing, *self._taking) if not task.done()]
        self._taking = []

    async def until_closed(self) -> None:
        if self._closing:
            await asyncio.wait(self._closing)

    async def _take_from(self, broker: Broker, prefetch: int, earlier: list[asyncio.Task[None]]) -> None:
        if earlier:
            await asyncio.wait(earlier)
        election = self._environment.elections.get(self._taker.id)
        if not (election and broker in election.brokers):
            return await self._read(broker, prefetch, None)
        async with election.candidacy():
            while True:
                await election.may_read.wait()
                await self._read(broker, prefetch, election.must_stand_by)

    async def _read(self, broker: Broker, prefetch: int, stop: asyncio.Event | None) -> None:
        environment, taker = self._environment, self._taker
        retrying = partial(environment.supervisor.retry_forever, f"take messages for {taker.id!r}", on=Exception)

        async def subscribe() -> Source:
            return broker.source(taker.id, prefetch)

        async def probe() -> list[Delivery]:
            with suppress(TimeoutError):  # an empty queue must not look like a lasting fault
                async with asyncio.timeout(_PROBE_SECONDS):
                    return await source.read(1)
            return []

        async def take() -> None:
            while True:
                while (wanted := taker.wanted()) <= 0:
                    self.room.clear()
                    await self.room.wait()
                try:
                    self._receive(broker, source, await source.read(wanted))
                except Exception as error:
                    log.error("cannot take messages for %r: %r", taker.id, error)
                    await asyncio.sleep(_PROBE_SECONDS / 10)
                    self._receive(broker, source, await retrying(probe))

        environment.sources.add(source := await retrying(subscribe))
        self.sources.append(source)
        source.on_revoked, source.on_overtaken = partial(taker.withdraw, source), partial(taker.abandon, source)
        try:
            await (ends_before(take(), stop.wait()) if stop else take())
            await self._give_up(source)
        finally:
            environment.sources.discard(source)
            self.sources.remove(source)
            await source.close()

    async def _give_up(self, source: Source) -> None:
        """What has not started goes back at once, and so do the runs that outlast the time."""
        self._taker.withdraw(source)
        with suppress(TimeoutError):
            async with asyncio.timeout(_HANDOVER_SECONDS):
                while any(job.is_from(source) for job in self._taker.running):
                    await asyncio.sleep(_HANDOVER_SECONDS / 1000)
        self._taker.abandon(source)

    def _receive(self, broker: Broker, source: Source, deliveries: list[Delivery]) -> None:
        router, pipeline = self._environment.router, self._taker.id
        backend, jobs = router.backend_for(broker), []
        for delivery in deliveries:
            job = Job(None, backend, broker, source, delivery.tag, delivery.packet.size, delivery)
            job.partition = delivery.partition
            if delivery.foreign:
                job.is_foreign, job.delivery = True, router.as_subscribed(delivery, pipeline, broker)
            jobs.append(job)
        self._taker.receive(jobs)
