"""Runs that get to their keys by an unusual way."""

from tests.flow.test_state import outcome, pipelines, stored
from tests.model.test_updates_within_a_run import ADD_ONE, PAUSE


async def test_runs_that_fail_before_they_start_lose_no_update_in_error(project):
    steps = f"{ADD_ONE}, {ADD_ONE.replace('state:c', 'state:d')}"
    async with project.inside(
        pipelines(f"semaphore: 8, when: [{{ queue: in }}], orderBy: '#{{absent}}', error: [{steps}]")
    ) as inside:
        await inside.publish("in", *[{}] * 20)
        await inside.idle()
        assert await stored(inside, "c", "d") == [20, 20]


async def test_runs_that_read_two_keys_through_one_binding_do_not_deadlock(project):
    read = "{{ set: k, value: '#{{ks[{0}]}}' }}, {{ set: v{0}, value: '#{{state:c.#{{k}}|int:-0}}' }}".format
    steps = f"{read(0)}, {PAUSE}, {read(1)}, {{ set: 'state:c.#{{k}}', value: 1 }}"
    messages = {"in": [{"ks": ["a", "b"]}, {"ks": ["b", "a"]}]}
    assert await outcome(project, pipelines(f"when: [{{ queue: in }}], do: [{steps}]"), messages, "c.a", "c.b") == [
        1,
        1,
    ]
