"""One channel of the stream: messages in and out, with their confirms and acknowledgements."""

import asyncio
import struct
from collections.abc import Callable
from typing import Any, Self

from msgspec import Struct

from foopipes.api import LimitError, new_id
from foopipes.backends.rabbitmq.properties import read_short_text, short_text
from foopipes.backends.rabbitmq.wire import (
    ANSWER_SECONDS,
    BODY,
    END,
    FRAME,
    HEADER,
    METHOD,
    NO_ANSWER,
    NORMAL_CLOSE,
    NOT_FOUND,
    RESERVED,
    RESOURCE_ERROR,
    BrokerError,
    Field,
    Method,
    method_frame,
)

MAX_PREFETCH = 2000
"""What a quorum queue allows."""

_SETTLING_SECONDS = 0.5
_TAG = struct.Struct(">Q?")
_ACK = struct.Struct(">BHIIQ?c")
_PUBLISH = struct.Struct(">BHIIH")
_CONTENT = struct.Struct(">BHIHHQ")


class AmqpMessage(Struct, eq=False):
    """A message as it came from the broker. One that was returned has the tag 0."""

    channel: "AmqpChannel"
    tag: int
    redelivered: bool
    exchange: str
    routing_key: str
    properties: bytes = b""
    size: int = 0
    body: bytes = b""


def ignore(*_: object) -> None:
    """Stands for a callback that nobody has set."""


