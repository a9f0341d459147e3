import signal
import sys

import pytest

from foopipes.api import TaskError
from foopipes.connectors.sql.writer import TableWrite
from tests.support.link import Link
from tests.support.mariadb import shared_mariadb
from tests.support.postgres import shared_postgres
from tests.support.waiting import eventually, wait_until


@pytest.fixture(params=["pg", "maria"])
def server(request):
    return request.getfixturevalue(request.param)


async def test_an_outage_holds_the_work_and_uses_no_retries(server):
    with Link(server.url) as link:
        head = server.head().replace(server.url, link.url)
        steps = 'do: [{ sql: "select #{id} + 0 as id, 1 as name" }], to: [{ upsert: t, key: [id] }]'
        async with server.project.inside(f"{head}\npipelines: [{{ when: [{{ queue: in }}], {steps} }}]") as inside:
            for first in 0, 100:
                link.cut()
                await inside.publish("in", *({"id": first + n} for n in range(100)))
                await eventually(lambda: "sql" in inside.engine.problems)
                link.mend()
                await inside.idle()
            assert (await inside.dead(), inside.engine.problems) == ([], {})
            assert sum(record.retries for record in inside.records) == 0
    assert server.rows("select count(*) from t") == ["200"]


async def test_a_deadlock_is_tried_again(server):
    server.rows("insert into t (id, name) values (1, ''), (2, '')")
    pause = "select pg_sleep(0.3)" if server.kind == "postgres" else "select sleep(0.3)"
    change = "update t set name = concat(name, 'x') where id = #{$[%d]}"
    step = f'{{ sql: ["{change % 0}", "{pause}", "{change % 1}"], retryInterval: 1ms }}'
    done = await server.project.settle(
        f"{server.head()}\npipelines: [{{ when: [{{ queue: in }}], do: [{step}] }}]", [1, 2], [2, 1]
    )
    assert (done.dead, server.rows("select name from t")) == ([], ["xx", "xx"])


@pytest.mark.slow
def test_a_frozen_process_does_not_keep_its_locks_and_does_its_work_when_it_thaws(server):
    is_postgres = server.kind == "postgres"
    server.rows("insert into t (id, name) values (1, '')")
    pause = "select pg_sleep(2)" if is_postgres else "select sleep(2)"
    step = f"""{{ sql: ["update t set name = concat(name, 'a')", "{pause}"] }}"""
    server.project.config(f"{server.head()}\npipelines: [{{ when: [{{ queue: in }}], do: [{step}] }}]")
    daemon = server.project.start()
    daemon.api("POST", "topics/in", b"{}")
    running = "select query from pg_stat_activity" if is_postgres else "select info from information_schema.processlist"
    wait_until(lambda: pause in server.rows(running))
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        server.rows("update t set name = concat(name, 'b')")
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    wait_until(lambda: server.rows("select name from t") == ["ba"])


async def test_with_authorities_the_server_is_verified(server):
    is_postgres = server.kind == "postgres"
    trusted, other = (shared_postgres(), shared_mariadb())[:: 1 if is_postgres else -1]
    check = "select ssl from pg_stat_ssl where pid = pg_backend_pid()"
    if not is_postgres:
        check = "select max(variable_value <> '') as `ssl` from information_schema.session_status"
        check += " where variable_name = 'ssl_cipher'"
    assert (await server.flow(f'{{ sql: "{check}" }}', options=f"caCerts: {trusted.ca_file}")).outputs == [
        {"ssl": True}
    ]
    head = server.head(f"caCerts: {other.ca_file}")
    config = f"{head}\npipelines: [{{ when: [{{ queue: in }}], do: [{{ sql: select 1 }}] }}]"
    async with server.project.inside(config, grace=0) as inside:
        await inside.publish("in", {})
        await eventually(lambda: "certificate" in inside.engine.problems.get("sql", "").lower())


async def test_a_statement_that_is_too_long_fails_and_is_no_outage(maria):
    assert "max_allowed_packet" in (await maria.query("select #{a}", {"a": "x" * 17 * 2**20})).error


async def test_only_create_makes_a_sqlite_file(project):
    head = "services: { sql: { type: sql, url: 'sqlite:///new.db' } }"
    assert "does not exist" in (await project.flow("{ sql: select 1 }", head=head)).error
    assert (await project.flow('{ sql: "create table a (b)" }, { insert: a }', {"b": 1}, head=head)).outputs == [
        {"b": 1}
    ]


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("jdbc:mysql://a/b", "must start with"),
        ("sqlite://a.db", "sqlite:///shop.db"),
        ("mysql://a/b?ssl=1", "ssl-mode"),
        ("mysql://u:p/w@a/b", "percent-encoded"),
    ],
)
def test_a_wrong_url_is_refused_at_load(project, url, said):
    [problem] = project.problems(f"services: {{ sql: {{ type: sql, url: '{url}' }} }}")
    assert said in problem


def test_a_missing_driver_is_refused_with_the_command_that_installs_it(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "asyncmy", None)
    [problem] = project.problems("services: { sql: { type: sql, url: 'mysql://a/b' } }")
    assert "pip install '.[mysql]'" in problem


async def test_a_statement_waits_for_earlier_writes_though_the_last_was_withdrawn(lite):
    async with lite.project.inside(lite.head() + "\npipelines: [{ to: [{ insert: t }] }]") as inside:
        writer = inside.engine.project.services["sql"].service._writer
        first, last = (writer.write(TableWrite("t", (), [{"id": n, "name": "a"}])) for n in (1, 2))
        last.cancel()
        await writer.catch_up()
        assert (first.done(), lite.rows("select id from t")) == (True, ["1"])


async def test_a_dry_run_sees_a_column_that_was_added_since_the_last_one(lite):
    async with lite.project.inside(lite.head() + "\npipelines: [{ to: [{ insert: t }] }]") as inside:
        service, write = inside.engine.project.services["sql"].service, TableWrite("t", (), [{"more": 1}])
        with pytest.raises(TaskError, match="no column"):
            await service.check(write)
        lite.rows("alter table t add column more integer")
        await service.check(write)
