"""A written `semaphore` holds for calls, and never locks a run out against itself."""

import pytest

from foopipes.flow import call
from tests.flow.test_set_aside import OUT
from tests.flow.test_state import pipelines
from tests.support.held import HELD, Held


@pytest.mark.parametrize("size", [1, 2])
async def test_calls_and_runs_from_the_queue_share_the_places(project, size):
    held = Held(project)
    config = pipelines(
        f"id: few, semaphore: {size}, when: [{{ queue: few }}], do: [{{ held: '#{{$}}' }}]",
        "when: [{ queue: in }], do: [{ select: '$[*]', parallel: 4 }, { pipeline: few }]",
        head=HELD,
    )
    async with project.inside(config) as inside:
        await inside.publish("few", 0)
        await held.reached(0)
        await inside.publish("in", [1, 2], [3], [4])
        for done in range(5):
            while len(held.arrivals) < min(done + size, 5):
                await inside.control.backlogs()
            await inside.control.backlogs()
            assert len(held.arrivals) == min(done + size, 5)
            held.release(held.arrivals[done])
        await inside.idle()


async def test_a_semaphore_that_is_not_written_does_not_hold_calls_up(project):
    held = Held(project)
    config = pipelines(
        "id: sets, do: [{ held: '#{$}' }, { set: 'state:a', value: 1 }]",
        "when: [{ queue: in }], do: [{ pipeline: sets }]",
        head=HELD,
    )
    async with project.inside(config) as inside:
        await inside.publish("in", 1, 2)
        await held.reached(1, 2)
        held.release(1, 2)


async def test_the_place_is_free_while_outputs_pass_through_the_caller(project, monkeypatch):
    monkeypatch.setattr(call, "MOST_HELD_OUTPUTS", 2)
    config = pipelines(
        "id: split, semaphore: 1, do: [{ select: '$[*]' }]",
        f"when: [{{ queue: in }}], do: [{{ pipeline: split }}, {{ pipeline: split }}], to: [{OUT}]",
    )
    flow = await project.settle(config, *[[[n] * 3 for n in range(5)]] * 3)
    assert (sorted(flow.outputs), flow.dead) == (sorted([*range(5)] * 9), [])


async def test_what_a_run_awaits_may_enter_again_one_at_a_time(project):
    inner = "{ select: 'kids[*]', publish: '#{topic}', await: true, keepResult: false, if: obj.kids }"
    config = pipelines(
        f"id: one, semaphore: 1, do: [{inner}]",
        f"when: [{{ queue: in }}], do: [{{ pipeline: one }}], to: [{OUT}]",
        f"when: [{{ queue: kid }}], semaphore: 2, do: [{{ pipeline: one }}], to: [{OUT}]",
    )
    flow = await project.settle(config, *[{"topic": "kid", "kids": [{"topic": "-"}] * 5}] * 4)
    assert (len(flow.outputs), flow.dead) == (24, [])