class AmqpChannel:
    """Closing it hands back all that was not acknowledged."""

    def __init__(self, number: int, frame_max: int, send: Callable[[bytes], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[BrokerError] = self._loop.create_future()
        """Done as soon as it cannot be used."""
        self.closed: asyncio.Future[None] = self._loop.create_future()
        """Done once the broker has let go of it too, or the connection is gone."""
        self.on_message: Callable[[AmqpMessage], None] = ignore
        self.on_confirm: Callable[[int, bool, bool], None] = ignore
        """Called with the tag, AMQP's `multiple` flag, and True for an ack or False for a nack."""
        self.on_end: Callable[[], None] = ignore
        self.queue = ""
        """What it consumes."""
        self.published = 0
        """The tag of the last publish."""
        self._number = number
        self._most_in_frame = frame_max - FRAME.size - 1
        self._send = send
        self._consumer, self._prefetch, self._keeps_order = "", 1, False
        self._settled_at = 0.0
        """When the broker should have stored the last acknowledgement, which it does not confirm."""
        self._requests: list[tuple[int, asyncio.Future[bytes]]] = []
        self._arriving = AmqpMessage(self, 0, False, "", "")
        self._parts: list[bytes] = []
        self._missing = 0
        self._get_answer = b""
        self._unacknowledged: dict[int, None] = {}
        self._finished: list[int] = []
        # The broker takes a channel's frames in order, so nothing has to wait for the answer.
        send(method_frame(number, Method.OPEN_CHANNEL, ""))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.close()
        if failure is None:
            await asyncio.shield(self.closed)

    async def wait_for(self, future: asyncio.Future[Any], timeout: float | None = None) -> bool:
        """Says whether the future is done in time. Raises `BrokerError` if the channel ends."""
        await asyncio.wait([future, self.ended], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if self.ended.done():
            raise BrokerError(str(self.ended.result()), self.ended.result().code)
        return future.done()

    async def call(self, method: int, *fields: Field) -> bytes:
        answer = self._loop.create_future()
        self._requests.append((method + 1, answer))
        self.send([method_frame(self._number, method, *fields)])
        if not await self.wait_for(answer, ANSWER_SECONDS):
            self.close(BrokerError(NO_ANSWER, RESOURCE_ERROR))
            raise BrokerError(NO_ANSWER, RESOURCE_ERROR)
        return bytes(answer.result())

    async def consume(self, queue: str, prefetch: int, *, exclusive: bool = False, in_order: bool = False) -> None:
        self.queue, self._prefetch, self._keeps_order = queue, min(prefetch, MAX_PREFETCH), in_order
        await self.catch_up()
        self._consumer = new_id()
        await self.call(Method.CONSUME, RESERVED, queue, self._consumer, b"\4" if exclusive else b"\0", {})

    async def catch_up(self) -> None:
        """A round trip: all that either side sent on this channel before it has arrived."""
        self._send_acks()
        await self.call(Method.QOS, bytes(4), self._prefetch.to_bytes(2), b"\0")

    async def get(self, queue: str) -> int:
        """Brings one message to `on_message`, if there is one, and says how many are left."""
        self._send_acks()
        return int.from_bytes((await self.call(Method.GET, RESERVED, queue, b"\0"))[-4:])

    def select_confirms(self) -> None:
        self.send([method_frame(self._number, Method.SELECT_CONFIRMS, b"\0")])

    def publish_frames(self, exchange: str, routing_key: str, properties: bytes, body: bytes) -> list[bytes]:
        """The frames of a mandatory publish, for `send`."""
        number, step = self._number, self._most_in_frame
        if len(properties) + 12 > step:
            raise LimitError(f"the headers and metadata do not fit in the broker's frame_max of {step + 8} bytes")
        address = short_text(exchange) + short_text(routing_key)
        method = _PUBLISH.pack(METHOD, number, len(address) + 7, Method.PUBLISH, 0)
        header = _CONTENT.pack(HEADER, number, len(properties) + 12, Method.PUBLISH >> 16, 0, len(body))
        frames = [method, address, b"\1", END, header, properties, END]
        for start in range(0, len(body), step):
            part = body[start : start + step]
            frames += (FRAME.pack(BODY, number, len(part)), part, END)
        self.published += 1
        return frames

    def send(self, frames: list[bytes]) -> None:
        if frames and not self.ended.done():
            self._send(b"".join(frames))

    def ack(self, tag: int) -> None:
        """Sent together with the others of this turn of the loop."""
        del self._unacknowledged[tag]
        if not self._finished:
            self._loop.call_soon(self._send_acks)
        self._finished.append(tag)

    def requeue(self, tag: int) -> None:
        del self._unacknowledged[tag]
        self.send([method_frame(self._number, Method.REJECT, _TAG.pack(tag, True))])

    def close(self, error: BrokerError | None = None) -> None:
        if self.ended.done():
            return
        self._send_acks()
        if error or not self._consumer:
            self._send_close()
        elif self._keeps_order:
            # After a cancel, a quorum queue would put the deliveries that were under way ahead of the older ones.
            self._loop.call_at(self._settled_at, self._send_close)
        else:
            # The broker answers a cancel once earlier acknowledgements are stored. A close alone may drop them.
            self._send(method_frame(self._number, Method.CANCEL, self._consumer, b"\0"))
        self._end(error or BrokerError("the channel was closed"))

    def closed_by_broker(self, error: BrokerError) -> None:
        self._end(error)
        if not self.closed.done():
            self.closed.set_result(None)

    def receive(self, kind: int, payload: bytes) -> None:
        if kind == METHOD:
            self._receive_method(payload)
            return
        if kind == HEADER:
            self._missing = self._arriving.size = int.from_bytes(payload[4:12])
            self._arriving.properties = payload[12:]
        else:
            self._parts.append(payload)
            self._missing -= len(payload)
        if not self._missing:
            self._arriving.body = b"".join(self._parts)
            self._parts.clear()
            self.on_message(self._arriving)
            if self._get_answer:
                self._answer(Method.GET_OK, self._get_answer)
                self._get_answer = b""

    def _receive_method(self, payload: bytes) -> None:
        method = int.from_bytes(payload[:4])
        if method == Method.DELIVER:
            self._expect(payload, 5 + payload[4])
        elif method in (Method.ACK, Method.NACK):
            self.on_confirm(int.from_bytes(payload[4:12]), bool(payload[12] & 1), method == Method.ACK)
        elif method == Method.RETURN:
            self._arriving = AmqpMessage(self, 0, False, *_read_address(payload, 7 + payload[6]))
        elif method == Method.GET_OK:
            self._expect(payload, 4)
            self._get_answer = payload
        elif method == Method.GET_EMPTY:
            self._answer(Method.GET_OK, b"")
        elif method == Method.CANCEL:
            self.close(BrokerError("the queue was deleted or is down, or an acknowledgement timed out", NOT_FOUND))
        elif method == Method.CANCEL + 1:
            self._send_close()
        elif method == Method.CLOSE_CHANNEL:
            # A `consumer_timeout` repeats its close until it is answered, and a second answer ends the connection.
            if not self.closed.done():
                self._send(method_frame(self._number, method + 1))
            self.closed_by_broker(BrokerError(read_short_text(payload, 6)[0], int.from_bytes(payload[4:6])))
        elif method == Method.CLOSE_CHANNEL + 1:
            self.closed_by_broker(BrokerError("the channel was closed"))
        else:
            self._answer(method, payload)

    def _expect(self, payload: bytes, at: int) -> None:
        tag, redelivered = _TAG.unpack_from(payload, at)
        self._unacknowledged[tag] = None
        self._arriving = AmqpMessage(self, tag, redelivered, *_read_address(payload, at + _TAG.size))

    def _answer(self, method: int, payload: bytes) -> None:
        if request := next((request for request in self._requests if request[0] == method), None):
            self._requests.remove(request)
            request[1].set_result(payload)

    def _send_acks(self) -> None:
        """One frame for all that are older than any unfinished message, and one each for those behind a slow one."""
        finished, self._finished = self._finished, []
        oldest = next(iter(self._unacknowledged), 2**64)
        tags = [(tag, False) for tag in finished if tag > oldest]
        if len(tags) < len(finished):
            tags.append((max(tag for tag in finished if tag < oldest), True))
        self.send([_ACK.pack(METHOD, self._number, 13, Method.ACK, *tag, END) for tag in tags])
        if tags:
            self._settled_at = self._loop.time() + _SETTLING_SECONDS

    def _send_close(self) -> None:
        if not self.closed.done():
            self._send(method_frame(self._number, Method.CLOSE_CHANNEL, NORMAL_CLOSE))

    def _end(self, error: BrokerError) -> None:
        if not self.ended.done():
            self.ended.set_result(error)
            self.on_message = self.on_confirm = ignore
            self.on_end()


def _read_address(payload: bytes, at: int) -> tuple[str, str]:
    exchange, at = read_short_text(payload, at)
    return exchange, read_short_text(payload, at)[0]
