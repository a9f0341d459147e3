"""Confirmed publishing. Each write has a channel to itself, so a refusal concerns that write alone."""

import asyncio
import itertools
from collections import deque
from collections.abc import Sequence

from msgspec import Struct

from foopipes.api import Batcher, LimitError, OutageError, TaskError, UnroutedError, limits
from foopipes.backends.rabbitmq.channel import AmqpChannel, AmqpMessage
from foopipes.backends.rabbitmq.layout import Layout, QueueSpec
from foopipes.backends.rabbitmq.management import Management, outlast_deletion
from foopipes.backends.rabbitmq.messages import identity
from foopipes.backends.rabbitmq.sockets import Sockets
from foopipes.backends.rabbitmq.wire import (
    ANSWER_SECONDS,
    FORBIDDEN,
    NO_ANSWER,
    NOT_FOUND,
    PRECONDITION_FAILED,
    BrokerError,
)

_MOST_UNCONFIRMED = 4096
_MOST_UNCONFIRMED_BYTES = 16 * limits.MIB
_SURELY_SMALL_ENOUGH = 64 * 1024


class AmqpPublish(Struct, eq=False):
    exchange: str
    routing_key: str
    properties: bytes
    body: bytes
    needs: tuple[QueueSpec, ...] = ()
    """The queues to declare, before a second try, if the message is returned as unroutable."""
    outcome: Exception | None = None
    """As `Sink.write` gives it."""
    alone: bool = False
    """Nothing else may be unconfirmed with it, so that a refusal is known to be about this one."""


def to_queue(queue: QueueSpec, properties: bytes, body: bytes) -> AmqpPublish:
    return AmqpPublish("", queue.name, properties, body, (queue,))


class Publisher:
    def __init__(self, sockets: Sockets, management: Management, layout: Layout) -> None:
        self._sockets = sockets
        self._management = management
        self._layout = layout
        self._idle: list[AmqpChannel] = []
        self._largest_taken = _SURELY_SMALL_ENOUGH
        self._batcher = Batcher(self.write, _MOST_UNCONFIRMED)

    async def write(self, batch: Sequence[AmqpPublish]) -> list[Exception | None]:
        """In order, once. Raises `BrokerError` if the connection is lost."""
        await self._write_in_parts(batch)
        if homeless := [each for each in batch if each.needs and isinstance(each.outcome, UnroutedError)]:
            await self._declare_and_write(homeless)
        return [each.outcome for each in batch]

    async def put(self, publish: AmqpPublish) -> None:
        """Returns once confirmed, however long that takes. Writes that are tried again keep no order."""
        await self._sockets.retry_forever("", lambda: self._batcher.submit(publish))

    async def close(self) -> None:
        await self._batcher.abandon()

    async def _declare_and_write(self, batch: list[AmqpPublish]) -> None:
        queues = {queue.name: queue for each in batch for queue in each.needs}
        if any(map(self._layout.is_pipeline_queue, queues)):
            await outlast_deletion()
        reason = "the queue is missing"
        try:
            for queue in queues.values():
                await self._management.declare(queue)
            await self._write_in_parts(batch)
        except BrokerError as error:
            if not error.code:
                raise
            reason = str(error)
        for each in batch:
            if isinstance(each.outcome, UnroutedError):
                each.outcome = _refusal(each, reason)

    async def _write_in_parts(self, batch: Sequence[AmqpPublish]) -> None:
        waiting = deque(batch)
        refused: dict[str, Exception] = {}
        while part := self._next_part(waiting, refused):
            confirms = _Confirms(await self._take_channel(), refused)
            try:
                await self._wait_for(confirms.send(part), confirms.channel)
            except BrokerError as error:
                if not error.code:
                    raise
                self._blame(list(confirms.unconfirmed.values()), waiting, error)
            else:
                self._largest_taken = max(self._largest_taken, 0 if part[0].outcome else len(part[0].body))

    def _next_part(self, waiting: deque[AmqpPublish], refused: dict[str, Exception]) -> list[AmqpPublish]:
        part: list[AmqpPublish] = []
        size = 0
        while waiting and size < _MOST_UNCONFIRMED_BYTES:
            publish = waiting[0]
            # The broker does not tell its size limit, and ends the channel over a message that is past it.
            alone = publish.alone or len(publish.body) > self._largest_taken
            if alone and part:
                break
            waiting.popleft().outcome = refused.get(publish.routing_key)  # it must not overtake a refused one
            if publish.outcome is None:
                part.append(publish)
                size += _MOST_UNCONFIRMED_BYTES if alone else len(publish.body)
        return part

    async def _take_channel(self) -> AmqpChannel:
        socket = await self._sockets.publishing()
        while self._idle:
            if not (channel := self._idle.pop()).ended.done():
                return channel
        channel = socket.channel()
        channel.select_confirms()
        return channel

    async def _wait_for(self, confirmed: asyncio.Future[None], channel: AmqpChannel) -> None:
        supervisor = self._sockets.supervisor
        try:
            while not await channel.wait_for(confirmed, ANSWER_SECONDS):
                supervisor.report(channel, f"cannot publish: {NO_ANSWER}")
        finally:
            supervisor.recovered(channel)
            if confirmed.done():
                self._idle.append(channel)
            else:
                channel.close()

    def _blame(self, suspects: list[AmqpPublish], waiting: deque[AmqpPublish], error: BrokerError) -> None:
        """The broker ended the channel over one message, or over something that all the rest would meet too."""
        if error.code != PRECONDITION_FAILED and not (error.code == FORBIDDEN and "access to topic" in str(error)):
            if error.code == NOT_FOUND:
                self._sockets.on_topology_lost()
            for publish in (*suspects, *waiting):
                publish.outcome = _refusal(publish, str(error))
            waiting.clear()
        elif len(suspects) == 1:
            kind = LimitError if "message size" in str(error) else TaskError
            suspects[0].outcome = kind(f"RabbitMQ refused the message: {error}")
        else:
            for publish in reversed(suspects):
                publish.alone = True
                waiting.appendleft(publish)


