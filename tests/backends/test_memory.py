import asyncio

import pytest

from foopipes.api import Host, LimitError, Secrets
from foopipes.backends.memory import InMemoryQueue, MemoryBackend
from foopipes.backends.sqlite.folder import open_data_folder
from foopipes.testing.queue_contract import QueueContract
from foopipes.testing.queue_node import data_of, message, read, send, take


class TestInMemoryQueue(QueueContract):
    @pytest.fixture
    def make_service(self):
        return InMemoryQueue


@pytest.fixture
def queue():
    """With room for two messages of 1,000 bytes."""
    return MemoryBackend(dead_letters=None, leases=None, capacity=3000)


async def test_a_full_queue_refuses_for_now_and_accepts_after_an_acknowledgement(queue):
    await send(queue, message(b"x" * 1000), ["p"])
    await send(queue, message(b"y" * 1000), ["p"], defer=3600)
    source = queue.source("p", 1)
    [delivery] = await take(source, 1)
    with pytest.raises(LimitError, match="3,000 bytes") as refusal:
        await send(queue, message(b"z" * 1000), ["p"])
    assert refusal.value.transient
    source.ack(delivery.tag)
    await send(queue, message(b"z" * 1000), ["p"])
    assert data_of(await read(source, 9)) == [b"z" * 1000]


async def test_a_message_that_could_never_fit_is_refused_for_good(queue):
    with pytest.raises(LimitError) as refusal:
        await send(queue, message(b"x" * 1000), ["a", "b", "c"])
    assert not refusal.value.transient
    assert await queue.backlogs() == []


async def test_dropping_a_backlog_frees_its_room(queue):
    for _ in range(2):
        await send(queue, message(b"x" * 1000), ["p"])
        await send(queue, message(b"x" * 1000), ["p"], defer=3600)
        assert await queue.move("p", None) == 2


async def test_a_deferred_message_follows_its_backlog(queue):
    await send(queue, message(1), ["old"], defer=0.01)
    assert await queue.move("old", "new") == 1
    assert [(b.pipeline, b.waiting, b.deferred) for b in await queue.backlogs()] == [("new", 0, 1)]
    assert data_of(await take(queue.source("new", 1), 1)) == [1]


async def test_a_pipeline_that_feeds_itself_lets_other_tasks_run(queue):
    source, other = queue.source("p", 1), asyncio.create_task(asyncio.sleep(0))
    for n in range(5):
        await send(queue, message(n), ["p"])
        source.ack((await read(source, 1))[0].tag)
    assert other.done()


async def test_the_backlog_outlives_a_reload_that_replaces_the_service(tmp_path):
    host = Host(tmp_path, await open_data_folder(tmp_path), Secrets())
    old, new = InMemoryQueue().named("old"), InMemoryQueue().named("new")
    await old.open(host)
    await send(old.broker, message(1), ["p"])
    await old.close()
    await new.open(host)
    assert data_of(await take(new.broker.source("p", 1), 1)) == [1]
    await host.data.close()
