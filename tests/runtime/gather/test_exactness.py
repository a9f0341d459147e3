"""Each message counts once, whatever holds the queue and the state."""

import asyncio
import itertools
import json

import pytest

from foopipes.core import clock
from foopipes.core.errors import FoopipesError
from foopipes.core.ids import new_id
from foopipes.core.item import Item
from foopipes.core.message import Message
from foopipes.runtime.gather.keeping import ledger_of
from foopipes.runtime.gather.ledger import ConflictError, Ledger
from tests.support import rabbitmq as broker
from tests.support.waiting import eventually, wait_until

PIPELINES = """
pipelines:
  - id: NAME
    when: [{ queue: in }]
    window: { size: 1m, time: "#{at}", by: { k: "#{k}" }, compute: { n: count, all: { list: "#{n}" } } }
    to: [{ file: out.jsonl, append: true }]
"""
OUT = "{ file: out.jsonl, append: true }"
END = {"at": "2024-01-02T11:00:00Z", "k": 0, "n": 0}


def readings(numbers):
    return [{"at": "2024-01-02T10:00:00Z", "k": n % 3, "n": n} for n in numbers]


def counted(project):
    """A window may run again, but only with the same data."""
    windows = {repr(window): window for window in project.lines("out.jsonl")}.values()
    assert all(window["n"] == len(window["all"]) for window in windows)
    return sorted(n for window in windows for n in window["all"])


def configure(project, request, queue, state):
    def service(kind):
        if kind == "rabbitmq":
            return (
                f'{{ type: rabbitmq, url: "{request.getfixturevalue(kind).url}", group: g{name}, exchange: g{name} }}'
            )
        if kind == "postgres":
            return f'{{ type: postgres, url: "{request.getfixturevalue("postgres_url")}", group: shop }}'
        if kind == "opensearch":
            return f'{{ type: elasticsearch, url: "{request.getfixturevalue(kind).url}" }}'
        return {"sqlite": "{ type: sqlite }", "file": "{ type: file, path: state }"}[kind]

    name = new_id()
    project.config(
        f"services: {{ queue: {service(queue)}, state: {service(state)} }}" + PIPELINES.replace("NAME", f"p{name}")
    )


@pytest.mark.parametrize(("queue", "state"), [("sqlite", "sqlite"), ("sqlite", "file"), ("sqlite", "postgres")])
async def test_a_commit_that_fails_at_any_point_is_made_once(project, request, monkeypatch, queue, state):
    calls, replace_head = itertools.count(), Ledger._replace_head

    async def unreliable(*arguments):
        if (turn := next(calls) % 5) == 0:
            raise OSError("before the write")
        await replace_head(*arguments)
        if turn == 1:
            raise OSError("after the write")

    monkeypatch.setattr(Ledger, "_replace_head", unreliable)
    configure(project, request, queue, state)
    async with project.inside() as inside:
        for first in range(0, 40, 10):
            await inside.publish("in", *readings(range(first, first + 10)))
            await inside.idle()
        await inside.publish("in", END)
        await eventually(lambda: len(counted(project)) >= 40)
        assert await inside.dead() == []
    assert counted(project) == list(range(40))


async def test_a_replica_that_reads_while_another_commits_starts_over(project):
    async with project.inside("pipelines: []") as inside:
        first, second = (ledger_of(inside.engine.environment, "main") for _ in range(2))
        await first.load()
        first.put("member", 1)
        await first.commit()
        await second.load()
        first.delete("member")
        await first.commit()
        with pytest.raises(ConflictError):
            await second.need(int, "member")
        await second.load()
        with pytest.raises(FoopipesError, match="missing from `state`"):
            await second.need(int, "member")


async def test_a_message_that_comes_again_after_its_window_has_closed_is_not_late(project, request):
    configure(project, request, "sqlite", "sqlite")
    message = Message("twice", "in", Item(*readings([1])), clock.now())
    for _ in range(2):
        async with project.inside() as inside:
            await asyncio.gather(inside.engine.router.publish(message), inside.publish("in", END))
            await inside.idle()
            assert await inside.dead() == []
    assert [window["all"] for window in project.lines("out.jsonl")] == [[1]]


@pytest.mark.parametrize(("queue", "state"), [("postgres", "postgres"), ("rabbitmq", "opensearch")])
def test_another_replica_goes_on_with_the_groups(project, request, queue, state):
    configure(project, request, queue, state)
    first = project.start(data_dir="a")
    second = project.start(data_dir="b")
    for start in range(0, 600, 200):
        project.cli(
            "publish",
            "in",
            "-",
            "--lines",
            "--data-dir=b",
            stdin="\n".join(map(json.dumps, readings(range(start, start + 200)))),
        )
        if start == 200:
            first.kill()
            project.start(data_dir="a")
    second.api("POST", "topics/in", END)
    wait_until(lambda: len(counted(project)) >= 600, 60)
    assert counted(project) == list(range(600))


def test_daemons_with_queues_of_their_own_count_into_one_shared_state(project, request):
    configure(project, request, "sqlite", "postgres")
    daemons = [project.start(data_dir=name) for name in "ab"]
    for n, reading in enumerate(readings(range(60))):
        daemons[n % 2].api("POST", "topics/in", reading)
    for daemon in daemons:
        wait_until(lambda: not daemon.api("GET", "queues").json["items"][0]["backlog"])  # noqa: B023
    daemons[0].api("POST", "topics/in", END)
    wait_until(lambda: len(counted(project)) >= 60)
    assert counted(project) == list(range(60))


def test_a_standby_keeps_the_deadline_of_a_replica_that_died(project, postgres_url):
    project.config(f"""
        services: {{ queue: {{ type: postgres, url: "{postgres_url}", group: shop }} }}
        pipelines: [{{ id: main, when: [{{ queue: in }}], batch: {{ wait: 3s }}, to: [{OUT}] }}]
    """)
    first = project.start(data_dir="a")
    first.api("POST", "topics/in", 1)
    wait_until(lambda: first.api("GET", "queues").json["items"][0]["groups"] or project.lines("out.jsonl"))
    project.start(data_dir="b")
    first.stop()
    assert wait_until(lambda: project.lines("out.jsonl")) == [[1]]


def test_a_backlog_in_someone_elses_queue_is_read_before_a_deadline_fires(project, rabbitmq):
    name = f"theirs{new_id()}"

    async def declare():
        async with broker.outsider(rabbitmq.url) as channel:
            await channel.declare_queue(name, durable=True)

    asyncio.run(declare())
    broker.publish(rabbitmq.url, "", name, *(b"%d" % n for n in range(500)))
    project.config(f"""
        services: {{ queue: {{ type: rabbitmq, url: "{rabbitmq.url}", group: {name}, exchange: {name} }} }}
        pipelines:
          - {{ when: [{{ existingQueue: {name} }}], batch: {{ size: 1000, wait: 1s }}, to: [{OUT}] }}
    """)
    assert "one replica at a time gathers" in project.cli("validate").stderr
    project.start()
    assert wait_until(lambda: project.lines("out.jsonl")) == [list(range(500))]
