"""Takes a request through an outage of its origin, and through any rate limit, without using its retries."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from foopipes.api import Host, HttpError, HttpRequest, RunContext, TaskError, backoff, limits
from foopipes.connectors.http import urls
from foopipes.connectors.http.breaker import Breaker, Symptom, Waiter

T = TypeVar("T")

_LEAST_PAUSE = 1.0
_BY_CAUSE = {"connect": Symptom.NO_CONNECTION, "closed": Symptom.UNAVAILABLE, "timeout": Symptom.FAULT}


class Breakers:
    """By service and origin. The daemon holds them, so that a reload neither ends an outage nor announces it again."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._breakers: dict[tuple[str, urls.Origin], Breaker] = {}

    def of(self, service: str, origin: urls.Origin) -> Breaker:
        if (service, origin) not in self._breakers:
            self._breakers[service, origin] = Breaker(self._host, service, str(origin))
        return self._breakers[service, origin]

    async def close(self) -> None:
        for breaker in self._breakers.values():
            breaker.close()


def _symptom_of(error: TaskError) -> Symptom | None:
    if not isinstance(error, HttpError):
        return None
    if error.status is None:
        return _BY_CAUSE[error.cause]
    if 502 <= error.status <= 504:
        return Symptom.UNAVAILABLE
    return Symptom.FAULT if error.status == 500 else Symptom.ANSWER


class GuardedRequest(Generic[T]):
    """A request behind its origin's circuit breaker. With no `max_wait` it never waits, and only reports answers."""

    def __init__(
        self,
        breaker: Breaker,
        request: HttpRequest,
        send: Callable[[], Awaitable[T]],
        run: RunContext,
        max_wait: float | None,
    ) -> None:
        self._breaker = breaker
        self._method = request.method
        self._send = send
        self._run = run
        self._max_wait = max_wait
        self._loop = asyncio.get_running_loop()
        self._waiter = Waiter(run.message.id)
        self._deadline: float | None = None
        self._reason = "its server is down"
        self._times_throttled = 0

    async def attempt(self) -> T:
        """Counts as one of the step's tries, however often it sends."""
        breaker, waiter, failure = self._breaker, self._waiter, None
        while True:
            try:
                if breaker.is_down and self._max_wait is not None:
                    await self._wait(breaker.wait_for_turn(waiter))
                    if failure and not (breaker.is_down or waiter.saw_outage) and breaker.answers_others(waiter):
                        raise failure  # it failed while others succeeded
                if waiter.not_before > (began := self._loop.time()) + 0.001:
                    await self._wait(asyncio.sleep(waiter.not_before - began))
                    continue
                try:
                    result = await self._send()
                except TaskError as error:
                    if (pause := self._pause_after(error, began)) is None:
                        raise
                    waiter.not_before = self._loop.time() + pause
                    failure = error.with_traceback(None) if breaker.is_down else None
                else:
                    breaker.answered(began)
                    return result
            except BaseException:
                waiter.not_before = 0
                raise
            finally:
                breaker.leave(waiter)

    def _pause_after(self, error: TaskError, began: float) -> float | None:
        """The seconds until it is sent again, or None if the failure is left to the step's retries."""
        symptom = _symptom_of(error)
        if symptom is Symptom.ANSWER:
            self._breaker.answered(began)
        if symptom is None or self._max_wait is None:
            return None
        assert isinstance(error, HttpError)
        self._reason, asked = str(error), min(error.retry_after or 0, limits.LONGEST_RETRY_AFTER)
        if error.is_rate_limit:
            self._times_throttled += 1
            self._breaker.throttled(error.status)
            return max(asked, backoff(self._times_throttled - 1))
        if symptom is Symptom.ANSWER or not self._breaker.failed(self._waiter, symptom, self._reason):
            return None
        may_have_acted = error.cause == "timeout" and self._method in ("POST", "PATCH")
        return None if may_have_acted else max(asked, _LEAST_PAUSE)

    async def _wait(self, waiting: Awaitable[None]) -> None:
        assert self._max_wait is not None
        self._deadline = self._deadline or self._loop.time() + self._max_wait
        try:
            async with asyncio.timeout_at(self._deadline):
                await self._run.rest(waiting)
        except TimeoutError:
            failure = TaskError(f"it waited for the service's maxWait of {self._max_wait:g} s: {self._reason}")
            failure.final = True
            raise failure from None
