"""Work is counted in statements and in steps of SQLite's machine, which do not vary as time does."""

import asyncio

import pytest

from foopipes.api import Address
from foopipes.testing.dead_letter_contract import agree, letter
from foopipes.testing.queue_node import message, take


@pytest.fixture
async def statements(on_connection):
    statements = []
    await on_connection(lambda connection: connection.set_trace_callback(statements.append))
    return statements


async def test_writes_of_every_kind_share_one_commit_and_few_statements(folder, statements):
    queue, store = folder.queue, folder.documents("state")
    writes = []
    for n in range(128):
        writes += [queue.send(message(n), ["p"]), store.put(Address(str(n)), n)]
        writes.append(queue.publish(message(n), [], service="queue"))
    await asyncio.gather(*writes)
    assert statements.count("COMMIT") == 1
    assert sum(statement.startswith("INSERT") for statement in statements) == 3


async def test_only_acknowledgements_are_committed_without_an_fsync(folder, sql):
    normal, full = [(1,)], [(2,)]
    consumer = folder.queue.consume("p", 1)
    for write in (
        lambda: folder.documents("state").put(Address("a"), 1),
        lambda: folder.documents("state").delete(Address("a")),
        lambda: folder.queue.dead_letters.add(letter(1)),
        lambda: folder.queue.dead_letters.remove(agree),
        lambda: folder.queue.publish(message(1), ["later"], service="queue", defer=3600),
        lambda: folder.queue.move("later", None),
    ):
        await folder.queue.send(message(1), ["p"])
        assert await sql("PRAGMA synchronous") == full
        consumer.acknowledge((await take(consumer, 1))[0])
        assert await folder.queue.is_empty(["p"])
        assert await sql("PRAGMA synchronous") == normal
        await write()
        assert await sql("PRAGMA synchronous") == full


async def test_a_backlog_is_read_and_acknowledged_by_the_page(folder, statements):
    await asyncio.gather(*(folder.queue.send(message(n), ["p"]) for n in range(5000)))
    statements.clear()
    consumer = folder.queue.consume("p", 1)
    for _ in range(5000):
        consumer.acknowledge((await consumer.take(1))[0])
    assert await folder.queue.is_empty(["p"])
    assert len(statements) < 200


async def test_a_waiting_consumer_asks_nothing(folder, statements):
    await folder.queue.publish(message(1), ["p"], service="queue", defer=3600)
    statements.clear()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(folder.queue.consume("p", 1).take(1), 0.2)
    assert len(statements) <= 1


async def test_replaying_letters_shares_commits(folder, statements):
    await asyncio.gather(*(folder.queue.dead_letters.add(letter(n)) for n in range(2000)))
    statements.clear()

    async def replay(found):
        await folder.queue.send(found.message, ["p"])
        return True

    assert await folder.queue.dead_letters.remove(replay) == 2000
    assert statements.count("COMMIT") <= 8


async def test_no_operation_costs_more_as_the_tables_grow(folder, on_connection):
    queue, store = folder.queue, folder.documents("state")

    async def steps_for_one_of_everything():
        steps = []
        await on_connection(lambda connection: connection.set_progress_handler(lambda: steps.append(1), 1))
        consumer = queue.consume("p", 1)
        await queue.send(message(1), ["p"])
        await queue.publish(message(2), ["p"], service="queue", defer=0.01)
        for delivery in await take(consumer, 2):
            consumer.acknowledge(delivery)
        await consumer.close()
        assert not await queue.is_empty(["p", "other"])
        await store.put(Address("a", "own"), 1, ttl=3600)
        assert await store.get(Address("a", "own")) == 1
        assert [key async for key in store.keys("own", "")] == ["a"]
        await store.delete(Address("a", "own"))
        letters = [letter(1, "other"), letter(2, "p")]
        await asyncio.gather(*map(queue.dead_letters.add, letters))
        assert await queue.dead_letters.remove(agree, ids=[letters[0].id], pipeline="other") == 1
        assert await queue.dead_letters.remove(agree, pipeline="p") == 1
        await on_connection(lambda connection: connection.set_progress_handler(None, 1))
        return len(steps)

    async def fill(count):
        for write in (
            lambda n: queue.send(message(n), ["other"]),
            lambda n: queue.publish(message(n), ["p"], service="queue", defer=3600),
            lambda n: queue.dead_letters.add(letter(n, "other")),
            lambda n: store.put(Address(str(n)), n, ttl=3600),
        ):
            await asyncio.gather(*map(write, range(count)))

    await fill(1)
    when_small = await steps_for_one_of_everything()
    await fill(5000)
    assert await steps_for_one_of_everything() < 1.5 * when_small
