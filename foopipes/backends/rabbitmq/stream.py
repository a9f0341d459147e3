"""The socket that messages travel on.

aio-pika spends several times the CPU of a whole run on each message, and its codec alters or refuses some headers.
"""

import asyncio
import itertools
import struct
from collections.abc import Callable
from typing import Any, Self, cast

from foopipes.backends.rabbitmq.channel import AmqpChannel
from foopipes.backends.rabbitmq.endpoint import CONNECT_SECONDS, AmqpEndpoint
from foopipes.backends.rabbitmq.properties import read_short_text
from foopipes.backends.rabbitmq.wire import (
    BODY,
    END,
    FRAME,
    HEADER,
    HEARTBEAT,
    METHOD,
    NORMAL_CLOSE,
    RESOURCE_ERROR,
    BrokerError,
    Method,
    method_frame,
)

SHUTDOWN_SECONDS = 2
_LATE_HEARTBEAT_SECONDS = 5
_LIMITS = struct.Struct(">HI")
_CAPABILITIES = dict.fromkeys(["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"], True)


class AmqpSocket(asyncio.Protocol):
    """One connection: it signs in, keeps the heartbeat, and gives each frame to its channel."""

    def __init__(self, endpoint: AmqpEndpoint, on_blocked: Callable[[str | None], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self.lost: asyncio.Future[str] = self._loop.create_future()
        """Gives the reason."""
        self._endpoint = endpoint
        self._on_blocked = on_blocked
        self._opened: asyncio.Future[str] = self._loop.create_future()
        self._transport: asyncio.Transport | None = None
        self._channels: dict[int, AmqpChannel] = {}
        self._channel_max, self._frame_max = 2047, 131_072
        # Numbers go round, so that none is used again while its closing is still being answered.
        self._turns = itertools.count()
        self._partial = b""
        self._silent_seconds = 0.0
        self._unresponsive = False
        self._timer: asyncio.TimerHandle | None = None

    async def open(self) -> Self:
        endpoint = self._endpoint
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await self._loop.create_connection(lambda: self, *endpoint.address, ssl=await endpoint.tls())
                await asyncio.wait([self._opened, self.lost], return_when=asyncio.FIRST_COMPLETED)
        except OSError as error:
            self.abort(str(error) or f"it did not answer within {CONNECT_SECONDS} s")
        if self.lost.done():
            raise BrokerError(self.lost.result())
        return self

    def channel(self) -> AmqpChannel:
        if self.lost.done():
            raise BrokerError(self.lost.result())
        for turn in itertools.islice(self._turns, self._channel_max):
            if (number := turn % self._channel_max + 1) not in self._channels:
                channel = self._channels[number] = AmqpChannel(number, self._frame_max, self._send)
                channel.closed.add_done_callback(lambda _: self._channels.pop(number))
                return channel
        raise BrokerError(f"all {self._channel_max} channels that the broker allows are in use", RESOURCE_ERROR)

    async def wait_on_shutdown(self, work: asyncio.Future[Any]) -> None:
        """Waits for something that ends a use of the broker, but briefly, and only once for a silent broker."""
        if not self._unresponsive:
            ending = [work, self.lost]
            done, _ = await asyncio.wait(ending, timeout=SHUTDOWN_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            self._unresponsive = not done

    async def close(self) -> None:
        self._send(method_frame(0, Method.CLOSE, NORMAL_CLOSE))
        await self.wait_on_shutdown(self.lost)

    def abort(self, reason: str) -> None:
        if self.lost.done():
            return
        self.lost.set_result(reason)
        for channel in list(self._channels.values()):
            channel.closed_by_broker(BrokerError(reason))
        if self._timer:
            self._timer.cancel()
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._send(b"AMQP\0\0\x09\x01")

    def connection_lost(self, exc: Exception | None) -> None:
        self.abort(str(exc or "the connection was closed"))

    def data_received(self, data: bytes) -> None:
        self._silent_seconds, self._unresponsive = 0, False
        data, at = self._partial + data, 0
        while at + FRAME.size < len(data) and not self.lost.done():
            kind, number, size = FRAME.unpack_from(data, at)
            start = at + FRAME.size
            if kind not in (METHOD, HEADER, BODY, HEARTBEAT):
                self.abort("it does not answer in AMQP; check the port, and whether it needs amqps://")
            elif start + size >= len(data):
                break
            elif channel := self._channels.get(number):
                channel.receive(kind, data[start : start + size])
            elif kind == METHOD and not number:
                self._receive_method(data[start : start + size])
            at = start + size + 1
        self._partial = data[at:]

    def _receive_method(self, payload: bytes) -> None:
        endpoint, method = self._endpoint, int.from_bytes(payload[:4])
        if method == Method.START:
            about = {"product": "Foopipes", "connection_name": endpoint.name, "capabilities": _CAPABILITIES}
            login = len(endpoint.credentials).to_bytes(4) + endpoint.credentials
            self._send(method_frame(0, method + 1, about, endpoint.mechanism, login, "en_US"))
        elif method == Method.TUNE:
            channel_max, frame_max = _LIMITS.unpack_from(payload, 4)
            self._channel_max, self._frame_max = channel_max or self._channel_max, frame_max or self._frame_max
            limits = _LIMITS.pack(self._channel_max, self._frame_max)
            self._send(method_frame(0, method + 1, limits, endpoint.heartbeat.to_bytes(2)))
            self._send(method_frame(0, Method.OPEN, endpoint.vhost, "", b"\0"))
        elif method == Method.OPEN + 1:
            self._opened.set_result("")
            if endpoint.heartbeat:
                self._beat()
        elif method in (Method.BLOCKED, Method.UNBLOCKED):
            self._on_blocked(read_short_text(payload, 4)[0] if method == Method.BLOCKED else None)
        elif method == Method.CLOSE:
            self._send(method_frame(0, method + 1))
            self.abort(read_short_text(payload, 6)[0])
        elif method == Method.CLOSE + 1:
            self.abort("the service was closed")

    def _beat(self) -> None:
        """Silence is counted in beats, so that a blocked event loop is not taken for a silent broker."""
        heartbeat = self._endpoint.heartbeat
        if self._silent_seconds >= heartbeat + _LATE_HEARTBEAT_SECONDS:
            self.abort(f"it has been silent for {heartbeat + _LATE_HEARTBEAT_SECONDS} s")
        else:
            self._send(FRAME.pack(HEARTBEAT, 0, 0) + END)
            self._silent_seconds += heartbeat / 4
            self._timer = self._loop.call_later(heartbeat / 4, self._beat)

    def _send(self, data: bytes) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(data)
