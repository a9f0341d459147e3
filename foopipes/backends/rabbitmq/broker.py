"""The service with `declare: false`: it uses someone else's exchange and queues, and keeps nothing there."""

import asyncio
from collections.abc import Collection, Mapping, Sequence

from foopipes.api import Backlog, Broker, OutageError, Outgoing, Source, Subscription, TaskError
from foopipes.backends.rabbitmq.client import RabbitClient
from foopipes.backends.rabbitmq.layout import checked_name
from foopipes.backends.rabbitmq.messages import write_packet
from foopipes.backends.rabbitmq.publisher import AmqpPublish
from foopipes.backends.rabbitmq.source import RabbitSource, queues_of

_OUT_OF_REACH = "publishes wait until RabbitMQ can be reached"


class RabbitBroker(Broker):
    def __init__(self, client: RabbitClient) -> None:
        self._client = client
        self._layout = client.layout
        self._subscriptions: Mapping[str, Subscription] = {}
        self._sources: dict[str, RabbitSource] = {}

    def check(self, subscriptions: Mapping[str, Subscription]) -> None:
        for pipeline, subscription in subscriptions.items():
            self._layout.pipeline(pipeline)
            for name in (*subscription.topics, *subscription.existing_queues):
                checked_name(name, f"a trigger of the pipeline {pipeline!r}")

    async def subscribe(self, subscriptions: Mapping[str, Subscription]) -> None:
        self._subscriptions = dict(subscriptions)
        await self._put_in_force()
        for pipeline, source in self._sources.items():
            if pipeline in self._subscriptions:
                source.follow(self._subscriptions[pipeline])

    async def write(self, batch: Sequence[Outgoing]) -> list[Exception | None]:
        sockets = self._client.sockets
        await sockets.until(lambda: (sockets.connected and sockets.bound and not sockets.blocked) or sockets.down)
        if sockets.down:
            raise OutageError(_OUT_OF_REACH)
        outcomes: list[Exception | None] = [None] * len(batch)
        copies: list[AmqpPublish] = []
        owners: list[int] = []
        for index, outgoing in enumerate(batch):
            try:
                for copy in self._copies(outgoing):
                    copies.append(copy)
                    owners.append(index)
            except TaskError as error:
                outcomes[index] = error
        try:
            written = await self._client.publisher.write(copies)
        except OutageError:
            raise OutageError(_OUT_OF_REACH) from None
        for index, outcome in zip(owners, written, strict=True):
            if outcome:
                outcomes[index] = outcome
        return outcomes

    def source(self, pipeline: str, prefetch: int) -> Source:
        def forget() -> None:
            if self._sources.get(pipeline) is source:
                del self._sources[pipeline]

        source = self._sources[pipeline] = RabbitSource(self._client, pipeline, prefetch, forget)
        source.follow(self._subscriptions.get(pipeline, Subscription()))
        return source

    async def backlogs(self) -> list[Backlog]:
        counts = {pipeline: await self._count(pipeline) for pipeline in sorted(await self._known_pipelines())}
        return [Backlog(pipeline, waiting) for pipeline, waiting in counts.items() if waiting]

    async def is_empty(self, pipelines: Collection[str]) -> bool:
        for pipeline in pipelines:
            if await self._count(pipeline):
                return False
        return True

    async def close(self) -> None:
        await asyncio.gather(*(source.close() for source in list(self._sources.values())))

    async def _put_in_force(self) -> None:
        sockets = self._client.sockets
        await sockets.until(lambda: sockets.connected or sockets.down)

    def _copies(self, outgoing: Outgoing) -> list[AmqpPublish]:
        """What to publish for it. Raises `TaskError` if it cannot be sent."""
        return [AmqpPublish(self._layout.exchange, outgoing.packet.topic, *write_packet(outgoing.packet))]

    async def _known_pipelines(self) -> set[str]:
        return set(self._subscriptions)

    async def _count(self, pipeline: str) -> int:
        queues = queues_of(self._layout, pipeline, self._subscriptions.get(pipeline, Subscription()))
        ready = sum([await self._client.management.ready_in(queue) for queue in queues])
        return ready + (await self._sources[pipeline].inbox.count() if pipeline in self._sources else 0)
