"""One connection to the broker.

aiormq signs in, sends heartbeats and makes the requests. Frames that carry or confirm messages go straight to their
`Channel`, since aiormq spends a task on each message.
"""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

import aiormq
import pamqp.frame
from aiormq.connection import TransportFactory
from pamqp import commands
from yarl import URL

from foopipes.backends.rabbitmq.channel import FRAME, METHOD, NO_RESOURCES, BrokerError, Channel

T = TypeVar("T")

_CONNECT_SECONDS = 5
_GOODBYE_SECONDS = 2
_LATE_HEARTBEAT_SECONDS = 5
_FRAME_KINDS = (1, 2, 3, 8)

# It logs a traceback for every broken connection, and each reason reaches the service's `problem` anyway.
logging.getLogger("aiormq").setLevel(logging.CRITICAL)


class _Client(aiormq.Connection):
    # A full buffer would drop the answer to a channel's closing.
    FRAME_BUFFER_SIZE = 0
    # It does not see every frame, so it cannot tell silence. `Connection._watch` does.
    HEARTBEAT_GRACE_MULTIPLIER = 10**5


class _Tap(asyncio.StreamReader):
    """Offers each frame to the connection, and leaves the rest for aiormq to read."""

    def __init__(self, connection: "Connection") -> None:
        super().__init__()
        self._connection = connection
        self._partial = b""

    def feed_data(self, data: Iterable[Any]) -> None:
        connection = self._connection
        connection.hear()
        data, at = self._partial + bytes(data), 0
        while at + FRAME.size < len(data) and not connection.lost.done():
            kind, number, size = FRAME.unpack_from(data, at)
            start = at + FRAME.size
            end = start + size + 1
            if kind not in _FRAME_KINDS:
                connection.abort("it does not answer in AMQP; check the port, and whether it needs amqps://")
            elif end > len(data):
                break
            elif not connection.receive(kind, number, data[start : end - 1]):
                super().feed_data(data[at:end])
            at = end
        self._partial = data[at:]

    def feed_eof(self) -> None:
        self._connection.abort("the connection was closed")
        super().feed_eof()

    def set_exception(self, exc: Any) -> None:
        self._connection.abort(str(exc))
        super().set_exception(exc)


class Connection(TransportFactory):
    def __init__(self, url: URL, on_blocked: Callable[[str | None], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self.lost: asyncio.Future[str] = self._loop.create_future()
        """Gives the reason."""
        self.client = _Client(url, transport_factory=self)
        self.channels: dict[int, Channel] = {}
        self._on_blocked = on_blocked
        self._steps: set[asyncio.Future[Any]] = set()
        self._transport: asyncio.Transport | None = None
        self._watchdog: asyncio.TimerHandle | None = None
        self._heard = self._loop.time()
        self._unresponsive = False

    async def open(self) -> None:
        opening = self.start(self.client.connect())
        ending: list[asyncio.Future[Any]] = [opening, self.lost]
        try:
            await asyncio.wait(ending, timeout=_CONNECT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            if opening.cancel():
                self.abort(f"it did not answer within {_CONNECT_SECONDS} s")
        if self.lost.done():
            raise BrokerError(self.lost.result())
        # Numbers go round, so that none is used again while its closing is still being answered.
        self._numbers = itertools.cycle(range(1, (self.client.connection_tune.channel_max or 2047) + 1))
        if self.client.heartbeat_timeout:
            self._watch()

    async def create(self, url: URL, **kwargs: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        tls = await kwargs["ssl_context_provider"].get_context() if url.scheme == "amqps" else None
        reader = _Tap(self)
        protocol = asyncio.StreamReaderProtocol(reader)
        self._transport, _ = await self._loop.create_connection(
            lambda: protocol, url.host or "", url.port or 0, ssl=tls
        )
        return reader, asyncio.StreamWriter(self._transport, protocol, reader, self._loop)

    def start(self, step: Awaitable[T], channel: Channel | None = None) -> asyncio.Future[T]:
        """Runs a call to aiormq. A failure that no closing explains ends the connection."""

        def check(task: asyncio.Future[T]) -> None:
            self._steps.discard(task)
            error = "a request was cut short" if task.cancelled() else task.exception()
            if error and not (channel and channel.ended.done()):
                self.abort(str(error) or repr(error))

        task = asyncio.ensure_future(step)
        self._steps.add(task)
        task.add_done_callback(check)
        return task

    def channel(self, *, confirms: bool = False) -> Channel:
        if self.lost.done():
            raise BrokerError(self.lost.result())
        most = self.client.connection_tune.channel_max or 2047
        for number in itertools.islice(self._numbers, most):
            if number not in self.channels and number not in self.client.channels:
                self.channels[number] = Channel(self, number, confirms)
                return self.channels[number]
        raise BrokerError(f"all {most} channels that the broker allows are in use", NO_RESOURCES)

    def write(self, frames: Iterable[bytes]) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(b"".join(frames))

    def hear(self) -> None:
        self._heard = self._loop.time()
        self._unresponsive = False

    def receive(self, kind: int, number: int, payload: bytes) -> bool:
        """Says whether the frame was dealt with."""
        if number:
            channel = self.channels.get(number)
            return channel is not None and channel.receive(kind, payload)
        if kind == METHOD:
            match pamqp.frame.unmarshal(FRAME.pack(kind, 0, len(payload)) + payload + b"\xce")[2]:
                case commands.Connection.Blocked(reason=reason):
                    self._on_blocked(reason)
                case commands.Connection.Unblocked():
                    self._on_blocked(None)
                case commands.Connection.Close(reply_text=reason):
                    self.write([pamqp.frame.marshal(commands.Connection.CloseOk(), 0)])
                    self.abort(reason or "the broker closed the connection")
                case _:
                    return False
            return True
        return False

    async def briefly(self, goodbye: asyncio.Future[Any]) -> None:
        """Waits for something that ends a use of the broker, but not for a broker that has gone silent."""
        if not self._unresponsive:
            ending = [goodbye, self.lost]
            done, _ = await asyncio.wait(ending, timeout=_GOODBYE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            self._unresponsive = not done

    async def close(self, *, politely: bool) -> None:
        try:
            if politely and not self.lost.done():
                await self.briefly(asyncio.gather(*self._steps, return_exceptions=True))
            if politely and not self.lost.done():
                await self.briefly(self.start(self.client.close()))
        finally:
            self.abort("the service was closed")
        # Its tasks end with tracebacks if the loop stops before they have.
        await asyncio.wait([self.client.closing, *self._steps], timeout=_GOODBYE_SECONDS)

    def abort(self, reason: str) -> None:
        if self.lost.done():
            return
        self.lost.set_result(reason)
        for channel in list(self.channels.values()):
            channel.end(BrokerError(reason))
        if self._watchdog:
            self._watchdog.cancel()
        if self._transport:
            self._transport.abort()

    def _watch(self) -> None:
        patience = self.client.heartbeat_timeout + _LATE_HEARTBEAT_SECONDS
        if (left := self._heard + patience - self._loop.time()) > 0:
            self._watchdog = self._loop.call_later(left, self._watch)
        else:
            self.abort(f"it has been silent for {patience} s")
