"""A message's AMQP properties, with headers as JSON values.

aio-pika's codec would round every float to 32 bits and cut long names short when writing. When reading it would
end the connection over a timestamp in nanoseconds or a binary id, again at each redelivery.
"""

import base64
import math
import struct
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from foopipes.api import LimitError, clock, limits

_CONTENT_TYPE, _ENCODING, _HEADERS, _MODE, _PRIORITY, _CORRELATION, _REPLY_TO, _EXPIRATION, _ID, _TIMESTAMP = (
    1 << bit for bit in range(15, 5, -1)
)
_PERSISTENT = b"\2"
_LAST_SECOND = 253_402_300_799  # of the year 9999

_SHORT, _SIZE, _LONG, _UNSIGNED = map(struct.Struct, (">H", ">I", ">q", ">Q"))
_DOUBLE, _SINGLE, _DECIMAL = map(struct.Struct, (">d", ">f", ">Bi"))
_WHOLE = {
    ord(kind): struct.Struct(f">{code}") for kind, code in zip("tbBsuIilL", "?bBhHiIqQ", strict=True)
}  # RabbitMQ's letters, which differ from the AMQP standard's


class Properties(Struct):
    content_type: str = ""
    content_encoding: str = ""
    headers: dict[str, Any] = {}
    correlation_id: str = ""
    message_id: str = ""
    timestamp: int = 0


def short_text(text: str) -> bytes:
    encoded = text.encode()
    if len(encoded) > 255:
        raise LimitError(f"the name {text[:40]!r}... is longer than AMQP's limit of 255 bytes")
    return bytes((len(encoded),)) + encoded


def read_short_text(data: bytes, at: int) -> tuple[str, int]:
    """The text, and where it ends."""
    end = at + 1 + data[at]
    return data[at + 1 : end].decode(errors="backslashreplace"), end


def write_properties(properties: Properties) -> bytes:
    """Of a persistent message."""
    flags = _HEADERS | _MODE
    content_type = encoding = correlation_id = message_id = timestamp = b""
    if properties.content_type:
        flags, content_type = flags | _CONTENT_TYPE, short_text(properties.content_type)
    if properties.content_encoding:
        flags, encoding = flags | _ENCODING, short_text(properties.content_encoding)
    if properties.correlation_id:
        flags, correlation_id = flags | _CORRELATION, short_text(properties.correlation_id)
    if properties.message_id:
        flags, message_id = flags | _ID, short_text(properties.message_id)
    if properties.timestamp:
        flags, timestamp = flags | _TIMESTAMP, _UNSIGNED.pack(properties.timestamp)
    headers = write_table(properties.headers)
    return b"".join(
        (_SHORT.pack(flags), content_type, encoding, headers, _PERSISTENT, correlation_id, message_id, timestamp)
    )


def read_properties(data: bytes) -> Properties:
    """Raises `LimitError` for headers that are nested too deeply."""
    found = Properties()
    flags, at = data[0] << 8 | data[1], 2
    if flags & _CONTENT_TYPE:
        found.content_type, at = read_short_text(data, at)
    if flags & _ENCODING:
        found.content_encoding, at = read_short_text(data, at)
    if flags & _HEADERS:
        found.headers, at = _read_table(data, at, 1)
    at += (flags & (_MODE | _PRIORITY)).bit_count()
    if flags & _CORRELATION:
        found.correlation_id, at = read_short_text(data, at)
    if flags & _REPLY_TO:
        at += 1 + data[at]
    if flags & _EXPIRATION:
        at += 1 + data[at]
    if flags & _ID:
        found.message_id, at = read_short_text(data, at)
    if flags & _TIMESTAMP:
        [found.timestamp] = _UNSIGNED.unpack_from(data, at)
    return found


def write_table(table: Mapping[str, Any]) -> bytes:
    return _sized(b"".join([short_text(name) + _write_value(value) for name, value in table.items()]))


def _sized(data: bytes) -> bytes:
    return _SIZE.pack(len(data)) + data


def _write_value(value: Any) -> bytes:
    match value:
        case float():
            return b"d" + _DOUBLE.pack(value)
        case bool():
            return b"t\1" if value else b"t\0"
        case int() if -(2**63) <= value < 2**63:
            return b"l" + _LONG.pack(value)
        case None:
            return b"V"
        case Mapping():
            return b"F" + write_table(value)
        case list() | tuple():
            return b"A" + _sized(b"".join(map(_write_value, value)))
    return b"S" + _sized(str(value).encode())


def _span(data: bytes, at: int) -> tuple[int, int]:
    return at + 4, at + 4 + _SIZE.unpack_from(data, at)[0]


def _read_table(data: bytes, at: int, depth: int) -> tuple[dict[str, Any], int]:
    table = {}
    at, end = _span(data, at)
    while at < end:
        name, at = read_short_text(data, at)
        table[name], at = _read_value(data, at, depth)
    return table, end


def _read_value(data: bytes, at: int, depth: int) -> tuple[Any, int]:
    if depth > limits.MAX_DEPTH:
        raise LimitError(f"the message's headers are nested deeper than the limit of {limits.MAX_DEPTH} levels")
    kind, at = data[at], at + 1
    if whole := _WHOLE.get(kind):
        return whole.unpack_from(data, at)[0], at + whole.size
    match chr(kind):
        case "S" | "x":
            at, end = _span(data, at)
            return _text_or_base64(data[at:end]), end
        case "d":
            return _finite(_DOUBLE.unpack_from(data, at)[0]), at + 8
        case "f":
            return _finite(_shortest(_SINGLE.unpack_from(data, at)[0])), at + 4
        case "D":
            places, digits = _DECIMAL.unpack_from(data, at)
            return digits / 10**places, at + 5
        case "T":
            [seconds] = _UNSIGNED.unpack_from(data, at)
            return clock.iso(seconds) if seconds <= _LAST_SECOND else seconds, at + 8
        case "F":
            return _read_table(data, at, depth + 1)
        case "A":
            values = []
            at, end = _span(data, at)
            while at < end:
                value, at = _read_value(data, at, depth + 1)
                values.append(value)
            return values, end
    return None, at


def _text_or_base64(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return base64.b64encode(data).decode()


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _shortest(single: float) -> float:
    """The 0.1 that its sender wrote, rather than 0.10000000149."""
    short = float(f"{single:.7g}")
    return short if _SINGLE.pack(short) == _SINGLE.pack(single) else single
