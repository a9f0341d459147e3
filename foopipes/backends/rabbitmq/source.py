"""One pipeline's messages."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from foopipes.api import OWN_TOPICS, Delivery, Source, Subscription
from foopipes.backends.rabbitmq.channel import AmqpMessage
from foopipes.backends.rabbitmq.client import RabbitClient
from foopipes.backends.rabbitmq.given_ids import GivenIds
from foopipes.backends.rabbitmq.inbox import Inbox
from foopipes.backends.rabbitmq.layout import Layout
from foopipes.backends.rabbitmq.messages import read_delivery

_NOTING_SECONDS = 1


def queues_of(layout: Layout, pipeline: str, subscription: Subscription) -> list[str]:
    """With nothing declared, a pipeline has a queue of its own only if it names a topic, and someone else makes it."""
    own = [layout.pipeline(pipeline).name] if layout.declare or subscription.topics else []
    return list(dict.fromkeys([*own, *subscription.existing_queues]))


class RabbitSource(Source):
    def __init__(self, client: RabbitClient, pipeline: str, prefetch: int, on_close: Callable[[], None]) -> None:
        # Half as many again keep a busy pipeline fed, and a pipeline that runs one at a time hoards none.
        self.inbox = Inbox(client, max(1, prefetch + prefetch // 2), self._after_losing_lock)
        self._client = client
        self._pipeline = pipeline
        self._own_queue = client.layout.pipeline(pipeline).name
        self._on_close = on_close
        self._ids = GivenIds(client.data.documents("rabbitmq:ids"), self._own_queue)
        self._topics: tuple[str, ...] = ()
        self._listening: tuple[list[str], str | None] | None = None
        self._forgetting: set[asyncio.Future[None]] = set()

    def follow(self, subscription: Subscription) -> None:
        self._topics = subscription.topics
        wanted = queues_of(self._client.layout, self._pipeline, subscription), subscription.lock
        if wanted != self._listening:
            self._listening = wanted
            self.inbox.listen(*wanted)

    async def read(self, most: int) -> list[Delivery]:
        await self._ids.load()
        deliveries: list[Delivery] = []
        while not deliveries:
            for message in await self.inbox.take(most):
                if message.routing_key in OWN_TOPICS and self._came_by_wildcard(message):
                    self.inbox.ack(message)
                    continue
                delivery = read_delivery(message)
                if not delivery.packet.id:
                    delivery.packet = replace(delivery.packet, id=self._ids.give(message))
                deliveries.append(delivery)
        return deliveries

    def ack(self, tag: AmqpMessage) -> None:
        if forgetting := self._ids.forget(tag):
            self._forgetting.add(forgetting)
            forgetting.add_done_callback(self._forgetting.discard)
            forgetting.add_done_callback(lambda _: self.inbox.ack(tag))
        else:
            self.inbox.ack(tag)

    def widen(self, resting: int) -> None:
        self.inbox.widen(resting)

    async def flush(self) -> None:
        if self._forgetting:
            await asyncio.wait(self._forgetting, timeout=_NOTING_SECONDS)
        # Counting makes a round trip on each channel, behind its acknowledgements.
        await self._client.sockets.wait_on_shutdown(self._client.supervisor.spawn(self.inbox.count()))

    async def close(self) -> None:
        self._on_close()
        try:
            if writes := [*self._forgetting, *self._ids.remember()]:
                await asyncio.wait(writes, timeout=_NOTING_SECONDS)
        finally:
            await self.inbox.close()

    def _after_losing_lock(self, has_peers: bool) -> list[AmqpMessage]:
        """The next holder runs the same messages, so runs that went on here would race it for their state."""
        return [*self.on_revoked(), *(self.on_overtaken() if has_peers else ())]

    def _came_by_wildcard(self, message: AmqpMessage) -> bool:
        through_binding = message.channel.queue == self._own_queue and message.exchange == self._client.layout.exchange
        return through_binding and message.routing_key not in self._topics
