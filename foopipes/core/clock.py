"""The time of day. Code waits with asyncio and reads the time here, so that a config test can replace both."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

now: Callable[[], float] = time.time
"""Seconds since the epoch. Call it as `clock.now()`, since it may be replaced."""


def iso(seconds: float) -> str:
    """ISO 8601 in UTC, to the millisecond."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@contextmanager
def replaced(source: Callable[[], float]) -> Iterator[None]:
    global now
    previous, now = now, source
    try:
        yield
    finally:
        now = previous
