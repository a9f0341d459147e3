"""Declares the exchange, the queues and their bindings.

AMQP cannot list bindings or queues, so the group keeps a record of them in the broker. That is how a topic that was
taken out of a config gets unbound, and how the backlog of a removed pipeline is found, by any replica.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from foopipes.api import Host, Subscription
from foopipes.backends.rabbitmq.client import RabbitClient
from foopipes.backends.rabbitmq.layout import QueueSpec
from foopipes.backends.rabbitmq.sockets import through_reconnects
from foopipes.backends.rabbitmq.storage import QueueBackedValue
from foopipes.backends.rabbitmq.wire import PRECONDITION_FAILED, BrokerError

log = logging.getLogger(__name__)

_WHAT = "declare what the config needs"
_RECORD_SECONDS = 5


class QueueBinding(NamedTuple):
    exchange: str
    pipeline: str
    topic: str


class OpenServices(list[str]):
    """The names of a daemon's `rabbitmq` services, since two may share a group and so a record."""

    def __init__(self, _: Host) -> None:
        super().__init__()

    async def close(self) -> None:
        """Each service takes its own name out."""


class Topology:
    def __init__(
        self,
        client: RabbitClient,
        service: str,
        open_services: OpenServices,
        queues: Collection[QueueSpec],
        consumes_here: Callable[[str], bool],
    ) -> None:
        self.pipelines: set[str] = set()
        """All that have a queue, removed ones too."""
        self._client = client
        self._sockets, self._management, self._layout = client.sockets, client.management, client.layout
        self._service = service
        self._open = open_services
        self._queues = queues
        self._consumes_here = consumes_here
        self._subscriptions: Mapping[str, Subscription] = {}
        self._has_new_subscriptions = False
        """Whether the broker's record has yet to get them. Only then do they overrule what it says."""
        self._was_tried = False
        self._task = client.supervisor.keep_running(_WHAT, self._try)
        open_services.append(service)
        client.sockets.on_topology_lost = self._restart

    async def subscribe(self, subscriptions: Mapping[str, Subscription]) -> None:
        self._subscriptions, self._has_new_subscriptions = subscriptions, True
        self._restart()
        await self.settled()

    async def settled(self) -> None:
        """Returns once all is in force, or cannot be now. Another replica may hold the record up, but not for long."""
        sockets = self._sockets
        await sockets.until(lambda: self._was_tried or sockets.down or sockets.bound)
        with suppress(TimeoutError):
            async with asyncio.timeout(_RECORD_SECONDS):
                await sockets.until(lambda: self._was_tried or sockets.down or sockets.blocked)

    async def close(self) -> None:
        self._open.remove(self._service)
        self._task.cancel()
        await self._sockets.wait_on_shutdown(self._task)

    def _restart(self) -> None:
        self._sockets.bound = self._was_tried = False
        self._task.cancel()
        self._task = self._client.supervisor.keep_running(_WHAT, self._try)

    async def _try(self) -> None:
        try:
            await through_reconnects(self._synchronize)
        finally:
            if asyncio.current_task() is self._task:
                self._was_tried = True
                self._sockets.notify()

    async def _synchronize(self) -> None:
        stated = {
            QueueBinding(self._layout.exchange, pipeline, topic)
            for pipeline, subscription in self._subscriptions.items()
            for topic in subscription.topics
        }
        await self._declare()
        if self._has_new_subscriptions:
            await self._bind(stated)
        async with self._client.locks.hold("subscriptions") as lock:
            saved = QueueBackedValue(self._client, self._layout.subscriptions, lock)
            await saved.load()
            await self._reconcile(saved, stated)
            self._has_new_subscriptions = False

    async def _declare(self) -> None:
        await self._management.declare_exchange(self._layout.exchange)
        for queue in [*self._queues, *map(self._layout.pipeline, self._subscriptions)]:
            try:
                await self._management.declare(queue)
            except BrokerError as error:
                if error.code != PRECONDITION_FAILED:
                    raise
                advice = "use another group, or empty that queue and delete it"
                raise BrokerError(f"{error}; {advice}", error.code) from None

    async def _bind(self, bindings: Collection[QueueBinding]) -> None:
        for exchange, pipeline, topic in bindings:
            await self._management.bind(self._layout.pipeline(pipeline).name, exchange, topic)
        self._sockets.bound = True
        self._sockets.notify()

    async def _reconcile(self, saved: QueueBackedValue, stated: set[QueueBinding]) -> None:
        record = saved.value or {"pipelines": [], "bindings": []}
        owners = {QueueBinding(*binding): service for service, *binding in record["bindings"]}
        pipelines = {*record["pipelines"], *self._subscriptions}
        ours = {binding for binding, service in owners.items() if self._is_ours(binding, service)}
        if self._has_new_subscriptions:
            stale = ours - stated
            for pipeline in pipelines - set(self._subscriptions):
                found = await self._management.count(self._layout.pipeline(pipeline).name)
                if found is None:
                    pipelines.remove(pipeline)
                elif found.consumers > self._consumes_here(pipeline):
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
        if not self._has_new_subscriptions or stated - ours:
            await self._bind(stated)
        for exchange, pipeline, topic in stale:
            await self._management.unbind(self._layout.pipeline(pipeline).name, exchange, topic)
        owners = {binding: owner for binding, owner in owners.items() if binding not in stale}
        owners |= dict.fromkeys(stated, self._service)
        updated = {
            "pipelines": sorted(pipelines),
            "bindings": sorted([service, *binding] for binding, service in owners.items()),
        }
        if updated != record:
            await saved.save(updated)

    def _is_ours(self, binding: QueueBinding, service: str) -> bool:
        """Whether this service made the binding, even if its name or its exchange has changed since."""
        return service == self._service or (binding.exchange == self._layout.exchange and service not in self._open)
