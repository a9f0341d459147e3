"""Large messages, large metadata, full queues and long lists."""

import asyncio
import random
import tracemalloc

import pytest
from msgspec.structs import replace

from foopipes.api import DeadLetter, Item, LimitError, TaskError, UnroutedError, clock, limits
from foopipes.backends.rabbitmq import delays
from foopipes.testing.dead_letter_contract import agree, kept, letter
from foopipes.testing.queue_node import data_of, message, send, take
from foopipes.testing.rig import becomes
from tests.support.rabbitmq import MAX_MESSAGE_BYTES
from tests.support.waiting import eventually

TOO_LARGE = bytes(MAX_MESSAGE_BYTES + 1)


async def test_a_message_past_the_brokers_limit_fails_alone_and_repeats_no_other(node):
    before, large, after = (node.publish(message(data)) for data in (1, TOO_LARGE, 2))
    with pytest.raises(LimitError, match=f"larger than.*{MAX_MESSAGE_BYTES}"):
        await large
    await asyncio.gather(before, after)
    assert (await node.waiting(), node.service.problem) == ({"first": 2}, None)
    assert await node.drain(2) == [1, 2]


async def test_a_header_that_the_broker_refuses_fails_its_message_alone(node):
    messages = [message(1), replace(message(2), headers={"CC": "no list"}), message(3)]
    results = await asyncio.gather(*map(node.publish, messages), return_exceptions=True)
    assert [type(result) for result in results] == [type(None), TaskError, type(None)]
    assert set(await node.drain((await node.waiting())["first"])) == {1, 3}


@pytest.mark.parametrize("defer", [0, 1])
@pytest.mark.parametrize(
    ("headers", "reason"),
    [({"big": "x" * 200_000}, "100 KiB"), ({"n" * 256: 1}, "255 bytes"), ({"x-foopipes-topic": "a"}, "own")],
)
async def test_headers_that_cannot_be_sent_are_refused_at_once(node, headers, reason, defer):
    with pytest.raises(TaskError, match=reason):
        await node.publish(replace(message(1), headers=headers), defer=defer)


@pytest.mark.parametrize("data", [{"n": 1}, b"\n\xff"])
async def test_metadata_that_fits_in_no_frame_arrives_whole(node, data):
    item = Item(data, {"page": "é\n" * 300_000})
    await node.publish(replace(message(None), item=item))
    [delivery] = await take(node.consume(), 1)
    assert delivery.message.item == item


async def test_a_dead_letter_past_the_brokers_limit_goes_to_the_data_folder(unready, host):
    service, large = await unready(), letter(TOO_LARGE)
    await service.broker.dead_letters.add(large)
    assert [found.id async for found in host.data.backend.dead_letters.browse()] == [large.id]
    assert await service.broker.dead_letters.counts() == {}


async def test_large_messages_wait_on_disk_and_keep_their_order(node):
    for n in range(30):
        await node.publish(message(bytes([n]) * 4 * limits.MIB))
    tracemalloc.start()
    try:
        source = node.consume()
        await eventually(lambda: has_arrived(source, 30))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 50 * limits.MIB
    for n in range(30):
        assert data_of(await take(source, 1)) == [bytes([n]) * 4 * limits.MIB]


async def has_arrived(source, count):
    return await source.inbox.count() == count


