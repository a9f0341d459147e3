import asyncio

import pytest

from foopipes.connectors.http.limiter import Limiter
from foopipes.connectors.http.urls import Origin
from foopipes.testing.virtual_time import run_virtually

A, B = Origin("http", "a.test", 80), Origin("http", "b.test", 80)


def starts(limiter, origins, refusal=None):
    """When each request may start, if the first is answered 429 with this Retry-After."""

    async def request(n, origin):
        await limiter.wait_for_turn(origin)
        if refusal and not n:
            limiter.pause(origin, *refusal)
        return asyncio.get_running_loop().time()

    async def all_at_once():
        return await asyncio.gather(*(request(n, origin) for n, origin in enumerate(origins)))

    return run_virtually(all_at_once(), 0)


def test_a_rate_spaces_requests_evenly_across_hosts():
    assert starts(Limiter(32, 2), [A, B, A, B]) == [0, 0.5, 1, 1.5]


def test_a_429_holds_every_caller_of_a_service_with_a_rate_and_no_burst_follows():
    assert starts(Limiter(32, 2), [A, B, A], [10]) == [0, 10, 10.5]


@pytest.mark.parametrize(("retry_after", "pause"), [(10, 10), (None, 1), (86400, 60)])
def test_with_no_rate_a_429_holds_the_callers_of_that_host_only(retry_after, pause):
    assert starts(Limiter(32, None), [A, B, A, A], [retry_after]) == [0, 0, pause, pause]
