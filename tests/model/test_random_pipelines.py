"""Random pipelines, through failures, restarts and replays, come to what a sequential model does.

MODEL_SEEDS=500 tries more seeds, and MODEL_SEEDS=120-121 only seed 120. A seed fixes the scenario, not the timing.
"""

import asyncio
import os
import random
import signal
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from foopipes.admin.dead import DeadLetterOffice
from foopipes.admin.shapes import Selection
from foopipes.api import Address
from tests.model.allowances import Allowances
from tests.model.config import config
from tests.model.scenario import generate
from tests.model.sequential import Sequential

SEEDS = range(*map(int, os.environ.get("MODEL_SEEDS", "40").split("-")))
DEADLOCK_SECONDS = 60


class Trial:
    """Takes a scenario through a daemon, which runs in the test's loop unless it is to be killed."""

    def __init__(self, project, scenario, seed):
        self.project = project
        self.scenario = scenario
        self.chance = random.Random(seed)
        self.inside = None
        self._running = AsyncExitStack()
        self._edition = 0
        project.write("plugins/probes.py", Path(__file__).with_name("probes.py").read_text())
        project.config(config(scenario))

    async def start(self, mode="until-idle"):
        await self.stop()
        self.inside = await self._running.enter_async_context(self.project.inside(mode=mode, grace=0))

    async def stop(self):
        await self._running.aclose()

    async def play(self):
        upsets = self.scenario.upsets
        await self.start("command")  # in which nothing runs
        for topic, record in self.scenario.messages:
            await self.inside.publish(topic.name, record)
        await self._settle(upsets[: len(upsets) // 2 + 1])
        self.project.write("mended", "")
        await self._replay(upsets[len(upsets) // 2 + 1 :])
        await self._replay([])

    async def _replay(self, upsets):
        if letters := await self.inside.dead():
            causes = "injected", "left to another run"
            assert [one.error for one in letters if not any(cause in one.error.message for cause in causes)] == []
            await self.start("command")
            assert (await DeadLetterOffice(self.inside.control).replay(Selection(all=True)))["refused"] == {}
            await self._settle(upsets)

    async def _settle(self, upsets):
        await self.stop()
        for _ in range(upsets.count("kill")):
            self.project.env["PAUSES_UNTIL_KILL"] = str(self.chance.randint(1, 25))
            assert self.project.run_until_idle(code=None).returncode in (0, 1, -signal.SIGKILL)
        await self.start()
        for upset in upsets:
            await self._let_some_runs_end()
            await self._upset(upset)
        async with asyncio.timeout(DEADLOCK_SECONDS):
            await self.inside.idle()
        assert self._left_over() == {}
        assert [backlog for backlog in await self.inside.control.backlogs() if backlog.waiting] == []

    async def _let_some_runs_end(self):
        enough = len(self.inside.records) + self.chance.randrange(3)
        for _ in range(100):
            await asyncio.sleep(self.chance.random() / 200)
            if len(self.inside.records) >= enough or not self.inside.control.running():
                return

    async def _upset(self, upset):
        control = self.inside.control
        if upset == "stop":
            await self.start()
        elif upset == "reload":
            self._edition += 1
            await control.apply(self.project.load(config(self.scenario, self._edition), control.project))
        elif upset == "cancel":
            for record in control.running():
                if self.chance.random() < 0.5:
                    control.cancel(record.id, "injected", queued=False)

    def _left_over(self):
        """What a run has not given back would hold up some later one."""
        environment = self.inside.engine.environment
        held = {
            "dedupe keys": environment.claims,
            "locks": environment.locks._lines,
            "waits": environment.waits._waits,
            "places": [one.id for one in environment.pipelines.values() if one.places and one.places._taken],
        }
        return {name: what for name, what in held.items() if what}

    async def state(self):
        store = self.inside.control.project.services["state"].service
        return {key: await store.get(Address(key)) async for key in store.keys("", "")}


def check_deliveries(project, scenario, model, allowed):
    delivered, ids, named = Counter(), defaultdict(set), defaultdict(set)
    for pipeline in scenario.pipelines:
        for line in project.lines(f"{pipeline.id}.jsonl"):
            delivered[pipeline.id, line["id"]] += 1
            ids[pipeline.id, line["id"]].add(line["itemId"])
            named[pipeline.id, line["itemId"]].add(line["id"])
    assert delivered.keys() == model.delivered.keys()
    assert [records for records in named.values() if len(records) > 1] == [], "two items share an id"
    ways = Sequential(scenario, dropping_repeats=False).delivered
    for place, times in model.delivered.items():
        assert len(ids[place]) >= times, f"{place} is lost, or shares an id with its twin"
        assert place[0] in allowed.repeated_lines or delivered[place] == times, f"{place} is repeated"
        assert place[0] in allowed.other_ids or len(ids[place]) <= ways[place], f"{place} came again with a new id"


def check_state(state, model, allowed):
    assert state.keys() == {*model.values, *model.counters, *model.written}
    assert {key: state[key] for key in model.values} == model.values
    for key, expected in model.counters.items():
        count = _field(state[key], "count")
        assert count >= expected, f"{key} lost an update"
        assert count == expected or key.partition(".")[0] in allowed.high_counters, f"{key} counted twice"
    for key, writers in model.written.items():
        last = writers if key.partition(".")[0] in allowed.any_order else writers[-1:]
        assert _field(state[key], "id") in last, f"{key} is stale"


def _field(stored, name):
    return stored[name] if isinstance(stored, dict) else stored


async def compare(project, seed, *, kills):
    scenario = generate(seed, kills=kills)
    print(config(scenario), scenario.upsets, project.path)
    trial, model, allowed = Trial(project, scenario, seed), Sequential(scenario), Allowances(scenario)
    try:
        await trial.play()
        assert await trial.inside.dead() == []
        state = await trial.state()
    finally:
        await trial.stop()
    assert [file.name for file in project.path.glob("crowded-*")] == [], "a semaphore did not hold"
    check_state(state, model, allowed)
    check_deliveries(project, scenario, model, allowed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
async def test_through_failures_stops_reloads_and_cancellations(project, seed):
    await compare(project, seed, kills=False)


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if seed % 20 == 0])
@pytest.mark.slow
async def test_through_kills(project, seed):
    await compare(project, seed, kills=True)
