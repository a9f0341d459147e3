"""Messages to and from the form that any AMQP client can read and write."""

import hashlib
import zlib
from email.message import Message as MimeHeaders
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from foopipes.api import (
    Delivery,
    FoopipesError,
    FormatError,
    Item,
    LimitError,
    Message,
    TaskError,
    clock,
    decode_text,
    pack_body,
    pack_context,
    parse_json,
    unpack_message,
)
from foopipes.backends.rabbitmq.channel import Parcel
from foopipes.backends.rabbitmq.properties import Properties, read_properties, write_properties, write_table

JSON, BINARY = "application/json", "application/octet-stream"
WRAPPED = "application/vnd.foopipes.message"
"""A line with a context that is too large for a header, then the data."""

OWN = "x-foopipes-"
TIME, TOPIC, CONTEXT, DATA_TYPE, CRC = (OWN + name for name in ("time", "topic", "context", "data-type", "crc32"))

# All properties share one frame, of 128 KiB unless the broker is set otherwise, and the broker adds headers of its own.
_MAX_HEADER_BYTES = 100 * 1024
_NOT_THE_SENDERS = (OWN, "x-delivery-count", "x-acquired-count")
_COMPRESSED = ("gzip", "deflate", "br", "zstd", "bzip2")


def write_message(message: Message, *, with_topic: bool = False) -> tuple[bytes, bytes]:
    """The properties and the body. `with_topic` is for a routing key that is not the topic."""
    body, binary = pack_body(message.item)
    content_type = BINARY if binary else JSON
    headers: dict[str, Any] = {TIME: float(message.time)}
    if with_topic:
        headers[TOPIC] = message.topic
    room = _MAX_HEADER_BYTES - check_headers(message)
    headers.update(message.headers or ())
    if context := pack_context(message):
        if len(context) <= room:
            headers[CONTEXT] = context.decode()
        else:
            headers[DATA_TYPE], content_type, body = content_type, WRAPPED, context + b"\n" + body
    headers[CRC] = zlib.crc32(body)
    return write_properties(Properties(content_type, "", headers, "", message.id, int(message.time))), body


def check_headers(message: Message) -> int:
    """Raises `TaskError` for headers that cannot be sent, and gives the size of others."""
    if not message.headers:
        return 0
    if own := [name for name in message.headers if name.startswith(OWN)]:
        raise TaskError(f"the header {own[0]!r} cannot be set: names that start with {OWN} are Foopipes' own")
    if (size := len(write_table(message.headers))) > _MAX_HEADER_BYTES:
        raise LimitError(f"the headers are larger than the limit of {_MAX_HEADER_BYTES // 1024} KiB")
    return size


def readdressed(parcel: Parcel) -> Properties:
    """Its properties for a trip straight to another queue, where its topic and its sender's routing no longer show."""
    properties = _properties_of(parcel)
    headers = {name: value for name, value in properties.headers.items() if name not in ("CC", "x-delivery-count")}
    return replace(properties, headers={TOPIC: parcel.routing_key, **headers})


def read_message(parcel: Parcel) -> Delivery:
    """Never fails. The id is empty if the sender gave none."""
    properties, data, context, problem = Properties(), parcel.body, None, None
    is_ours = False
    try:
        properties = read_properties(parcel.properties)
        # Another client may pass our properties on with a body of its own.
        is_ours = CRC in properties.headers and properties.headers[CRC] == zlib.crc32(parcel.body)
        data, context = _read_body(properties, parcel.body, is_ours)
    except (FoopipesError, ValueError, RecursionError) as error:
        problem = str(error)
    headers = properties.headers
    topic, time = str(headers.get(TOPIC, parcel.routing_key)), headers.get(TIME)
    message_id = properties.message_id
    facts: dict[str, Any] = {}
    if not is_ours or type(time) is not float:
        time, facts["headers"] = clock.now(), {}
        if message_id:
            # Some senders use one id for many messages, and keys are made from this one.
            message_id, facts["messageId"] = fingerprint(parcel, properties), message_id
    try:
        message = unpack_message(message_id, topic, time, data, context)
    except FoopipesError as error:
        message, problem = Message(message_id, topic, Item(parcel.body), time), str(error)
    if senders := _senders_headers(properties):
        facts["headers"] = senders
    if facts:
        message = replace(
            message, item=replace(message.item, system_metadata={**message.item.system_metadata, **facts})
        )
    return Delivery(message, parcel.size + len(parcel.properties), parcel, problem)


def fingerprint(parcel: Parcel, properties: Properties | None = None) -> str:
    """The same at each delivery, and for no other message that differs in any way."""
    properties = properties or _properties_of(parcel)
    headers = properties.headers
    about = (
        headers.get(TOPIC, parcel.routing_key),
        headers.get(CONTEXT),
        properties.message_id,
        properties.correlation_id,
        properties.content_type,
        properties.timestamp,
        sorted(_senders_headers(properties).items()),
    )
    digest = hashlib.blake2b(ascii(about).encode(), digest_size=16)
    digest.update(parcel.body)
    return digest.hexdigest()


def has_id(parcel: Parcel) -> bool:
    return bool(_properties_of(parcel).message_id)


def _properties_of(parcel: Parcel) -> Properties:
    try:
        return read_properties(parcel.properties)
    except LimitError:
        return Properties()


def _senders_headers(properties: Properties) -> dict[str, Any]:
    return {name: value for name, value in properties.headers.items() if not name.startswith(_NOT_THE_SENDERS)}


def _read_body(properties: Properties, body: bytes, is_ours: bool) -> tuple[Any, bytes | None]:
    """The data and the context."""
    headers, content_type = properties.headers, properties.content_type
    context = str(headers[CONTEXT]).encode() if CONTEXT in headers else None
    if content_type == WRAPPED:
        context, _, body = body.partition(b"\n")
        content_type = str(headers.get(DATA_TYPE))
    if content_type == JSON and is_ours:
        # The limits are on input. What a pipeline has built and published comes back whole.
        return msgspec.json.decode(body), context
    return _read_data(content_type, properties.content_encoding, body), context


def _read_data(content_type: str, encoding: str, body: bytes) -> Any:
    kind, charset = _classify(content_type)
    if kind in ("json", "text") and encoding.lower() in _COMPRESSED:
        raise FormatError(f"the body is compressed with {encoding}, and only a plain one can be read")
    if kind == "json":
        return parse_json(body, charset)
    if kind == "text":
        return decode_text(body, charset)
    if kind == "unknown":
        try:
            return parse_json(body)
        except FormatError:
            pass
    return body


@lru_cache(maxsize=64)
def _classify(content_type: str) -> tuple[str, str | None]:
    """How to read the body, and its charset."""
    mime = MimeHeaders()
    mime["Content-Type"] = content_type
    media_type = content_type.partition(";")[0].strip().lower()
    if not media_type:
        return "unknown", None
    if media_type == "json" or media_type.endswith(("/json", "+json")):
        return "json", mime.get_content_charset()
    # XML names its own encoding.
    is_text = media_type.startswith("text/") and media_type != "text/xml"
    return "text" if is_text else "bytes", mime.get_content_charset()
