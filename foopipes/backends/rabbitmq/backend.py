"""The service with queues of its own, for pipelines, dead letters, delays, replies and leases."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from foopipes.api import OWN_TOPICS, Backend, Host, Lease, Outgoing, Reply, ends_before
from foopipes.backends.rabbitmq.backlog import move_backlog, purge_backlog
from foopipes.backends.rabbitmq.broker import RabbitBroker
from foopipes.backends.rabbitmq.client import RabbitClient
from foopipes.backends.rabbitmq.dead_letters import RabbitDeadLetters
from foopipes.backends.rabbitmq.delays import Delays
from foopipes.backends.rabbitmq.messages import write_packet
from foopipes.backends.rabbitmq.publisher import AmqpPublish, to_queue
from foopipes.backends.rabbitmq.replies import ReplyQueue
from foopipes.backends.rabbitmq.storage import QueueBackedValue
from foopipes.backends.rabbitmq.topology import OpenServices, Topology


class RabbitBackend(RabbitBroker, Backend):
    dead_letters: RabbitDeadLetters

    def __init__(self, client: RabbitClient, service: str, host: Host) -> None:
        super().__init__(client)
        self.on_reply = lambda reply: None
        self.dead_letters = RabbitDeadLetters(client)
        self._replies = ReplyQueue(client, lambda reply: self.on_reply(reply))
        self.address = self._replies.address
        self._delays = Delays(client, service, self.dead_letters, self.write)
        queues = client.layout.due, self._replies.queue
        self._topology = Topology(client, service, host.shared(OpenServices), queues, self._consumes)

    async def reply(self, address: str, reply: Reply) -> None:
        if address == self.address:
            self.on_reply(reply)
        else:
            await self._replies.send(address, reply)

    @asynccontextmanager
    async def lease(self, name: str, *, wait: bool = True) -> AsyncIterator[Lease | None]:
        client = self._client
        while True:
            async with client.locks.hold(f"lease.{name}", wait=wait) as lock:
                lease = None if lock.is_refused else QueueBackedValue(client, self._layout.lease(name), lock)
                what = f"take the lease {name!r}"
                if not lease or await ends_before(client.sockets.retry_forever(what, lease.load), lease.lost()):
                    yield lease
                    return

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
            return await purge_backlog(self._client, queue)
        return await move_backlog(self._client, queue, self._layout.pipeline(target))

    async def close(self) -> None:
        await asyncio.gather(self._topology.close(), self._replies.close(), self._delays.close(), super().close())

    async def _put_in_force(self) -> None:
        await self._topology.subscribe(self._subscriptions)
        self._delays.start()
        self.dead_letters.rescue_unrouted()

    def _copies(self, outgoing: Outgoing) -> list[AmqpPublish]:
        packet = outgoing.packet
        if outgoing.defer > 0:
            return [self._delays.defer(outgoing)]
        # The exchange would match the daemon's own topics to wildcards.
        if outgoing.service is not None and packet.topic not in OWN_TOPICS:
            exchange = self._delays.exchanges.get(outgoing.service, self._layout.exchange)
            return [AmqpPublish(exchange, packet.topic, *write_packet(packet))]
        if not outgoing.pipelines:
            raise outgoing.unrouted()
        content = write_packet(packet, with_topic=True)
        return [to_queue(self._layout.pipeline(pipeline), *content) for pipeline in outgoing.pipelines]

    async def _known_pipelines(self) -> set[str]:
        await self._topology.settled()
        return {*self._subscriptions, *self._topology.pipelines}

    def _consumes(self, pipeline: str) -> bool:
        source = self._sources.get(pipeline)
        return source is not None and source.inbox.consumes(self._layout.pipeline(pipeline).name)
