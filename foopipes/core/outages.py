"""The outside servers that are down now. Their work waits, and the daemon stays ready."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from foopipes.core import clock

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Outage:
    service: str
    origin: str
    reason: str
    since: float
    waiting: Callable[[], int] = field(repr=False)
    """How many requests wait for its end."""

    def to_json(self) -> dict[str, str]:
        return {"service": self.service, "origin": self.origin, "reason": self.reason, "since": clock.iso(self.since)}


class Outages:
    def __init__(self) -> None:
        self.on_change: Callable[[Outage, bool], None] = lambda outage, is_down: None
        self._current: list[Outage] = []
        self._seconds = self._since = 0.0

    def __iter__(self) -> Iterator[Outage]:
        return iter(self._current)

    @property
    def seconds(self) -> float:
        """For how long, in all, anything has been down."""
        return self._seconds + (clock.now() - self._since if self._current else 0)

    def begin(self, outage: Outage) -> None:
        self._seconds, self._since = self.seconds, clock.now()
        self._current.append(outage)
        log.warning("%s is down, and its work waits: %s", outage.origin, outage.reason)
        self.on_change(outage, True)

    def end(self, outage: Outage, *, is_up: bool) -> None:
        """`is_up` is false when the outage ends only because nothing asks for that server any more."""
        self._seconds, self._since = self.seconds, clock.now()
        self._current.remove(outage)
        if is_up:
            log.info("%s is up again after %.0f s", outage.origin, clock.now() - outage.since)
            self.on_change(outage, False)
