"""One attempt of one step on one item: takes whatever the task gave, and hands each output on."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator
from time import perf_counter
from types import CoroutineType
from typing import Any, Protocol, TypeVar

from msgspec import to_builtins
from msgspec.structs import replace

from foopipes.config.definitions import StepOptions
from foopipes.core.errors import Abort, TaskError
from foopipes.core.item import Item, Malformed
from foopipes.core.provenance import combined
from foopipes.core.record import SECONDS, StepInfo
from foopipes.core.task import RunContext
from foopipes.flow.failure import NestedError, StepFailure, Unread, first_of, forget_frames
from foopipes.flow.in_flight import Tasks, Writes
from foopipes.flow.run import Run, Stage, embeddable

T = TypeVar("T")

MOST_PUBLISHES = 256
# A fan-out that never waits must still let signals and heartbeats through. Short ones never pause, and so keep order.
PAUSE_EVERY_OUTPUTS = 1024
_PAUSE_EVERY_SECONDS = 0.1


class StepTimeoutError(TaskError):
    pass


class Rejected:
    """A task's result that sends the item to the step's `otherwise`, and no further."""

    def __init__(self, item: Item) -> None:
        self.item = item

    @staticmethod
    def because(error: TaskError, item: Item, run: RunContext, task: str, position: str) -> "Rejected":
        """Rejects the item with the error as its `metadata:error`."""
        assert isinstance(run, Run)
        failure = to_builtins(StepFailure(error, item, run).failure)
        return Rejected(
            item.with_system_metadata("error", failure | {"task": task, "position": run.position(position, item)})
        )

    def __iter__(self) -> Iterator[Item]:
        """As a task's result, it is a stream with no outputs."""
        return iter(())


class AttemptedStep(Protocol):
    info: StepInfo
    counters: int
    following: Stage
    otherwise: Stage
    fans_out: bool

    def count_output(self, output: Item, run: Run) -> None: ...

    def can_set_aside(self, item: Item, run: Run) -> bool: ...

    async def set_aside(self, error: Exception, item: Item, run: Run, *, unread: Unread | None = None) -> None: ...


class Attempt:
    """For a step whose options leave its outputs alone."""

    __slots__ = ("_input", "_late", "_options", "_paused", "_run", "_step", "_time_left", "has_output")

    def __init__(self, step: AttemptedStep, item: Item, run: Run, options: StepOptions, late: bool) -> None:
        self._step = step
        self._late = late
        self._input = item
        self._run = run
        self._options = options
        self._time_left = options.timeout
        self.has_output = False
        """Once true, trying again would repeat outputs."""

    async def drive(self, result: Any) -> None:
        if isinstance(result, Exception):
            raise result
        if type(result) is CoroutineType:
            result = await self._own(result)
        if isinstance(result, asyncio.Future):
            await self._own(result)
            result = self._input
        if type(result) is Item:
            if (rest := self._hand_on(result)) is not None:
                await rest
        elif type(result) is Rejected:
            await self._reject(result.item)
        elif isinstance(result, AsyncIterator):
            await self._drive_async_stream(result)
        elif isinstance(result, Iterable) and not isinstance(result, str | bytes | dict):
            await self._drive_stream(result)
        elif result is not None:
            raise TaskError(f"the task gave a {type(result).__name__}; it must give an Item, a stream of them or None")

    def _hand_on(self, output: Item) -> Awaitable[None] | None:
        self._step.count_output(output, self._run)
        return self._step.following(output, self._run)

    async def _reject(self, item: Item) -> None:
        """A failure there is this step's, so that the item can be set aside and tested again."""
        self.has_output = True
        try:
            if (rest := self._step.otherwise(item, self._run)) is not None:
                await rest
        except StepFailure as failed:
            raise NestedError(failed.failure) from failed.cause

    async def _own(self, work: Awaitable[T]) -> T:
        """Awaits what counts as the step's own time."""
        began = perf_counter()
        try:
            return await self._in_time(work)
        finally:
            self._run.counts[self._step.counters + SECONDS] += perf_counter() - began

    def _in_time(self, work: Awaitable[T]) -> Awaitable[T]:
        return work if self._time_left is None else self._before_timeout(work, self._time_left)

    async def _before_timeout(self, work: Awaitable[T], seconds: float) -> T:
        loop = asyncio.get_running_loop()
        deadline = asyncio.timeout_at(end := loop.time() + seconds)
        try:
            async with deadline:
                return await work
        except TimeoutError:
            if deadline.expired():
                raise StepTimeoutError(f"timed out after {self._options.timeout:g} s", transient=True) from None
            raise
        finally:
            self._time_left = end - loop.time()

    async def _drive_stream(self, stream: Iterable[Any]) -> None:
        counts, seconds = self._run.counts, self._step.counters + SECONDS
        self._paused = began = perf_counter()
        try:
            for number, output in enumerate(stream):
                now = perf_counter()
                counts[seconds] += now - began
                if (rest := self._take(output, number)) is not None:
                    await rest
                if self._is_time_to_pause(number, now):
                    await asyncio.sleep(0)
                began = perf_counter()
        finally:
            if close := getattr(stream, "close", None):
                close()

    async def _drive_async_stream(self, stream: AsyncIterator[Any]) -> None:
        counts, seconds, number = self._run.counts, self._step.counters + SECONDS, 0
        self._paused = perf_counter()
        try:
            while True:
                began = perf_counter()
                try:
                    output = await self._in_time(anext(stream))
                except StopAsyncIteration:
                    return
                finally:
                    now = perf_counter()
                    counts[seconds] += now - began
                if (rest := self._take(output, number)) is not None:
                    await rest
                if self._is_time_to_pause(number, now):
                    await asyncio.sleep(0)
                number += 1
        finally:
            if close := getattr(stream, "aclose", None):
                await close()

    def _is_time_to_pause(self, number: int, now: float) -> bool:
        if not number or (number % PAUSE_EVERY_OUTPUTS and now - self._paused < _PAUSE_EVERY_SECONDS):
            return False
        self._paused = now
        return True

    def _take(self, output: Any, number: int) -> Awaitable[None] | None:
        self.has_output = True
        if type(output) is Item:
            return self._hand_on(output.as_output(number, self._input) if self._step.fans_out else output)
        if type(output) is not Malformed:
            raise TaskError(f"the task yielded a {type(output).__name__}; it must yield an Item")
        row = output.item.as_output(number, self._input)
        if not self._step.can_set_aside(row, self._run):
            raise output.error
        return self._step.set_aside(output.error, row, self._run, unread=Unread(output.layout, self._input))


