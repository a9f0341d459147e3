"""When a failed attempt is made again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from foopipes.core.backoff import backoff
from foopipes.core.errors import TaskError
from foopipes.core.limits import LONGEST_RETRY_AFTER
from foopipes.core.task import RunContext

log = logging.getLogger(__name__)

T = TypeVar("T")

DEFAULT_RETRIES = 5


def retry_delay(error: Exception, failures: int, retries: int | None, interval: float | None) -> float | None:
    """Seconds to wait after `failures` earlier failures, or None to give up."""
    if isinstance(error, TaskError):
        if error.final:
            return None
        transient, asked = error.transient, error.retry_after or 0
    else:
        transient, asked = isinstance(error, ConnectionError | TimeoutError), 0
    if failures >= (retries if retries is not None else DEFAULT_RETRIES if transient else 0):
        return None
    return interval if interval is not None else max(backoff(failures), min(asked, LONGEST_RETRY_AFTER))


async def retrying(
    attempt: Callable[[], Awaitable[T]], retries: int | None, interval: float | None, run: RunContext
) -> T:
    failures = 0
    while True:
        try:
            return await attempt()
        except TaskError as error:
            if (delay := retry_delay(error, failures, retries, interval)) is None:
                error.final = True
                raise
            log.warning("it is tried again in %.1f s: %s", delay, str(error))
        failures += 1
        run.record.retries += 1
        await run.rest(asyncio.sleep(delay))
