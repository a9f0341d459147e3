"""A callee that waits to try again, while the runs that took its run's place wait for what it holds."""

import asyncio

import pytest

from tests.flow.test_state import pipelines

PLUGIN = """
from foopipes.api import Task, TaskError, WriteTarget

failed = []


class FailOnce(Task, names="fail_once"):
    def write_target(self, run):
        return WriteTarget("one address", replaces=False)

    async def run(self, item, run):
        if not failed:
            failed.append(item)
            raise TaskError("not now")
        return item
"""
STEP = "{ task: fail_once, retries: 1, retryInterval: 300ms }"


@pytest.mark.parametrize("callee", [f"semaphore: 1, do: [{STEP}]", f"to: [{STEP}]"], ids=["its place", "its turn"])
async def test_its_run_comes_back(project, callee):
    project.write("plugins/fail_once.py", PLUGIN)
    caller = "semaphore: 2, when: [{ queue: in }], do: [{ pipeline: callee }]"
    async with project.inside(
        pipelines(caller, f"id: callee, {callee}", head="plugins: [fail_once]"), grace=0
    ) as inside:
        await inside.publish("in", 1, 2, 3)
        async with asyncio.timeout(20):
            await inside.idle()
        assert [record.status for record in inside.records] == ["completed"] * 3
