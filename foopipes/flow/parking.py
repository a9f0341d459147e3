"""A run that has only its writes to wait for needs no task, which would cost more than all of a short run's steps."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from time import perf_counter
from typing import Any

from msgspec import Struct

from foopipes.core import clock
from foopipes.core.record import SECONDS
from foopipes.flow.in_flight import Writes
from foopipes.flow.run import Run
from foopipes.flow.step import CompiledStep


class ParkedRun(Struct, eq=False):
    """Stands in for the run's task. If a write fails or the run is cancelled, the run gets a real one."""

    run: Run
    writes: Writes[CompiledStep]
    on_landed: Callable[[Run], None]
    """Called once every write is durable, unless `on_unparked` was."""
    on_unparked: Callable[["ParkedRun"], None]
    """Must start a task that calls `hand_over`."""
    context: Context
    """For its callbacks, which would otherwise each keep a copy of the current one."""
    _is_parked: bool = True
    _task: asyncio.Task[Any] | None = None
    _cancellations: int = 0
    _waiting_since: float = 0

    def follow_writes(self, landed: asyncio.Future[None] | None = None) -> None:
        """Counts the writes that have landed, in order. At one that has not, it becomes that write's callback."""
        if not self._is_parked:
            return
        run, entries = self.run, self.writes.entries
        while entries:
            write, item, step, _ = entries[0]
            if write is landed:
                run.counts[step.counters + SECONDS] += perf_counter() - self._waiting_since
            elif not write.done():
                run.record.waiting[0], self._waiting_since = (step.info, clock.now()), perf_counter()
                write.add_done_callback(self.follow_writes, context=self.context)
                return
            if write.cancelled() or write.exception():
                self._unpark()
                return
            del entries[0]
            step.count_output(item, run)
        self._is_parked = False
        run.record.waiting.clear()
        self.on_landed(run)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        else:  # a task that is cancelled before it starts would never clean up
            self._cancellations += 1
            if self.writes.entries:
                self.writes.entries[0][0].cancel()  # at once, or it could still leave with the next batch
            self._unpark()

    def done(self) -> bool:
        return bool(self._task and self._task.done())

    async def hand_over(self) -> None:
        """Makes the current task the run's own. If the run was cancelled while it had none, that is raised here."""
        self._task = task = asyncio.current_task()
        assert task
        self.run.record.waiting.clear()
        if self._cancellations:
            _, item, step, _ = self.writes.entries[0]
            step.note_interruption(item, self.run)
            for _ in range(self._cancellations):
                task.cancel()
            await asyncio.sleep(0)

    def _unpark(self) -> None:
        if self._is_parked:
            self._is_parked = False
            self.on_unparked(self)
