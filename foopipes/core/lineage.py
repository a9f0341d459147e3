"""What a message takes along from the run that sent it, so that one order can be followed through all its runs."""

import re
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from msgspec import Struct

from foopipes.core.limits import MAX_CORRELATION_CHARACTERS

TRACEPARENT = "traceparent"

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-((?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(?:-.*)?")


class Lineage(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    trace_id: str
    parent_run: str | None = None
    keys: tuple[str, ...] = ()
    """The business keys that `correlate` gave."""
    span: str | None = None
    """The last two parts of a `traceparent`, if anyone is recording spans."""

    @staticmethod
    def from_headers(headers: Any) -> "Lineage | None":
        value = headers.get(TRACEPARENT) if isinstance(headers, dict) else None
        found = _TRACEPARENT.fullmatch(value.strip()) if isinstance(value, str) else None
        return Lineage(found[1], span=found[2]) if found else None


def joined(*keys: Iterable[str]) -> tuple[str, ...]:
    """Each once, and no more than a message can carry."""
    every = dict.fromkeys(key for some in keys for key in some)
    sizes = accumulate(len(key) + 3 for key in every)
    return tuple(key for key, size in zip(every, sizes, strict=True) if size <= MAX_CORRELATION_CHARACTERS)
