"""Runs that get to their keys by an unusual way."""

from tests.flow.test_state import pipelines, stored
from tests.model.test_updates_within_a_run import ADD_ONE


async def test_runs_that_fail_before_they_start_lose_no_update_in_error(project):
    steps = f"{ADD_ONE}, {ADD_ONE.replace('state:c', 'state:d')}"
    async with project.inside(
        pipelines(f"semaphore: 8, when: [{{ queue: in }}], orderBy: '#{{absent}}', error: [{steps}]")
    ) as inside:
        await inside.publish("in", *[{}] * 20)
        await inside.idle()
        assert await stored(inside, "c", "d") == [20, 20]
