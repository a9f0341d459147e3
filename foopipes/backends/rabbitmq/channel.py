"""One AMQP channel: its requests go through aiormq, and its messages, confirms and acknowledgements past it."""

import asyncio
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import aiormq
import pamqp.frame
from msgspec import Struct
from pamqp import commands
from pamqp.base import Frame

from foopipes.api import LimitError, new_id
from foopipes.backends.rabbitmq import requests
from foopipes.backends.rabbitmq.layout import QueueSpec
from foopipes.backends.rabbitmq.properties import read_short_text, short_text

if TYPE_CHECKING:
    from foopipes.backends.rabbitmq.connection import Connection

T = TypeVar("T")

METHOD, HEADER, BODY = 1, 2, 3
FRAME = struct.Struct(">BHI")
FORBIDDEN, NOT_FOUND, LOCKED, NOT_ACCEPTED, NO_RESOURCES = 403, 404, 405, 406, 506
MAX_PREFETCH = 2000
"""What a quorum queue allows."""

_ANSWER_SECONDS = 60
_END = b"\xce"
_TAG = struct.Struct(">Q?")
_ACK = struct.Struct(">BHIIQ?c")
_PUBLISH = struct.Struct(">BHIIH")
_CONTENT = struct.Struct(">BHIHHQ")
_Basic = commands.Basic


class BrokerError(Exception):
    """The broker refused, with an AMQP reply code, or with none the connection is gone."""

    def __init__(self, reason: str, code: int | None = None) -> None:
        super().__init__(reason)
        self.code = code


class Parcel(Struct, eq=False):
    """A message as it came from the broker. One that was returned has the tag 0."""

    channel: "Channel"
    tag: int
    redelivered: bool
    exchange: str
    routing_key: str
    properties: bytes = b""
    size: int = 0
    body: bytes = b""


def ignore(*_: object) -> None:
    """Stands for a callback that nobody has set."""


