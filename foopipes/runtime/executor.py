"""Takes one pipeline's jobs through their runs: in the caller's task, or parked if only writes are left."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import cast

from foopipes.core.logs import current_run
from foopipes.flow.parking import ParkedRun
from foopipes.flow.pipeline import CompiledPipeline
from foopipes.flow.run import Run, RunTask
from foopipes.flow.write_order import WriteOrder
from foopipes.runtime.environment import Environment
from foopipes.runtime.job import Job
from foopipes.runtime.settle import announce_start, complete, open_run, run_and_settle

log = logging.getLogger(__name__)


class Executor:
    def __init__(
        self,
        environment: Environment,
        running: dict[Job, RunTask],
        on_ended: Callable[[Job, bool], None],
        wake: Callable[[], None],
    ) -> None:
        """`on_ended` is told whether the job was settled. `wake` is called when parked runs have made room."""
        self._environment = environment
        self._running = running
        self._on_ended = on_ended
        self._wake = wake
        self._is_wake_due = False
        self._parking = self._after_landing, self._unpark, Context()
        self._order = WriteOrder(environment.host.data.path)

    def start(self, pipeline: CompiledPipeline, job: Job) -> Awaitable[None] | None:
        """Takes a routine job as far as it goes without waiting.

        Gives None if the run is over or parked. Otherwise, what it gives must be passed to `finish` as `rest`.
        """
        try:
            run = open_run(self._environment, pipeline, self._order, job)
            run.task = self._running[job]
            rest = pipeline.head(announce_start(self._environment, pipeline, job, run), run)
        except BaseException as raised:
            return _raise(raised)
        if rest or not run.pending.has_only_writes:
            return rest or _nothing()
        if (writes := run.pending.writes) is None:
            self._complete(run)
        else:
            self._running[job] = run.task = parked = ParkedRun(run, writes, *self._parking)
            job.free_message()
            parked.follow_writes()
        return None

    async def finish(
        self, pipeline: CompiledPipeline, job: Job, rest: Awaitable[None] | None, turn: Awaitable[None] | None = None
    ) -> None:
        """Runs the job to its end in the current task: all of it, if there is no `rest`. `turn` is the quarantine's."""
        environment, settled = self._environment, False
        try:
            if turn is not None:
                await turn
            run = job.run or open_run(environment, pipeline, self._order, job)
            await run_and_settle(environment, pipeline, job, run, rest)
            settled = True
        except Exception:  # an observer's, once the message is settled
            log.exception("Foopipes itself failed after a run of %r", pipeline.id)
            settled = True
        finally:
            self._on_ended(job, settled)

    def _complete(self, run: Run) -> None:
        job = run.shared.job
        try:
            complete(self._environment, job, run)
        except Exception:
            log.exception("Foopipes itself failed after a run of %r", run.pipeline.id)
        self._on_ended(job, True)

    def _after_landing(self, run: Run) -> None:
        """Writes land in batches, and one wake serves a whole batch."""
        self._complete(run)
        if not self._is_wake_due:
            self._is_wake_due = True
            asyncio.get_running_loop().call_soon(self._wake_once)

    def _wake_once(self) -> None:
        self._is_wake_due = False
        self._wake()

    def _unpark(self, parked: ParkedRun) -> None:
        async def go_on(run: Run) -> None:
            current_run.set(run.record)
            try:
                await self.finish(cast(CompiledPipeline, run.pipeline), run.shared.job, parked.hand_over())
            finally:
                self._wake()

        self._environment.supervisor.spawn(go_on(parked.run))


async def _raise(error: BaseException) -> None:
    raise error


async def _nothing() -> None:
    pass
