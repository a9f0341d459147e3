"""MQTT, through paho-mqtt. A pipeline has one session, whichever replica is connected to it.

A shared subscription would go on handing a share of the messages to the session of a replica that is gone.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from paho.mqtt.client import MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from foopipes.api import (
    CONTENT_TYPE,
    BrokerClient,
    BrokerService,
    Consumer,
    Ends,
    LimitError,
    OutageError,
    Reader,
    Receiver,
    Record,
    TaskError,
    is_set_within,
    limits,
    new_id,
)
from foopipes.connectors.mqtt.session import Session

log = logging.getLogger(__name__)

_IDLE_SECONDS = 2
_TURN_SECONDS = 3
_MOST_UNCONFIRMED = 1000
_FRAMING_BYTES = 32
_TRANSIENT = (0x80, 0x83, 0x97)  # unspecified, the server's own, and over quota


class MqttClient(BrokerClient):
    def __init__(self, service: BrokerService) -> None:
        self._service = service
        self._session: Session | None = None
        self._readers: dict[str, _MqttReader] = {}
        self._publishing = asyncio.Lock()

    async def check(self) -> None:
        if self._session and (loss := self._session.loss):
            self._session = None
            raise OutageError(loss)
        self._session = self._session or await Session(self._service, "").open()

    async def join(self, consumer: Consumer) -> None:
        """What arrives meanwhile is not acknowledged, and so comes again."""
        session = await Session(self._service, consumer.name).open()
        try:
            await session.subscribe(consumer.topics, retained=False)
        finally:
            with suppress(OutageError):
                await session.disconnect()

    def reader(self, consumer: Consumer, receiver: Receiver) -> Reader:
        reader = self._readers[consumer.name] = _MqttReader(self._service, consumer, receiver)
        return reader

    async def publish(self, records: Sequence[Record]) -> list[Exception | None]:
        if not (session := self._session) or session.loss:
            raise OutageError("the connection was lost")
        window = min(getattr(session.limits, "ReceiveMaximum", _MOST_UNCONFIRMED), _MOST_UNCONFIRMED)
        outcomes: list[Exception | None] = [None] * len(records)
        sent: deque[tuple[int, asyncio.Future[Any]]] = deque()

        async def confirm_first() -> None:
            index, expected = sent[0]
            if (reason := await session.answer(expected)).is_failure:
                kind = OutageError if reason.value in _TRANSIENT else TaskError
                outcomes[index] = kind(f"the broker does not take the message to {records[index].topic!r}: {reason}")
            sent.popleft()

        async with self._publishing:
            for index, record in enumerate(records):
                if len(sent) >= window:
                    await confirm_first()
                try:
                    sent.append((index, _send(session, record)))
                except TaskError as error:
                    outcomes[index] = error
            while sent:
                await confirm_first()
        return outcomes

    async def ends(self, consumer: Consumer) -> Ends:
        return {}

    async def lag(self, consumer: Consumer) -> int:
        """The broker does not tell. What has been taken in is counted in the backend."""
        return 0

    async def has_reached(self, consumer: Consumer, ends: Ends) -> bool:
        return consumer.name in self._readers and self._readers[consumer.name].is_silent

    async def close(self) -> None:
        if self._session:
            with suppress(OutageError):
                await self._session.disconnect()


def _send(session: Session, record: Record) -> asyncio.Future[Any]:
    """The broker would close the connection over what is refused here."""
    headers = record.headers
    text = "".join((record.topic, *headers, *headers.values()))
    if any(character < " " or "\x7f" <= character <= "\x9f" for character in set(text)):
        raise TaskError("MQTT cannot carry a control character in a header or a key")
    most = getattr(session.limits, "MaximumPacketSize", limits.MAX_BODY_BYTES - 1)
    if len(record.body or b"") + len(text.encode()) + 5 * len(headers) + _FRAMING_BYTES > most:
        raise LimitError(f"the message is larger than the broker's limit of {most:,} bytes")
    properties = Properties(PacketTypes.PUBLISH)
    properties.ContentType = headers[CONTENT_TYPE]
    properties.UserProperty = [pair for pair in headers.items() if pair[0] != CONTENT_TYPE]
    return session.expect(session.paho.publish(record.topic, record.body, 1, properties=properties).mid)


class _MqttReader(Reader):
    def __init__(self, service: BrokerService, consumer: Consumer, receiver: Receiver) -> None:
        self._service, self._consumer, self._receiver = service, consumer, receiver
        self._session: Session | None = None
        self._arrived = asyncio.Event()
        self._time = asyncio.get_running_loop().time
        self._last_heard = 0.0
        self._is_subscribed = False

    @property
    def is_silent(self) -> bool:
        is_listening = self._session and self._is_subscribed and self._session.is_reading and not self._session.loss
        return bool(is_listening) and self._time() - self._last_heard >= _IDLE_SECONDS and not self._receiver.held()

    async def fetch(self, most: int) -> None:
        if self._session and self._session.loss:
            self._session = None
            log.debug("the session %s was closed, perhaps for another replica", self._consumer.name)
            await asyncio.sleep(_TURN_SECONDS)
        session = self._session or await self._resume()
        session.read(most > 0)
        self._arrived.clear()
        await is_set_within(self._arrived, 0.5)

    async def acknowledge(self, receipts: Sequence[Any]) -> None:
        for session, mid, qos in receipts:
            if not session.loss:
                session.paho.ack(mid, qos)

    async def close(self, unfinished: Sequence[Any]) -> None:
        if self._session:
            await self._session.disconnect()

    async def _resume(self) -> Session:
        session, consumer, notes = Session(self._service, self._consumer.name), self._consumer, self._receiver.notes
        session.on_message = lambda message: self._put(session, message)
        self._is_subscribed, self._session = False, await session.open()
        try:
            known = notes.value["topics"] if notes and notes.value else []
            new = [topic for topic in consumer.topics if topic not in (*known, *consumer.from_end)]
            await session.subscribe([topic for topic in consumer.topics if topic not in new], retained=False)
            await session.subscribe(new, retained=True)
            await session.unsubscribe([topic for topic in known if topic not in consumer.topics])
            if notes and known != list(consumer.topics):
                await notes.save({"v": 1, "topics": list(consumer.topics)})
        except OutageError as error:
            session.close(str(error))
            self._session = None
            raise
        self._is_subscribed, self._last_heard = True, self._time()
        return session

    def _put(self, session: Session, message: MQTTMessage) -> None:
        headers = dict(getattr(message.properties, "UserProperty", ()))
        if content_type := getattr(message.properties, "ContentType", None):
            headers[CONTENT_TYPE] = content_type
        record = Record(new_id(), message.topic, bytes(message.payload), headers)
        self._receiver.put(record, (session, message.mid, message.qos))
        self._last_heard = self._time()
        self._arrived.set()
