"""Stands in for the runtime in the queue's contract suite."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, cast

import pytest

from foopipes.api import (
    Backend,
    Item,
    Message,
    Outbox,
    Outgoing,
    QueueService,
    Reply,
    Sink,
    Source,
    Subscription,
    Supervisor,
    clock,
    new_id,
    topic_matches,
)
from foopipes.core.codec import pack
from foopipes.runtime.decoding import decode
from foopipes.testing.rig import PATIENCE_SECONDS, Rig, ServiceContract

SUBSCRIPTIONS = {"first": Subscription(("one", "both")), "second": Subscription(("two", "both"))}
"""What every test starts with."""


def message(data: Any, topic: str = "one") -> Message:
    return Message(new_id(), topic, Item(data), clock.now())


class Taken(NamedTuple):
    message: Message
    problem: str | None
    tag: Any


async def read(source: Source, most: int) -> list[Taken]:
    return [Taken(*decode(delivery), delivery.tag) for delivery in await source.read(most)]


async def take(source: Source, count: int) -> list[Taken]:
    """Exactly that many, however they are batched."""
    taken: list[Taken] = []
    async with asyncio.timeout(PATIENCE_SECONDS):
        while wanted := count - len(taken):
            batch = await read(source, wanted)
            assert 1 <= len(batch) <= wanted, f"asked for {wanted} at most, and got {len(batch)}"
            taken += batch
    return taken


def data_of(deliveries: list[Taken]) -> list[Any]:
    return [delivery.message.item.data for delivery in deliveries]


def send(sink: Sink, sent: Message, pipelines: Sequence[str], *, defer: float = 0) -> asyncio.Task[None]:
    """One write of one message, with no outbox."""

    async def write() -> None:
        if error := (await sink.write([Outgoing(pack(sent), pipelines, defer=defer)]))[0]:
            raise error

    return asyncio.create_task(write())


class Node:
    """One process's use of a queue."""

    def __init__(self, rig: Rig[QueueService], replica: int, service: QueueService) -> None:
        self._rig = rig
        self._replica = replica
        self._sources: list[Source] = []
        self.service = service
        self.queue = cast(Backend, service.broker)
        self.supervisor = Supervisor(longest_wait=0.5)
        self.outbox = Outbox(self.queue.write, self.supervisor)
        self.replies: asyncio.Queue[Reply] = asyncio.Queue()
        self.queue.on_reply = self.replies.put_nowait
        rig.on_stop(self.supervisor.close, replica)
        rig.on_stop(self.close_sources, replica)

    @classmethod
    async def start(
        cls, rig: Rig[QueueService], replica: int = 0, subscriptions: dict[str, Subscription] = SUBSCRIPTIONS
    ) -> Self:
        node = cls(rig, replica, await rig.start(replica))
        await node.subscribe(subscriptions)
        return node

    async def restarted(self) -> Self:
        return await self.start(self._rig, self._replica, self._subscriptions)

    async def replica(self) -> Self:
        return await self.start(self._rig, self._replica + 1, self._subscriptions)

    async def stop(self) -> None:
        await self._rig.stop(self._replica)

    async def subscribe(self, subscriptions: dict[str, Subscription]) -> None:
        self._subscriptions = subscriptions
        self.queue.check(subscriptions)
        await self.queue.subscribe(subscriptions)

    def publish(self, sent: Message, *, defer: float = 0) -> asyncio.Future[None]:
        pipelines = [
            pipeline
            for pipeline, subscription in self._subscriptions.items()
            if any(topic_matches(pattern, sent.topic) for pattern in subscription.topics)
        ]
        return self.outbox.submit(Outgoing(pack(sent), pipelines, self.service.name, defer))

    def send(self, sent: Message, pipelines: Sequence[str]) -> asyncio.Future[None]:
        return self.outbox.submit(Outgoing(pack(sent), pipelines))

    async def publish_all(self, values: Any, topic: str = "one") -> None:
        await asyncio.gather(*(self.publish(message(value, topic)) for value in values))

    def consume(self, pipeline: str = "first", prefetch: int = 1000) -> Source:
        self._sources.append(self.queue.source(pipeline, prefetch))
        return self._sources[-1]

    async def close_sources(self) -> None:
        while self._sources:
            await self._sources.pop().close()

    async def drain(self, count: int, pipeline: str = "first") -> list[Any]:
        """The data of that many messages, which are acknowledged."""
        source = self.queue.source(pipeline, 100)
        data: list[Any] = []
        try:
            while len(data) < count:
                deliveries = await take(source, min(50, count - len(data)))
                data += data_of(deliveries)
                for delivery in deliveries:
                    source.ack(delivery.tag)
        finally:
            await source.close()
        return data

    async def waiting(self) -> dict[str, int]:
        return {backlog.pipeline: backlog.waiting for backlog in await self.queue.backlogs() if backlog.waiting}


class NodeContract(ServiceContract):
    @pytest.fixture
    async def node(self, rig: Rig[QueueService]) -> Node:
        return await Node.start(rig)
