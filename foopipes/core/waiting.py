"""Waiting with a deadline. Python 3.11's `asyncio.wait_for` can swallow a cancellation, so it is not used."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress


async def is_set_within(event: asyncio.Event, seconds: float | None) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await event.wait()
    return False


def all_done(*writes: asyncio.Future[None]) -> asyncio.Future[None]:
    async def wait() -> None:
        await asyncio.gather(*writes)

    return asyncio.ensure_future(wait())


async def ends_before(work: Awaitable[object], other: Awaitable[object]) -> bool:
    """Whichever is still going when one ends is cancelled. What `work` raises is raised."""
    tasks = [asyncio.ensure_future(each) for each in (work, other)]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    if not tasks[0].cancelled():
        tasks[0].result()
    return not tasks[0].cancelled()
