"""The answers to `await`. Each process has a durable queue for them: direct reply-to loses them on a reconnect."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from foopipes.api import Reply, dump_json, new_id
from foopipes.backends.rabbitmq import requests
from foopipes.backends.rabbitmq.broker import Broker
from foopipes.backends.rabbitmq.channel import MAX_PREFETCH, BrokerError
from foopipes.backends.rabbitmq.inbox import Inbox
from foopipes.backends.rabbitmq.messages import JSON
from foopipes.backends.rabbitmq.properties import Properties, write_properties
from foopipes.backends.rabbitmq.publisher import Outgoing, Publisher
from foopipes.backends.rabbitmq.shelf import FORMAT_VERSION, Versioned

log = logging.getLogger(__name__)

_PROPERTIES = write_properties(Properties(JSON))
_MOST_ERROR_CHARACTERS = 10_000


class _Sent(Versioned):
    reply: Reply


class Replies:
    def __init__(self, broker: Broker, publisher: Publisher, folder: Path, on_reply: Callable[[Reply], None]) -> None:
        self.address = new_id()
        self.queue = broker.layout.replies(self.address)
        self._broker = broker
        self._publisher = publisher
        self._on_reply = on_reply
        self._inbox = Inbox(broker, folder, MAX_PREFETCH)
        self._inbox.listen([self.queue.name])
        broker.spawn(self._receive())

    async def send(self, address: str, reply: Reply) -> None:
        """An address whose queue is gone has stopped, and needs no answer."""
        reply = msgspec.structs.replace(reply, error=reply.error and reply.error[:_MOST_ERROR_CHARACTERS])
        queue = self._broker.layout.replies(address).name
        await self._publisher.submit(Outgoing("", queue, _PROPERTIES, dump_json(_Sent(FORMAT_VERSION, reply))))

    async def close(self) -> None:
        await self._inbox.close()
        if self._broker.connected:
            connection = await self._broker.connection()
            with suppress(BrokerError):  # It expires by itself.
                await connection.briefly(connection.channel().close(requests.DeleteQueue(queue=self.queue.name)))

    async def _receive(self) -> None:
        while True:
            for parcel in await self._inbox.take(MAX_PREFETCH):
                self._inbox.acknowledge(parcel)
                try:
                    self._on_reply(msgspec.json.decode(parcel.body, type=_Sent).reply)
                except msgspec.DecodeError as error:
                    log.warning("a message in %r is no reply, and is dropped: %s", self.queue.name, error)
