"""When a request may start: a free connection, the service's rate, and any pause that a rate limit asked for."""

import asyncio
from weakref import WeakValueDictionary

from foopipes.connectors.http.urls import Origin

_DEFAULT_PAUSE = 1.0
# The refused request itself waits for as long as it was told. The others ask again after this long.
_LONGEST_PAUSE = 60.0


class Limiter:
    def __init__(self, connections: int, rate: float | None) -> None:
        self._connections = connections
        self._interval = 1 / rate if rate else None
        self._slots: WeakValueDictionary[Origin, asyncio.Semaphore] = WeakValueDictionary()
        self._turns = asyncio.Lock()
        # With a rate, all origins share the key None. Without one they may be unrelated, so each pauses alone.
        self._not_before: dict[Origin | None, float] = {}

    def slots(self, origin: Origin) -> asyncio.Semaphore:
        """Limits the connections to one origin. It is held weakly, since origins may come from the data."""
        if (slots := self._slots.get(origin)) is None:
            slots = self._slots[origin] = asyncio.Semaphore(self._connections)
        return slots

    async def wait_for_turn(self, origin: Origin) -> bool:
        """Returns False if neither a rate nor a pause applies, so that no time can have passed."""
        if self._interval:
            async with self._turns:
                await self._wait(None)
                self._not_before[None] = asyncio.get_running_loop().time() + self._interval
        elif origin in self._not_before:
            await self._wait(origin)
            self._not_before.pop(origin, None)
        else:
            return False
        return True

    def pause(self, origin: Origin, seconds: float | None) -> None:
        now = asyncio.get_running_loop().time()
        until = now + (_DEFAULT_PAUSE if seconds is None else min(seconds, _LONGEST_PAUSE))
        key = None if self._interval else origin
        self._not_before = {other: time for other, time in self._not_before.items() if time > now}
        self._not_before[key] = max(until, self._not_before.get(key, now))

    async def _wait(self, key: Origin | None) -> None:
        loop = asyncio.get_running_loop()
        reached = loop.time()
        while (until := self._not_before.get(key, reached)) > reached:
            await asyncio.sleep(until - loop.time())
            reached = until
