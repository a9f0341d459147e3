"""Messages from and to clients that know nothing of Foopipes."""

import asyncio
import gzip
import json
import struct

import aio_pika
import pytest
from msgspec.structs import replace

from foopipes.api import Backend, Item, Subscription, UnroutedError, clock
from foopipes.testing.queue_node import Node, data_of, message, take
from foopipes.testing.rig import becomes
from tests.support.rabbitmq import RawClient
from tests.support.waiting import eventually


@pytest.fixture
def send(channel, group):
    async def send(body, topic="one", **properties):
        await (await channel.get_exchange(group)).publish(aio_pika.Message(body, **properties), topic)

    return send


@pytest.fixture
def send_raw(rabbitmq, group):
    async def send_raw(body, properties=b"\0\0"):
        with RawClient(rabbitmq) as client:
            client.publish(group, "one", body, properties)

    return send_raw


async def listen(channel, exchange, topic):
    queue = await channel.declare_queue(exclusive=True)
    await queue.bind(exchange, topic)
    return lambda: eventually(lambda: queue.get(no_ack=True, fail=False))


async def test_a_body_is_read_by_its_content_type(node, send):
    cases = [
        (None, b'{"n": 1}', {"n": 1}),
        (None, b"\xef\xbb\xbf[1]", [1]),
        (None, b"{oops", b"{oops"),
        (None, b"\xff\0", b"\xff\0"),
        (None, b"", b""),
        ("Application/JSON; charset=utf-16", '"é"'.encode("utf-16"), "é"),
        ("application/cloudevents+json", b"[%d]" % 2**70, [2**70]),
        ("text/plain", b"42", "42"),
        ('text/csv; charset="latin-1"', b"\xe9", "é"),
        ("text/xml", b"<a/>", b"<a/>"),
        ("application/octet-stream", b"[1]", b"[1]"),
    ]
    for content_type, body, _ in cases:
        await send(body, content_type=content_type)
    deliveries = await take(node.consume(), len(cases))
    assert [(each.message.item.data, each.problem) for each in deliveries] == [(data, None) for *_, data in cases]


async def test_a_body_that_cannot_be_read_comes_with_its_bytes_and_the_reason(node, send):
    cases = [
        (b"{oops", {"content_type": "application/json"}, "not valid JSON at line 1"),
        (b"[" * 300 + b"]" * 300, {}, "200 levels"),
        (b"\xe9", {"content_type": "text/plain"}, "utf-8"),
        (b"a", {"content_type": "text/plain; charset=nonsense"}, "nonsense"),
        (gzip.compress(b"1"), {"content_type": "application/json", "content_encoding": "gzip"}, "gzip"),
        (b"1", {"headers": {"x-foopipes-context": "{"}}, "context cannot be read"),
        (b"1", {"headers": {"x-foopipes-context": '{"v": 99}'}}, "newer Foopipes"),
    ]
    source = node.consume()
    for body, properties, reason in cases:
        await send(body, **properties)
        [delivery] = await take(source, 1)
        assert delivery.message.item.data == body
        assert reason in delivery.problem


async def test_a_timestamp_in_nanoseconds_and_a_binary_id_do_no_harm(node, send_raw):
    await send_raw(b"1", struct.pack(">HB2sQ", 1 << 10 | 1 << 6, 2, b"\xff\xfe", 1_700_000_000 * 10**9))
    await send_raw(b"2")
    assert await node.drain(2) == [1, 2]


async def test_headers_are_the_senders_alone_at_every_delivery(node, send):
    await send(b"1", headers={"tenant": "a", "tags": [1, {"x": None}]}, message_id="order-7")
    [first] = await take(node.consume(), 1)
    await node.close_sources()
    [again] = await take(node.consume(), 1)
    facts = {"headers": {"tenant": "a", "tags": [1, {"x": None}]}, "messageId": "order-7"}
    assert first.message.item.system_metadata == again.message.item.system_metadata == facts
    assert first.message.id == again.message.id


async def test_messages_that_share_an_id_are_told_apart(node, send):
    for body, headers in (b"1", {}), (b"2", {}), (b"2", {"part": 2}):
        await send(body, message_id="always", headers=headers)
    assert len({each.message.id for each in await take(node.consume(), 3)}) == 3


async def test_our_properties_on_another_body_make_another_message(node, send, channel, group):
    receive = await listen(channel, group, "out")
    await node.publish(message(0, "out"))
    ours = await receive()
    for body in b"1", b"2":
        await send(body, message_id=ours.message_id, headers=ours.headers, content_type=ours.content_type)
    assert len({each.message.id for each in await take(node.consume(), 2)}) == 2


async def test_equal_messages_with_no_id_get_ids_of_their_own_that_outlast_a_restart(node, send_raw):
    for _ in range(3):
        await send_raw(b"1")
    source = node.consume()
    deliveries = await take(source, 3)
    ids = [each.message.id for each in deliveries]
    assert len(set(ids)) == 3
    source.ack(deliveries[0].tag)
    for _ in range(2):
        node = await node.restarted()
        assert {each.message.id for each in await take(node.consume(), 2)} == set(ids[1:])


