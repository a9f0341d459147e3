"""A run's payload goes when the run does, with no help from the collector of cycles."""

import gc
import tracemalloc

import pytest

from tests.flow.test_state import pipelines
from tests.support.waiting import eventually
from tests.support.web import Reply, web  # noqa: F401

FAIL = "{ assert: 'False' }"
EACH = "{ select: 'rows[*]' }"
KINDS = {
    "success": "do: [{ where: rows }]",
    "assert": f"do: [{FAIL}]",
    "binding": "do: [{ log: '#{missing}' }]",
    "script": "do: [{ script: 'obj.rows; raise KeyError(1)' }]",
    "thread": "do: [{ script: 'for row in obj.rows: raise KeyError(1)' }]",
    "generator": "do: [{ script: 'yield obj; raise KeyError(1)' }]",
    "condition": "do: [{ log: a, if: obj.rows / 2 }]",
    "retried": "do: [{ assert: 'False', retries: 2, retryInterval: 1ms }]",
    "ignored": "do: [{ assert: 'False', failOnError: false }]",
    "abort": "do: [abort], finally: [{ where: rows }]",
    "handled": f"do: [{FAIL}], error: [abort]",
    "in error and finally": f"do: [{FAIL}], error: [{FAIL}], finally: [{FAIL}]",
    "in then": f"then: [{FAIL}]",
    "in finally": f"finally: [{FAIL}]",
    "in to": f"do: [{EACH}], to: [{FAIL}, {FAIL}]",
    "a write": f"do: [{EACH}], to: [{{ file: foopipes.yml/a }}, {{ file: foopipes.yml/b, append: true }}]",
    "http": "to: [{ http: '${WEB}', method: put, retries: 1, retryInterval: 1ms }]",
    "parallel": f"do: [{{ select: 'rows[*]', parallel: 2 }}, {FAIL}]",
    "set aside": f"continueOnError: true, do: [{EACH}, {FAIL}], error: [{FAIL}]",
    "foreach": f"do: [{{ foreach: 'rows[*]', onProcess: [{FAIL}], onException: [{FAIL}] }}]",
    "call": "do: [{ pipeline: fails }]",
    "await": "do: [{ publish: fails, await: true }]",
    "await in a step": "do: [{ select: 'rows[*]', publish: fails, await: true, keepResult: false }]",
    "timeout": "timeout: 5ms, do: [{ publish: fails, await: true, defer: 1h }]",
    "step timeout": "do: [{ publish: fails, await: true, defer: 1h, timeout: 5ms, retries: 0 }]",
    "orderBy": "orderBy: '#{missing}', do: [log]",
}


@pytest.mark.slow
@pytest.mark.parametrize("keys", KINDS.values(), ids=KINDS)
async def test_failures_keep_no_payload(project, web, keys):  # noqa: F811
    web.on("*", lambda _: web.requests.clear() or Reply(status=400))
    project.env["WEB"] = web.url
    config = pipelines(
        f"id: main, when: [{{ queue: in }}], {keys}", f"id: fails, when: [{{ queue: fails }}], do: [{FAIL}]"
    )
    async with project.inside(config) as inside:

        async def kept_after(count):
            for _ in range(count):
                before = sum(record.pipeline == "main" for record in inside.records)
                await inside.publish("in", {"rows": ["x" * 250_000] * 2})
                await eventually(lambda n=before: sum(record.pipeline == "main" for record in inside.records) > n)
            return tracemalloc.get_traced_memory()[0]

        gc.disable()
        tracemalloc.start()
        try:
            warm = await kept_after(3)
            assert await kept_after(12) - warm < 2_500_000
        finally:
            tracemalloc.stop()
            gc.enable()
