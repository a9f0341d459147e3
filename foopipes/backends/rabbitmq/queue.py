"""The queue contract, put together from the parts of this package."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial

from foopipes.api import (
    OWN_TOPICS,
    Backlog,
    Consumer,
    DeadLetter,
    DeadLetters,
    Host,
    Lease,
    Message,
    Queue,
    Reply,
    Subscription,
    TaskError,
    UnroutedError,
)
from foopipes.backends.rabbitmq.backlog import move_backlog, purge_backlog
from foopipes.backends.rabbitmq.broker import Broker
from foopipes.backends.rabbitmq.consumer import RabbitConsumer, queues_of
from foopipes.backends.rabbitmq.dead_letters import RabbitDeadLetters
from foopipes.backends.rabbitmq.delays import Delays, Route
from foopipes.backends.rabbitmq.layout import checked_name
from foopipes.backends.rabbitmq.lease import hold_lease
from foopipes.backends.rabbitmq.locks import Locks
from foopipes.backends.rabbitmq.messages import write_message
from foopipes.backends.rabbitmq.publisher import Outgoing, Publisher
from foopipes.backends.rabbitmq.replies import Replies
from foopipes.backends.rabbitmq.topology import OpenServices, Topology


class GuestQueue(Queue):
    """`declare: false`: it publishes to someone else's exchange and consumes their queues, and keeps nothing there."""

    addressable = False

    def __init__(self, service: str, broker: Broker, host: Host) -> None:
        self.address = ""
        self._service = service
        self._broker = broker
        self._layout = broker.layout
        self._data = host.data
        self._publisher = Publisher(broker)
        self._locks = Locks(broker, self._publisher)
        self._subscriptions: Mapping[str, Subscription] = {}
        self._consumers: dict[str, RabbitConsumer] = {}
        if not broker.layout.declare:
            broker.bound.set()

    @property
    def dead_letters(self) -> DeadLetters:
        return self._data.queue.dead_letters

    async def subscribe(self, subscriptions: Mapping[str, Subscription]) -> None:
        for pipeline, subscription in subscriptions.items():
            self._layout.pipeline(pipeline)
            for name in (*subscription.topics, *subscription.existing_queues):
                checked_name(name, f"a trigger of the pipeline {pipeline!r}")
        self._subscriptions = dict(subscriptions)
        await self._put_in_force()
        for pipeline, consumer in self._consumers.items():
            if pipeline in self._subscriptions:
                consumer.follow(self._subscriptions[pipeline])

    async def _put_in_force(self) -> None:
        await self._broker.until(lambda: self._broker.connected or self._broker.down)

    def publish(
        self, message: Message, pipelines: Sequence[str], *, service: str, defer: float = 0, keep_unrouted: bool = True
    ) -> asyncio.Future[None]:
        try:
            return self._publish(message, pipelines, service, defer, keep_unrouted)
        except TaskError as error:
            return _failed(error)

    def _publish(
        self, message: Message, pipelines: Sequence[str], service: str, defer: float, keep_unrouted: bool
    ) -> asyncio.Future[None]:
        if defer or message.envelope.reply_to is not None:
            option = "defer" if defer else "await"
            raise TaskError(f"`{option}` needs queues of its own, and the service {service!r} has `declare: false`")
        return self._to_exchange(self._layout.exchange, message, None)

    def _to_exchange(self, exchange: str, message: Message, keep_as: str | None) -> asyncio.Future[None]:
        """`keep_as` is the service to name in the dead letter of an unrouted message. With None that is a failure."""
        unroutable = partial(self._unrouted, message, keep_as)
        return self._publisher.submit(
            Outgoing(exchange, message.topic, *write_message(message), message.id, unroutable)
        )

    async def _unrouted(self, message: Message, keep_as: str | None) -> None:
        if keep_as is None:
            exchange = self._layout.exchange
            raise UnroutedError(f"nothing subscribes to the topic {message.topic!r} on the exchange {exchange!r}")
        await self.dead_letters.add(DeadLetter.unrouted(message, keep_as))

    def send(self, message: Message, pipelines: Sequence[str]) -> asyncio.Future[None]:
        return _failed(TaskError(f"the service {self._service!r} has `declare: false`, and so no queue to send to"))

    def consume(self, pipeline: str, prefetch: int) -> Consumer:
        def forget() -> None:
            if self._consumers.get(pipeline) is consumer:
                del self._consumers[pipeline]

        consumer = RabbitConsumer(self._broker, self._locks, self._data, pipeline, prefetch, forget)
        consumer.follow(self._subscriptions.get(pipeline, Subscription()))
        self._consumers[pipeline] = consumer
        return consumer

    async def reply(self, address: str, reply: Reply) -> None:
        """What comes from someone else's queue is awaited by no replica of this config."""

    def lease(self, name: str, *, wait: bool = True) -> AbstractAsyncContextManager[Lease | None]:
        return self._data.queue.lease(name, wait=wait)

    async def backlogs(self) -> list[Backlog]:
        counts = {pipeline: await self._count(pipeline) for pipeline in sorted(await self._known_pipelines())}
        return [Backlog(pipeline, waiting) for pipeline, waiting in counts.items() if waiting]

    async def _known_pipelines(self) -> set[str]:
        return set(self._subscriptions)

    async def _count(self, pipeline: str) -> int:
        queues = queues_of(self._layout, pipeline, self._subscriptions.get(pipeline, Subscription()))
        ready = sum([await self._broker.ready_in(queue) for queue in queues])
        return ready + (await self._consumers[pipeline].inbox.count() if pipeline in self._consumers else 0)

    async def is_empty(self, pipelines: Collection[str]) -> bool:
        await self._publisher.flush()
        for pipeline in pipelines:
            if await self._count(pipeline):
                return False
        return True

    async def move(self, source: str, target: str | None) -> int:
        """It has no backlogs of its own."""
        return 0

    async def close(self) -> None:
        try:
            await asyncio.gather(self._publisher.finish(), *(each.close() for each in list(self._consumers.values())))
        finally:
            await self._broker.close()


