"""Cut and stalled links, a broker that crashes, its alarms and its timeouts."""

import asyncio

from msgspec.structs import replace

from foopipes.api import Reply, Subscription
from foopipes.testing.dead_letter_contract import kept, letter
from foopipes.testing.queue_node import SUBSCRIPTIONS, Node, data_of, message, take
from foopipes.testing.rig import becomes
from tests.support.rabbitmq import new_server
from tests.support.waiting import eventually


async def interrupt(link, node):
    link.cut()
    await eventually(lambda: node.service.problem)
    link.mend()
    await eventually(lambda: node.service.problem is None)


async def test_it_starts_before_the_broker_and_catches_up(link, unready, publish):
    link.cut()
    service = await unready()
    await service.broker.subscribe(SUBSCRIPTIONS)
    source = service.broker.source("first", 10)
    publishing = publish(service, message(1))
    assert "RabbitMQ at 127.0.0.1" in service.problem
    link.mend()
    await publishing
    assert data_of(await take(source, 1)) == [1]
    assert service.problem is None


async def test_publishes_keep_their_order_through_cuts(link, node):
    publishing = []
    for start in range(0, 3000, 1000):
        publishing += [node.publish(message(n)) for n in range(start, start + 1000)]
        await publishing[start]
        await interrupt(link, node)
    await asyncio.gather(*publishing)
    arrived = await node.drain((await node.waiting())["first"])
    assert list(dict.fromkeys(arrived)) == list(range(3000))


async def test_a_message_that_is_running_or_finished_during_a_cut_does_not_run_again(link, node):
    await node.publish_all(["running", "finished", "waiting"])
    source = node.consume()
    running, finished = await take(source, 2)
    link.cut()
    await eventually(lambda: node.service.problem)
    source.ack(finished.tag)
    link.mend()
    await becomes(node.waiting, {"first": 2})
    await node.publish_all(["later"])
    rest = await take(source, 2)
    assert sorted(data_of(rest)) == ["later", "waiting"]
    for delivery in running, *rest:
        source.ack(delivery.tag)
    await node.close_sources()
    await node.publish_all(["last"])
    assert await node.drain(1) == ["last"]


async def test_a_message_is_not_taken_for_its_twin_that_another_replica_finished(link, node, direct_replica):
    first = message("twin")
    second = replace(first, time=first.time + 0.001)
    await asyncio.gather(node.publish(first), node.publish(second))
    source = node.consume()
    [finished] = await take(source, 1)
    await becomes(source.inbox.count, 2)
    link.cut()
    await eventually(lambda: node.service.problem)
    source.ack(finished.tag)
    other = await direct_replica()
    elsewhere = other.consume()
    [again, _] = await take(elsewhere, 2)
    elsewhere.ack(again.tag)
    await other.stop()
    link.mend()
    assert [each.message.time for each in await take(source, 1)] == [second.time]


async def test_flushed_acknowledgements_outlast_a_cut(link, node, direct_replica):
    await node.publish_all([1, 2])
    source = node.consume()
    source.ack((await take(source, 1))[0].tag)
    await source.flush()
    link.cut()
    await source.flush()
    assert await (await direct_replica()).drain(1) == [2]


async def test_a_run_may_outlast_the_brokers_patience(node, rabbitmq, caplog):
    await node.publish_all(["slow"])
    with rabbitmq.consumer_timeout(0.3):
        source = node.consume()
        [slow] = await take(source, 1)
        await eventually(lambda: caplog.text.count("timed out") >= 2)
    await node.publish_all(["next"])
    [following] = await take(source, 1)
    assert (following.message.item.data, node.service.problem) == ("next", None)
    source.ack(slow.tag)
    source.ack(following.tag)
    await becomes(node.waiting, {})


