"""Fails an API request when its queue stays down. A run would wait without end, but a person needs an answer."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from foopipes.core.errors import UnavailableError
from foopipes.core.queue import QueueService
from foopipes.runtime.control import Control

PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.1

ProblemCheck = Callable[[], str | None]


def broker_problem(engine: Control) -> str | None:
    """Why a shared backend cannot be used. A full local disk does not count, since dropping and purging cure it."""
    services = (definition.service for definition in engine.project.services.values())
    backends = (each for each in services if isinstance(each, QueueService) and each.replicated and not each.is_stream)
    return next((backend.problem for backend in backends if backend.problem), None)


@asynccontextmanager
async def failing_on_outage(check: ProblemCheck) -> AsyncIterator[None]:
    """Raises `UnavailableError` if `check` reports a problem for `PATIENCE_SECONDS`, before the block or during it."""
    if problem := await _lasting_problem(check):
        raise UnavailableError(f"nothing was done, because the queue cannot be used now: {problem}")

    async def watch() -> None:
        nonlocal problem
        while not (problem := await _lasting_problem(check)):
            await asyncio.sleep(_POLL_SECONDS)
        deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if not deadline.expired():  # the block's own
            raise
        raise UnavailableError(f"the queue was lost on the way, and a part may have been done: {problem}") from None


async def _lasting_problem(check: ProblemCheck) -> str | None:
    loop = asyncio.get_running_loop()
    until = loop.time() + PATIENCE_SECONDS
    while (problem := check()) and loop.time() < until:
        await asyncio.sleep(_POLL_SECONDS)
    return problem
