import asyncio
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foopipes.api import ArgumentError, FoopipesError, UnavailableError, clock
from foopipes.connectors.scheduler import Scheduler
from foopipes.connectors.scheduler.timetable import Cron
from foopipes.testing.virtual_time import run_virtually
from tests.support.outlet import Election, RecordingOutlet, serving

HOUR, DAY = 3600, 86400


def epoch(text):
    return datetime.fromisoformat(text).timestamp()


START = epoch("2026-01-01T00:00:00Z")


def scheduler(**arguments):
    service = Scheduler(**arguments).named("poll")
    service.prepare(Path())
    return service


class Pipelines(RecordingOutlet):
    """Each takes as long as it is told to, and notes the times of its finished ticks in seconds from START."""

    def __init__(self, election=None, *, once=False, **seconds):
        super().__init__(once=once, election=election)
        self.seconds = seconds or {"main": 0}
        self.pipelines = list(self.seconds)
        self.ticks = {}
        self.paused = False
        self.calls = 0

    async def call(self, pipeline, item, *, outputs=False, event=None):
        self.calls += 1
        if self.paused:
            raise UnavailableError("paused")
        await asyncio.sleep(self.seconds.get(pipeline, 0))
        self.ticks.setdefault(pipeline, []).append(round(epoch(item.data["time"]) - START, 3))


async def run_for(seconds, outlet, **arguments):
    async with serving(scheduler(**arguments), outlet):
        await asyncio.sleep(seconds)
    return outlet.ticks.get("main", [])


async def run_once(election, **arguments):
    outlet = Pipelines(election, once=True)
    await scheduler(**arguments).serve(outlet)
    return outlet.ticks.get("main", [])


def virtual(test):
    def run():
        run_virtually(test(), START)

    return run


@virtual
async def test_an_interval_fires_at_start_and_does_not_drift():
    assert await run_for(299.95, Pipelines(main=0.03), interval=0.1) == [n / 10 for n in range(3000)]


@virtual
async def test_a_slow_pipeline_neither_piles_up_ticks_nor_holds_back_another():
    outlet = Pipelines(slow=34, quick=0)
    await run_for(75, outlet, interval=10)
    assert outlet.ticks == {"slow": [0, 30, 60], "quick": list(range(0, 80, 10))}


@virtual
async def test_a_restart_keeps_the_rhythm_and_a_long_stop_gives_one_tick():
    election = Election()
    assert await run_for(5, Pipelines(election), interval=10) == [0]
    assert await run_for(10, Pipelines(election), interval=10) == [10]
    await asyncio.sleep(84)
    assert await run_for(15, Pipelines(election), interval=10) == [99, 109]


@virtual
async def test_catch_up_gives_each_missed_tick_its_scheduled_time():
    election = Election()
    assert await run_once(election, interval=10, catch_up=True) == [0]
    await asyncio.sleep(35)
    assert await run_once(election, interval=10, catch_up=True) == [10, 20, 30]


@virtual
async def test_until_idle_leaves_the_ticks_that_come_due_meanwhile():
    outlet = Pipelines(once=True, main=25)
    await scheduler(interval=10, catch_up=True).serve(outlet)
    assert outlet.ticks == {"main": [0]}


@virtual
async def test_only_the_run_that_was_cut_short_is_repeated():
    election = Election()
    crashing = asyncio.create_task(scheduler(cron="@daily").serve(Pipelines(election, slow=HOUR, quick=0)))
    await asyncio.sleep(DAY + 60)
    crashing.cancel()
    outlet = Pipelines(election, slow=0, quick=0)
    await run_for(60, outlet, cron="@daily")
    assert outlet.ticks == {"slow": [DAY]}


@virtual
async def test_a_run_that_ends_during_a_stop_is_not_repeated():
    election = Election()
    assert await run_for(1, Pipelines(election, main=5), interval=DAY) == [0]
    assert await run_once(election, interval=DAY) == []


@virtual
async def test_a_new_cron_schedule_waits_but_a_later_batch_job_fires_what_it_missed():
    election = Election()
    assert await run_once(election, cron="0 9 * * *") == []
    await asyncio.sleep(3 * DAY)
    assert await run_once(election, cron="0 9 * * *") == [2 * DAY + 9 * HOUR]
    assert await run_once(election, cron="0 9 * * *") == []


@virtual
async def test_an_edited_schedule_catches_up_nothing_from_before_the_edit():
    election = Election()
    await run_once(election, cron="@yearly", catch_up=True)
    await asyncio.sleep(DAY)
    assert await run_once(election, cron="* * * * *", catch_up=True) == []
    await asyncio.sleep(DAY)
    assert await run_once(election, interval=60, catch_up=True) == [2 * DAY]
    assert await run_once(election, interval=120, catch_up=True) == []


@virtual
async def test_a_paused_pipeline_keeps_its_tick_without_spinning():
    async with serving(scheduler(interval=DAY), Pipelines()) as outlet:
        await asyncio.sleep(DAY - 1)
        outlet.paused = True
        await asyncio.sleep(100)
        outlet.paused = False
        await asyncio.sleep(3)
    assert outlet.ticks == {"main": [0, DAY]}
    assert outlet.calls < 60


