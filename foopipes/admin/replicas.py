"""Keeps this replica in step with the others, where the queue's backend holds their settings and history."""

import asyncio
from contextlib import suppress
from functools import partial

from foopipes.admin import pauses, stored
from foopipes.admin.history.shared import SharedHistory
from foopipes.admin.reload import Reloader
from foopipes.core.backend import SharedBackend
from foopipes.core.documents import Address
from foopipes.core.errors import FoopipesError
from foopipes.core.item import MISSING
from foopipes.core.service import DataFolder
from foopipes.core.supervisor import Supervisor
from foopipes.runtime.control import Control

_START_SECONDS = 15
_CLOSING_SECONDS = 1
_FOLLOWING = "follow the settings of the other replicas"


class Replicas:
    def __init__(self, engine: Control, reloader: Reloader, paused: pauses.Pauses) -> None:
        self.history = SharedHistory(engine)
        self._engine = engine
        self._reloader = reloader
        self._pauses = paused
        self._backend: SharedBackend | None = None
        self._supervisor = Supervisor()
        self._tasks: list[asyncio.Task[None]] = []

    async def open(self) -> None:
        """Waits a while for the shared settings. If the server is down, delivery stays off until they are read."""
        self._engine.host.shared(lambda _: self)  # so that the host calls `close`
        self._reloader.after_change.append(self._follow_backend)
        self._follow_backend()
        if backend := self._backend:
            with suppress(TimeoutError, FoopipesError):
                async with asyncio.timeout(_START_SECONDS):
                    await backend.connected()
                    await backend.delivering.wait()

    async def close(self) -> None:
        """Shares the last of the history. It is called after the runs have ended, while the services are open."""
        if self._backend:
            with suppress(TimeoutError, FoopipesError):
                async with asyncio.timeout(_CLOSING_SECONDS):
                    await self._backend.connected()
                    await self.history.share()
        await self._supervisor.close()

    def _follow_backend(self) -> None:
        if (backend := self._engine.shared_backend) is self._backend:
            return
        for task in self._tasks:
            task.cancel()
        self._backend, self._tasks = backend, []
        self.history.follow(backend)
        if backend:
            backend.delivering.clear()
            self._tasks = [
                self._supervisor.keep_running(_FOLLOWING, partial(self._follow_settings, backend)),
                self._supervisor.keep_running("share the history of runs", self.history.keep_sharing),
            ]

    async def _follow_settings(self, backend: SharedBackend) -> None:
        await _hand_over_settings(self._engine.host.data, backend)
        while True:
            change = backend.settings_change()
            await self._pauses.follow(backend.documents(pauses.NAMESPACE))
            try:
                await self._reloader.follow_stored()
            finally:
                backend.delivering.set()
            self._supervisor.recovered(_FOLLOWING)
            await change.wait()


async def _hand_over_settings(data: DataFolder, backend: SharedBackend) -> None:
    """Moves pauses and stored pipelines from the data folder to the backend, keeping any that it already has."""
    for namespace in pauses.NAMESPACE, stored.NAMESPACE:
        here, there = data.documents(namespace), backend.documents(namespace)
        async for key in here.keys("", ""):
            if await there.get(address := Address(key)) is MISSING:
                await there.put(address, await here.get(address))
            await here.delete(address)
