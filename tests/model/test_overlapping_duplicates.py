"""Runs that wait for each other's `dedupe` keys."""

from tests.flow.test_set_aside import OUT
from tests.flow.test_state import pipelines
from tests.model.test_updates_within_a_run import EACH


async def test_runs_with_the_same_items_in_opposite_order_write_each_once(project):
    config = pipelines(f"when: [{{ queue: in }}], do: [{EACH}, {{ dedupe: '#{{$}}' }}], to: [{OUT}]")
    assert sorted((await project.settle(config, [1, 2], [2, 1])).outputs) == [1, 2]
