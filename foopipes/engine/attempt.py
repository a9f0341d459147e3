"""One attempt of one step on one item: takes whatever the task gave, and hands each output on."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Iterable
from time import perf_counter
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from foopipes.config.definitions import StepOptions
from foopipes.core.errors import Abort, TaskError
from foopipes.core.item import Item, Malformed
from foopipes.core.record import SECONDS
from foopipes.engine.branches import Branches
from foopipes.engine.run import Run, embeddable

if TYPE_CHECKING:
    from foopipes.engine.step import CompiledStep

T = TypeVar("T")

MOST_PUBLISHES = 256
# A fan-out that never waits must still let signals and heartbeats through. Short ones never pause, and so keep order.
PAUSE_EVERY_OUTPUTS = 1024
_PAUSE_EVERY_SECONDS = 0.1


class StepTimeoutError(TaskError):
    pass


class Attempt:
    """For a step whose options leave its outputs alone."""

    __slots__ = ("_input", "_late", "_options", "_paused", "_run", "_step", "_time_left", "has_output")

    def __init__(self, step: "CompiledStep", item: Item, run: Run, options: StepOptions, late: bool) -> None:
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
        elif isinstance(result, AsyncIterator):
            await self._drive_async_stream(result)
        elif isinstance(result, Iterable) and not isinstance(result, str | bytes | dict):
            await self._drive_stream(result)
        elif result is not None:
            raise TaskError(f"the task gave a {type(result).__name__}; it must give an Item, a stream of them or None")

    def _hand_on(self, output: Item) -> Awaitable[None] | None:
        self._step.count_output(output, self._run)
        return self._step.following(output, self._run)

    async def _own(self, work: Awaitable[T]) -> T:
        """Awaits what counts as the step's own time."""
        began = perf_counter()
        try:
            if self._time_left is None:
                return await work
            loop = asyncio.get_running_loop()
            deadline = asyncio.timeout_at(end := loop.time() + self._time_left)
            try:
                async with deadline:
                    return await work
            except TimeoutError:
                if deadline.expired():
                    raise StepTimeoutError(f"timed out after {self._options.timeout:g} s", transient=True) from None
                raise
            finally:
                self._time_left = end - loop.time()
        finally:
            self._run.counts[self._step.counters + SECONDS] += perf_counter() - began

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
        self._paused, number = perf_counter(), 0
        try:
            while (output := await self._own(anext(stream, None))) is not None:
                if (rest := self._take(output, number)) is not None:
                    await rest
                if self._is_time_to_pause(number, perf_counter()):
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
            return self._hand_on(
                replace(output, fanout_path=(*self._input.fanout_path, number)) if self._step.fans_out else output
            )
        if type(output) is not Malformed:
            raise TaskError(f"the task yielded a {type(output).__name__}; it must yield an Item")
        row = replace(output.item, fanout_path=(*self._input.fanout_path, number))
        if not self._step.can_set_aside(row, self._run):
            raise output.error
        return self._step.set_aside(output.error, row, self._run, malformed=True)


class RoutingAttempt(Attempt):
    """For a step with `publish`, `await`, `keepResult`, `into` or `parallel`."""

    __slots__ = ("_branches", "_outputs", "_publishes")

    async def drive(self, result: Any) -> None:
        options, step = self._options, self._step
        self._outputs = 0
        self._publishes: deque[asyncio.Future[None]] = deque()
        self._branches = Branches(options.parallel) if options.parallel > 1 else None
        try:
            try:
                await super().drive(result)
            except (Exception, Abort):
                await self._finish_started(quietly=True)
                raise
            await self._finish_started(quietly=False)
        finally:
            for publish in self._publishes:
                publish.cancel()
            if self._branches:
                await self._branches.cancel()
        if self._late:  # the input has gone on already
            return
        if not options.keep_result:
            last = self._input
        elif options.into and not self._outputs:
            last = options.into.put(None, self._input, self._run)
        else:
            return
        if (rest := step.following(last, self._run)) is not None:
            await rest

    async def _finish_started(self, *, quietly: bool) -> None:
        failures = []
        while self._publishes:
            try:
                await self._own(self._publishes.popleft())
            except Exception as error:
                failures.append(error)
        try:
            if self._branches:
                await self._branches.finish()
        except Exception as error:
            failures.append(error)
        if failures and not quietly:
            raise failures[0]

    def _hand_on(self, output: Item) -> Awaitable[None] | None:
        options = self._options
        self._outputs += 1
        self._step.count_output(output, self._run)
        awaited = None
        if options.publish is not None:
            published = self._run.publish(options.publish, output, wait=options.await_)
            if options.await_ and options.keep_result:
                awaited = published
            else:
                self._publishes.append(published)
        if not options.keep_result:
            return self._make_room() if len(self._publishes) >= MOST_PUBLISHES else None
        if options.into:
            copy = replace(output, data=self._input.data, last_json=self._input.last_json)
            output = options.into.put(embeddable(output.data), copy, self._run)
        if self._branches is None:
            return self._go_on(output, awaited)
        self._branches.start(self._go_on(output, awaited), output)
        return self._branches.make_room() if self._branches.must_wait else None

    async def _go_on(self, output: Item, awaited: asyncio.Future[None] | None) -> None:
        if awaited:
            await self._own(awaited)
        await self._make_room()
        self.has_output = True
        if (rest := self._step.following(output, self._run)) is not None:
            await rest

    async def _make_room(self) -> None:
        while len(self._publishes) >= MOST_PUBLISHES:
            await self._own(self._publishes.popleft())
