"""One connection to the broker: a paho client that the event loop drives."""

import asyncio
import ssl
from collections.abc import Callable, Sequence
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from foopipes.api import BrokerService, OutageError

ANSWER_SECONDS = 5
_KEEPALIVE_SECONDS = 10
_NEVER_EXPIRES = 0xFFFFFFFF
# Mosquitto drops what is more than 1,000 past this window.
_WINDOW = 20_000
_PACKETS_A_TURN = 500
_CONNECTING = 0


class Session:
    """With an id it is a lasting one, whose messages wait for `ack`. It is not used again once it is lost."""

    def __init__(self, service: BrokerService, id_: str = "") -> None:
        self.on_message: Callable[[MQTTMessage], None] = lambda message: None
        self.loss: str | None = None
        self.is_reading = False
        self.limits: Any = None
        """The broker's properties."""
        self._service, self._id = service, id_
        self._loop = asyncio.get_running_loop()
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._packets = 0
        self._descriptor: int | None = None
        self.paho = paho = Client(CallbackAPIVersion.VERSION2, id_, protocol=MQTTv5, manual_ack=True)
        paho.connect_timeout = ANSWER_SECONDS
        paho.max_inflight_messages = 0  # the caller keeps to the broker's window
        paho.on_connect = lambda _c, _d, _flags, reason, properties: self._answer(_CONNECTING, (reason, properties))
        paho.on_subscribe = paho.on_unsubscribe = paho.on_publish = lambda _c, _d, mid, why, _p: self._answer(mid, why)
        paho.on_disconnect = lambda _c, _d, flags, reason, _p: self.close(
            f"it closed the connection: {reason}"
            if flags.is_disconnect_packet_from_server
            else "the connection was lost"
        )
        paho.on_message = self._receive

    async def open(self) -> Self:
        try:
            connected = self.expect(_CONNECTING)
            await asyncio.to_thread(self._connect)
            paho, self._descriptor = self.paho, self.paho.socket().fileno()  # type: ignore[union-attr]
            paho.on_socket_close = lambda *_: self._unwatch()
            paho.on_socket_register_write = lambda *_: self._write(True)
            paho.on_socket_unregister_write = lambda *_: self._write(False)
            self._write(True)
            self.read(True)
            self._keep_alive()
            reason, self.limits = await self.answer(connected)
            if reason.is_failure:
                raise OutageError(
                    f"it refuses the connection: {reason}" + " (MQTT 5 is needed)" * ("version" in str(reason))
                )
        except BaseException as error:
            self.close("the connection failed")
            raise OutageError(str(error)) if isinstance(error, OSError) else error from None
        return self

    def expect(self, mid: int) -> asyncio.Future[Any]:
        """Gives None if the connection is lost first."""
        future = self._answers[mid] = self._loop.create_future()
        if self.loss:
            future.set_result(None)
        return future

    async def answer(self, expected: asyncio.Future[Any]) -> Any:
        if not expected.done():
            await asyncio.wait([expected], timeout=ANSWER_SECONDS)
        if not expected.done():
            self.close(f"it did not answer within {ANSWER_SECONDS} s")
        if expected.result() is None:
            raise OutageError(self.loss or "")
        return expected.result()

    async def subscribe(self, topics: Sequence[str], *, retained: bool) -> None:
        if topics:
            handling = SubscribeOptions.RETAIN_SEND_ON_SUBSCRIBE if retained else SubscribeOptions.RETAIN_DO_NOT_SEND
            _, mid = self.paho.subscribe([(topic, SubscribeOptions(1, retainHandling=handling)) for topic in topics])
            for topic, reason in zip(topics, await self.answer(self.expect(mid or -1)), strict=True):
                if reason.value != 1:
                    raise OutageError(f"it refuses a subscription to {topic!r} at QoS 1: {reason}")

    async def unsubscribe(self, topics: Sequence[str]) -> None:
        if topics:
            await self.answer(self.expect(self.paho.unsubscribe(list(topics))[1] or -1))

    def read(self, is_reading: bool) -> None:
        if self._descriptor and is_reading != self.is_reading:
            self.is_reading = is_reading
            if is_reading:
                self._loop.add_reader(self._descriptor, self._read)
                self._loop.call_soon(self._read)  # TLS may hold some that the socket no longer shows
            else:
                self._loop.remove_reader(self._descriptor)

    async def disconnect(self) -> None:
        """After all that was sent so far. Closing with bytes unread would reset the connection, and lose those."""
        self.on_message = lambda message: None
        self.read(True)
        try:
            await self.unsubscribe(["foopipes/round-trip"])
            self.paho.disconnect()
            self.paho.loop_write()
        finally:
            self.close("the connection was closed")

    def close(self, reason: str) -> None:
        self.loss = self.loss or reason
        if self._descriptor and (socket := self.paho.socket()):
            self._unwatch()
            socket.close()
        for mid in list(self._answers):
            self._answer(mid, None)

    def _connect(self) -> None:
        server, properties = self._service.server, Properties(PacketTypes.CONNECT)
        if self._id:
            properties.SessionExpiryInterval, properties.ReceiveMaximum = _NEVER_EXPIRES, _WINDOW
        if server.user:
            self.paho.username_pw_set(server.user, server.password)
        if context := self._service.tls():
            self.paho.tls_set_context(context)
        self.paho.connect(*server.hosts[0], _KEEPALIVE_SECONDS, clean_start=not self._id, properties=properties)

    def _write(self, is_writing: bool) -> None:
        if self._descriptor and is_writing:
            self._loop.add_writer(self._descriptor, self.paho.loop_write)
        elif self._descriptor:
            self._loop.remove_writer(self._descriptor)

    def _read(self) -> None:
        for _ in range(_PACKETS_A_TURN):
            if not (self._descriptor and self.is_reading):
                return
            before = self._packets
            self.paho.loop_read()
            socket = self.paho.socket()
            if before == self._packets and not (isinstance(socket, ssl.SSLSocket) and socket.pending()):
                return
        self._loop.call_soon(self._read)

    def _receive(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        self._packets += 1
        self.on_message(message)

    def _answer(self, mid: int, value: Any) -> None:
        self._packets += 1
        if (future := self._answers.pop(mid, None)) and not future.done():
            future.set_result(value)

    def _keep_alive(self) -> None:
        if self._descriptor:
            self.paho.loop_misc()
            self._loop.call_later(1, self._keep_alive)

    def _unwatch(self) -> None:
        if self._descriptor:
            self._loop.remove_reader(self._descriptor)
            self._loop.remove_writer(self._descriptor)
            self._descriptor = None
