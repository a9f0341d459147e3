"""Runs that have only their writes to wait for, and so have no task."""

import asyncio
import random

import pytest

from tests.support.waiting import eventually

PLUGIN = """
import asyncio

from foopipes.api import Task
from tests.runtime import test_parking


class Write(Task, names="write", default="name"):
    name: str = ""

    def run(self, item, run):
        write = test_parking.writes[self.name, item.data["n"]] = asyncio.get_running_loop().create_future()
        return write


class Peek(Task, names="peek"):
    def run(self, item, run):
        test_parking.writes[item.data["n"]] = write = asyncio.get_running_loop().create_future()
        write.add_done_callback(lambda _: test_parking.writes.update(seen=(run.event, run.message.item.data)))
        return write
"""
CONFIG = """
    plugins: [writing]
    pipelines:
      - id: main
        when: [{ queue: in }]
        to: [{ write: a }, { write: b }]
        error: [{ select: { n: "#{n}" } }, { file: errors.jsonl, append: true }]
"""
writes = {}


@pytest.fixture(autouse=True)
def plugin(project):
    writes.clear()
    project.write("plugins/writing.py", PLUGIN)


async def park(inside, count=1):
    await inside.publish("in", *({"n": n} for n in range(count)))
    await eventually(lambda: len(writes) == 2 * count)


async def backlog(inside):
    return sum(each.waiting for each in await inside.control.backlogs())


async def test_waiting_runs_hold_no_tasks_and_show_the_write_that_they_wait_for(project):
    async with project.inside(CONFIG) as inside:
        before = len(asyncio.all_tasks())
        await park(inside, 60)
        assert len(asyncio.all_tasks()) < before + 10
        writes["a", 0].set_result(None)
        await eventually(lambda: inside.control.running()[0].to_json()["waitingAt"]["address"] == "to.1")
        assert [run.to_json()["waitingAt"]["address"] for run in inside.control.running()[1:]] == ["to.0"] * 59
        assert (inside.records, await backlog(inside)) == ([], 60)
        for write in writes.values():
            write.done() or write.set_result(None)
        await inside.idle()
        assert [[step["out"] for step in run.to_json()["steps"][:2]] for run in inside.records] == [[1, 1]] * 60
        assert not any("waitingAt" in run.to_json() for run in inside.records)


@pytest.mark.parametrize("seed", range(5))
async def test_a_run_fails_just_when_one_of_its_writes_does_in_whatever_order_they_end(project, seed):
    chance, failed = random.Random(seed), set()
    async with project.inside(CONFIG) as inside:
        await park(inside, 40)
        for (_, n), write in chance.sample(list(writes.items()), len(writes)):
            if chance.random() < 0.2:
                failed.add(n)
                write.set_exception(ValueError("refused"))
            else:
                write.set_result(None)
            for _ in range(chance.randrange(3)):
                await asyncio.sleep(0)
        await inside.idle()
        assert sorted(letter.message.item.data["n"] for letter in await inside.dead()) == sorted(failed)
        assert sorted(line["n"] for line in project.lines("errors.jsonl")) == sorted(failed)
        assert len(inside.records) == 40


@pytest.mark.parametrize("has_failed", [False, True])
async def test_cancelling_a_run_withdraws_its_writes_and_names_the_step(project, has_failed):
    async with project.inside(CONFIG) as inside:
        await park(inside)
        if has_failed:
            writes["a", 0].set_exception(ValueError("refused"))
        assert inside.control.cancel(inside.control.running()[0].id, "by hand", queued=False)
        await inside.idle()
        [letter] = await inside.dead()
        assert (letter.error.message, letter.error.task) == ("by hand", "write")
        assert writes["b", 0].cancelled()
        assert project.lines("errors.jsonl") == [{"n": 0}]


async def test_a_drain_hands_the_message_back(project):
    async with project.inside(CONFIG) as inside:
        await park(inside)
        await inside.engine.workers["main"].drain(0)
        assert [write.cancelled() for write in writes.values()] == [True, True]
        assert (inside.records, await inside.dead(), await backlog(inside)) == ([], [], 1)
        assert not inside.engine.gate.running


@pytest.mark.parametrize("padding", [0, 100_000])
async def test_the_whole_message_is_still_there_when_the_write_of_a_part_of_it_fails(project, padding):
    config = """
        plugins: [writing]
        pipelines:
          - when: [{ queue: in }]
            do: [{ select: { n: "#{n}" } }]
            to: [peek]
            error: [{ select: { price: "#{event:price}" } }, { file: errors.jsonl, append: true }]
    """
    order = {"n": 1, "price": 1.5, "note": "x" * padding}
    async with project.inside(config) as inside:
        await inside.publish("in", order)
        await eventually(lambda: writes)
        writes[1].set_exception(ValueError("refused"))
        await inside.idle()
        assert writes["seen"] == (order, order)
        assert [letter.message.item.data for letter in await inside.dead()] == [order]
        assert project.lines("errors.jsonl") == [{"price": 1.5}]
