"""Gives the event loop a turn after slow synchronous work, before any more of it starts.

Without this, 64 runs that each spend a second on a regular expression would keep probes and signals waiting a minute.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import ParamSpec

from foopipes.core.logs import current_run

P = ParamSpec("P")

_SHARE_SECONDS = 0.05
# Accepting, reading and answering one request takes several iterations of the loop.
_ITERATIONS_OF_A_TURN = 20


class LoopShare:
    """Counts the slow work that was done since the loop's last turn."""

    def __init__(self) -> None:
        self.is_used_up = False
        """While it is, a step starts through `after_turn`."""
        self._loop: asyncio.AbstractEventLoop | None = None
        self._turn_over = asyncio.Event()
        self._seconds = 0.0
        self._overruns: dict[int, float] = {}

    def spend(self, seconds: float, overrun: float) -> None:
        """`overrun` is the part that counts against the current run's time limit. Work on a thread is not counted."""
        if not (loop := _running_loop()):
            return
        if loop is not self._loop:
            self._reset()
            self._loop, self._turn_over = loop, asyncio.Event()
            loop.call_soon(self._count_down, loop, _ITERATIONS_OF_A_TURN)
        self._overruns[id(current_run.get())] = self.overrun() + overrun
        self._seconds += seconds
        self.is_used_up = self._seconds > _SHARE_SECONDS

    def overrun(self) -> float:
        """The current run's, since the loop's last turn."""
        if self._overruns and self._loop is _running_loop():
            return self._overruns.get(id(current_run.get()), 0.0)
        return 0.0

    async def after_turn(self, work: Callable[P, Awaitable[None] | None], *args: P.args, **kwargs: P.kwargs) -> None:
        while self.is_used_up:
            if self._loop is asyncio.get_running_loop():
                await self._turn_over.wait()
            else:  # the loop that it was used up on has ended
                self._reset()
        if (rest := work(*args, **kwargs)) is not None:
            await rest

    def _count_down(self, loop: asyncio.AbstractEventLoop, iterations: int) -> None:
        if iterations:
            loop.call_soon(self._count_down, loop, iterations - 1)
        elif loop is self._loop:
            self._reset()
            self._turn_over.set()

    def _reset(self) -> None:
        self.is_used_up, self._loop, self._seconds, self._overruns = False, None, 0.0, {}


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


loop_share = LoopShare()