async def test_a_full_queue_holds_up_its_own_topic_alone(node, channel, group):
    full = await channel.declare_queue(exclusive=True, arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    await full.bind(group, "out")
    publishing = asyncio.gather(*(node.publish(message(n, "out")) for n in range(3)))
    await eventually(lambda: "full" in (node.supervisor.problem or ""))
    await node.publish(message("passes"))
    got = [(await eventually(lambda: full.get(no_ack=True, fail=False))).body for _ in range(3)]
    await publishing
    assert got == [b"0", b"1", b"2"]
    await eventually(lambda: node.supervisor.problem is None)


async def test_more_letters_than_a_consumer_may_hold_are_browsed_and_picked_from(node):
    letters = node.queue.dead_letters
    await asyncio.gather(*(letters.add(letter(n)) for n in range(4500)))

    async def is_odd(found):
        return found.message.item.data % 2 == 1

    assert await kept(node) == list(range(4500))
    assert await letters.remove(is_odd) == 2250
    assert await kept(node) == list(range(0, 4500, 2))


async def test_replicas_that_browse_at_once_each_see_every_letter(node):
    other = await node.replica()
    await asyncio.gather(*(node.queue.dead_letters.add(letter(n)) for n in range(50)))
    assert await asyncio.gather(*(kept(each) for each in (node, other) * 3)) == [list(range(50))] * 6
    assert sum(await asyncio.gather(*(each.queue.dead_letters.remove(agree) for each in (node, other)))) == 50


async def test_no_letter_expires(node):
    await node.queue.dead_letters.add(DeadLetter.unrouted(message("unrouted", "nobody"), "queue"))
    await node.queue.dead_letters.add(letter("failed"))
    later = clock.now() + 365 * 86400
    with clock.replaced(lambda: later):
        assert await kept(node) == ["unrouted", "failed"]


async def test_each_of_many_mixed_messages_is_routed_or_refused(node):
    topics = random.Random(1).choices(["one", "nobody"], k=600)
    twin = message(1)
    publishing = [node.publish(replace(twin, topic=topic)) for topic in topics]
    outcomes = await asyncio.gather(*publishing, return_exceptions=True)
    assert [type(each) for each in outcomes] == [type(None) if each == "one" else UnroutedError for each in topics]
    assert await node.waiting() == {"first": topics.count("one")}


async def test_deferred_messages_come_in_the_order_that_they_are_due(node):
    await node.publish(message("in ten years"), defer=10 * 365 * 86400)
    await asyncio.gather(*(node.publish(message(n), defer=2 - n // 50 * 0.6) for n in range(150)))
    assert await node.drain(150) == [*range(100, 150), *range(50, 100), *range(50)]


async def test_a_deferred_message_counts_at_every_moment_of_its_way(node):
    await node.publish(message(1), defer=1.6)
    other = await node.replica()
    await node.stop()
    while not await other.waiting():
        assert not await other.queue.is_empty(["first"])


async def test_a_deferred_message_that_nobody_gets_is_kept(node):
    await node.publish(message(1, "nobody"), defer=0.01)
    await becomes(node.queue.dead_letters.counts, {None: 1})
    [found] = [each async for each in node.queue.dead_letters.browse()]
    assert (found.reason, found.service, found.message.topic) == ("unrouted", "tested", "nobody")


@pytest.mark.parametrize("step", ["read_stored", "Outgoing"])
async def test_a_deferred_message_that_meets_an_unexpected_error_is_kept(node, monkeypatch, caplog, step):
    def fail(*_):
        raise RuntimeError("unexpected")

    def fail_once(_):
        monkeypatch.undo()
        fail()

    monkeypatch.setattr(delays, step, fail)
    monkeypatch.setattr(node.queue.dead_letters, "add", fail_once)
    await node.publish(message(1), defer=0.01)
    await becomes(node.queue.dead_letters.counts, {None: 1})
    await eventually(lambda: node.queue.is_empty(["first"]))
    [found] = [each async for each in node.queue.dead_letters.browse()]
    assert (found.error.type, node.service.problem) == ("RuntimeError", None)
    caplog.clear()


async def test_a_deferred_message_for_named_pipelines_reaches_them_alone(node):
    await send(node.queue, message(1, "both"), ["second"], defer=0.01)
    await becomes(node.waiting, {"second": 1})


async def test_counting_a_missing_queue_goes_on_past_the_channels_of_one_connection(node):
    for _ in range(220):
        assert await node.queue.is_empty(["unknown"])
    assert node.service.problem is None