class _Confirms:
    """Sends messages on a channel that has nothing unconfirmed, and gives each its outcome."""

    def __init__(self, channel: AmqpChannel, refused: dict[str, Exception]) -> None:
        self.channel = channel
        self.unconfirmed: dict[int, AmqpPublish] = {}
        self._refused = refused
        self._last_returned = channel.published
        self._done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        channel.on_confirm, channel.on_message = self._confirmed, self._returned

    def send(self, part: list[AmqpPublish]) -> asyncio.Future[None]:
        channel, frames = self.channel, []
        for publish in part:
            try:
                frames += channel.publish_frames(
                    publish.exchange, publish.routing_key, publish.properties, publish.body
                )
                self.unconfirmed[channel.published] = publish
            except LimitError as error:
                publish.outcome = error
        channel.send(frames)
        if not frames:
            self._done.set_result(None)
        return self._done

    def _returned(self, message: AmqpMessage) -> None:
        """A return has no tag, but returns come in order, each before its confirm."""
        returned = message.exchange, message.routing_key, message.body
        for tag in range(self._last_returned + 1, self.channel.published + 1):
            sent = self.unconfirmed.get(tag)
            is_alike = sent and (sent.exchange, sent.routing_key, sent.body) == returned
            if sent and is_alike and identity(sent.properties) == identity(message.properties):
                where = f"the topic {sent.routing_key!r} on the exchange {sent.exchange!r}"
                sent.outcome, self._last_returned = UnroutedError(f"nothing subscribes to {where}"), tag
                return

    def _confirmed(self, last: int, and_earlier: bool, taken: bool) -> None:
        unconfirmed = self.unconfirmed
        for tag in list(itertools.takewhile(last.__ge__, unconfirmed)) if and_earlier else [last]:
            publish = unconfirmed.pop(tag)
            if not taken:
                publish.outcome = self._refused[publish.routing_key] = _refusal(publish, "a queue is full or down")
        if not unconfirmed and not self._done.done():
            self._done.set_result(None)


def _refusal(publish: AmqpPublish, reason: str) -> OutageError:
    return OutageError(f"RabbitMQ refuses messages for {publish.routing_key!r}: {reason}")