class RoutingAttempt(Attempt):
    """For a step with `publish`, `await`, `keepResult`, `into` or `parallel`."""

    __slots__ = ("_branches", "_outputs", "_publishes")

    async def drive(self, result: Any) -> None:
        options, step = self._options, self._step
        self._outputs = 0
        serial = self._run.shared.serial
        self._publishes: Writes[RoutingAttempt] = Writes(1 if serial else MOST_PUBLISHES)
        in_turn = serial or options.parallel == 1 or step.info.address in self._run.pipeline.guard.one_at_a_time
        self._branches = None if in_turn else Tasks(self._run.shared.count_working, options.parallel)
        try:
            try:
                await super().drive(result)
            except (Exception, Abort):
                if later := await self._finish_started():
                    forget_frames(later)
                raise
            if failure := await self._finish_started():
                raise failure
        finally:
            self._publishes.cancel()
            if self._branches:
                await self._branches.cancel()
        if self._late or type(result) is Rejected:  # the input has gone on already
            return
        if not options.keep_result:
            last = self._input
        elif options.into and not self._outputs:
            last = options.into.put(None, self._input, self._run)
        else:
            return
        if (rest := step.following(last, self._run)) is not None:
            await rest

    def written(self, write: asyncio.Future[None], item: Item, run: Run, turn: object) -> Awaitable[None] | None:
        return write.result() if write.done() else self._own(write)

    async def _finish_started(self) -> Exception | None:
        failure = await self._publishes.finish(self._run)
        return first_of(failure, await self._branches.finish()) if self._branches else failure

    def _hand_on(self, output: Item) -> Awaitable[None] | None:
        options, run = self._options, self._run
        self._outputs += 1
        self._step.count_output(output, run)
        awaited, is_full = None, False
        if options.publish is not None:
            published = run.publish(options.publish, output, step=f"{self._step.info.address}+", wait=options.await_)
            if options.await_ and options.keep_result:
                awaited = published
            else:
                is_full = self._publishes.add(published, output, self)
        if not options.keep_result:
            return self._publishes.make_room(run) if is_full else None
        if options.into:
            given = self._input
            provenance = combined(given.provenance, output.provenance)
            copy = replace(output, data=given.data, last_json=given.last_json, provenance=provenance)
            output = options.into.put(embeddable(output.data), copy, run)
        going_on = self._go_on(output, awaited)
        return self._branches.add(going_on, output) if self._branches else going_on

    async def _go_on(self, output: Item, awaited: asyncio.Future[None] | None) -> None:
        if awaited:
            await self._own(awaited)
        await self._publishes.make_room(self._run)
        self.has_output = True
        if (rest := self._step.following(output, self._run)) is not None:
            await rest
