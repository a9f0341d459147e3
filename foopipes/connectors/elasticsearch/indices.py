"""Which index an address stands for, and the form that a value has in it."""

import hashlib
import math
import re
from functools import lru_cache
from typing import Any

from foopipes.api import LimitError, TaskError, clock, dump_json, parse_json

STATE = "foopipes-state"
DEDUPE = "foopipes-dedupe"
OWN_INDICES: dict[str, dict[str, Any]] = {
    STATE: {"enabled": False},
    "foopipes-gather": {"enabled": False},
    "foopipes-watched": {"enabled": False},
    "foopipes-watched-successes": {"enabled": False},
    DEDUPE: {"dynamic": False, "properties": {"expires": {"type": "long"}}},
}
"""The indices that hold any value under any key, with their mappings."""

_FORMAT_VERSION = 1
_MOST_NAME_BYTES = 255
_MOST_ID_BYTES = 512
_DIGEST = "key-sha256:"
_FORBIDDEN_IN_NAME = re.compile(r'[\\/*?"<>|,#: \x00-\x1f]|^[-_+]|^\.\.?$')
_KINDS = {bytes: "bytes", str: "text", list: "a list", bool: "a boolean", type(None): "null"}


@lru_cache(maxsize=1024)
def index_name(index: str, data_type: str) -> str:
    """Raises `TaskError` for a name that the server would refuse, or would read as several indices."""
    name = "-".join(part for part in (index, data_type) if part).lower() or STATE
    if len(name.encode()) > _MOST_NAME_BYTES:
        raise LimitError(f"the index name {name[:40]!r}... is longer than the limit of {_MOST_NAME_BYTES} bytes")
    if forbidden := _FORBIDDEN_IN_NAME.search(name):
        place = "hold" if forbidden.start() else "start with"
        raise TaskError(f"{name!r} is not a valid index name: one cannot {place} {forbidden[0]!r}")
    return name


def document_id(index: str, key: str) -> str:
    """Checked here, since the server refuses a whole bulk request for one bad id."""
    encoded = key.encode()
    fits = 0 < len(encoded) <= _MOST_ID_BYTES
    if index in OWN_INDICES and (not fits or key.startswith(_DIGEST)):
        return _DIGEST + hashlib.sha256(encoded).hexdigest()
    if not fits:
        raise LimitError(f"the key {key[:40]!r} has {len(encoded):,} bytes, and an _id has 1 to {_MOST_ID_BYTES}")
    return key


def pack(index: str, key: str, data: Any, ttl: float | None) -> bytes:
    if index not in OWN_INDICES:
        if not isinstance(data, dict):
            kind = _KINDS.get(type(data), "a number")
            raise TaskError(f"a document in the index {index!r} must be a JSON object, and the data is {kind}")
        return dump_json(data)
    if isinstance(data, bytes):
        raise TaskError("Elasticsearch stores JSON, and the data is bytes")
    # As text, the value escapes the server's limits on numbers and field names.
    entry = {"v": _FORMAT_VERSION, "key": key, "json": dump_json(data).decode()}
    if ttl is not None:
        entry["expires"] = math.ceil(clock.now() + ttl)
    return dump_json(entry)


def unpack(index: str, source: bytes) -> Any:
    document = parse_json(source)
    if index not in OWN_INDICES:
        return document
    if document.get("v") != _FORMAT_VERSION:
        raise TaskError(f"this entry of {index!r} has format {document.get('v')}; Foopipes reads {_FORMAT_VERSION}")
    return parse_json(document["json"])
