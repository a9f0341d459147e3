"""Packets to and from records that any client can read and write. The headers are a stored format."""

import zlib
from collections.abc import Hashable
from typing import Any

from foopipes.core import clock
from foopipes.core.broker import KEY_HEADER, Delivery, Foreign, Packet
from foopipes.core.errors import LimitError, TaskError
from foopipes.core.json import encode_json
from foopipes.streams.client import Record

CONTENT_TYPE = "content-type"
JSON, BINARY = "application/json", "application/octet-stream"
STAMP = "x-foopipes"
"""The format's version, the body's CRC-32, `json` or `binary`, the time and the id."""
CONTEXT = "x-foopipes-context"

_VERSION = "1"
_MOST_HEADER_BYTES = 60 * 1024  # MQTT and NATS stop at 64 KiB


def to_record(packet: Packet) -> Record:
    """Raises `TaskError` if it cannot be sent."""
    kind = "binary" if packet.binary else "json"
    stamp = f"{_VERSION} {zlib.crc32(packet.body)} {kind} {packet.time:.6f} {packet.id}"
    headers = {CONTENT_TYPE: BINARY if packet.binary else JSON, STAMP: stamp}
    if packet.headers or packet.context:
        for name, value in (packet.headers or {}).items():
            if name.lower().startswith(STAMP):
                raise TaskError(f"the header {name!r} cannot be set: names that start with {STAMP} are Foopipes' own")
            text = value if isinstance(value, str) else encode_json(value).decode()
            headers[CONTENT_TYPE if name.lower() == CONTENT_TYPE else name] = text
        key = headers.pop(KEY_HEADER, None)
        if packet.context:
            headers[CONTEXT] = packet.context.decode()
        if len("".join([*headers, *headers.values()]).encode()) > _MOST_HEADER_BYTES:
            raise LimitError(f"the headers and metadata are larger than the limit of {_MOST_HEADER_BYTES // 1024} KiB")
        if key is not None:  # it does not count towards the limit, since Kafka sends it apart from the headers
            headers[KEY_HEADER] = key
    return Record(stamp, packet.topic, packet.body, headers)


def to_delivery(record: Record, tag: Any, partition: Hashable) -> Delivery:
    """Never fails. The record's headers are changed and reused, to save a copy."""
    headers, body = record.headers, b"null" if record.body is None else record.body
    stamp, context = headers.pop(STAMP, ""), headers.pop(CONTEXT, None)
    match stamp.split(" ", 4):
        # Another client may pass our headers on with a body of its own.
        case [version, crc, kind, time, id_] if version == _VERSION and crc == str(zlib.crc32(body)) and _is_time(time):
            if headers.get(CONTENT_TYPE) in (JSON, BINARY):
                del headers[CONTENT_TYPE]
            stored = context.encode() if context else None
            packet = Packet(id_, record.topic, float(time), body, kind == "binary", stored, headers or None)
            return Delivery(packet, tag, None, record.problem, partition)
    lowered = {name.lower(): value for name, value in headers.items()}
    content_type = JSON if record.body is None else lowered.get(CONTENT_TYPE) or lowered.get("contenttype", "")
    foreign = Foreign(content_type, lowered.get("content-encoding", ""), record.senders_id)
    stored = context.encode() if context and not stamp else None
    packet = Packet(record.id, record.topic, clock.now(), body, True, stored, headers or None)
    return Delivery(packet, tag, foreign, record.problem, partition)


def as_shown(raw: bytes | None) -> str:
    """A key or a header. Bytes that are not UTF-8 become escapes, so that different ones stay different."""
    return raw.decode(errors="backslashreplace") if raw else ""


def _is_time(text: str) -> bool:
    return text.isascii() and text.replace(".", "", 1).isdecimal() and len(text) < 20
