"""Nothing stops in silence."""

import pytest

from foopipes.api import FoopipesError
from foopipes.backends.memory import MemoryBackend
from foopipes.backends.sqlite.backend import SqliteBackend
from foopipes.backends.sqlite.dead_letters import SqliteDeadLetters
from foopipes.backends.sqlite.source import SqliteSource
from tests.flow.test_set_aside import OUT
from tests.flow.test_state import pipelines
from tests.support.waiting import eventually


def broken(*_, **__):
    raise RuntimeError("it broke")


@pytest.mark.parametrize(
    ("owner", "method"),
    [(SqliteBackend, "source"), (SqliteSource, "read"), (SqliteSource, "ack"), (SqliteDeadLetters, "add")],
)
async def test_a_fault_in_intake_or_settling_is_a_problem_until_it_ends_and_nothing_overtakes(
    project, monkeypatch, caplog, owner, method
):
    config = pipelines(f"when: [{{ queue: in }}], orderBy: '#{{k}}', do: [{OUT}, {{ assert: obj.n }}]")
    monkeypatch.setattr(owner, method, broken)
    async with project.inside(config) as inside:
        await inside.publish("in", *({"k": "a", "n": n} for n in range(3)))
        assert "it broke" in str(await eventually(lambda: inside.engine.problems))
        assert "it broke" in caplog.text
        assert len(project.lines("out.jsonl")) <= 1
        monkeypatch.undo()
        await inside.idle()
        assert ([line["n"] for line in project.lines("out.jsonl")], len(await inside.dead())) == ([0, 1, 2], 1)
        assert inside.engine.problems == {}


async def test_a_failure_is_announced_even_if_its_queue_refuses(project, monkeypatch):
    config = pipelines(
        "when: [{ queue: in }], do: [{ assert: 'False' }]",
        f"when: [{{ queue: pipeline.failed }}], do: [{{ select: status }}], to: [{OUT}]",
        head="services: { queue: { type: inmemoryqueue } }",
    )
    async with project.inside(config, mode="command") as inside:
        await inside.publish("in", {})
        monkeypatch.setattr(MemoryBackend, "write", broken)
        await inside.engine.begin()
        await inside.idle()
    assert project.lines("out.jsonl") == ["failed"]


async def test_a_refused_reload_leaves_every_queue_as_it_was(project, monkeypatch):
    told = []

    async def note(self, subscriptions):
        told.append({id_: one.topics for id_, one in subscriptions.items()})

    async def refuse(self, subscriptions):
        if any("new" in one.topics for one in subscriptions.values()):
            raise FoopipesError("not that topic")

    monkeypatch.setattr(SqliteBackend, "subscribe", note)
    monkeypatch.setattr(MemoryBackend, "subscribe", refuse)
    config = pipelines(
        "id: main, when: [{ queue: TOPIC }, { service: other, topic: TOPIC }]",
        head="services: { other: { type: inmemoryqueue } }",
    )
    async with project.inside(config.replace("TOPIC", "old"), mode="until-idle") as inside:
        with pytest.raises(FoopipesError, match="not that topic"):
            await inside.engine.apply(project.load(config.replace("TOPIC", "new"), inside.engine.project))
    assert told[-1] == {"main": ("old",)}


PLUGIN = """
from contextvars import ContextVar
from foopipes.api import Task

tenant = ContextVar("tenant", default=None)

class Remember(Task, names="remember"):
    def run(self, item, run):
        before = tenant.get()
        tenant.set(item.data)
        return item.with_data([before])

class Gap(Task, names="gap"):
    async def run(self, item, run):
        yield item
        yield None
        yield item
"""


async def test_context_variables_do_not_pass_to_the_next_message(project):
    project.write("plugins/own.py", PLUGIN)
    assert (await project.flow("remember", 1, 2, 3, head="plugins: [own]")).outputs == [[None]] * 3


async def test_a_stream_does_not_end_quietly_at_none(project):
    project.write("plugins/own.py", PLUGIN)
    assert "yielded a NoneType" in (await project.flow("gap", head="plugins: [own]")).error
