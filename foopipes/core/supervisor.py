"""Runs background work, starts it again when it fails, and knows why anything is waiting."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from contextvars import Context
from itertools import count
from typing import Any, TypeVar

from foopipes.core.backoff import backoff
from foopipes.core.errors import FoopipesError, OutageError

T = TypeVar("T")

log = logging.getLogger(__name__)


class Supervisor:
    """`title` starts each problem, as in "RabbitMQ at host: ...". Waits double from 0.1 s up to `longest_wait`."""

    def __init__(self, title: str = "", *, longest_wait: float = 5.0) -> None:
        self._title = title
        self._longest_wait = longest_wait
        self._problems: dict[Hashable, str] = {}
        self._logged: set[str] = set()
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def problem(self) -> str | None:
        """The oldest that still holds."""
        return next(iter(self._problems.values()), None)

    def problem_of(self, subject: Hashable) -> str | None:
        return self._problems.get(subject)

    def report(self, subject: Hashable, problem: str, unexpected: BaseException | None = None) -> None:
        """Each text is logged once, until all is well again."""
        self._problems[subject] = problem = f"{self._title}: {problem}" if self._title else problem
        if problem not in self._logged:
            self._logged.add(problem)
            log.log(logging.ERROR if unexpected else logging.WARNING, "%s", problem, exc_info=unexpected)

    def recovered(self, subject: Hashable) -> None:
        problem = self._problems.pop(subject, None)
        if problem and not self._problems:
            self._logged.clear()
            log.info("%s", f"{self._title} works again" if self._title else f"no longer so: {problem}")

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that lasts until `close` at most, belongs to no run, and cannot fail in silence."""
        task = asyncio.create_task(work, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def keep_running(self, what: str, work: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Starts `work` again after any error. That is a problem until it returns, or calls `recovered(what)`."""
        return self.spawn(self._repeat(what, what, work, Exception))

    async def retry_forever(
        self, what: str, attempt: Callable[[], Awaitable[T]], *, on: type[Exception] = OutageError
    ) -> T:
        """Repeats `attempt` while it raises `on`. `what` ends the sentence "cannot ...", and may be empty."""
        return await self._repeat(object(), what, attempt, on)

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    async def _repeat(
        self, subject: Hashable, what: str, attempt: Callable[[], Awaitable[T]], on: type[Exception]
    ) -> T:
        failures = count()
        try:
            while True:
                try:
                    result = await attempt()
                except on as error:
                    if subject not in self._problems:
                        failures = count()
                    pause = backoff(next(failures), first=0.1, longest=self._longest_wait)
                    if isinstance(error, OutageError):
                        pause = max(pause, error.retry_after)
                    expected = isinstance(error, FoopipesError | OSError)
                    reason = str(error) if expected else repr(error)
                    self.report(subject, f"cannot {what}: {reason}" if what else reason, None if expected else error)
                else:
                    self.recovered(subject)
                    return result
                await asyncio.sleep(pause)
        finally:
            self._problems.pop(subject, None)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("background work failed: %s", error, exc_info=None if isinstance(error, FoopipesError) else error)
