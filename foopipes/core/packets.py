"""A message or a dead letter as one value in a database. Changing it needs a migration."""

from typing import Any

import msgspec
from msgspec import Struct

from foopipes.core import clock
from foopipes.core.broker import Delivery, Packet
from foopipes.core.codec import unpack_letter
from foopipes.core.errors import FoopipesError
from foopipes.core.ids import stable_id
from foopipes.core.item import Item
from foopipes.core.json import decode_json, encode_json
from foopipes.core.message import DeadLetter, Failure, Message


class _Record(Struct, array_like=True):
    id: str
    topic: str
    time: float
    headers: bytes | None
    context: bytes | None
    body: bytes
    binary: bool


_NO_BYTES, _BYTES_32 = b"\xc4\x00", b"\xc6"
"""MessagePack's empty `bin 8`, and the mark of a `bin 32`."""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Record).decode


def pack_record(packet: Packet) -> bytes:
    headers = encode_json(dict(packet.headers)) if packet.headers else None
    return _encode(_Record(packet.id, packet.topic, packet.time, headers, packet.context, packet.body, packet.binary))


def record_pieces(packet: Packet) -> tuple[bytes, bytes, bytes]:
    """`pack_record` with no copy of the body: what comes before it, the body, and what comes after."""
    before, _, after = pack_record(msgspec.structs.replace(packet, body=b"")).rpartition(_NO_BYTES)
    return before + _BYTES_32 + len(packet.body).to_bytes(4), packet.body, after


def unpack_record(tag: Any, stored: bytes) -> Delivery:
    try:
        record = _decode(stored)
        headers = decode_json(record.headers) if record.headers else None
    except (ValueError, RecursionError) as error:
        packet = Packet(stable_id(tag, len(stored)), "", clock.now(), stored)
        return Delivery(packet, tag, problem=f"the stored message cannot be read: {error}")
    return Delivery(
        Packet(record.id, record.topic, record.time, record.body, record.binary, record.context, headers), tag
    )


def letter_or_raw(letter_id: str, pipeline: str | None, record: bytes) -> DeadLetter:
    """One that cannot be read is shown as its raw bytes, so that it hides no others and can be dropped."""
    try:
        return unpack_letter(record)
    except (ValueError, RecursionError, FoopipesError) as error:
        failure = Failure(f"the stored dead letter cannot be read: {error}", "FormatError")
        now = clock.now()
        return DeadLetter(letter_id, pipeline, "failed", failure, Message(letter_id, "", Item(record), now), now)
