"""Work is counted in statements and in steps of SQLite's machine, which do not vary as time does."""

import asyncio

import pytest

from foopipes.api import Address
from foopipes.testing.dead_letter_contract import agree, letter
from foopipes.testing.queue_node import message, read, send, take


@pytest.fixture
async def statements(on_connection):
    statements = []
    await on_connection(lambda connection: connection.set_trace_callback(statements.append))
    return statements


async def test_writes_of_every_kind_share_one_commit_and_few_statements(folder, statements):
    queue, store = folder.backend, folder.documents("state")
    writes = []

    async def put(n):
        await store.put(Address(str(n)), n)

    for n in range(128):
        writes += [send(queue, message(n), ["p"]), queue.dead_letters.add(letter(n)), put(n)]
    await asyncio.gather(*writes)
    assert statements.count("COMMIT") == 1
    assert sum(statement.startswith("INSERT") for statement in statements) == 3


async def test_only_acknowledgements_are_committed_without_an_fsync(folder, sql):
    normal, full = [(1,)], [(2,)]
    source = folder.backend.source("p", 1)
    for write in (
        lambda: folder.documents("state").put(Address("a"), 1),
        lambda: folder.documents("state").delete(Address("a")),
        lambda: folder.backend.dead_letters.add(letter(1)),
        lambda: folder.backend.dead_letters.remove(agree),
        lambda: send(folder.backend, message(1), ["later"], defer=3600),
        lambda: folder.backend.move("later", None),
    ):
        await send(folder.backend, message(1), ["p"])
        assert await sql("PRAGMA synchronous") == full
        source.ack((await take(source, 1))[0].tag)
        assert await folder.backend.is_empty(["p"])
        assert await sql("PRAGMA synchronous") == normal
        await write()
        assert await sql("PRAGMA synchronous") == full


async def test_a_backlog_is_read_and_acknowledged_by_the_page(folder, statements):
    await asyncio.gather(*(send(folder.backend, message(n), ["p"]) for n in range(5000)))
    statements.clear()
    source = folder.backend.source("p", 1)
    for _ in range(5000):
        source.ack((await read(source, 1))[0].tag)
    assert await folder.backend.is_empty(["p"])
    assert len(statements) < 200


async def test_a_waiting_consumer_asks_nothing(folder, statements):
    await send(folder.backend, message(1), ["p"], defer=3600)
    statements.clear()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(read(folder.backend.source("p", 1), 1), 0.2)
    assert len(statements) <= 1


async def test_replaying_letters_shares_commits(folder, statements):
    await asyncio.gather(*(folder.backend.dead_letters.add(letter(n)) for n in range(2000)))
    statements.clear()

    async def replay(found):
        await send(folder.backend, found.message, ["p"])
        return True

    assert await folder.backend.dead_letters.remove(replay) == 2000
    assert statements.count("COMMIT") <= 8


@pytest.mark.slow
async def test_no_operation_costs_more_as_the_tables_grow(folder, on_connection):
    queue, store = folder.backend, folder.documents("state")

    async def steps_for_one_of_everything():
        steps = []
        await on_connection(lambda connection: connection.set_progress_handler(lambda: steps.append(1), 1))
        source = queue.source("p", 1)
        await send(queue, message(1), ["p"])
        await send(queue, message(2), ["p"], defer=0.01)
        for delivery in await take(source, 2):
            source.ack(delivery.tag)
        await source.close()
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
            lambda n: send(queue, message(n), ["other"]),
            lambda n: send(queue, message(n), ["p"], defer=3600),
            lambda n: queue.dead_letters.add(letter(n, "other")),
            lambda n: store.put(Address(str(n)), n, ttl=3600),
        ):
            await asyncio.gather(*map(write, range(count)))

    await fill(1)
    when_small = await steps_for_one_of_everything()
    await fill(5000)
    assert await steps_for_one_of_everything() < 1.5 * when_small
