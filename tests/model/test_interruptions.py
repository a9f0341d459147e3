"""A cancellation or a timeout at an awkward moment."""

import asyncio

from foopipes.backends.sqlite.backend import SqliteBackend
from tests.flow.test_state import pipelines, stored
from tests.model.test_updates_within_a_run import ADD_ONE


async def test_a_run_that_is_cancelled_as_its_commit_ends_leaves_no_letter_to_count_again(project, monkeypatch):
    commit = SqliteBackend.commit

    async def commit_and_cancel(*arguments):
        await commit(*arguments)
        [record] = inside.control.running()
        asyncio.get_running_loop().call_soon(lambda: inside.control.cancel(record.id, "too late", queued=False))

    monkeypatch.setattr(SqliteBackend, "commit", commit_and_cancel)
    async with project.inside(pipelines(f"when: [{{ queue: in }}], do: [{ADD_ONE}]")) as inside:
        await inside.publish("in", {})
        await inside.idle()
        assert (await stored(inside, "c"), await inside.dead()) == ([1], [])
