"""What the contract suites cannot show: lost connections, fencing, and the schema."""

import asyncio

import asyncpg
import pytest

from foopipes.api import MISSING, Address, Change, Superseded, TaskError
from foopipes.backends.postgres import Postgres, schema
from foopipes.backends.postgres.database import Session
from foopipes.testing.queue_node import Node, data_of, message, take
from foopipes.testing.rig import Rig, becomes
from tests.support.postgres import psql
from tests.support.waiting import eventually

KEY = Address("count")


@pytest.fixture
async def rig(postgres_url, tmp_path):
    rig = Rig(lambda: Postgres(url=postgres_url, group="g"), tmp_path)
    yield rig
    await rig.close()


def remove_from_group(url, node):
    """As the others do once its heartbeat has stopped."""
    psql(url, f"delete from foopipes_g.members where id = '{node.queue.address}'")


async def test_a_commit_whose_answer_is_lost_is_made_once(rig, monkeypatch):
    node, execute, lost = await Node.start(rig), asyncpg.Connection.execute, set()

    async def lose_each_first_answer(connection, sql, *values):
        status = await execute(connection, sql, *values)
        if sql == "commit" and not lost & {task := asyncio.current_task()}:
            lost.add(task)
            raise ConnectionResetError
        return status

    monkeypatch.setattr(asyncpg.Connection, "execute", lose_each_first_answer)
    await node.publish(message("once"))
    [delivery] = await take(node.consume(), 1)
    await node.queue.commit([("s", Change(KEY, 1, accepts=lambda stored: stored is MISSING or 1 / 0))], delivery.tag)
    assert len(lost) >= 3
    assert (await node.queue.documents("s").get(KEY), await node.queue.is_empty(["first"])) == (1, True)


async def test_a_replica_that_was_taken_for_gone_commits_nothing(rig, postgres_url):
    node = await Node.start(rig)
    other = await node.replica()
    await node.publish(message(1))
    [stale] = await take(node.consume(), 1)
    taking = asyncio.create_task(take(other.consume(), 1))
    remove_from_group(postgres_url, node)
    await node.close_sources()
    [fresh] = await taking
    with pytest.raises(Superseded):
        await node.queue.commit([("s", Change(KEY, "stale"))], stale.tag)
    node.consume().ack(stale.tag)
    assert (await node.queue.documents("s").get(KEY), await node.waiting()) == (MISSING, {"first": 1})
    await other.queue.commit([("s", Change(KEY, "fresh"))], fresh.tag)
    assert (await node.queue.documents("s").get(KEY), await node.waiting()) == ("fresh", {})


async def test_a_lease_that_was_taken_over_is_lost_and_cannot_be_saved(rig, postgres_url):
    node = await Node.start(rig)
    other = await node.replica()
    async with node.queue.lease("tick") as stale:
        remove_from_group(postgres_url, node)
        async with other.queue.lease("tick") as fresh:
            await fresh.save("fresh")
            with pytest.raises(Exception, match="another replica may hold"):
                await stale.save("stale")
            await stale.lost()
    async with node.queue.lease("tick") as again:
        assert again.value == "fresh"


async def test_a_refused_commit_saves_nothing_and_disturbs_no_other(rig):
    node = await Node.start(rig)

    def refuse(_):
        raise TaskError("changed")

    refused = node.queue.commit([("s", Change(Address("a"), 1)), ("s", Change(Address("b"), 1, accepts=refuse))])
    await node.queue.commit([("s", Change(Address("c"), 1))])
    with pytest.raises(TaskError, match="changed"):
        await refused
    assert [key async for key in node.queue.documents("s").keys("", "")] == ["c"]


async def test_a_message_whose_transaction_commits_late_is_not_passed_over(rig, postgres_url):
    node, slow = await Node.start(rig), await asyncpg.connect(postgres_url)
    await node.publish(message("early", "two"))
    source = node.consume()
    async with slow.transaction():
        copy = "insert into {0}.messages (pipeline, published, record) select 'first', 0, record from {0}.messages"
        await Session(slow, "foopipes_g").fetch(copy)
        await node.publish(message("late"))
        assert data_of(await take(source, 1)) == ["late"]
    assert data_of(await take(source, 1)) == ["early"]
    await slow.close()


async def test_replicas_that_start_at_once_upgrade_the_schema_once(rig, postgres_url, monkeypatch):
    await (await Node.start(rig)).publish(message("kept"))
    await rig.close()
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "create table {0}.newer (); select pg_sleep(0.3)"])
    newest = str(len(schema.MIGRATIONS))
    nodes = await asyncio.gather(*(Node.start(rig, replica) for replica in range(4)))
    assert (await nodes[0].drain(1), psql(postgres_url, "table foopipes_g.version")) == (["kept"], [newest])


async def test_a_newer_schema_is_refused_and_left_alone(project, postgres_url):
    psql(postgres_url, "create schema foopipes_g; create table foopipes_g.version as select 99 as version")
    async with project.inside(
        f"services: {{ queue: {{ type: postgres, url: '{postgres_url}', group: g }} }}"
    ) as inside:
        await eventually(lambda: "from a newer Foopipes" in inside.engine.problems.get("queue", ""))
    assert psql(postgres_url, "select count(*) from pg_tables where schemaname = 'foopipes_g'") == ["1"]


def test_groups_never_share_a_schema():
    names = [schema.schema_name(group) for group in ("shop", "Shop", "sh-op", "sh_op", "å", "x" * 100, "x" * 101)]
    assert len(set(names)) == len(names)
    assert all(name.isascii() and name.isidentifier() and len(name) <= 63 for name in names)


async def test_it_works_behind_pgbouncer(pgbouncer_url, tmp_path):
    rig = Rig(lambda: Postgres(url=pgbouncer_url, group="g"), tmp_path)
    try:
        node = await Node.start(rig)
        draining = asyncio.create_task((await node.replica()).drain(200))
        await node.publish_all(range(200))
        assert await draining == list(range(200))
        await becomes(node.waiting, {})
    finally:
        await rig.close()
