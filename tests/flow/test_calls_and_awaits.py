import pytest

from tests.support.held import HELD, Held
from tests.support.waiting import eventually

OUT = "{ file: out.jsonl, append: true }"


def caller(steps, *others, head=""):
    main = f"{{ id: main, when: [{{ queue: in }}], do: [{steps}], to: [{OUT}] }}"
    return f"{head}\npipelines: [{', '.join((main, *others))}]"


async def test_a_callee_finishes_its_sections_before_its_outputs_go_on(project):
    callee = f"{{ name: sub, do: [{{ select: '$[*]' }}], to: [{OUT}], finally: [{OUT}] }}"
    assert (await project.settle(caller("{ pipeline: sub }", callee), [1, 2])).outputs == [1, 2, [1, 2], 1, 2]


async def test_many_outputs_stream_through_a_call(project):
    config = caller("{ pipeline: sub }", "{ id: sub, do: [{ select: '$[*]' }] }")
    assert (await project.settle(config, list(range(3000)))).outputs == list(range(3000))


async def test_a_callee_that_fails_loses_its_state_and_is_the_steps_failure(project):
    callee = "{ id: sub, do: [{ set: 'state:#{k}', value: 1 }, { assert: obj.k == 'good' }] }"
    config = caller(
        "{ select: '$[*]' }, { pipeline: sub, failOnError: false }, { select: 'metadata:error.task' }", callee
    )
    assert (await project.settle(config, [{"k": "good"}, {"k": "bad"}])).outputs == ["pipeline"]
    assert (await project.flow("{ select, a: '#{state:good}', b: '#{state:bad}' }")).outputs == [{"a": 1, "b": None}]


async def test_a_callees_state_waits_for_the_outermost_delivery(project):
    await project.settle(
        caller("{ pipeline: sub }, { assert: 'False' }", "{ id: sub, do: [{ set: 'state:a', value: 1 }] }"), 1
    )
    assert (await project.flow("{ select: 'state:a' }")).outputs == [None]


async def test_an_abort_in_a_callee_ends_the_whole_run(project):
    config = caller(
        "{ pipeline: sub, failOnError: false, retries: 2 }", f"{{ id: sub, do: [abort], finally: [{OUT}] }}"
    )
    flow = await project.settle(config, 1)
    assert (flow.outputs, flow.records[0].status, flow.dead) == ([1], "aborted", [])


async def test_a_callee_cleans_up_when_its_step_times_out(project):
    Held(project)
    callee = f"{{ id: sub, do: [{{ held: 1 }}], finally: [{OUT}] }}"
    flow = await project.settle(caller("{ pipeline: sub, timeout: 200ms, retries: 0 }", callee, head=HELD), 7)
    assert (flow.outputs, flow.error) == ([7], "timed out after 0.2 s")


async def test_a_bound_call_that_comes_back_round_fails(project):
    assert "would call itself" in (await project.settle(caller("{ pipeline: '#{$}' }"), "main")).error


async def test_await_goes_on_only_when_every_subscriber_has_finished(project):
    held = Held(project)
    subscribers = (f"{{ id: {n}, when: [{{ queue: part }}], do: [{{ held: {n} }}] }}" for n in "ab")
    async with project.inside(caller("{ publish: part, await: true }", *subscribers, head=HELD)) as inside:
        await inside.publish("in", 1)
        held.release("a")
        await eventually(lambda: inside.records and "b" in held.arrivals)
        assert project.lines("out.jsonl") == []
        held.release("b")
        await inside.idle()
    assert project.lines("out.jsonl") == [1]


@pytest.mark.parametrize(
    ("topic", "error", "dead"),
    [
        ("nobody", "no pipeline subscribes", ["main"]),
        ("fails", "the awaited pipeline 'fails' failed", ["fails", "main"]),
        ("back", "comes back round to 'main'", ["back", "main"]),
    ],
)
async def test_an_await_that_cannot_succeed_fails_at_once(project, topic, error, dead):
    config = caller(
        "{ select: '$', publish: '#{to}', await: true }",
        "{ id: fails, when: [{ queue: fails }], do: [{ assert: 'False' }] }",
        "{ id: back, when: [{ queue: back }], do: [{ publish: in, await: true }] }",
    )
    flow = await project.settle(config, {"to": topic})
    assert [letter.pipeline for letter in flow.dead] == dead
    assert error in flow.dead[-1].error.message


async def test_a_message_carries_what_was_set_and_nothing_that_was_added(project):
    config = caller(
        "{ set: 'metadata:m', value: 1 }, { assert: 'False', failOnError: false }, "
        "{ text: x, publish: next }, { where: no }",
        f"{{ when: [{{ queue: next }}], do: [{{ select, m: '#{{m}}', e: '#{{error?}}', a: '#{{a}}' }}], to: [{OUT}] }}",
    )
    assert (await project.settle(config, {"a": 2})).outputs == [{"m": 1, "e": None, "a": 2}]


async def test_a_wide_awaited_fan_out_passes_a_narrow_subscriber(project):
    config = caller(
        "{ select: '$[*]', publish: part, await: true, keepResult: false }, { select: '$[0]' }",
        f"{{ when: [{{ queue: part }}], semaphore: 2, to: [{OUT}] }}",
    )
    assert (await project.settle(config, list(range(600)))).outputs == [*range(600), 0]
