import pytest

from foopipes.core.errors import TaskError
from foopipes.core.retry import retry_delay
from tests.support.held import HELD, Held
from tests.support.web import Reply, Web


@pytest.mark.parametrize(
    ("steps", "data", "outputs"),
    [
        ("{ select: 'a[*]', into: b }", {"a": [1, 2]}, [{"a": [1, 2], "b": 1}, {"a": [1, 2], "b": 2}]),
        ("{ select: 'a[*]', into: b }", {"a": []}, [{"a": [], "b": None}]),
        ("{ text: hi, into: 'metadata:t' }, { set: t2, value: '#{t}' }", {}, [{"t2": "hi"}]),
        ("{ select: a, keepResult: false }", {"a": 1}, [{"a": 1}]),
        ("{ select: a, if: 'False', else: [{ select: 'b[*]' }, { where: $, gt: 1 }] }", {"b": [1, 2]}, [2]),
        ("{ select, v: '#{no}', failOnError: false }, { select: 'metadata:error.type' }", {}, ["BindingError"]),
        ("{ select: '$[*]' }, { collect: 2 }, collect", [1, 2, 3], [[[1, 2], [3]]]),
        ("{ select: '$[*]' }, collect", [], []),
        ("{ select: '$[*]' }, { collect: '#{config:n}' }", [1, 2, 3], [[1, 2], [3]]),
        (
            "{ select: 'a[*]', parallel: '#{config:n}' }, { load: state, key: x, optional: true }",
            {"a": [1] * 5},
            [None] * 5,
        ),
    ],
)
async def test_options_shape_what_goes_on(project, steps, data, outputs):
    flow = await project.flow(steps, data, head="config: { n: 2 }")
    assert (flow.outputs, flow.dead) == (outputs, [])


async def test_retries_repeat_their_own_step_and_never_the_steps_before(project):
    with Web() as web:
        web.on("/a", Reply({"n": 1}))
        web.on("/b", Reply(status=404))
        flow = await project.flow(
            f"{{ httpget: '{web.url}/a', retries: 3 }}, {{ httpget: '{web.url}/b', retries: 2, retryInterval: 1ms }}"
        )
    assert ([request.path for request in web.requests], flow.records[0].retries) == (["/a", "/b", "/b", "/b"], 2)


async def test_a_stream_is_not_retried_once_it_has_output_something(project):
    flow = await project.flow("{ script: 'yield 1; raise KeyError(2)', retries: 3, retryInterval: 1ms }")
    assert (flow.outputs, len(flow.dead)) == ([1], 1)


def test_only_transient_failures_are_retried_by_default_and_retry_after_is_honoured():
    transient = TaskError("x", transient=True)
    delays = [retry_delay(transient, failures, None, None) for failures in range(6)]
    assert all(2**n <= delay <= 2**n * 1.25 for n, delay in enumerate(delays[:5]))
    assert delays[5] is None
    assert retry_delay(TaskError("x"), 0, None, None) is None
    assert retry_delay(TaskError("x", transient=True, retry_after=30), 0, None, None) == 30


async def test_a_timeout_counts_only_the_steps_own_time(project):
    Held(project)
    slow_after = (
        "{ script: 'yield from (1, 2)', timeout: 2s }, { held: 0, timeout: 1100ms, retries: 0, failOnError: false }"
    )
    flow = await project.flow(slow_after + ", { select: 'metadata:error.message' }", head=HELD)
    assert (flow.outputs, flow.dead) == (["timed out after 1.1 s"] * 2, [])


async def test_parallel_lets_that_many_outputs_go_at_once(project):
    held = Held(project)
    steps = "{ select: '$[*]', parallel: 2 }, { held: '#{$}' }"
    async with project.inside(f"{HELD}\npipelines: [{{ when: [{{ queue: in }}], do: [{steps}] }}]") as inside:
        await inside.publish("in", [1, 2, 3, 4])
        await held.reached(1, 2)
        held.release(2)
        await held.reached(3)
        assert held.arrivals == [1, 2, 3]
        held.release(1, 3, 4)
        await inside.idle()


async def test_a_failure_in_one_parallel_branch_fails_the_run_once(project):
    flow = await project.flow("{ select: '$[*]', parallel: 4, retries: 2 }, { assert: obj != 1 }", list(range(100)))
    assert (flow.dead[0].error.task, len(flow.outputs) < 10) == ("assert", True)


async def test_foreach_counts_and_keeps_matches_apart(project):
    chain = "[{ assert: obj != 2 }, { select, success: '#{$|bool}', if: obj < 2 }]"
    flow = await project.flow(
        f"{{ foreach: '$[*]', onProcess: {chain}, onException: [{{ report: 'at #{{$}}' }}] }}", [0, 1, 2, 3]
    )
    record = flow.records[0].to_json()
    assert flow.outputs == [{"total": 4, "success": 1, "failed": 3}]
    assert ([info["message"] for info in record["infos"]], len(record["warnings"])) == (["at 2"], 1)


async def test_foreach_without_a_handler_fails_as_one_step(project):
    flow = await project.flow("{ foreach: '$[*]', onProcess: [{ assert: obj, message: zero }] }", [1, 0])
    assert (flow.dead[0].error.task, flow.error[:15]) == ("foreach", "zero (assert at")
