"""The items and calls of one run lose no update to each other."""

import pytest

from tests.flow.test_state import outcome, pipelines, stored
from tests.support.held import HELD, Held

EACH = "{ select: '$[*]' }"
EACH_AT_ONCE = "{ select: '$[*]', parallel: 4 }"
PAUSE = "{ load: state, index: other, key: a, optional: true, into: other }"
ADD_ONE = (
    f"{{ set: n, value: '#{{state:c|int:-0}}' }}, {PAUSE}, {{ script: 'obj.n += 1; return obj' }}, "
    "{ set: 'state:c', value: '#{n}' }"
)
COUNTER = f"id: counter, when: [{{ queue: count }}], do: [{ADD_ONE}]"


@pytest.mark.parametrize(
    ("sections", "each"),
    [
        (f"do: [{EACH}], to: [{{ pipeline: counter }}]", 1),
        (f"do: [{EACH}, {ADD_ONE}], to: [{{ publish: count, await: true }}]", 2),
        (f"do: [{EACH_AT_ONCE}, {ADD_ONE}]", 1),
        (f"do: [{EACH_AT_ONCE}, {{ pipeline: counter }}]", 1),
    ],
    ids=["a call in to", "an await in to", "parallel", "parallel calls"],
)
async def test_items_that_go_side_by_side_each_count(project, sections, each):
    config = pipelines(f"when: [{{ queue: in }}], {sections}", COUNTER)
    assert await outcome(project, config, {"in": [[{}] * 50]}, "c") == [50 * each]


@pytest.mark.parametrize(
    "saving", ["to: [{ set: 'state:c', value: '#{$}', keep: max }]", "then: [{ set: 'state:c', value: 2 }]"]
)
async def test_items_behind_a_cursor_still_go_side_by_side(project, saving):
    held = Held(project)
    steps = f"{EACH_AT_ONCE}, {{ where: $, gt: '#{{state:c}}' }}, {{ held: '#{{$}}' }}"
    async with project.inside(pipelines(f"when: [{{ queue: in }}], do: [{steps}], {saving}", head=HELD)) as inside:
        await inside.publish("in", [1, 2])
        await held.reached(1, 2)
        held.release(1, 2)
        await inside.idle()
        assert [record.status for record in inside.records] == ["completed"]


async def test_a_caller_counts_on_from_a_callee_whose_outputs_stream(project, monkeypatch):
    monkeypatch.setattr("foopipes.flow.call.MOST_HELD_OUTPUTS", 4)
    config = pipelines(
        f"when: [{{ queue: in }}], do: [{{ pipeline: each }}, {ADD_ONE}]", f"id: each, do: [{EACH}, {ADD_ONE}]"
    )
    assert await outcome(project, config, {"in": [[{}] * 10]}, "c") == [20]


async def test_the_call_that_ends_last_does_not_lower_a_cursor(project):
    held = Held(project)
    config = pipelines(
        f"when: [{{ queue: in }}], do: [{EACH_AT_ONCE}, {{ pipeline: note }}, {{ held: 'after #{{$}}' }}]",
        "id: note, do: [{ set: 'state:c', value: '#{$}', keep: max }, { held: '#{$}' }]",
        head=HELD,
    )
    async with project.inside(config) as inside:
        await inside.publish("in", [9, 5])
        await held.reached(9, 5)
        held.release(9)
        await held.reached("after 9")
        held.release(5, "after 9", "after 5")
        await inside.idle()
        assert await stored(inside, "c") == [9]