class Channel:
    """Use it with `async with`. Closing it hands back all that was not acknowledged."""

    def __init__(self, connection: "Connection", number: int, confirms: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self.connection = connection
        self.ended: asyncio.Future[BrokerError] = self._loop.create_future()
        self.on_parcel: Callable[[Parcel], None] = ignore
        self.on_confirm: Callable[[int, bool, bool], None] = ignore
        """With the tag, whether it stands for all before it too, and whether the broker took them."""
        self.on_end: Callable[[], None] = ignore
        self.queue = ""
        """What it consumes."""
        self.most_in_frame = connection.client.connection_tune.frame_max - FRAME.size - 1
        self._number = number
        self._consumer, self._prefetch = "", 1
        self._opening = connection.start(connection.client.channel(number, confirms), self)
        self._closing: asyncio.Future[None] | None = None
        self._getting: asyncio.Future[int | None] | None = None
        self._left: int | None = None
        self._arriving = Parcel(self, 0, False, "", "")
        self._parts: list[bytes] = []
        self._missing = 0
        self._unacknowledged: dict[int, None] = {}
        self._finished: list[int] = []

    async def __aenter__(self) -> Self:
        try:
            await self._unless_ended(self._opening)
        except BaseException:
            self.close()
            raise
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        closing = self.close()
        if failure is None:
            ending: list[asyncio.Future[Any]] = [closing, self.connection.lost]
            await asyncio.wait(ending, return_when=asyncio.FIRST_COMPLETED)

    async def _unless_ended(self, future: asyncio.Future[T]) -> T:
        """Raises `BrokerError` once the channel has ended. The future is never cancelled."""
        ending: list[asyncio.Future[Any]] = [future, self.ended]
        if not (await asyncio.wait(ending, timeout=_ANSWER_SECONDS, return_when=asyncio.FIRST_COMPLETED))[0]:
            self.end(BrokerError(f"it gave no answer in {_ANSWER_SECONDS} s; a queue may have no leader", NO_RESOURCES))
        if self.ended.done():
            raise BrokerError(str(self.ended.result()), self.ended.result().code)
        return future.result()

    async def call(self, request: Frame) -> Any:
        return await self._unless_ended(self.connection.start(self._request(request), self))

    async def declare(self, queue: QueueSpec) -> None:
        await self.call(requests.DeclareQueue(queue=queue.name, durable=True, arguments=queue.arguments))

    async def inspect(self, queue: str) -> tuple[int, int]:
        """How many messages are ready in it, and how many consumers it has."""
        answer = await self.call(requests.DeclareQueue(queue=queue, passive=True))
        return answer.message_count, answer.consumer_count

    async def consume(self, queue: str, prefetch: int, *, exclusive: bool = False) -> None:
        self.queue, self._consumer, self._prefetch = queue, new_id(), min(prefetch, MAX_PREFETCH)
        await self.call(_Basic.Qos(prefetch_count=self._prefetch))
        await self.call(requests.Consume(queue=queue, consumer_tag=self._consumer, exclusive=exclusive))

    def stop_consuming(self) -> asyncio.Future[None]:
        """And closes. The broker answers a cancel once earlier acknowledgements are stored; a close may drop them."""
        return self.close(_Basic.Cancel(self._consumer))

    async def catch_up(self) -> None:
        """Returns once all that the broker had sent on this channel has arrived."""
        await self.call(_Basic.Qos(prefetch_count=self._prefetch))

    async def get(self, queue: str) -> int | None:
        """Brings one message to `on_parcel`, and says how many are left. None if there was none."""
        self._getting = self._loop.create_future()
        self.write([pamqp.frame.marshal(requests.Get(queue=queue), self._number)])
        return await self._unless_ended(self._getting)

    def write(self, frames: list[bytes]) -> None:
        if not self.ended.done():
            self.connection.write(frames)

    def publish_frames(self, exchange: str, routing_key: str, properties: bytes, body: bytes) -> list[bytes]:
        """Of a mandatory publish, to `write`."""
        number, step = self._number, self.most_in_frame
        if len(properties) + 12 > step:
            raise LimitError(f"the headers and metadata do not fit in the broker's frame_max of {step + 8} bytes")
        address = short_text(exchange) + short_text(routing_key)
        method = _PUBLISH.pack(METHOD, number, len(address) + 7, _Basic.Publish.index, 0)
        header = _CONTENT.pack(HEADER, number, len(properties) + 12, _Basic.frame_id, 0, len(body))
        frames = [method, address, b"\1", _END, header, properties, _END]
        for start in range(0, len(body), step):
            part = body[start : start + step]
            frames += (FRAME.pack(BODY, number, len(part)), part, _END)
        return frames

    def acknowledge(self, tag: int) -> None:
        """Sent together with the others of this turn of the loop."""
        del self._unacknowledged[tag]
        if not self._finished:
            self._loop.call_soon(self.send_acknowledgements)
        self._finished.append(tag)

    def send_acknowledgements(self) -> None:
        """One frame for all that are older than any unfinished message, and one each for those behind a slow one."""
        finished, self._finished = self._finished, []
        oldest = next(iter(self._unacknowledged), 2**64)
        tags = [(tag, False) for tag in finished if tag > oldest]
        if len(tags) < len(finished):
            tags.append((max(tag for tag in finished if tag < oldest), True))
        if tags:
            self.write([_ACK.pack(METHOD, self._number, 13, _Basic.Ack.index, *tag, _END) for tag in tags])

    def close(self, last: Frame | None = None) -> asyncio.Future[None]:
        """After one last request, whose outcome is of no interest."""
        if self._closing is None:
            self.send_acknowledgements()
            self.end(BrokerError("the channel was closed"))
            self._closing = self.connection.start(self._close(last), self)
        return self._closing

    def end(self, error: BrokerError) -> None:
        if not self.ended.done():
            self.ended.set_result(error)
            self.on_parcel = self.on_confirm = ignore
            self.on_end()

    async def _request(self, request: Frame) -> Any:
        return await cast(aiormq.Channel, await self._opening).rpc(request)

    async def _close(self, last: Frame | None) -> None:
        if last and self._is_open():
            await self._request(last)
        if self._is_open():
            await (await self._opening).close()

    def _is_open(self) -> bool:
        return self.connection.channels.get(self._number) is self and not self.connection.lost.done()

    def receive(self, kind: int, payload: bytes) -> bool:
        """Says whether the frame was dealt with."""
        if kind == METHOD:
            return self._receive_method(payload)
        if kind == HEADER:
            self._missing = self._arriving.size = int.from_bytes(payload[4:12])
            self._arriving.properties = payload[12:]
        else:
            self._parts.append(payload)
            self._missing -= len(payload)
        if not self._missing:
            self._arrive()
        return True

    def _receive_method(self, payload: bytes) -> bool:
        match int.from_bytes(payload[:4]):
            case _Basic.Deliver.index:
                self._expect(payload, 5 + payload[4])
            case _Basic.Ack.index | _Basic.Nack.index as method:
                self.on_confirm(int.from_bytes(payload[4:12]), bool(payload[12] & 1), method == _Basic.Ack.index)
            case _Basic.Return.index:
                self._arriving = Parcel(self, 0, False, *_read_address(payload, 7 + payload[6]))
            case _Basic.GetOk.index:
                self._expect(payload, 4)
                self._left = int.from_bytes(payload[-4:])
            case _Basic.GetEmpty.index:
                self._answer_get()
            case _Basic.Cancel.index:
                self.end(BrokerError(f"the queue {self.queue!r} was deleted or is down", NOT_FOUND))
            case commands.Channel.Close.index:
                del self.connection.channels[self._number]
                self.end(BrokerError(read_short_text(payload, 6)[0], int.from_bytes(payload[4:6])))
                return False
            case commands.Channel.CloseOk.index:
                del self.connection.channels[self._number]
                return False
            case _:
                return False
        return True

    def _expect(self, payload: bytes, at: int) -> None:
        tag, redelivered = _TAG.unpack_from(payload, at)
        self._unacknowledged[tag] = None
        self._arriving = Parcel(self, tag, redelivered, *_read_address(payload, at + _TAG.size))

    def _arrive(self) -> None:
        self._arriving.body = b"".join(self._parts)
        self._parts.clear()
        try:
            self.on_parcel(self._arriving)
        except OSError as error:
            self.end(BrokerError(f"a message cannot be kept in the data folder: {error}", commands.Channel.Close.index))
        if self._left is not None:
            self._answer_get()

    def _answer_get(self) -> None:
        if self._getting:
            self._getting.set_result(self._left)
        self._getting = self._left = None


def _read_address(payload: bytes, at: int) -> tuple[str, str]:
    exchange, at = read_short_text(payload, at)
    return exchange, read_short_text(payload, at)[0]
