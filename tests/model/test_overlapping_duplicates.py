"""Runs that wait for each other's `dedupe` keys."""

from tests.flow.test_set_aside import OUT
from tests.flow.test_state import pipelines, stored
from tests.model.test_updates_within_a_run import ADD_ONE, EACH
from tests.support.held import HELD, Held


async def test_runs_with_the_same_items_in_opposite_order_write_each_once(project):
    config = pipelines(f"when: [{{ queue: in }}], do: [{EACH}, {{ dedupe: '#{{$}}' }}], to: [{OUT}]")
    assert sorted((await project.settle(config, [1, 2], [2, 1])).outputs) == [1, 2]


async def test_an_item_that_waits_for_a_lock_is_not_counted_by_its_duplicate_too(project):
    held = Held(project)
    steps = f"{EACH}, {{ held: '#{{before}}' }}, {{ dedupe: '#{{id}}' }}, {ADD_ONE}, {{ held: '#{{after}}' }}"
    first = [{"id": "a", "before": 0, "after": "locked"}, {"id": "b", "before": 0, "after": 0}]
    second = [{"id": "b", "before": "late", "after": 0}]
    async with project.inside(pipelines(f"semaphore: 2, when: [{{ queue: in }}], do: [{steps}]", head=HELD)) as inside:
        held.release(0)
        await inside.publish("in", first, second)
        await held.reached("locked", "late")
        held.release("late", "locked")
        await inside.idle()
        assert await stored(inside, "c") == [2]
