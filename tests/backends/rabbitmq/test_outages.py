"""Cut and stalled links, a broker that crashes, its alarms and its timeouts."""

import asyncio

import pytest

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


@pytest.fixture
def direct_replica(rig, arguments, rabbitmq):
    """Starts one that does not go through the link."""

    async def start(subscriptions=SUBSCRIPTIONS):
        arguments["url"] = rabbitmq.url
        return await Node.start(rig, 1, subscriptions)

    return start


async def test_it_starts_before_the_broker_and_catches_up(link, unready):
    link.cut()
    service = await unready()
    await service.queue.subscribe(SUBSCRIPTIONS)
    consumer = service.queue.consume("first", 10)
    publishing = service.queue.publish(message(1), ["first"], service="tested")
    assert "RabbitMQ at 127.0.0.1" in service.problem
    link.mend()
    await publishing
    assert data_of(await take(consumer, 1)) == [1]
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
    consumer = node.consume()
    running, finished = await take(consumer, 2)
    link.cut()
    await eventually(lambda: node.service.problem)
    consumer.acknowledge(finished)
    link.mend()
    await becomes(node.waiting, {"first": 2})
    await node.publish_all(["later"])
    rest = await take(consumer, 2)
    assert sorted(data_of(rest)) == ["later", "waiting"]
    for delivery in running, *rest:
        consumer.acknowledge(delivery)
    await node.close_consumers()
    await node.publish_all(["last"])
    assert await node.drain(1) == ["last"]


async def test_a_run_may_outlast_the_brokers_patience(node, rabbitmq, caplog):
    await node.publish_all(["slow"])
    with rabbitmq.consumer_timeout(0.3):
        consumer = node.consume()
        [slow] = await take(consumer, 1)
        await eventually(lambda: caplog.text.count("timed out") >= 2)
    await node.publish_all(["next"])
    [following] = await take(consumer, 1)
    assert (following.message.item.data, node.service.problem) == ("next", None)
    consumer.acknowledge(slow)
    consumer.acknowledge(following)
    await becomes(node.waiting, {})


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
    await service.queue.subscribe(SUBSCRIPTIONS)
    assert "did not answer" in service.problem


async def test_a_reply_waits_for_its_process_to_reconnect(link, node, direct_replica):
    other = await direct_replica()
    link.cut()
    await eventually(lambda: node.service.problem)
    await other.queue.reply(node.queue.address, Reply("id", "first"))
    link.mend()
    assert await node.replies.get() == Reply("id", "first")


async def test_a_lease_fails_over_with_its_value_and_a_late_save_does_not_win(link, node, direct_replica):
    other = await direct_replica()
    async with node.queue.lease("tick") as lease:
        await lease.save("before")
        link.cut()
        await lease.lost()
        late = asyncio.create_task(lease.save("late"))
        async with other.queue.lease("tick") as inherited:
            assert inherited.value == "before"
            await inherited.save("after")
        link.mend()
        await late
    async with node.queue.lease("tick") as lease:
        assert lease.value == "after"


async def test_a_replica_that_has_long_stood_by_takes_the_lease_over(node, rabbitmq, group):
    other = await node.replica()

    async def take_over():
        async with other.queue.lease("tick") as lease:
            return lease.value

    async with node.queue.lease("tick") as lease:
        taking_over = asyncio.create_task(take_over())
        await lease.save(1)
        await eventually(lambda: rabbitmq.log.count(f"{group}:lock.lease.tick") >= 6)
        assert not (await asyncio.wait([taking_over], timeout=2))[0]
        assert rabbitmq.log.count(f"{group}:lock.lease.tick") == 6
    assert await taking_over == 1


async def test_an_ordered_pipeline_fails_over_from_its_oldest_message(link, rig, direct_replica):
    subscriptions = {"first": Subscription(("one",), ordered=True)}
    node = await Node.start(rig, 0, subscriptions)
    await node.publish_all(range(300))
    await take(node.consume(prefetch=64), 64)
    other = await direct_replica(subscriptions)
    standby = asyncio.create_task(other.drain(300))
    link.cut()
    assert await standby == list(range(300))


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
    consumer = node.consume()
    await node.publish_all(["running"])
    [running] = await take(consumer, 1)
    await node.publish_all(["waiting"], "two")
    await node.publish(message("deferred"), defer=3)
    await node.queue.dead_letters.add(letter("dead"))
    async with node.queue.lease("tick") as lease:
        await lease.save("saved")
        await asyncio.to_thread(server.restart)
        await lease.lost()
    async with node.queue.lease("tick") as lease:
        assert lease.value == "saved"
    [deferred] = await take(consumer, 1)
    assert (deferred.message.item.data, await kept(node)) == ("deferred", ["dead"])
    assert await node.drain(1, "second") == ["waiting"]
    consumer.acknowledge(running)
    consumer.acknowledge(deferred)
    await becomes(node.waiting, {})
    await node.stop()
    server.close()
