"""A circuit breaker for one origin: while that is down, its requests wait, and one at a time probes."""

import asyncio
import itertools
import logging
import math
from enum import Enum

from foopipes.api import Host, Outage, backoff, clock

log = logging.getLogger(__name__)

_FAILED_MESSAGES_UNTIL_DOWN = 3
_LONGEST_PROBE_PAUSE = 30.0

# A shorter run of failures is a blip, which is not worth an alert.
_ANNOUNCED_AFTER_SECONDS = 1.0
_FORGOTTEN_AFTER_SECONDS = 600.0
_THROTTLING_LOGGED_EVERY_SECONDS = 60.0

_arrivals = itertools.count()


class Symptom(Enum):
    """What one attempt says of the origin."""

    ANSWER = "it is up"
    NO_CONNECTION = "it is down"
    UNAVAILABLE = "it is down, unless it answers other requests"
    FAULT = "it is down if that happens to several messages"


class Waiter:
    """One request, through all its attempts."""

    def __init__(self, message: str) -> None:
        self.message = message
        self.arrival = next(_arrivals)
        self.probes = 0
        self.not_before = 0.0
        self.failed_at = math.inf
        self.saw_outage = False
        """Whether its last wait lasted long enough to be announced."""


class Breaker:
    def __init__(self, host: Host, service: str, origin: str) -> None:
        self._outages, self._service, self._origin = host.outages, service, origin
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[Waiter, asyncio.Future[None]] = {}
        self._failed_messages: set[str] = set()
        self._newest_answered_start = -math.inf
        self._down_since: float | None = None
        self._outage: Outage | None = None
        self._prober: Waiter | None = None
        self._failed_probes = 0
        self._next_probe = 0.0
        self._throttling_logged = -math.inf
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_down(self) -> bool:
        return self._down_since is not None

    def answers_others(self, waiter: Waiter) -> bool:
        """Whether a request that began after this one first failed has been answered."""
        return self._newest_answered_start > waiter.failed_at

    def wait_for_turn(self, waiter: Waiter) -> asyncio.Future[None]:
        """The future is done when the outage ends or this request is to probe. Call `leave` afterwards."""
        turn = self._waiting[waiter] = self._loop.create_future()
        self._schedule_probe(0)
        return turn

    def leave(self, waiter: Waiter) -> None:
        self._waiting.pop(waiter, None)
        if self._prober is waiter:
            self._prober = None
            self._schedule_probe(0)

    def answered(self, began: float) -> None:
        self._newest_answered_start = max(began, self._newest_answered_start)
        self._failed_messages.clear()
        if self.is_down:
            self._reset(is_up=True)

    def failed(self, waiter: Waiter, symptom: Symptom, reason: str) -> bool:
        """Says whether the failure is the origin's, so that the request waits and uses no retry."""
        now = self._loop.time()
        waiter.failed_at = min(now, waiter.failed_at)
        if not self.is_down:
            self._failed_messages.add(waiter.message)
            is_unavailable = symptom is Symptom.UNAVAILABLE and not self.answers_others(waiter)
            is_conclusive = symptom is Symptom.NO_CONNECTION or is_unavailable
            if not is_conclusive and len(self._failed_messages) < _FAILED_MESSAGES_UNTIL_DOWN:
                return False
            self._down_since, self._failed_probes, self._next_probe = now, 0, now
        elif self._prober is waiter:
            self._next_probe = now + min(backoff(self._failed_probes, first=0.25), _LONGEST_PROBE_PAUSE)
            self._failed_probes += 1
            self._announce(now, reason)
        return True

    def throttled(self, status: int | None) -> None:
        if (now := self._loop.time()) > self._throttling_logged + _THROTTLING_LOGGED_EVERY_SECONDS:
            self._throttling_logged = now
            log.warning("%s answers %s, a rate limit, so its requests are delayed", self._origin, status)

    def close(self) -> None:
        self._reset(is_up=False)

    def _announce(self, now: float, reason: str) -> None:
        assert self._down_since is not None
        if self._outage:
            self._outage.reason = reason
        elif (seconds := now - self._down_since) >= _ANNOUNCED_AFTER_SECONDS:
            self._outage = Outage(self._service, self._origin, reason, clock.now() - seconds, self._waiting.__len__)
            self._outages.begin(self._outage)

    def _reset(self, *, is_up: bool) -> None:
        if self._timer:
            self._timer.cancel()
        if self._outage:
            self._outages.end(self._outage, is_up=is_up)
        for waiter in sorted(self._waiting, key=lambda waiter: waiter.arrival):
            waiter.saw_outage = self._outage is not None
            if not (turn := self._waiting.pop(waiter)).done():
                turn.set_result(None)
        self._down_since = self._outage = self._prober = self._timer = None

    def _schedule_probe(self, earliest: float) -> None:
        if not self.is_down:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_at(max(earliest, self._next_probe, self._loop.time()), self._probe)

    def _probe(self) -> None:
        """Lets one waiting request through. They take turns, newest first, so one bad URL cannot prolong an outage."""
        self._timer = None
        if self._prober:
            return
        now, waiting = self._loop.time(), [waiter for waiter, turn in self._waiting.items() if not turn.done()]
        if not waiting:
            self._timer = self._loop.call_later(_FORGOTTEN_AFTER_SECONDS, self.close)
        elif due := [waiter for waiter in waiting if waiter.not_before <= now + 0.001]:
            self._prober = min(due, key=lambda waiter: (waiter.probes, -waiter.arrival))
            self._prober.probes += 1
            self._waiting.pop(self._prober).set_result(None)
        else:
            self._schedule_probe(min(waiter.not_before for waiter in waiting))
