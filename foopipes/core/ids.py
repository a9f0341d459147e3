"""Identifiers for messages, runs, items and dead letters."""

import hashlib
import itertools
import json
import os
from typing import Any

from foopipes.core.json import encode_canonical
from foopipes.core.numbers import Exact, canonical, exact_numbers

_process = os.urandom(10).hex()
# It starts at random, so that the ends of ids differ between processes too.
_counter = itertools.count(16**11 + int.from_bytes(os.urandom(5)))


def new_id() -> str:
    """32 hex digits that no other process makes; far cheaper than a random UUID."""
    return _process + hex(next(_counter))[2:]


def stable_id(*parts: object) -> str:
    """32 hex digits that depend on nothing but `parts`, which are text, numbers or tuples of those."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def digest(data: Any) -> str:
    """32 hex digits for a JSON value or bytes. The order of an object's fields makes no difference."""
    return hashlib.blake2b(data if type(data) is bytes else encode_canonical(data), digest_size=16).hexdigest()


def content_digest(data: Any) -> str:
    """As `digest`, in the form of the keys that `dedupe` has stored."""
    if type(data) is bytes:
        content = data
    elif any(type(canonical(number)) is Exact for number in exact_numbers(data)):
        content = encode_canonical(data)
    else:
        content = json.dumps(data, sort_keys=True, separators=(",", ":")).encode()
    return hashlib.sha256(content).hexdigest()
