"""Declares the exchange, the queues and their bindings.

AMQP cannot list bindings or queues, so the group keeps a record of them in the broker. That is how a topic that was
taken out of a config gets unbound, and how the backlog of a removed pipeline is found, by any replica.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from foopipes.api import FoopipesError, Host, Subscription
from foopipes.backends.rabbitmq import requests
from foopipes.backends.rabbitmq.broker import Broker
from foopipes.backends.rabbitmq.channel import NOT_ACCEPTED, BrokerError, Channel
from foopipes.backends.rabbitmq.layout import QueueSpec
from foopipes.backends.rabbitmq.locks import Locks
from foopipes.backends.rabbitmq.publisher import Publisher
from foopipes.backends.rabbitmq.shelf import Cell

log = logging.getLogger(__name__)

_WHAT = "declare what the config needs"
_RECORD_SECONDS = 5


class Binding(NamedTuple):
    exchange: str
    pipeline: str
    topic: str


class OpenServices:
    """The names of a daemon's `rabbitmq` services, since two may share a group and so a record."""

    def __init__(self, _: Host) -> None:
        self.names: list[str] = []

    async def close(self) -> None:
        """Each service takes its own name out."""


class Topology:
    def __init__(
        self,
        service: str,
        others: OpenServices,
        broker: Broker,
        publisher: Publisher,
        locks: Locks,
        queues: Collection[QueueSpec],
        consumes_here: Callable[[str], bool],
    ) -> None:
        self.pipelines: set[str] = set()
        """All that have a queue, removed ones too."""
        self._service = service
        self._others = others
        self._broker = broker
        self._layout = broker.layout
        self._publisher = publisher
        self._locks = locks
        self._queues = queues
        self._consumes_here = consumes_here
        self._subscriptions: Mapping[str, Subscription] = {}
        self._is_news = False
        """Whether the subscriptions have yet to reach the record. Only then do they overrule it."""
        self._is_recorded = False
        self._task = broker.spawn(self._keep_trying())
        broker.on_doubt = self._restart

    async def subscribe(self, subscriptions: Mapping[str, Subscription]) -> None:
        self._subscriptions, self._is_news = subscriptions, True
        self._broker.works(_WHAT)
        self._restart()
        await self.settled()

    async def settled(self) -> None:
        """Returns once all is in force, or cannot be now. Another replica may hold the record up, but not for long."""
        broker = self._broker
        await broker.until(lambda: (broker.bound.is_set() and broker.connected) or broker.down or broker.fails(_WHAT))
        with suppress(TimeoutError):
            async with asyncio.timeout(_RECORD_SECONDS):
                await broker.until(lambda: self._is_recorded or broker.down or broker.blocked or broker.fails(_WHAT))

    def _restart(self) -> None:
        self._broker.bound.clear()
        self._is_recorded = False
        self._task.cancel()
        self._task = self._broker.spawn(self._keep_trying())

    async def _keep_trying(self) -> None:
        try:
            await self._broker.persist(_WHAT, self._synchronize)
        except FoopipesError as error:
            self._broker.report(_WHAT, f"cannot be used: {error}")

    async def _synchronize(self) -> None:
        stated = {
            Binding(self._layout.exchange, pipeline, topic)
            for pipeline, subscription in self._subscriptions.items()
            for topic in subscription.topics
        }
        async with self._broker.channel() as channel:
            await self._declare(channel)
            if self._is_news:
                await self._bind(channel, stated)
            async with self._locks.hold("subscriptions") as connection:
                await self._reconcile(channel, Cell(self._layout.subscriptions, connection, self._publisher), stated)
        self._is_news, self._is_recorded = False, True

    async def _declare(self, channel: Channel) -> None:
        await channel.call(
            requests.DeclareExchange(exchange=self._layout.exchange, exchange_type="topic", durable=True)
        )
        for queue in [*self._queues, *map(self._layout.pipeline, self._subscriptions)]:
            try:
                await channel.declare(queue)
            except BrokerError as error:
                if error.code != NOT_ACCEPTED:
                    raise
                advice = "use another group, or empty that queue and delete it"
                raise BrokerError(f"{error}; {advice}", error.code) from None

    async def _bind(self, channel: Channel, bindings: Collection[Binding]) -> None:
        for exchange, pipeline, topic in bindings:
            await channel.call(
                requests.Bind(queue=self._layout.pipeline(pipeline).name, exchange=exchange, routing_key=topic)
            )
        self._broker.bound.set()
        self._broker.notify()

    async def _reconcile(self, channel: Channel, cell: Cell, stated: set[Binding]) -> None:
        record = await cell.read() or {"pipelines": [], "bindings": []}
        owners = {Binding(*binding): service for service, *binding in record["bindings"]}
        pipelines = {*record["pipelines"], *self._subscriptions}
        ours = {binding for binding, service in owners.items() if self._is_ours(binding, service)}
        if self._is_news:
            stale = ours - stated
            for pipeline in pipelines - set(self._subscriptions):
                found = await self._broker.inspect(self._layout.pipeline(pipeline).name)
                if found is None:
                    pipelines.remove(pipeline)
                elif found[1] > self._consumes_here(pipeline):
                    log.info("the pipeline %r keeps its topics, since another replica still runs it", pipeline)
                    stale = {binding for binding in stale if binding.pipeline != pipeline}
        else:
            # A replica with an older config that reconnects must not undo what a newer one has stated.
            stale, recorded = set(), {binding.pipeline for binding in ours}
            stated = {binding for binding in stated if binding.pipeline not in recorded} | {
                binding
                for binding in ours
                if binding.pipeline in self._subscriptions and binding.exchange == self._layout.exchange
            }
        self.pipelines = pipelines
        if not self._is_news or stated - ours:
            await self._bind(channel, stated)
        for exchange, pipeline, topic in stale:
            queue = self._layout.pipeline(pipeline).name
            await channel.call(requests.Unbind(queue=queue, exchange=exchange, routing_key=topic))
        owners = {binding: owner for binding, owner in owners.items() if binding not in stale}
        owners |= dict.fromkeys(stated, self._service)
        updated = {
            "pipelines": sorted(pipelines),
            "bindings": sorted([service, *binding] for binding, service in owners.items()),
        }
        if updated != record:
            await cell.write(updated)

    def _is_ours(self, binding: Binding, service: str) -> bool:
        """Also under this service's former name, or its former exchange."""
        return service == self._service or (
            binding.exchange == self._layout.exchange and service not in self._others.names
        )
