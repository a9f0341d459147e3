"""The stored form of messages and dead letters, which every queue shares. Changing it needs a new version."""

from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from foopipes.core.broker import Packet
from foopipes.core.errors import FoopipesError, TaskError
from foopipes.core.item import EMPTY, MISSING, Item
from foopipes.core.json import decode_json, decode_json_as, encode_json
from foopipes.core.message import PLAIN, DeadLetter, Envelope, Failure, Message, Reason

FORMAT_VERSION = 1
_CURRENT = b'{"v":%d,' % FORMAT_VERSION


class _Versioned(Struct):
    v: int


class _Context(_Versioned, omit_defaults=True):
    metadata: dict[str, Any] | None = None
    facts: dict[str, Any] | None = None
    fields: Any | UnsetType = UNSET
    envelope: Envelope = PLAIN


class _Letter(_Versioned):
    id: str
    pipeline: str | None
    reason: Reason
    error: Failure
    time: float
    service: str | None
    run_id: str | None
    message_id: str
    topic: str
    published: float
    headers: dict[str, Any] | None
    binary: bool
    context: msgspec.Raw


def _check_version(stored: bytes) -> None:
    version = msgspec.json.decode(stored, type=_Versioned).v
    if version > FORMAT_VERSION:
        raise FoopipesError(
            f"this message has format {version}, from a newer Foopipes; this one reads {FORMAT_VERSION}"
        )


def pack_body(item: Item) -> tuple[bytes, bool]:
    """The data as plain bytes, and whether it is binary rather than JSON."""
    return (item.data, True) if type(item.data) is bytes else (encode_json(item.data), False)


def pack_context(message: Message) -> bytes | None:
    """One line of JSON with all but the id, topic, time, headers and data. None if there is nothing else."""
    item = message.item
    if not item.metadata and not item.system_metadata and item.last_json is MISSING and message.envelope is PLAIN:
        return None
    fields = UNSET if item.last_json is MISSING else item.last_json
    metadata, facts = dict(item.metadata) or None, dict(item.system_metadata) or None
    return encode_json(_Context(FORMAT_VERSION, metadata, facts, fields, message.envelope))


def pack(message: Message) -> Packet:
    try:
        body, binary = pack_body(message.item)
        return Packet(message.id, message.topic, message.time, body, binary, pack_context(message), message.headers)
    except (TypeError, ValueError, RecursionError) as error:
        raise TaskError(f"the message to {message.topic!r} cannot be written as JSON: {error}") from None


def unpack(packet: Packet) -> Message:
    """The message as it was packed. Raises `FoopipesError` or `ValueError` if it cannot be read."""
    data = packet.body if packet.binary else decode_json(packet.body)
    message = unpack_message(packet.id, packet.topic, packet.time, data, packet.context)
    return msgspec.structs.replace(message, headers=packet.headers) if packet.headers else message


def unpack_message(message_id: str, topic: str, time: float, data: Any, context: bytes | None) -> Message:
    """Raises `FoopipesError` for a context that cannot be read."""
    if context is None:
        return Message(message_id, topic, Item(data), time)
    try:
        if not context.startswith(_CURRENT):
            _check_version(context)
        stored: _Context = decode_json_as(context, _Context)
    except (msgspec.DecodeError, RecursionError) as error:
        raise FoopipesError(f"the message's Foopipes context cannot be read: {error}") from None
    fields = MISSING if stored.fields is UNSET else stored.fields
    item = Item(data, stored.metadata or EMPTY, stored.facts or EMPTY, fields)
    return Message(message_id, topic, item, time, stored.envelope)


def pack_letter(letter: DeadLetter) -> bytes:
    """One line of JSON, then the data."""
    message = letter.message
    body, binary = pack_body(message.item)
    head = _Letter(
        v=FORMAT_VERSION,
        id=letter.id,
        pipeline=letter.pipeline,
        reason=letter.reason,
        error=letter.error,
        time=letter.time,
        service=letter.service,
        run_id=letter.run_id,
        message_id=message.id,
        topic=message.topic,
        published=message.time,
        headers=dict(message.headers) if message.headers else None,
        binary=binary,
        context=msgspec.Raw(pack_context(message) or b"null"),
    )
    return encode_json(head) + b"\n" + body


def unpack_letter(stored: bytes) -> DeadLetter:
    line, _, body = stored.partition(b"\n")
    _check_version(line)
    head: _Letter = decode_json_as(line, _Letter)
    context = bytes(head.context)
    data = body if head.binary else decode_json(body)
    message = unpack_message(head.message_id, head.topic, head.published, data, None if context == b"null" else context)
    message = msgspec.structs.replace(message, headers=head.headers)
    return DeadLetter(head.id, head.pipeline, head.reason, head.error, message, head.time, head.service, head.run_id)
