"""Packets to and from the form that any AMQP client can read and write."""

import hashlib
import zlib
from typing import Any

from foopipes.api import Delivery, Foreign, LimitError, Packet, TaskError, clock
from foopipes.backends.rabbitmq.channel import AmqpMessage
from foopipes.backends.rabbitmq.properties import Properties, read_properties, write_properties, write_table

JSON, BINARY = "application/json", "application/octet-stream"
WRAPPED = "application/vnd.foopipes.message"
"""A line with a context that is too large for a header, then the data."""

OWN = "x-foopipes-"
TIME, TOPIC, CONTEXT, DATA_TYPE, CRC = (OWN + name for name in ("time", "topic", "context", "data-type", "crc32"))

# All properties share one frame, of 128 KiB unless the broker is set otherwise, and the broker adds headers of its own.
_MAX_HEADER_BYTES = 100 * 1024
_NOT_THE_SENDERS = (OWN, "x-delivery-count", "x-acquired-count")


def write_packet(packet: Packet, *, with_topic: bool = False) -> tuple[bytes, bytes]:
    """The properties and the body. `with_topic` is for a routing key that is not the topic."""
    body, content_type = packet.body, BINARY if packet.binary else JSON
    headers: dict[str, Any] = {TIME: float(packet.time)}
    if with_topic:
        headers[TOPIC] = packet.topic
    room = _MAX_HEADER_BYTES
    if packet.headers:
        room -= check_headers(packet)
        headers.update(packet.headers)
    if context := packet.context:
        if len(context) <= room:
            headers[CONTEXT] = context.decode()
        else:
            headers[DATA_TYPE], content_type, body = content_type, WRAPPED, context + b"\n" + body
    headers[CRC] = zlib.crc32(body)
    return write_properties(Properties(content_type, "", headers, "", packet.id, int(packet.time))), body


def check_headers(packet: Packet) -> int:
    """Raises `TaskError` for headers that cannot be sent, and gives the size of others."""
    headers = packet.headers or {}
    if own := [name for name in headers if name.startswith(OWN)]:
        raise TaskError(f"the header {own[0]!r} cannot be set: names that start with {OWN} are Foopipes' own")
    if (size := len(write_table(headers))) > _MAX_HEADER_BYTES:
        raise LimitError(f"the headers are larger than the limit of {_MAX_HEADER_BYTES // 1024} KiB")
    return size


def readdressed(message: AmqpMessage) -> bytes:
    """Its properties for a trip straight to another queue, where its topic and its sender's routing no longer show."""
    properties = _readable(message.properties)
    headers = {name: value for name, value in properties.headers.items() if name not in ("CC", "x-delivery-count")}
    properties.headers = {TOPIC: message.routing_key, **headers}
    return write_properties(properties)


def read_delivery(message: AmqpMessage) -> Delivery:
    """Never fails. The id is empty if the sender gave none."""
    try:
        properties, problem = read_properties(message.properties), None
    except LimitError as error:
        properties, problem = Properties(), str(error)
    headers, content_type, body = properties.headers, properties.content_type, message.body
    message_id, time = properties.message_id, headers.get(TIME)
    context = str(headers[CONTEXT]).encode() if CONTEXT in headers else None
    if content_type == WRAPPED:
        context, _, body = body.partition(b"\n")
        content_type = str(headers.get(DATA_TYPE))
    foreign = None
    # Another client may pass our properties on with a body of its own.
    if type(time) is not float or headers.get(CRC) != zlib.crc32(message.body):
        foreign = Foreign(content_type, properties.content_encoding, message_id)
        # Some senders use one id for many messages, and keys are made from this one.
        message_id, time = message_id and fingerprint(message, properties), clock.now()
    elif content_type not in (JSON, BINARY):
        foreign = Foreign(content_type, properties.content_encoding)
    topic = str(headers.get(TOPIC, message.routing_key))
    packet = Packet(message_id, topic, time, body, content_type != JSON, context, _senders_headers(properties) or None)
    return Delivery(packet, message, foreign, problem)


def fingerprint(message: AmqpMessage, properties: Properties | None = None) -> str:
    """The same at each delivery. Ids and the data folder's notes are made from it, so it is a stored format."""
    properties = properties or _readable(message.properties)
    headers = properties.headers
    about = (
        headers.get(TOPIC, message.routing_key),
        headers.get(CONTEXT),
        properties.message_id,
        properties.correlation_id,
        properties.content_type,
        properties.timestamp,
        sorted(_senders_headers(properties).items()),
    )
    digest = hashlib.blake2b(ascii(about).encode(), digest_size=16)
    digest.update(message.body)
    return digest.hexdigest()


def identity(properties: bytes) -> tuple[str, str, str]:
    """The id and what tells two publishes apart that share it, as when a second run publishes the same item."""
    found = _readable(properties)
    return found.message_id, repr(found.headers.get(TIME)), repr(found.headers.get(CONTEXT))


def _readable(properties: bytes) -> Properties:
    try:
        return read_properties(properties)
    except LimitError:
        return Properties()


def _senders_headers(properties: Properties) -> dict[str, Any]:
    return {name: value for name, value in properties.headers.items() if not name.startswith(_NOT_THE_SENDERS)}