@virtual
async def test_a_pipeline_added_by_a_reload_joins_at_the_next_tick():
    async with serving(scheduler(interval=10), Pipelines()) as outlet:
        await asyncio.sleep(15)
        outlet.pipelines = ["renamed"]
        await asyncio.sleep(10)
    assert outlet.ticks == {"main": [0, 10], "renamed": [20]}
    assert list(outlet.election.value["last"]) == ["renamed"]


@virtual
async def test_one_replica_ticks_and_another_takes_over_when_it_loses_the_lease():
    election = Election()
    async with (
        serving(scheduler(interval=10), Pipelines(election)) as first,
        serving(scheduler(interval=10), Pipelines(election)) as second,
    ):
        await asyncio.sleep(15)
        assert await run_once(election, interval=10) == []
        assert await run_for(0.5, Pipelines(election), interval=10) == []
        for _ in range(2):
            election.holder.gone.set()
            await asyncio.sleep(20)
    assert (first.ticks["main"], second.ticks["main"]) == ([0, 10, 40, 50], [20, 30])


@virtual
async def test_a_run_that_outlasts_a_lost_lease_is_not_repeated_when_the_lease_comes_back():
    async with serving(scheduler(interval=DAY), Pipelines(main=10)) as outlet:
        await asyncio.sleep(5)
        outlet.election.holder.gone.set()
        async with outlet.election.lock:
            await asyncio.sleep(20)
        await asyncio.sleep(60)
    assert outlet.ticks == {"main": [0]}


@pytest.mark.parametrize(("jump", "expected"), [(5 * HOUR, [0, 5 * HOUR, 6 * HOUR]), (-9 * DAY, [0, -9 * DAY + 3630])])
def test_a_jump_of_the_wall_clock_is_noticed(jump, expected):
    async def main():
        loop = asyncio.get_running_loop()
        async with serving(scheduler(interval=HOUR), Pipelines()) as outlet:
            await asyncio.sleep(1)
            with clock.replaced(lambda: START + jump + loop.time()):
                await asyncio.sleep(HOUR + 60)
        return outlet.ticks["main"]

    assert run_virtually(main(), START) == expected


@virtual
async def test_state_from_a_newer_version_is_refused():
    election = Election()
    election.value = {"v": 2}
    with pytest.raises(FoopipesError, match="newer Foopipes"):
        await run_once(election, interval=1)


def ticks_in_stockholm(cron, start, seconds):
    ticks = run_virtually(run_for(seconds, Pipelines(), cron=cron, timezone="Europe/Stockholm"), epoch(start))
    return [START + tick for tick in ticks]


@pytest.mark.parametrize("cron", ["30 2 * * *", "0 30 2 * * *"])
@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2026-03-28T12:00Z", ["2026-03-29T03:00+02:00", "2026-03-30T02:30+02:00"]),
        ("2026-10-24T12:00Z", ["2026-10-25T02:30+02:00", "2026-10-26T02:30+01:00"]),
        ("2026-10-25T02:10+01:00", ["2026-10-26T02:30+01:00"]),
    ],
)
def test_a_daily_job_fires_once_across_a_clock_change(cron, start, expected):
    assert ticks_in_stockholm(cron, start, 2 * DAY) == [epoch(time) for time in expected]


@pytest.mark.parametrize("start", ["2026-03-28T23:00:30Z", "2026-10-24T23:00:30Z"])
def test_a_minutely_job_keeps_going_across_a_clock_change(start):
    ticks = ticks_in_stockholm("* * * * *", start, 4 * HOUR)
    assert [later - earlier for earlier, later in pairwise(ticks)] == [60] * 239


@given(
    st.sampled_from(["*/7 * * * *", "30 2 * * *", "0,30 1-3 * * *", "10,40 */20 2 * * *", "0 */2 * * *"]),
    st.sampled_from(["2026-03-28T20:00Z", "2026-10-24T20:00Z"]),
    st.floats(0, DAY),
)
def test_the_latest_missed_tick_is_the_one_that_stepping_reaches(expression, start, missed):
    cron = Cron(expression, "Europe/Stockholm")
    due = stepped = cron.after(epoch(start))
    while cron.after(stepped) <= due + missed:
        stepped = cron.after(stepped)
    assert cron.latest(due, due + missed) == stepped


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs `interval` or `cron`"),
        ({"interval": 1, "cron": "@daily"}, "not both"),
        ({"interval": 1, "timezone": "UTC"}, "goes with `cron`"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "* * *"}, "wrong number of fields"),
        ({"cron": "0 0 */20 * MON#2"}, "never fires"),
        ({"cron": "@daily", "timezone": "Europe/Stokholm"}, "Europe/Stockholm"),
        ({"cron": "@daily", "timezone": "Europe"}, "not a time zone"),
    ],
)
def test_a_wrong_schedule_is_refused_at_load(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        scheduler(**arguments)
