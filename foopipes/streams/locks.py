"""Holds a broker's locks for the pipelines of this process."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from foopipes.core.errors import OutageError
from foopipes.core.supervisor import Supervisor
from foopipes.streams.client import LOCK_SECONDS, BrokerClient

_TRY_SECONDS = 1
_RENEW_SECONDS = LOCK_SECONDS / 6
_MARGIN_SECONDS = 2


class Locks:
    def __init__(self, client: BrokerClient, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._client = client
        self._users: Counter[str] = Counter()

    @asynccontextmanager
    async def hold(self, name: str) -> AsyncIterator[Callable[[], Awaitable[None]]]:
        """Waits for the lock. Yields a function that renews it, and returns once another replica may have it."""
        self._users[name] += 1
        try:
            while not await self._supervisor.retry_forever(f"take the lock {name!r}", lambda: self._client.lock(name)):
                await asyncio.sleep(_TRY_SECONDS)
            yield lambda: self._keep(name)
        finally:
            self._users[name] -= 1
            if not self._users[name]:
                with suppress(OutageError, TimeoutError):
                    async with asyncio.timeout(_TRY_SECONDS):
                        await self._client.unlock(name)

    async def _keep(self, name: str) -> None:
        time = asyncio.get_running_loop().time
        with suppress(TimeoutError):
            async with asyncio.timeout(LOCK_SECONDS - _MARGIN_SECONDS) as deadline:
                while True:
                    await asyncio.sleep(_RENEW_SECONDS)
                    asked = time()
                    with suppress(OutageError):
                        if not await self._client.lock(name):
                            return
                        deadline.reschedule(asked + LOCK_SECONDS - _MARGIN_SECONDS)
