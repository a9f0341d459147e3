"""Ticks each pipeline at its own pace while this replica holds the lease, and remembers how far each has come."""

import asyncio
import logging
import math
from typing import Any

from msgspec import Struct

from foopipes.api import FoopipesError, Item, Lease, Outlet, UnavailableError, backoff, clock, is_set_within
from foopipes.connectors.scheduler.timetable import Timetable

log = logging.getLogger(__name__)

_FORMAT_VERSION = 1
# The clock is read at least this often, since timers miss a suspended machine and a clock that is set.
_LONGEST_SLEEP_SECONDS = 30.0


class _Progress(Struct):
    last: float | None
    """The last finished tick, or when the schedule began. With None, a tick is due at once."""
    run: asyncio.Task[None] | None = None
    refusals: int = 0


class Ticker:
    def __init__(self, name: str, timetable: Timetable, outlet: Outlet, *, catch_up: bool) -> None:
        self._name = name
        self._timetable = timetable
        self._outlet = outlet
        self._catch_up = catch_up
        self._pipelines: dict[str, _Progress] = {}
        self._tasks = asyncio.TaskGroup()
        self._woken = asyncio.Event()
        self._holding = False
        self._horizon = clock.now() if outlet.once else math.inf
        """Ticks after this do not fire."""

    async def serve(self) -> None:
        try:
            async with self._tasks:
                contending = self._tasks.create_task(self._contend())
                stopping = self._tasks.create_task(self._pass_on_stop(contending))
                contending.add_done_callback(lambda _: stopping.cancel())
        except* FoopipesError as errors:
            raise errors.exceptions[0] from None

    async def _pass_on_stop(self, contending: asyncio.Task[None]) -> None:
        await self._outlet.stopping.wait()
        self._woken.set()
        if not self._holding:
            contending.cancel()

    async def _contend(self) -> None:
        while not self._outlet.stopping.is_set():
            async with self._outlet.lease() as lease:
                if lease is None:
                    return
                self._holding = True
                self._restore_progress(lease.value)
                ticking = self._tasks.create_task(self._tick(lease))
                lost = self._tasks.create_task(lease.lost())
                done, _ = await asyncio.wait([ticking, lost], return_when=asyncio.FIRST_COMPLETED)
                ticking.cancel()
                lost.cancel()
            self._holding = False
            if ticking in done:
                return
            log.warning("scheduler %s lost its lease, and does not tick until it has it again", self._name)

    def _restore_progress(self, stored: Any) -> None:
        if stored is None:
            return
        if stored["v"] > _FORMAT_VERSION:
            raise FoopipesError(f"the last tick of the scheduler {self._name} was saved by a newer Foopipes")
        now = self._now()
        for pipeline, last in stored["last"].items():
            if stored["schedule"] != self._timetable.description:
                last = self._timetable.begin(last, now)
            elif last is not None and not self._catch_up:
                last = self._timetable.resume(last, now)
            # A run that ended here after the lease was lost is not in the stored value.
            progress = self._pipelines.setdefault(pipeline, _Progress(last))
            progress.last = _newest(progress.last, last)

    async def _tick(self, lease: Lease) -> None:
        saved = lease.value
        while True:
            self._woken.clear()
            self._update_pipelines()
            last = {pipeline: progress.last for pipeline, progress in self._pipelines.items()}
            value = {"v": _FORMAT_VERSION, "schedule": self._timetable.description, "last": last}
            if value != saved:
                await lease.save(value)
                saved = value
                continue
            stopping = self._outlet.stopping.is_set()
            sleep = _LONGEST_SLEEP_SECONDS if stopping else self._start_due_runs()
            if (stopping or self._outlet.once) and not any(progress.run for progress in self._pipelines.values()):
                return
            timer = asyncio.get_running_loop().call_later(sleep, self._woken.set)
            await self._woken.wait()
            timer.cancel()

    def _update_pipelines(self) -> None:
        """A pipeline that is new, or renamed, joins in at the scheduler's next tick."""
        known = self._pipelines
        last = _newest(*(progress.last for progress in known.values()))
        if last is None:
            last = self._timetable.begin(None, self._now())
        if pipelines := self._outlet.pipelines:
            self._pipelines = {pipeline: known.get(pipeline) or _Progress(last) for pipeline in pipelines}

    def _start_due_runs(self) -> float:
        """Returns how long to sleep until the next one is due."""
        now, sleep = self._now(), _LONGEST_SLEEP_SECONDS
        for pipeline in self._outlet.pipelines:
            progress = self._pipelines[pipeline]
            if progress.run:
                continue
            if progress.last is not None and progress.last - now > self._timetable.longest_step_back:
                progress.last = now
                self._woken.set()
            due = now if progress.last is None else self._timetable.after(progress.last)
            if due <= now:
                time = due if self._catch_up else self._timetable.latest(due, now)
                progress.run = self._tasks.create_task(self._run(pipeline, progress, time))
            elif due <= self._horizon:
                sleep = min(sleep, due - now)
        return sleep

    async def _run(self, pipeline: str, progress: _Progress, time: float) -> None:
        try:
            await self._outlet.call(pipeline, Item({"time": clock.iso(time)}), event=clock.iso(time))
        except UnavailableError:
            await is_set_within(self._outlet.stopping, backoff(progress.refusals, first=0.05, longest=2))
            progress.refusals += 1
        else:
            progress.last, progress.refusals = _newest(progress.last, time), 0
        progress.run = None
        self._woken.set()

    def _now(self) -> float:
        return min(clock.now(), self._horizon)


def _newest(*times: float | None) -> float | None:
    return max((time for time in times if time is not None), default=None)
