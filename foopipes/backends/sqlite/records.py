"""A message as one value in the database. Changing it needs a migration."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from foopipes.api import (
    Delivery,
    FoopipesError,
    Item,
    Message,
    TaskError,
    clock,
    pack_body,
    pack_context,
    stable_id,
    unpack_message,
)


class _Record(Struct, array_like=True):
    id: str
    topic: str
    time: float
    headers: bytes | None
    context: bytes | None
    body: bytes
    binary: bool


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Record).decode


def pack_record(message: Message) -> bytes:
    try:
        headers = msgspec.json.encode(dict(message.headers)) if message.headers else None
        context = pack_context(message)
        return _encode(_Record(message.id, message.topic, message.time, headers, context, *pack_body(message.item)))
    except (TypeError, ValueError, RecursionError) as error:
        raise TaskError(f"the message to {message.topic!r} cannot be written as JSON: {error}") from None


def unpack_record(position: int, stored: bytes) -> Delivery:
    try:
        record = _decode(stored)
    except ValueError as error:
        return _unreadable(Message(stable_id(position, len(stored)), "", Item(stored), clock.now()), position, error)
    try:
        data: Any = record.body if record.binary else msgspec.json.decode(record.body)
        message = unpack_message(record.id, record.topic, record.time, data, record.context)
        if record.headers:
            message = replace(
                message, item=message.item.with_system_metadata("headers", msgspec.json.decode(record.headers))
            )
    except (ValueError, RecursionError, FoopipesError) as error:
        return _unreadable(Message(record.id, record.topic, Item(record.body), record.time), position, error)
    return Delivery(message, len(stored), position)


def _unreadable(message: Message, position: int, error: Exception) -> Delivery:
    return Delivery(message, len(message.item.data), position, f"the stored message cannot be read: {error}")
