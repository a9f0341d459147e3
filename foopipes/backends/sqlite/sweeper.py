"""Doing something to rows when their time comes, with one timer for the earliest."""

import asyncio
import logging
import math
import sqlite3
from collections.abc import Callable
from functools import partial

from foopipes.api import clock
from foopipes.backends.sqlite.database import Lane
from foopipes.backends.sqlite.transaction import Effect, one_page

log = logging.getLogger(__name__)

PURGE_DELAY_SECONDS = 60
"""Reads leave out what has expired, so it can wait to be deleted together with what expires next."""

_RETRY_SECONDS = 60

Sweep = Callable[[sqlite3.Connection, float], float | None]
"""Handles a page of the rows that are due at the given time, and says when the next one is."""


class Sweeper:
    longest_sleep = 1.0
    """Timers stand still while the machine sleeps, and ignore a clock that is set. So the clock is read this often."""

    def __init__(self, lane: Lane, sweep: Sweep, swept: Callable[[], None] | None = None) -> None:
        self._lane = lane
        self._sweep = sweep
        self._swept = swept
        self._due = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._start()

    def expect(self, due: float) -> None:
        """Call it once a row that is due then has been committed."""
        if due < self._due:
            self._cancel_timer()
            self._due = due
            self._sleep()

    def close(self) -> None:
        self._cancel_timer()
        self._due = -math.inf

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _sleep(self) -> None:
        seconds = min(max(0, self._due - clock.now()), self.longest_sleep)
        self._timer = asyncio.get_running_loop().call_later(seconds, self._wake)

    def _wake(self) -> None:
        if self._due > clock.now():
            self._sleep()
        else:
            self._start()

    def _start(self) -> None:
        self._due, now = math.inf, clock.now()
        sweeping = self._lane.run(lambda connection: self._sweep(connection, now), Effect.TIDIES, self._swept)
        sweeping.add_done_callback(self._plan_next)

    def _plan_next(self, sweeping: asyncio.Future[float | None]) -> None:
        if sweeping.cancelled():
            return
        if error := sweeping.exception():
            log.debug("rows that are due must wait: %s", error)
            self.expect(clock.now() + _RETRY_SECONDS)
        elif (due := sweeping.result()) is not None:
            self.expect(due)


class Purger(Sweeper):
    """Deletes documents some time after their `expires`."""

    longest_sleep = math.inf

    def __init__(self, lane: Lane) -> None:
        super().__init__(lane, _purge)

    def expecting(self, ttl: float | None) -> Callable[[], None] | None:
        """What to call once a row with this time to live is committed."""
        return None if ttl is None else partial(self.expect, clock.now() + ttl + PURGE_DELAY_SECONDS)


def _purge(connection: sqlite3.Connection, now: float) -> float | None:
    page = one_page(connection.execute("SELECT position, length(body) FROM documents WHERE expires <= ?", (now,)))
    connection.execute(f"DELETE FROM documents WHERE position IN ({page})")
    first = "SELECT min(expires) FROM documents WHERE expires IS NOT NULL"
    earliest: float | None = connection.execute(first).fetchone()[0]
    return earliest if earliest is None or earliest <= now else earliest + PURGE_DELAY_SECONDS