class OwnQueue(GuestQueue):
    """With queues of its own, for pipelines, dead letters, delays, replies and leases."""

    addressable = True

    def __init__(self, service: str, broker: Broker, host: Host) -> None:
        super().__init__(service, broker, host)
        publisher, locks, folder = self._publisher, self._locks, host.data.path
        self._dead_letters = RabbitDeadLetters(broker, publisher, locks, host.data)
        self._replies = Replies(broker, publisher, folder, lambda reply: self.on_reply(reply))
        self.address = self._replies.address
        self._delays = Delays(broker, publisher, folder, self._dead_letters, self._publish_when_due)
        self._open_services = host.shared(OpenServices)
        self._open_services.names.append(service)
        queues = self._layout.due, self._replies.queue
        self._topology = Topology(service, self._open_services, broker, publisher, locks, queues, self._consumes)

    @property
    def dead_letters(self) -> DeadLetters:
        return self._dead_letters

    def _consumes(self, pipeline: str) -> bool:
        consumer = self._consumers.get(pipeline)
        return consumer is not None and consumer.inbox.consumes(self._layout.pipeline(pipeline).name)

    async def _put_in_force(self) -> None:
        await self._topology.subscribe(self._subscriptions)
        self._delays.start()

    def _publish(
        self, message: Message, pipelines: Sequence[str], service: str, defer: float, keep_unrouted: bool
    ) -> asyncio.Future[None]:
        if defer > 0:
            if not pipelines and not keep_unrouted:
                raise UnroutedError(f"no pipeline subscribes to the topic {message.topic!r}")
            return self._delays.defer(message, Route(service, self._layout.exchange, list(pipelines)), defer)
        return self._route(self._layout.exchange, message, pipelines, service if keep_unrouted else None)

    def _publish_when_due(self, message: Message, route: Route) -> asyncio.Future[None]:
        exchange = self._layout.exchange if route.service == self._service else route.exchange
        return self._route(exchange, message, route.pipelines, route.service)

    def _route(
        self, exchange: str, message: Message, pipelines: Sequence[str], keep_as: str | None
    ) -> asyncio.Future[None]:
        if message.topic not in OWN_TOPICS:
            return self._to_exchange(exchange, message, keep_as)
        # The exchange would match them to wildcards.
        return self.send(message, pipelines) if pipelines else self._broker.spawn(self._unrouted(message, keep_as))

    def send(self, message: Message, pipelines: Sequence[str]) -> asyncio.Future[None]:
        try:
            properties, body = write_message(message, with_topic=True)
        except TaskError as error:
            return _failed(error)
        queues = [self._layout.pipeline(pipeline) for pipeline in pipelines]
        copies = [self._publisher.to_queue(queue, properties, body, message.id) for queue in queues]
        return copies[0] if len(copies) == 1 else _all_of(copies)

    async def reply(self, address: str, reply: Reply) -> None:
        if address == self.address:
            self.on_reply(reply)
        else:
            await self._replies.send(address, reply)

    def lease(self, name: str, *, wait: bool = True) -> AbstractAsyncContextManager[Lease | None]:
        return hold_lease(self._broker, self._publisher, self._locks, name, wait)

    async def _known_pipelines(self) -> set[str]:
        await self._topology.settled()
        return {*self._subscriptions, *self._topology.pipelines}

    async def is_empty(self, pipelines: Collection[str]) -> bool:
        # The first look is the cheap one. The last finds what fell due meanwhile.
        return (
            await super().is_empty(pipelines)
            and (not pipelines or await self._delays.is_empty())
            and await super().is_empty(pipelines)
        )

    async def move(self, source: str, target: str | None) -> int:
        queue = self._layout.pipeline(source).name
        if target is None:
            return await purge_backlog(self._broker, queue)
        return await move_backlog(self._broker, self._publisher, self._data.path, queue, self._layout.pipeline(target))

    async def close(self) -> None:
        try:
            await asyncio.gather(self._replies.close(), self._delays.close())
        finally:
            self._open_services.names.remove(self._service)
            await super().close()


def _failed(error: Exception) -> asyncio.Future[None]:
    future = asyncio.get_running_loop().create_future()
    future.set_exception(error)
    return future


def _all_of(copies: list[asyncio.Future[None]]) -> asyncio.Future[None]:
    async def wait() -> None:
        await asyncio.gather(*copies)

    return asyncio.ensure_future(wait())
