"""Declaring, binding, counting, purging and deleting, through aio-pika.

Its codec refuses names that RabbitMQ takes, such as that of a pipeline called `größe`. A request with such a name is
sent on the stream instead.
"""

import asyncio
import logging
import re
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection
from aio_pika.connection import make_url
from aio_pika.exceptions import AMQPChannelError, ChannelNotFoundEntity, ChannelPreconditionFailed

from foopipes.backends.rabbitmq.layout import QueueSpec
from foopipes.backends.rabbitmq.sockets import Sockets
from foopipes.backends.rabbitmq.stream import SHUTDOWN_SECONDS, AmqpSocket
from foopipes.backends.rabbitmq.wire import (
    ANSWER_SECONDS,
    CONNECTION_FORCED,
    FORBIDDEN,
    NO_ANSWER,
    NOT_FOUND,
    PRECONDITION_FAILED,
    RESERVED,
    RESOURCE_ERROR,
    BrokerError,
    Field,
    Method,
)

_Request = Callable[[AbstractChannel], Awaitable[Any]]

_PLAIN_NAME = re.compile(r"[\w.:@#,/+ -]{0,127}", re.ASCII)
_PASSIVE, _DURABLE, _NO_FLAGS = b"\1", b"\2", b"\0"
_CODES: dict[type, int] = {ChannelNotFoundEntity: NOT_FOUND, ChannelPreconditionFailed: PRECONDITION_FAILED}
# Each refusal closes a channel, and aio-pika keeps every channel in memory for as long as its connection.
_CHANNELS_PER_CONNECTION = 100
_DELETION_SECONDS = 0.5

# It logs a traceback for every broken connection, and each reason reaches the service's `problem` anyway.
logging.getLogger("aiormq").setLevel(logging.CRITICAL)


class QueueCounts(NamedTuple):
    """A quorum queue says 0 for both if its leader is slow, and counts the consumers of a dead node."""

    ready: int
    consumers: int


