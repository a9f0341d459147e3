"""The frames, methods and reply codes of AMQP 0-9-1 that the stream uses."""

import struct
from typing import Any

from foopipes.api import OutageError
from foopipes.backends.rabbitmq.properties import short_text, write_table

METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
FRAME = struct.Struct(">BHI")
END = b"\xce"
CONNECTION_FORCED, FORBIDDEN, NOT_FOUND, PRECONDITION_FAILED, RESOURCE_ERROR = 320, 403, 404, 406, 506
ANSWER_SECONDS = 30
NO_ANSWER = f"it gave no answer in {ANSWER_SECONDS} s; a queue may have no leader"


class Method:
    """Each is its class's number and its own, in four bytes. The answer to a request has the next number."""

    START, TUNE, OPEN, CLOSE, BLOCKED, UNBLOCKED = (10 << 16 | n for n in (10, 30, 40, 50, 60, 61))
    OPEN_CHANNEL, CLOSE_CHANNEL = (20 << 16 | n for n in (10, 40))
    DECLARE_EXCHANGE = 40 << 16 | 10
    DECLARE_QUEUE, BIND, PURGE, DELETE_QUEUE, UNBIND = (50 << 16 | n for n in (10, 20, 30, 40, 50))
    QOS, CONSUME, CANCEL, PUBLISH, RETURN, DELIVER = (60 << 16 | n for n in (10, 20, 30, 40, 50, 60))
    GET, GET_OK, GET_EMPTY, ACK, REJECT, NACK = (60 << 16 | n for n in (70, 71, 72, 80, 90, 120))
    SELECT_CONFIRMS = 85 << 16 | 10


class BrokerError(OutageError):
    """The broker refused, with an AMQP reply code. With no code, the connection or a lock is gone."""

    def __init__(self, reason: str, code: int | None = None) -> None:
        super().__init__(reason)
        self.code = code


Field = str | bytes | dict[str, Any]
"""A short string, bytes as they are, or a table."""

RESERVED = b"\0\0"
"""The first field of most requests."""
NORMAL_CLOSE = (200).to_bytes(2) + bytes(5)


def method_frame(channel: int, method: int, *fields: Field) -> bytes:
    payload = method.to_bytes(4) + b"".join(map(_encode, fields))
    return FRAME.pack(METHOD, channel, len(payload)) + payload + END


def _encode(field: Field) -> bytes:
    return field if isinstance(field, bytes) else short_text(field) if isinstance(field, str) else write_table(field)
