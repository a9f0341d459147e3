"""One step, compiled to a stage. A synchronous task with no options calls the next stage with no `await` between."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from time import perf_counter
from typing import Any

from foopipes.binding.python import compile_condition
from foopipes.config.definitions import Step, StepOptions
from foopipes.core import clock
from foopipes.core.item import Item
from foopipes.core.loop_share import loop_share
from foopipes.core.message import StepRef
from foopipes.core.record import COUNTERS, FAILED, IN, OUT, SECONDS, SKIPPED, StepInfo
from foopipes.core.retry import retry_delay
from foopipes.core.task import Tap, Task
from foopipes.flow.attempt import Attempt, RoutingAttempt
from foopipes.flow.failure import StepFailure, Unread, forget_frames
from foopipes.flow.in_flight import Tasks, Writes
from foopipes.flow.run import Run, Stage
from foopipes.flow.write_order import Turn

log = logging.getLogger(__name__)

_ROUTING_OPTIONS = frozenset({"publish", "keep_result", "into", "parallel"})

StandIn = Callable[[Task], Task]
"""Gives what runs in place of a task, once its arguments are bound."""


def end(_item: Item, _run: Run) -> None:
    """The stage after the last step."""


class CompiledStep:
    def __init__(
        self,
        step: Step,
        info: StepInfo,
        number: int,
        following: Stage,
        taps: list[Tap],
        *,
        isolable: bool,
        stand_in: StandIn | None,
    ) -> None:
        self.info = info
        self.ref = StepRef(info.pipeline, info.address, step.task.fixed.names[0])
        self.task = step.task.fixed
        self.counters = number * COUNTERS
        self.following = following
        self.otherwise: Stage = end
        self.fans_out = self.task.fans_out
        self.fixed_options = step.options.fixed
        self.isolable = isolable
        """Whether an item that fails here could be replayed from here with the same result."""
        self.stage: Stage = following
        self._taps = taps
        routes = not _ROUTING_OPTIONS.isdisjoint(step.options.given)
        self._attempt_class: type[Attempt] = RoutingAttempt if routes else Attempt
        task, options = step.task.binder(), step.options.binder()
        self._bind_task = task.evaluate if task else None
        if stand_in:
            self._bind_task = lambda item, run: stand_in(task.evaluate(item, run) if task else self.task)
        self._bind_options = options.evaluate if options else None
        self._reads = (*(task.reads if task else ()), *(options.reads if options else ()))

    def compile(self, else_: Stage, config: Any, *, side_by_side: bool, is_timed: bool) -> None:
        """`else_` takes the item when `if` is false. `side_by_side` is for a `to` task."""
        stage = self._operation(side_by_side)
        if self._reads:
            stage = self._after_reads(stage)
        if is_timed:
            stage = self._timed(stage)
        if self.fixed_options.if_ is not None:
            stage = self._when(compile_condition(self.fixed_options.if_, config), stage, else_)
        empty, aborted = self.fixed_options.empty, self.fixed_options.aborted
        if empty is not None or aborted is not None:
            stage = self._when(
                lambda _, run: empty in (None, run.empty) and aborted in (None, run.aborted), stage, self.following
            )
        self.stage = stage

    def count_output(self, output: Item, run: Run) -> None:
        run.counts[self.counters + OUT] += 1
        for tap in self._taps:
            tap(self.info, output, run)

    def _operation(self, side_by_side: bool) -> Stage:
        taken, out, seconds = (self.counters + counter for counter in (IN, OUT, SECONDS))
        following, taps, fixed_task, bind_task = self.following, self._taps, self.task, self._bind_task
        fixed_options, bind_options = self.fixed_options, self._bind_options
        direct = self._attempt_class is Attempt
        bare_write = side_by_side and direct and not bind_options and fixed_options.timeout is None
        has_target = side_by_side and fixed_task.has_write_target

        def operate(item: Item, run: Run) -> Awaitable[None] | None:
            if loop_share.is_used_up:
                return loop_share.after_turn(operate, item, run)
            counts = run.counts
            counts[taken] += 1
            options, turn = fixed_options, None
            began = perf_counter()
            try:
                if bind_options:
                    options = bind_options(item, run)
                task = bind_task(item, run) if bind_task else fixed_task
                if has_target and (order := run.shared.order) and (target := task.write_target(run)):
                    turn = order.turn(target, run.shared.number, run.surroundings.waits, run.shared)
                    result = turn.attempt(partial(task.run, item, run), item)
                else:
                    result = task.run(item, run)
            except Exception as error:
                return self.finish(error, item, run, options, turn)
            counts[seconds] += perf_counter() - began
            if direct:
                if type(result) is Item:
                    counts[out] += 1
                    for tap in taps:
                        tap(self.info, result, run)
                    return following(result, run)
                if result is None:
                    return None
            if not side_by_side or run.shared.serial:
                return self.finish(result, item, run, options, turn)
            if run.guard.families and self.info.address in run.pipeline.guard.one_at_a_time:
                return self.finish(result, item, run, options, turn)
            pending = run.pending
            if bare_write and isinstance(result, asyncio.Future):
                writes = pending.writes = pending.writes or Writes()
                return writes.make_room(run) if writes.add(result, item, self, turn) else None
            tasks = pending.tasks = pending.tasks or Tasks(run.shared.count_working)
            return tasks.add(self.finish(result, item, run, options, turn), item, turn)

        return operate

    def _timed(self, stage: Stage) -> Stage:
        name = f"{self.info.pipeline} {self.info.address}"

        def note_time(item: Item, run: Run) -> Awaitable[None] | None:
            if (reached := run.record.reached) is not None:
                now = clock.now()
                reached[name] = reached.get(name, (now,))[0], now
            return stage(item, run)

        return note_time

    def _after_reads(self, operate: Stage) -> Stage:
        async def read_first(item: Item, run: Run) -> None:
            waiting, wait = run.record.waiting, (self.info, clock.now())
            waiting[id(wait)] = wait
            try:
                try:
                    await run.fetch(self._reads, item)
                finally:
                    del waiting[id(wait)]
            except Exception as error:
                rest = self._failed_early(error, item, run)
            else:
                rest = operate(item, run)
            if rest is not None:
                await rest

        return read_first

    def _when(self, condition: Callable[[Item, Run], bool], then: Stage, else_: Stage) -> Stage:
        skipped = self.counters + SKIPPED

        def choose(item: Item, run: Run) -> Awaitable[None] | None:
            try:
                holds = condition(item, run)
            except Exception as error:
                run.counts[self.counters + IN] += 1
                return self._give_up(error, item, run, self.fixed_options)
            if holds:
                return then(item, run)
            run.counts[skipped] += 1
            return else_(item, run)

        return choose

    def _failed_early(self, error: Exception, item: Item, run: Run) -> Awaitable[None] | None:
        run.counts[self.counters + IN] += 1
        return self.finish(error, item, run, self.fixed_options)

    async def flush(self, remainder: Callable[[Run], Any], item: Item, run: Run) -> None:
        """Hands on what the task held back when `item` went through. Until that is asked for, the task owns it."""
        try:
            await run.fetch(self._reads, item)
            options = self._bind_options(item, run) if self._bind_options else self.fixed_options
        except Exception as error:
            run.counts[self.counters + FAILED] += 1
            raise StepFailure(error, item, run, self.info) from error
        await self.finish(remainder(run), item, run, options, late=True)

    async def resume(self, outputs: Any, item: Item, run: Run) -> None:
        """For an item that is replayed inside the callee. It is not this step's input, so a failure is the run's."""
        try:
            await self._attempt_class(self, item, run, self.fixed_options, False).drive(outputs)
        except StepFailure:
            raise
        except Exception as error:
            run.counts[self.counters + FAILED] += 1
            raise StepFailure(error, item, run, self.info) from error

    def written(self, write: asyncio.Future[None], item: Item, run: Run, turn: Turn | None) -> Awaitable[None] | None:
        """Sees a write of `to` through."""
        if write.done() and not write.cancelled() and write.exception() is None:
            self.count_output(item, run)
            return None
        return self._wait_for(write, item, run, turn)

    async def _wait_for(self, write: asyncio.Future[None], item: Item, run: Run, turn: Turn | None) -> None:
        waiting, wait = run.record.waiting, (self.info, clock.now())
        waiting[id(wait)] = wait
        try:
            began = perf_counter()
            await write
            run.counts[self.counters + SECONDS] += perf_counter() - began
        except Exception as error:
            await self.finish(error, item, run, self.fixed_options, turn)
        except asyncio.CancelledError:
            if turn:
                turn.end()
            self.note_interruption(item, run)
            raise
        else:
            self.count_output(item, run)
        finally:
            del waiting[id(wait)]

    async def finish(
        self, result: Any, item: Item, run: Run, options: StepOptions, turn: Turn | None = None, *, late: bool = False
    ) -> None:
        """Sees an item through, from what the task's first attempt gave or raised."""
        failures, waiting, wait = 0, run.record.waiting, (self.info, clock.now())
        waiting[id(wait)] = wait
        try:
            while True:
                attempt = self._attempt_class(self, item, run, options, late)
                try:
                    return await attempt.drive(result)
                except StepFailure:
                    raise
                except Exception as raised:
                    error = raised
                unbound = self._bind_options and options is self.fixed_options  # the options themselves failed
                if unbound or attempt.has_output:
                    break
                if (delay := retry_delay(error, failures, options.retries, options.retry_interval)) is None:
                    break
                failures += 1
                run.record.retries += 1
                log.warning("%s at %s is tried again in %.1f s: %s", self.info.task, self.info.position, delay, error)
                forget_frames(error)
                await run.rest(asyncio.sleep(delay))
                result = await self._start_again(item, run, turn)
        except asyncio.CancelledError:
            self.note_interruption(item, run)
            raise
        finally:
            del waiting[id(wait)]
            if turn:
                turn.end()
        return await self._give_up(error, item, run, options)

    async def _start_again(self, item: Item, run: Run, turn: Turn | None) -> Any:
        try:
            await run.fetch(self._reads, item)
            start = partial((self._bind_task(item, run) if self._bind_task else self.task).run, item, run)
            return turn.attempt(start, item) if turn else start()
        except Exception as error:
            return error

    def note_interruption(self, item: Item, run: Run) -> None:
        """The innermost step is cancelled first, so a timeout can name where the run was."""
        run.shared.interrupted_at = run.shared.interrupted_at or (self.info, item)

    async def _give_up(self, error: Exception, item: Item, run: Run, options: StepOptions) -> None:
        if options.fail_on_error and self.can_set_aside(item, run):
            return await self.set_aside(error, item, run)
        run.counts[self.counters + FAILED] += 1
        failed = StepFailure(error, item, run, self.info)
        if options.fail_on_error:
            raise failed from error
        failure = failed.failure
        forget_frames(failed)
        run.record.report("warning", failure.type, failure.message, failure.position)
        log.warning("%s at %s failed, and the item goes on: %s", failure.task, failure.position, failure.message)
        if (rest := self.following(failed.item_with_error, run)) is not None:
            await rest
        return None

    def can_set_aside(self, item: Item, run: Run) -> bool:
        fanned_out = len(item.fanout_path) > len(run.given.fanout_path)
        return self.isolable and fanned_out and run.calls is not None and run.pipeline.continue_on_error

    async def set_aside(self, error: Exception, item: Item, run: Run, *, unread: Unread | None = None) -> None:
        run.counts[self.counters + FAILED] += 1
        await run.pipeline.set_aside(StepFailure(error, item, run, self.info), self.ref, run, unread=unread)
