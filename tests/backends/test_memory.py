import asyncio

import pytest

from foopipes.api import Host, LimitError, Secrets
from foopipes.backends.memory import InMemoryQueue, MemoryQueue
from foopipes.backends.sqlite.folder import open_data_folder
from foopipes.testing.queue_contract import QueueContract
from foopipes.testing.queue_node import data_of, message, take


class TestInMemoryQueue(QueueContract):
    @pytest.fixture
    def make_service(self):
        return InMemoryQueue


@pytest.fixture
def queue():
    """With room for two messages of 1,000 bytes."""
    return MemoryQueue(dead_letters=None, leases=None, capacity=3000)


async def test_a_full_queue_refuses_for_now_and_accepts_after_an_acknowledgement(queue):
    await queue.send(message(b"x" * 1000), ["p"])
    await queue.publish(message(b"y" * 1000), ["p"], service="queue", defer=3600)
    consumer = queue.consume("p", 1)
    [delivery] = await take(consumer, 1)
    with pytest.raises(LimitError, match="3,000 bytes") as refusal:
        await queue.send(message(b"z" * 1000), ["p"])
    assert refusal.value.transient
    consumer.acknowledge(delivery)
    await queue.send(message(b"z" * 1000), ["p"])
    assert data_of(await consumer.take(9)) == [b"z" * 1000]


async def test_a_message_that_could_never_fit_is_refused_for_good(queue):
    with pytest.raises(LimitError) as refusal:
        await queue.send(message(b"x" * 1000), ["a", "b", "c"])
    assert not refusal.value.transient
    assert await queue.backlogs() == []


async def test_dropping_a_backlog_frees_its_room(queue):
    for _ in range(2):
        await queue.send(message(b"x" * 1000), ["p"])
        await queue.publish(message(b"x" * 1000), ["p"], service="queue", defer=3600)
        assert await queue.move("p", None) == 2


async def test_a_deferred_message_follows_its_backlog(queue):
    await queue.publish(message(1), ["old"], service="queue", defer=0.01)
    assert await queue.move("old", "new") == 1
    assert [(b.pipeline, b.waiting, b.deferred) for b in await queue.backlogs()] == [("new", 0, 1)]
    assert data_of(await take(queue.consume("new", 1), 1)) == [1]


async def test_a_pipeline_that_feeds_itself_lets_other_tasks_run(queue):
    consumer, other = queue.consume("p", 1), asyncio.create_task(asyncio.sleep(0))
    for n in range(5):
        await queue.send(message(n), ["p"])
        consumer.acknowledge((await consumer.take(1))[0])
    assert other.done()


async def test_the_backlog_outlives_a_reload_that_replaces_the_service(tmp_path):
    host = Host(tmp_path, await open_data_folder(tmp_path), Secrets())
    old, new = InMemoryQueue().named("old"), InMemoryQueue().named("new")
    await old.open(host)
    await old.queue.send(message(1), ["p"])
    await old.close()
    await new.open(host)
    assert data_of(await take(new.queue.consume("p", 1), 1)) == [1]
    await host.data.close()
