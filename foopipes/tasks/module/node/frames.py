"""What the daemon and the worker say to each other, on a socket of their own. frames.cjs is the other half.

A frame is a head, a JSON text and raw bytes. The head routes it, so invalid content fails only its own call.
"""

import asyncio
import re
import secrets
import struct
from enum import IntEnum
from typing import Any, NamedTuple

from foopipes.api import LimitError, dump_json, limits

NUMBER_MARK = secrets.token_hex(12)
"""JavaScript's parser loses some numbers' digits, so they travel to it as text that starts with this."""

_HEAD = struct.Struct(">BIIII")
_SPELLED_OTHERWISE = re.compile(rb"\d(?:[\d.]{15}|\.\d*0(?!\d)|\.0{6}|[eE][-+]?\d+(?:[,\]}]|$))")
"""Finds each number that JavaScript would not write as it was, and some others."""
_SAFE_INTEGER = 2**53 - 1


class Kind(IntEnum):
    CALL = 0
    REQUEST = 1
    """From a module to its run."""
    ONE = 2
    """This and the next three answer a call or a request."""
    MANY = 3
    BYTES = 4
    ERROR = 5
    CANCEL = 6
    PING = 7


class Frame(NamedTuple):
    kind: int
    call: int
    request: int
    json: bytes
    raw: bytes


def pack(kind: Kind, call: int = 0, request: int = 0, value: Any = None, raw: bytes = b"") -> bytes:
    json = dump_json(value)
    if _SPELLED_OTHERWISE.search(json):
        json = dump_json(_marked(value))
    if len(json) > limits.MAX_BODY_BYTES:
        raise LimitError(f"the data for Node.js is larger than the limit of {limits.MAX_BODY_BYTES >> 20} MiB")
    return b"".join((_HEAD.pack(kind, call, request, len(json), len(raw)), json, raw))


async def read(reader: asyncio.StreamReader) -> Frame:
    kind, call, request, json_size, raw_size = _HEAD.unpack(await reader.readexactly(_HEAD.size))
    return Frame(kind, call, request, await reader.readexactly(json_size), await reader.readexactly(raw_size))


def _marked(value: Any) -> Any:
    if isinstance(value, float) or (type(value) is int and abs(value) > _SAFE_INTEGER):
        return NUMBER_MARK + dump_json(value).decode()
    if isinstance(value, dict):
        return {key: _marked(member) for key, member in value.items()}
    return [_marked(member) for member in value] if isinstance(value, list) else value
