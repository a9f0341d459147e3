"""The answers to `await`. Each process has a durable queue for them: direct reply-to loses them on a reconnect."""

import logging
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from foopipes.api import FoopipesError, Reply, UnroutedError, dump_json, new_id
from foopipes.backends.rabbitmq.channel import MAX_PREFETCH
from foopipes.backends.rabbitmq.client import RabbitClient
from foopipes.backends.rabbitmq.inbox import Inbox
from foopipes.backends.rabbitmq.publisher import AmqpPublish
from foopipes.backends.rabbitmq.storage import FORMAT_VERSION, JSON_PROPERTIES, Versioned, read_stored
from foopipes.backends.rabbitmq.wire import BrokerError

log = logging.getLogger(__name__)

_MOST_ERROR_CHARACTERS = 10_000
_RECEIVE = "receive replies"


class _SentReply(Versioned):
    reply: Reply


class ReplyQueue:
    def __init__(self, client: RabbitClient, on_reply: Callable[[Reply], None]) -> None:
        self.address = new_id()
        self.queue = client.layout.replies(self.address)
        self._client = client
        self._on_reply = on_reply
        self._inbox = Inbox(client, MAX_PREFETCH)
        self._inbox.listen([self.queue.name])
        client.supervisor.keep_running(_RECEIVE, self._receive)

    async def send(self, address: str, reply: Reply) -> None:
        reply = replace(reply, error=reply.error and reply.error[:_MOST_ERROR_CHARACTERS])
        queue, body = self._client.layout.replies(address).name, dump_json(_SentReply(FORMAT_VERSION, reply))
        with suppress(UnroutedError):  # A process whose queue is gone has stopped, and needs no answer.
            await self._client.publisher.put(AmqpPublish("", queue, JSON_PROPERTIES, body))

    async def close(self) -> None:
        await self._inbox.close()
        await self._client.sockets.wait_on_shutdown(self._client.supervisor.spawn(self._delete()))

    async def _delete(self) -> None:
        with suppress(BrokerError):  # It expires by itself.
            await self._client.management.delete(self.queue.name)

    async def _receive(self) -> None:
        self._client.supervisor.recovered(_RECEIVE)
        while True:
            [message] = await self._inbox.take(1)
            self._inbox.ack(message)
            try:
                self._on_reply(read_stored(message, _SentReply).reply)
            except FoopipesError as error:
                log.warning("a reply is dropped: %s", error)
