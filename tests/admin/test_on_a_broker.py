import asyncio
import json
from urllib.parse import urlsplit

import pytest

from foopipes.admin import reach
from foopipes.core.ids import new_id
from tests.support.link import Link
from tests.support.postgres import postgres_url  # noqa: F401
from tests.support.rabbitmq import rabbitmq  # noqa: F401
from tests.support.waiting import eventually, wait_until

CONFIG = """
services: { queue: { type: rabbitmq, url: "${AMQP}", group: "${GROUP}", exchange: "${GROUP}" } }
pipelines: [{ id: main, when: [{ queue: in }], do: [{ assert: obj }], to: [{ file: out.jsonl, append: true }] }]
"""


@pytest.fixture(autouse=True)
def link(project, rabbitmq):  # noqa: F811
    with Link(rabbitmq.url) as link:
        project.env.update(AMQP=link.url, GROUP=f"g{new_id()}")
        project.config(CONFIG)
        yield link


def test_commands_work_on_a_broker_with_no_daemon(project):
    project.publish("in", 1, 0)
    assert "no pipeline subscribes" in project.cli("publish", "nobody", code=1).stderr
    project.config(CONFIG.replace("id: main", "id: new"))
    backlogs = {row["pipeline"]: row["backlog"] for row in json.loads(project.cli("queues", "--json").stdout)}
    assert backlogs == {"new": 0, "main": 2}
    project.cli("queues", "move", "main", "new")
    project.run_until_idle(code=1)
    [letter] = project.dead()
    project.cli("dead", "replay", letter["id"][:8], "--data", "2")
    project.run_until_idle()
    assert (project.lines("out.jsonl"), project.dead()) == ([1, 2], [])


async def test_a_replay_names_its_run_even_while_a_publisher_is_waiting_for_the_message(serve, project):
    async with serve() as api:
        await api.ok("POST", "topics/in", 0)
        [letter] = await eventually(lambda: api.items("dead-letters"))
        answer = await api.ok("POST", f"dead-letters/{letter['id']}/replay", {"data": 1})
        await api.run_when(answer["runId"], "completed")
        project.config(CONFIG.replace("}] }]", "}] }, { id: slow, when: [{ queue: in }] }]"))
        await eventually(lambda: len(api.engine.workers) == 2)
        await api.ok("POST", "pipelines/slow/pause")
        waiting = asyncio.create_task(api.refusal("POST", "topics/in", 0, **{"await": "true"}))
        [letter] = await eventually(lambda: api.items("dead-letters"))
        answer = await api.ok("POST", f"dead-letters/{letter['id']}/replay", {"data": 2})
        await api.run_when(answer["runId"], "completed")
        await eventually(lambda: project.lines("out.jsonl") == [1, 2])
        await api.ok("POST", "pipelines/slow/resume")
        assert (await waiting)[0] == 424


async def test_a_request_waits_for_a_broker_that_comes_back(serve, link, project):
    link.cut()
    async with serve() as api:
        assert api.engine.problems
        link.mend()
        await api.ok("POST", "topics/in", 1)
        await eventually(lambda: project.lines("out.jsonl") == [1])


async def test_a_request_is_told_of_a_broker_that_stays_away(serve, link, monkeypatch):
    monkeypatch.setattr(reach, "PATIENCE_SECONDS", 0.2)
    async with serve() as api:
        link.cut()
        await eventually(lambda: api.engine.problems)
        for request in ("POST", "topics/in"), ("POST", "pipelines/main/invocation"), ("GET", "dead-letters"):
            status, detail = await api.refusal(*request)
            assert (status, "nothing was done" in detail) == (503, True)
        assert (await api.get("stats"))["deadLetters"] is None
        assert b"foopipes_ready 0" in (await api.ask("GET", "/metrics")).body


async def test_a_request_is_told_of_a_broker_that_is_lost_on_the_way(serve, link, monkeypatch):
    monkeypatch.setattr(reach, "PATIENCE_SECONDS", 0.2)
    async with serve() as api:
        publish = api.engine.router.publish

        def cut_and_publish(*arguments, **options):
            link.cut()
            return publish(*arguments, **options)

        monkeypatch.setattr(api.engine.router, "publish", cut_and_publish)
        status, detail = await api.refusal("POST", "topics/in", 1)
        assert (status, "may have been done" in detail) == (503, True)


async def test_a_timeout_of_the_work_itself_is_not_blamed_on_the_broker():
    with pytest.raises(TimeoutError):
        async with reach.failing_on_outage(lambda: None), asyncio.timeout(0):
            await asyncio.Event().wait()


def test_an_invocation_that_another_replica_runs_gets_its_outcome(project):
    here, there = project.start(data_dir="here"), project.start(data_dir="there")
    here.api("POST", "pipelines/main/pause")
    for data, status in (1, "completed"), (0, "failed"):
        path = f"runs/{here.api('POST', 'pipelines/main/invocation', data).json['id']}"
        for replica in here, there:
            wait_until(lambda: replica.api("GET", path).json["status"] == status)  # noqa: B023


def test_a_daemon_moves_to_the_next_host_of_its_url(project, link, rabbitmq):  # noqa: F811
    with Link(rabbitmq.url) as second:
        first_host, second_host = (urlsplit(each.url).netloc.rpartition("@")[2] for each in (link, second))
        project.env["AMQP"] = link.url.replace(first_host, f"{first_host},{second_host}")
        second.cut()
        daemon = project.start()
        project.publish("in", 1)
        wait_until(lambda: project.lines("out.jsonl"))
        second.mend()
        link.cut()
        wait_until(lambda: daemon.api("POST", "topics/in", 2).status == 202, 60)
        wait_until(lambda: 2 in project.lines("out.jsonl"), 60)


def test_dead_letters_are_kept_in_a_state_on_postgresql(project, rabbitmq, postgres_url):  # noqa: F811
    project.config(
        CONFIG.replace("services: {", f'services: {{ state: {{ type: postgres, url: "{postgres_url}", group: a }},')
    )
    project.publish("in", 0)
    project.run_until_idle(code=1)
    [letter] = project.dead()
    with_state = (project.path / "foopipes.yml").read_text()
    project.config(CONFIG)
    assert project.dead() == []
    project.config(with_state)
    project.cli("dead", "replay", letter["id"], "--data", "2")
    project.run_until_idle()
    assert (project.lines("out.jsonl"), project.dead()) == ([2], [])
