"""`debounce` and `orderBy`: which of a pipeline's jobs may run next."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from itertools import filterfalse

from foopipes.core import clock
from foopipes.runtime.job import Job

# A backlog arrives in several batches, and all of it is one burst however old it is.
_SHORTEST_PAUSE = 1.0


class Lanes:
    """Jobs with the same `lane` go one at a time."""

    def __init__(self) -> None:
        self._behind: dict[bytes | None, deque[Job]] = {}
        self.waiting = 0

    def enter(self, job: Job) -> bool:
        """Adds the job to its lane, and says whether it may start now."""
        if job.lane not in self._behind:
            self._behind[job.lane] = deque()
            return True
        self._behind[job.lane].append(job)
        self.waiting += 1
        return False

    def leave(self, job: Job) -> Job | None:
        """The job whose turn it is next."""
        if behind := self._behind[job.lane]:
            self.waiting -= 1
            return behind.popleft()
        del self._behind[job.lane]
        return None

    def withdraw(self, is_lost: Callable[[Job], bool]) -> list[Job]:
        """Removes and gives the waiting jobs that `is_lost` picks. A job whose turn has come stays."""
        withdrawn = [job for jobs in self._behind.values() for job in jobs if is_lost(job)]
        self._behind = {lane: deque(filterfalse(is_lost, jobs)) for lane, jobs in self._behind.items()}
        self.waiting -= len(withdrawn)
        return withdrawn

    def clear(self) -> Iterator[Job]:
        behind, self._behind, self.waiting = self._behind, {}, 0
        return (job for jobs in behind.values() for job in jobs)


class Bursts:
    """Holds the last job of each lane, unacknowledged, so a restart brings it back."""

    def __init__(self, on_pause: Callable[[Job], None]) -> None:
        self._on_pause = on_pause
        self._last: dict[bytes | None, tuple[Job, asyncio.TimerHandle]] = {}

    def __len__(self) -> int:
        return len(self._last)

    def add(self, job: Job, pause: float) -> Job | None:
        """Gives the job that this one replaces."""
        replaced, timer = self._last.get(job.lane, (None, None))
        if timer:
            timer.cancel()
        delay = min(pause, max(job.message.time + pause - clock.now(), _SHORTEST_PAUSE))
        self._last[job.lane] = job, asyncio.get_running_loop().call_later(delay, self._paused, job.lane)
        return replaced

    def withdraw(self, is_lost: Callable[[Job], bool] | None = None) -> Iterator[Job]:
        """Removes and gives the jobs that `is_lost` picks or, without it, all of them."""
        for job, timer in list(self._last.values()):
            if is_lost is None or is_lost(job):
                del self._last[job.lane]
                timer.cancel()
                yield job

    def _paused(self, lane: bytes | None) -> None:
        self._on_pause(self._last.pop(lane)[0])
