"""From a delivery's bytes to a message, in the same way for every broker."""

from email.message import Message as MimeHeaders
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from foopipes.core.broker import KEY_HEADER, Delivery, Foreign
from foopipes.core.codec import unpack, unpack_message
from foopipes.core.errors import FoopipesError, FormatError
from foopipes.core.item import Item
from foopipes.core.message import Message
from foopipes.formats import decode_text, parse_json

_COMPRESSED = ("gzip", "deflate", "br", "zstd", "bzip2")


def decode(delivery: Delivery) -> tuple[Message, str | None]:
    """Never fails. If the body cannot be read, the message's data is its bytes, and the reason comes with it."""
    packet, foreign, problem = delivery.packet, delivery.foreign, delivery.problem
    if problem is None:
        try:
            if foreign is None:
                message = unpack(packet)  # the limits are on input, so what a pipeline has published comes back whole
            else:
                data = _foreign_data(foreign, packet.body)
                message = unpack_message(packet.id, packet.topic, packet.time, data, packet.context)
        except (FoopipesError, ValueError, RecursionError) as error:
            problem = str(error) if foreign else f"the stored message cannot be read: {error}"
    if problem is not None:
        message = Message(packet.id, packet.topic, Item(packet.body), packet.time)
    elif problem := message.envelope.unreadable:
        message = replace(message, envelope=replace(message.envelope, unreadable=None))
    if packet.headers or foreign or delivery.partition is not None:
        headers = dict(packet.headers or {})
        key = headers.pop(KEY_HEADER, None)
        item = message.item.with_system_metadata("headers", headers)
        if key is not None:
            item = item.with_system_metadata("key", key)
        if foreign and foreign.message_id:
            item = item.with_system_metadata("messageId", foreign.message_id)
        message = replace(message, item=item, headers=None)
    return message, problem


def _foreign_data(foreign: Foreign, body: bytes) -> Any:
    kind, charset = _classify(foreign.content_type)
    if kind in ("json", "text") and foreign.content_encoding.lower() in _COMPRESSED:
        raise FormatError(f"the body is compressed with {foreign.content_encoding}, and only a plain one can be read")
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