async def test_the_id_of_a_finished_message_never_goes_to_an_equal_one(node, send_raw):
    await send_raw(b"1")
    await take(node.consume(), 1)
    await node.close_sources()
    source = node.consume()
    [finished] = await take(source, 1)
    await send_raw(b"1")
    await becomes(node.waiting, {"first": 2})
    source.ack(finished.tag)
    node = await node.restarted()
    [other] = await take(node.consume(), 1)
    assert other.message.id != finished.message.id


async def test_what_is_published_is_plain_and_persistent(node, channel, group):
    receive = await listen(channel, group, "out.*")
    sent = replace(message(None, "out.a"), item=Item({"n": 1}, {"set": 1}), headers={"ratio": 0.1})
    await node.publish(sent)
    await node.publish(message(b"\xff", "out.b"))
    first, second = await receive(), await receive()
    assert (first.body, first.content_type, first.delivery_mode) == (b'{"n":1}', "application/json", 2)
    assert (first.routing_key, first.message_id, first.headers["ratio"]) == ("out.a", sent.id, 0.1)
    assert (second.body, second.content_type) == (b"\xff", "application/octet-stream")
    assert await node.queue.dead_letters.counts() == {}


async def test_a_deferred_message_reaches_other_clients_as_it_was_and_never_early(node, channel, group):
    receive = await listen(channel, group, "out")
    due = clock.now() + 1.5
    await node.publish(replace(message([1], "out"), headers={"tenant": "a"}), defer=1.5)
    got = await receive()
    assert clock.now() >= due
    assert (json.loads(got.body), got.routing_key, got.headers["tenant"]) == ([1], "out", "a")
    assert "x-death" not in got.headers


async def test_wildcards_do_not_match_the_daemons_own_topics(node, send):
    await node.subscribe({"all": Subscription(("#",)), "exact": Subscription(("pipeline.failed",))})
    await node.publish(message("ours", "pipeline.failed"))
    await send(b'"theirs"', "pipeline.failed")
    await send(b'"theirs"', "started")
    await node.publish(message("ordinary", "pipeline.other"))
    assert await node.drain(1, "all") == ["ordinary"]
    assert await node.drain(2, "exact") == ["ours", "theirs"]


async def test_an_existing_queue_is_consumed_once_it_exists(rig, channel, group, caplog):
    node = await Node.start(rig, subscriptions={"first": Subscription(("one",), (f"theirs-{group}",))})
    source = node.consume()
    await eventually(lambda: f"no queue 'theirs-{group}'" in (node.service.problem or ""))
    await node.publish(message("own"))
    assert data_of(await take(source, 1)) == ["own"]
    await channel.declare_queue(f"theirs-{group}", durable=True, arguments={"x-max-priority": 3})
    await channel.default_exchange.publish(aio_pika.Message(b"1"), f"theirs-{group}")
    assert data_of(await take(source, 1)) == [1]
    await eventually(lambda: node.service.problem is None)
    assert caplog.text.count("no queue") == 1


class TestDeclaringNothing:
    @pytest.fixture
    async def node(self, rig, arguments, channel, group):
        arguments["declare"] = False
        exchange = await channel.declare_exchange(group, "direct", durable=True)
        await (await channel.declare_queue(f"theirs-{group}", durable=True)).bind(exchange, "one")
        return await Node.start(rig, subscriptions={"first": Subscription((), (f"theirs-{group}",), lock="first")})

    async def test_it_uses_their_exchange_and_queue_and_leaves_nothing_behind(self, node, rabbitmq, group):
        await node.publish_all([1, 2])
        assert await node.waiting() == {"first": 2}
        assert await node.drain(2) == [1, 2]
        assert not isinstance(node.queue, Backend)
        assert [name for name in rabbitmq.control("list_queues", "name").split() if group in name] == [
            f"theirs-{group}"
        ]

    async def test_an_unroutable_publish_fails(self, node):
        with pytest.raises(UnroutedError, match="nobody"):
            await node.publish(message(1, "nobody"))

    async def test_one_replica_at_a_time_consumes_a_classic_queue_in_order(self, node):
        await node.publish_all(range(20))
        await take(node.consume(prefetch=2), 1)
        standby = asyncio.create_task((await node.replica()).drain(20))
        await node.publish_all([20])
        await node.stop()
        assert await standby == list(range(20))

    async def test_a_quorum_queue_that_replicas_share_is_warned_of(self, node, channel, group, caplog):
        await channel.declare_queue(f"quorum-{group}", durable=True, arguments={"x-queue-type": "quorum"})
        await node.subscribe({"first": Subscription((), (f"quorum-{group}",), lock="first")})
        for replica in node, await node.replica():
            replica.consume()
        await eventually(lambda: "only if it has a single active consumer" in caplog.text)

    async def test_a_queue_that_takes_no_exclusive_consumer_is_named(self, node, channel, group):
        await channel.declare_queue(f"single-{group}", durable=True, arguments={"x-single-active-consumer": True})
        await node.subscribe({"first": Subscription((), (f"single-{group}",), lock="first")})
        node.consume()
        await eventually(lambda: "takes no exclusive one" in (node.service.problem or ""))

    async def test_a_missing_exchange_is_named_and_waited_for(self, node, channel, group):
        await channel.exchange_delete(group)
        publishing = node.publish(message(1))
        await eventually(lambda: f"no exchange '{group}'" in (node.supervisor.problem or ""))
        await channel.declare_exchange(group, "fanout")
        with pytest.raises(UnroutedError):
            await publishing
        assert (node.service.problem, node.supervisor.problem) == (None, None)
