"""Moves messages between the backend and a broker that cannot hold them: in from MQTT, and out once they are due."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from foopipes.core.backend import Backend
from foopipes.core.broker import Broker, Delivery, Source
from foopipes.core.codec import unpack
from foopipes.core.errors import TaskError
from foopipes.core.message import DeadLetter, Failure
from foopipes.core.queue import QueueService
from foopipes.core.waiting import ends_before
from foopipes.runtime.decoding import decode
from foopipes.runtime.environment import Environment
from foopipes.runtime.router import Subscriptions, deferred_queue

log = logging.getLogger(__name__)

_AT_ONCE = 1000


class Relays:
    def __init__(self, environment: Environment) -> None:
        self._environment, self._router = environment, environment.router
        self._tasks: dict[tuple[str, Broker, Backend], asyncio.Task[None]] = {}
        """By the name of the backlog, the broker and the backend."""
        self._inward: dict[Broker, set[str]] = {}

    def backlogs_on(self, broker: Broker) -> set[str]:
        """The names of the backlogs on this broker that a relay is reading."""
        return {
            name
            for (name, other, backend), task in self._tasks.items()
            if not task.done() and broker is (other if name in self._inward.get(other, ()) else backend)
        }

    async def follow(self, subscriptions: Subscriptions, *, once: bool) -> None:
        backend, wanted = self._router.keeper, {}
        self._inward = {broker: set(subscriptions[broker]) for broker in self._router.relayed}
        for service in self._router.without_backend:
            broker = service.broker
            name = deferred_queue(service)
            wanted[name, broker, backend] = partial(self._publish_due, name, service, backend)
            for pipeline in self._inward.get(broker, ()):
                wanted[pipeline, broker, backend] = partial(self._take_in, pipeline, service, backend, once)
        if retired := [self._tasks.pop(key) for key in self._tasks.keys() - wanted.keys()]:
            await _stop(retired)
        for key in wanted.keys() - self._tasks.keys():
            self._tasks[key] = self._environment.supervisor.keep_running(_subject(key[0]), wanted[key])

    async def stop(self) -> None:
        await _stop(list(self._tasks.values()))

    async def _take_in(self, pipeline: str, service: QueueService, backend: Backend, once: bool) -> None:
        def keep(delivery: Delivery) -> Awaitable[None]:
            message, problem = decode(self._router.as_subscribed(delivery, pipeline, service.broker))
            if problem:
                message = replace(message, envelope=replace(message.envelope, unreadable=problem))
            return self._router.send(message, [pipeline], backend)

        while True:
            # One replica at a time has the session. The others get their share through the backend.
            async with backend.lease(f"{service.name}:{pipeline}", wait=not once) as lease:
                if not lease:
                    return
                source = service.broker.source(pipeline, _AT_ONCE)
                source.notes = lease
                await ends_before(self._pump(pipeline, source, keep), lease.lost())

    async def _publish_due(self, name: str, service: QueueService, backend: Backend) -> None:
        async def keep(delivery: Delivery, written: Awaitable[None]) -> None:
            try:
                await written
            except TaskError as error:
                log.error("a deferred message is kept as a dead letter: %s", error)
                message = decode(delivery)[0] if delivery.problem else unpack(delivery.packet)
                letter, failure = DeadLetter.unrouted(message, service.name), Failure(str(error), type(error).__name__)
                await self._router.letters_of(backend).add(replace(letter, error=failure))

        def publish(delivery: Delivery) -> Awaitable[None]:
            return keep(delivery, self._router.publish_due(delivery, service))

        await self._pump(name, backend.source(name, _AT_ONCE), publish)

    async def _pump(self, name: str, source: Source, forward: Callable[[Delivery], Awaitable[None]]) -> None:
        """A batch counts as a run, so that stopping and `--until-idle` wait for it."""
        gate = self._environment.gate
        self._environment.supervisor.recovered(_subject(name))
        try:
            while True:
                deliveries = await source.read(_AT_ONCE)
                if not gate.open:
                    await asyncio.Event().wait()  # it is stopping, and these are handed back
                gate.running += 1
                gate.started += 1
                try:
                    await asyncio.gather(*map(forward, deliveries))
                    for delivery in deliveries:
                        source.ack(delivery.tag)
                finally:
                    gate.running -= 1
                    if not gate.running:
                        gate.changed.set()
        finally:
            await source.close()


def _subject(name: str) -> str:
    return f"pass on the messages of {name!r}"


async def _stop(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)
