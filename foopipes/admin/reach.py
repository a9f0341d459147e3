"""Runs wait for a queue for as long as it takes. A person at a terminal is told after a while."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from foopipes.core.errors import UnavailableError
from foopipes.core.queue import QueueService
from foopipes.runtime.control import Control

PATIENCE_SECONDS = 10.0
_LOOK_SECONDS = 0.1

Trouble = Callable[[], str | None]


def broker_trouble(engine: Control) -> str | None:
    """A full disk is left out, since dropping and purging are its cure."""
    services = (definition.service for definition in engine.project.services.values())
    keepers = (each for each in services if isinstance(each, QueueService) and each.replicated and not each.is_stream)
    return next((keeper.problem for keeper in keepers if keeper.problem), None)


@asynccontextmanager
async def within_reach(trouble: Trouble) -> AsyncIterator[None]:
    """The block starts once there is no trouble, and may take any time unless trouble comes and stays."""
    if problem := await _lasting(trouble):
        raise UnavailableError(f"nothing was done, because the queue cannot be used now: {problem}")

    async def watch() -> None:
        while not await _lasting(trouble):
            await asyncio.sleep(_LOOK_SECONDS)
        deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        raise UnavailableError(f"the queue was lost on the way, and a part may have been done: {trouble()}") from None


async def _lasting(trouble: Trouble) -> str | None:
    loop = asyncio.get_running_loop()
    until = loop.time() + PATIENCE_SECONDS
    while (problem := trouble()) and loop.time() < until:
        await asyncio.sleep(_LOOK_SECONDS)
    return problem
