"""One pipeline's messages."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from foopipes.api import OWN_TOPICS, Consumer, DataFolder, Delivery, Subscription
from foopipes.backends.rabbitmq.broker import Broker
from foopipes.backends.rabbitmq.channel import Parcel
from foopipes.backends.rabbitmq.given_ids import GivenIds
from foopipes.backends.rabbitmq.inbox import Inbox
from foopipes.backends.rabbitmq.layout import Layout
from foopipes.backends.rabbitmq.locks import Locks
from foopipes.backends.rabbitmq.messages import read_message


def queues_of(layout: Layout, pipeline: str, subscription: Subscription) -> list[str]:
    """With nothing declared, a pipeline has a queue of its own only if it names a topic, and someone else makes it."""
    own = [layout.pipeline(pipeline).name] if layout.declare or subscription.topics else []
    return list(dict.fromkeys([*own, *subscription.existing_queues]))


class RabbitConsumer(Consumer):
    def __init__(
        self, broker: Broker, locks: Locks, data: DataFolder, pipeline: str, prefetch: int, on_close: Callable[[], None]
    ) -> None:
        # Half as many again keep a busy pipeline fed, and a pipeline that runs one at a time hoards none.
        self.inbox = Inbox(broker, data.path, max(1, prefetch + prefetch // 2))
        self._layout = broker.layout
        self._locks = locks
        self._pipeline = pipeline
        self._own_queue = broker.layout.pipeline(pipeline).name
        self._on_close = on_close
        self._ids = GivenIds(data.documents("rabbitmq:ids"), self._own_queue)
        self._topics: tuple[str, ...] = ()
        self._source: tuple[list[str], bool] | None = None
        self._forgetting: set[asyncio.Future[None]] = set()

    def follow(self, subscription: Subscription) -> None:
        self._topics = subscription.topics
        queues = queues_of(self._layout, self._pipeline, subscription)
        if (queues, subscription.ordered) != self._source:
            self._source = queues, subscription.ordered
            self.inbox.listen(queues, turns=self._locks if subscription.ordered else None)

    async def take(self, most: int) -> list[Delivery]:
        await self._ids.load()
        deliveries: list[Delivery] = []
        while not deliveries:
            for parcel in await self.inbox.take(most):
                if parcel.routing_key in OWN_TOPICS and self._came_by_wildcard(parcel):
                    self.inbox.acknowledge(parcel)
                    continue
                delivery = read_message(parcel)
                if not delivery.message.id:
                    delivery.message = replace(delivery.message, id=self._ids.give(parcel))
                deliveries.append(delivery)
        return deliveries

    def _came_by_wildcard(self, parcel: Parcel) -> bool:
        through_binding = parcel.channel.queue == self._own_queue and parcel.exchange == self._layout.exchange
        return through_binding and parcel.routing_key not in self._topics

    def acknowledge(self, delivery: Delivery) -> None:
        parcel: Parcel = delivery.tag
        if forgetting := self._ids.forget(parcel):
            self._forgetting.add(forgetting)
            forgetting.add_done_callback(self._forgetting.discard)
            forgetting.add_done_callback(lambda _: self.inbox.acknowledge(parcel))
        else:
            self.inbox.acknowledge(parcel)

    async def close(self) -> None:
        self._on_close()
        try:
            if writes := [*self._forgetting, *self._ids.remember()]:
                await asyncio.wait(writes, timeout=1)
        finally:
            await self.inbox.close()
