"""A tick that fails is a dead letter."""

import pytest

from tests.flow.test_set_aside import OUT
from tests.flow.test_state import pipelines
from tests.support.waiting import eventually


def ticking(schedule, condition):
    head = f"services: {{ clock: {{ type: scheduler, {schedule} }} }}"
    return pipelines(f"id: main, when: [clock], do: [{{ assert: '{condition}' }}], to: [{OUT}]", head=head)


async def test_a_failed_tick_is_replayed_with_its_time(project):
    [letter] = (await project.settle(ticking("interval: 1d", "False"))).dead
    project.config(ticking("interval: 1d", "True"))
    project.cli("dead", "replay", "--all")
    flow = await project.settle(None)
    assert (flow.outputs, flow.dead) == ([letter.message.item.data], [])


@pytest.mark.parametrize("schedule", ["interval: 20ms, catchUp: true", "cron: '* * * * * *'"])
async def test_each_failed_tick_of_a_timetable_is_kept(project, schedule):
    async with project.inside(ticking(schedule, "False")) as inside:
        await eventually(lambda: len(inside.records) >= 2)
        assert len(await inside.dead()) >= 2


async def test_a_poll_keeps_only_its_newest_failure_until_it_succeeds(project):
    async with project.inside(ticking("interval: 20ms", "False")) as inside:
        await eventually(lambda: len(inside.records) >= 3)
    async with project.inside(None, mode="command") as after:
        [letter] = await after.dead()
    assert letter.run_id == inside.records[-1].id
    async with project.inside(ticking("interval: 20ms", "True")) as inside:
        await eventually(lambda: inside.records)
        assert await inside.dead() == []
