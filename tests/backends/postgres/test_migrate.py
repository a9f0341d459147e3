import asyncio
import json

import asyncpg
import pytest

from foopipes.api import Address, new_id
from foopipes.backends.postgres.writes import place_of
from tests.support.opensearch import opensearch  # noqa: F401
from tests.support.rabbitmq import rabbitmq  # noqa: F401
from tests.support.waiting import eventually, wait_until

PIPELINES = """
pipelines:
  - when: [{ queue: in }]
    do: [{ dedupe: "#{n}" }, { assert: obj.n }, { set: "state:last", value: "#{n}" }]
    to: [{ file: out.jsonl, append: true }, { store: state, index: orders, key: "#{n}" }]
  - { id: show, do: [{ load: state, index: orders, key: 1, into: order }, { set: last, value: "#{state:last}" }] }
"""


@pytest.fixture(params=["embedded", "rabbitmq"])
def old_services(request):
    if request.param == "embedded":
        return ""
    broker, search = request.getfixturevalue("rabbitmq"), request.getfixturevalue("opensearch")
    request.addfinalizer(lambda: search.request("DELETE", "/*"))
    queue = f"{{ type: rabbitmq, url: '{broker.url}', group: {new_id()}, exchange: {new_id()} }}"
    return f"services: {{ queue: {queue}, state: {{ type: elasticsearch, url: '{search.url}' }} }}"


def switch(project, url):
    project.write("old.yml", (project.path / "foopipes.yml").read_bytes())
    project.config(f"services: {{ queue: {{ type: postgres, url: '{url}', group: shop }} }}{PIPELINES}")


def test_everything_arrives_once_however_often_it_is_run(project, postgres_url, old_services):
    project.config(old_services + PIPELINES)
    project.publish("in", {"n": 1}, {"n": 0})
    project.run_until_idle(code=1)
    project.publish("in", *({"n": n} for n in range(1, 1200)))
    switch(project, postgres_url)
    said = [project.cli("migrate", "--from", "old.yml").stdout for _ in range(2)]
    assert said[0] == "migrated 1199 messages, 0 deferred messages, 1 dead letter, 3 documents\n"
    assert said[1] == "migrated 0 messages, 0 deferred messages, 0 dead letters, 0 documents\n"
    assert json.loads(project.cli("invoke", "show", "--data-dir", "new").stdout) == {"order": {"n": 1}, "last": 1}
    project.cli("run", "--until-idle", "--data-dir", "new")
    project.run_until_idle()
    assert sorted(line["n"] for line in project.lines("out.jsonl")) == list(range(1, 1200))
    assert [letter["data"] for letter in project.dead()] == [{"n": 0}]


def test_deferred_messages_and_pauses_come_along_and_a_running_daemon_is_refused(project, postgres_url):
    project.config(PIPELINES)
    project.cli("publish", "in", '{"n": 1}', "--defer", "1h")
    daemon = project.start()
    daemon.api("POST", "pipelines/show/pause")
    project.write("old.yml", PIPELINES)
    assert "stop it first" in project.cli("migrate", "--from", "old.yml", code=1).stderr
    daemon.stop()
    assert "must be of the type postgres" in project.cli("migrate", "--from", "old.yml", code=1).stderr
    switch(project, postgres_url)
    assert "1 deferred message," in project.cli("migrate", "--from", "old.yml").stdout
    queues = json.loads(project.cli("queues", "--json", "--data-dir", "new").stdout)
    assert sorted((queue["state"], queue["backlog"], queue["deferred"]) for queue in queues) == [
        ("active", 0, 1),
        ("paused", 0, 0),
    ]


def test_state_that_was_left_behind_is_pointed_out(project, postgres_url):
    project.config(PIPELINES)
    project.publish("in", {"n": 1})
    project.run_until_idle()
    switch(project, postgres_url)
    daemon = project.start()
    wait_until(lambda: "see `foopipes migrate`" in daemon.log)


async def test_a_value_that_a_replica_writes_meanwhile_is_kept(project, postgres_url):
    await project.settle(PIPELINES, {"n": 1})
    switch(project, postgres_url)
    project.cli("queues", "--data-dir", "new")
    replica = await asyncpg.connect(postgres_url)
    try:
        schema = await replica.fetchval("select schemaname from pg_tables where tablename = 'documents'")
        insert = f'insert into "{schema}".documents (id, shelf, key, is_binary, body) values ($1, $2, $3, false, $4)'
        async with replica.transaction():
            await replica.execute(insert, *place_of("state", Address("last")), b"2")
            migrating = asyncio.create_task(asyncio.to_thread(project.cli, "migrate", "--from", "old.yml"))
            await eventually(lambda: replica.fetchval("select count(*) from pg_locks where not granted"))
    finally:
        await replica.close()
    said = (await migrating).stderr
    assert json.loads(project.cli("invoke", "show", "--data-dir", "new").stdout)["last"] == 2
    assert "another value for 'last'" in said


def test_a_bound_index_is_copied_once_it_is_written_out_and_nothing_is_copied_twice(project, postgres_url):
    old = "services: { state: { type: file, path: state } }" + PIPELINES.replace("index: orders", 'index: "#{kind}"')
    project.config(old)
    project.publish("in", {"n": 1, "kind": "orders"})
    project.run_until_idle()
    switch(project, postgres_url)
    first = project.cli("migrate", "--from", "old.yml")
    assert "is not copied" in first.stderr and first.stdout.endswith(" 2 documents\n")
    project.write("old.yml", old.replace("#{kind}", "orders"))
    assert project.cli("migrate", "--from", "old.yml").stdout.endswith(" 1 document\n")
    assert json.loads(project.cli("invoke", "show", "--data-dir", "new").stdout)["order"]["n"] == 1
    forget = "  - { id: forget, do: [{ delete: state, index: orders, key: 1 }] }\n"
    project.config((project.path / "foopipes.yml").read_text() + forget)
    project.cli("invoke", "forget", "--data-dir", "new")
    assert project.cli("migrate", "--from", "old.yml").stdout.endswith(" 0 documents\n")


def test_an_old_config_that_a_variable_turns_into_the_new_one_is_refused(project, postgres_url):
    project.write("dev.yml", "")
    project.write("prod.yml", f"services: {{ queue: {{ type: postgres, url: '{postgres_url}', group: shop }} }}")
    project.write("old.yml", project.config('include: ["${STAGE:-dev}.yml"]' + PIPELINES).read_bytes())
    project.publish("in", {"n": 1})
    project.env["STAGE"] = "prod"
    assert "write its old value" in project.cli("migrate", "--from", "old.yml", code=1).stderr
    project.write("old.yml", "include: [dev.yml]" + PIPELINES)
    assert "migrated 1 message" in project.cli("migrate", "--from", "old.yml").stdout