class Management:
    """Each request but `count` is tried once, and raises `BrokerError`. It connects at the first one."""

    def __init__(self, sockets: Sockets) -> None:
        self._sockets = sockets
        self._one_at_a_time = asyncio.Lock()
        self._connection: AbstractConnection | None = None
        self._channel: AbstractChannel | None = None
        self._channels_left = 0
        self._opened_beside: AmqpSocket | None = None
        self._closing: set[asyncio.Task[None]] = set()

    async def declare_exchange(self, name: str) -> None:
        if _are_plain(name):
            await self._ask(lambda channel: channel.declare_exchange(name, "topic", durable=True))
        else:
            await self._ask_on_stream(Method.DECLARE_EXCHANGE, name, "topic", _DURABLE, {})

    async def declare(self, queue: QueueSpec) -> None:
        if _are_plain(queue.name):
            await self._ask(lambda channel: channel.declare_queue(queue.name, durable=True, arguments=queue.arguments))
        else:
            await self._ask_on_stream(Method.DECLARE_QUEUE, queue.name, _DURABLE, queue.arguments)

    async def bind(self, queue: str, exchange: str, topic: str) -> None:
        async def bind(channel: AbstractChannel) -> None:
            await (await channel.get_queue(queue, ensure=False)).bind(exchange, topic)

        if _are_plain(queue, exchange):
            await self._ask(bind)
        else:
            await self._ask_on_stream(Method.BIND, queue, exchange, topic, _NO_FLAGS, {})

    async def unbind(self, queue: str, exchange: str, topic: str) -> None:
        async def unbind(channel: AbstractChannel) -> None:
            await (await channel.get_queue(queue, ensure=False)).unbind(exchange, topic)

        if _are_plain(queue, exchange):
            await self._ask(unbind)
        else:
            await self._ask_on_stream(Method.UNBIND, queue, exchange, topic, {})

    async def purge(self, queue: str) -> int:
        async def purge(channel: AbstractChannel) -> int | None:
            return (await (await channel.get_queue(queue, ensure=False)).purge()).message_count

        if _are_plain(queue):
            return int(await self._ask(purge))
        return int.from_bytes((await self._ask_on_stream(Method.PURGE, queue, _NO_FLAGS))[-4:])

    async def delete(self, queue: str) -> None:
        if _are_plain(queue):
            await self._ask(lambda channel: channel.queue_delete(queue))
        else:
            await self._ask_on_stream(Method.DELETE_QUEUE, queue, _NO_FLAGS)

    async def count(self, queue: str) -> QueueCounts | None:
        """None if there is no such queue."""

        async def count() -> QueueCounts | None:
            try:
                if _are_plain(queue):
                    found = (await self._ask(lambda channel: channel.get_queue(queue))).declaration_result
                    return QueueCounts(found.message_count, found.consumer_count)
                answer = await self._ask_on_stream(Method.DECLARE_QUEUE, queue, _PASSIVE, {})
                return QueueCounts(*struct.unpack(">II", answer[-8:]))
            except BrokerError as error:
                if error.code != NOT_FOUND:
                    raise
                return None

        return await self._sockets.retry_forever(f"count the queue {queue!r}", count)

    async def ready_in(self, queue: str) -> int:
        return found.ready if (found := await self.count(queue)) else 0

    async def stop(self) -> None:
        """Lets the request that is under way finish, and starts no other."""
        await self._sockets.wait_on_shutdown(self._sockets.supervisor.spawn(self._one_at_a_time.acquire()))

    async def close(self) -> None:
        self._disconnect()
        if self._closing:
            await asyncio.wait(self._closing, timeout=SHUTDOWN_SECONDS + 1)

    async def _ask_on_stream(self, method: int, *fields: Field) -> bytes:
        async with (await self._sockets.consuming()).channel() as channel:
            return await channel.call(method, RESERVED, *fields)

    async def _ask(self, request: _Request) -> Any:
        # Shielded, so that a request whose caller has gone cannot take effect after a later one.
        socket = await self._sockets.consuming()
        outcome = await asyncio.shield(self._sockets.supervisor.spawn(self._outcome_of(request, socket)))
        if isinstance(outcome, BrokerError):
            raise outcome
        return outcome

    async def _outcome_of(self, request: _Request, socket: AmqpSocket) -> Any:
        """In a task of its own, since aio-pika notices silence late and may then raise `CancelledError`."""
        async with self._one_at_a_time:
            asking = asyncio.create_task(self._send(request, socket))
            asking.add_done_callback(lambda _: asking.cancelled() or asking.exception())
            try:
                await asyncio.wait([asking, socket.lost], timeout=ANSWER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            finally:
                unanswered = asking.cancel()
            error = None if unanswered or asking.cancelled() else asking.exception()
            if isinstance(error, AMQPChannelError):
                self._channel = None
                return BrokerError(str(error), _CODES.get(type(error), FORBIDDEN))
            if not (unanswered or asking.cancelled() or error):
                return asking.result()
            self._disconnect()
            if socket.lost.done():
                return BrokerError(socket.lost.result())
            if unanswered:
                return BrokerError(NO_ANSWER, RESOURCE_ERROR)
            return BrokerError(str(error or "") or "the connection was closed", CONNECTION_FORCED)

    async def _send(self, request: _Request, socket: AmqpSocket) -> Any:
        connection, endpoint = self._connection, self._sockets.endpoint
        is_usable = socket is self._opened_beside and self._channels_left
        if connection is None or not (is_usable and connection.connected.is_set()):
            self._disconnect()
            # Kept before it connects, since one that fails to must be closed too.
            connection = aio_pika.Connection(make_url(endpoint.url), ssl_context=await endpoint.tls())
            self._connection, self._opened_beside, self._channels_left = connection, socket, _CHANNELS_PER_CONNECTION
            await connection.connect()
        if self._channel is None:
            self._channel = await connection.channel(publisher_confirms=False)
            self._channels_left -= 1
        return await request(self._channel)

    def _disconnect(self) -> None:
        if self._connection:
            self._closing.add(closing := asyncio.create_task(_close(self._connection)))
            closing.add_done_callback(self._closing.discard)
        self._connection = self._channel = None


async def outlast_deletion() -> None:
    """A pause before declaring a queue that was found missing.

    If it is back within moments, RabbitMQ 3.10 does not cancel its consumers, and they get nothing.
    """
    await asyncio.sleep(_DELETION_SECONDS)


def _are_plain(*names: str) -> bool:
    return all(map(_PLAIN_NAME.fullmatch, names))


async def _close(connection: AbstractConnection) -> None:
    with suppress(*aio_pika.exceptions.CONNECTION_EXCEPTIONS):
        await connection.close()
