"""An event loop on which waiting takes no real time."""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from foopipes.core import clock

T = TypeVar("T")

_LEAST_PATIENCE_SECONDS = 5.0


class _JumpingSelector(selectors.DefaultSelector):
    """Moves the clock on where a real selector would sleep until the next timer."""

    def __init__(self) -> None:
        super().__init__()
        self.elapsed = 0.0
        self.calls_in_threads = 0
        self.still: asyncio.Event | None = None
        """If there is one, it is set when the loop is next idle, and the clock does not jump."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self.still and timeout != 0 and not self.calls_in_threads:
            if not (events := super().select(0)):
                self.still.set()
                self.still = None
            return events
        if not timeout:
            return super().select(timeout)
        # While threads work, wait in real time. If they outlast the timer, jump anyway, so that timeouts can fire.
        events = super().select(max(timeout, _LEAST_PATIENCE_SECONDS) if self.calls_in_threads else 0)
        if not events:
            self.elapsed += timeout
        return events


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.jumping = _JumpingSelector()
        super().__init__(self.jumping)
        # After some months a float cannot hold the usual nanosecond, and a timer that is due would never run.
        self._clock_resolution = 1e-6

    def time(self) -> float:
        return self.jumping.elapsed

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> asyncio.Future[T]:  # type: ignore[override]
        future = super().run_in_executor(executor, func, *args)
        self.jumping.calls_in_threads += 1
        future.add_done_callback(self._call_ended)
        return future

    def _call_ended(self, _: object) -> None:
        self.jumping.calls_in_threads -= 1

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        """Ignores the timeout, since the virtual clock would jump to it at once."""
        await super().shutdown_default_executor()


def run_virtually(coroutine: Coroutine[Any, Any, T], start: float) -> T:
    """As `asyncio.run`, with `clock.now()` starting at `start`.

    The clock stands still while anything can run or an executor call is pending, and then jumps to the next timer.
    """
    runner = asyncio.Runner(loop_factory=_VirtualLoop)
    loop = runner.get_loop()
    with clock.replaced(lambda: start + loop.time()), runner:
        return runner.run(coroutine)


async def until_still() -> None:
    """Under `run_virtually`: returns once nothing more can happen unless time passes. It does not move the clock."""
    loop = asyncio.get_running_loop()
    assert isinstance(loop, _VirtualLoop)
    still = loop.jumping.still = loop.jumping.still or asyncio.Event()
    await still.wait()