async def test_a_timeout_that_is_answered_late_ends_its_channel_alone(link, node, rabbitmq, caplog):
    await node.publish_all(["slow"])
    with rabbitmq.consumer_timeout(1):
        source = node.consume()
        [slow] = await take(source, 1)
        link.stall()
        before = rabbitmq.log.count("has timed out waiting")
        await eventually(lambda: rabbitmq.log.count("has timed out waiting") >= before + 2)
    link.mend()
    await eventually(lambda: "timed out" in caplog.text)
    source.ack(slow.tag)
    await node.publish_all(["next"])
    assert data_of(await take(source, 1)) == ["next"]
    assert "cannot be used" not in caplog.text


async def test_a_silent_link_is_noticed_and_loses_nothing(link, arguments, rig):
    arguments["url"] += "?heartbeat=1"
    node = await Node.start(rig)
    async with node.queue.lease("tick") as lease:
        link.stall()
        publishing = node.publish(message(1))
        await lease.lost()
    await eventually(lambda: "silent" in (node.service.problem or ""))
    link.mend()
    await publishing
    assert await node.drain(1) == [1]


async def test_closing_does_not_wait_for_a_silent_broker(link, arguments, rig):
    arguments["url"] += "?heartbeat=0"
    node = await Node.start(rig)
    await node.publish_all([1])
    await take(node.consume(), 1)
    async with node.queue.lease("tick"):
        link.stall()
        publishing = node.publish(message(2))
    await node.stop()
    assert publishing.cancelled()


async def test_subscribing_does_not_wait_for_a_broker_that_never_answers(link, unready):
    link.stall()
    service = await unready()
    await service.broker.subscribe(SUBSCRIPTIONS)
    assert "did not answer" in service.problem


async def test_a_reply_waits_for_its_process_to_reconnect(link, node, direct_replica):
    other = await direct_replica()
    link.cut()
    await eventually(lambda: node.service.problem)
    await other.queue.reply(node.queue.address, Reply("id", "first"))
    link.mend()
    assert await node.replies.get() == Reply("id", "first")


async def test_a_removal_that_is_interrupted_asks_about_each_letter_once(link, node):
    await asyncio.gather(*(node.queue.dead_letters.add(letter(n)) for n in range(3)))
    asked = []

    async def replay(found):
        asked.append(found.message.item.data)
        await interrupt(link, node)
        return found.message.item.data != 1

    assert await node.queue.dead_letters.remove(replay) == 2
    assert (asked, await kept(node)) == ([0, 1, 2], [1])


async def test_under_a_memory_alarm_publishes_wait_and_consuming_goes_on(rig, node, rabbitmq):
    await node.publish_all([1, 2])
    with rabbitmq.memory_alarm():
        publishing = node.publish(message(3))
        await eventually(lambda: "low on memory" in (node.service.problem or ""))
        await node.subscribe({**SUBSCRIPTIONS, "third": Subscription(("three",))})
        assert await node.drain(2) == [1, 2]
        assert not publishing.done()
    await publishing
    await eventually(lambda: node.service.problem is None)
    assert await node.drain(1) == [3]


async def test_everything_outlasts_a_crash_of_the_broker(rig, arguments):
    server = new_server()
    arguments["url"] = server.url
    node = await Node.start(rig)
    source = node.consume()
    await node.publish_all(["running"])
    [running] = await take(source, 1)
    await node.publish_all(["waiting"], "two")
    await node.publish(message("deferred"), defer=3)
    await node.queue.dead_letters.add(letter("dead"))
    async with node.queue.lease("tick") as lease:
        await lease.save("saved")
        await asyncio.to_thread(server.restart)
        await lease.lost()
    async with node.queue.lease("tick") as lease:
        assert lease.value == "saved"
    [deferred] = await take(source, 1)
    assert (deferred.message.item.data, await kept(node)) == ("deferred", ["dead"])
    assert await node.drain(1, "second") == ["waiting"]
    source.ack(running.tag)
    source.ack(deferred.tag)
    await becomes(node.waiting, {})
    await node.stop()
    server.close()
