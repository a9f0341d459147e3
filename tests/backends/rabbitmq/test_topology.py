"""Queues and bindings, as configs change and operators interfere."""

import asyncio

import pytest

from foopipes.api import Subscription, UnroutedError
from foopipes.testing.queue_node import SUBSCRIPTIONS, Node, data_of, message, take
from foopipes.testing.rig import becomes
from tests.support.waiting import eventually


async def test_a_replica_with_a_new_data_folder_unbinds_what_was_taken_out(rig, node):
    await node.publish_all(["old"], "both")
    await node.stop()
    node = await Node.start(rig, 1, {"first": Subscription(("one",))})
    with pytest.raises(UnroutedError):
        await node.publish_all(["nobody's"], "both")
    await node.publish_all(["new"], "one")
    assert await node.waiting() == {"first": 2, "second": 1}
    assert await node.drain(2) == ["old", "new"]


async def test_a_backlog_is_reported_to_a_process_that_has_not_subscribed(rig, node):
    await node.publish_all([1])
    service = await rig.start(1)
    assert [(backlog.pipeline, backlog.waiting) for backlog in await service.broker.backlogs()] == [("first", 1)]
    await node.publish_all([2])
    assert await node.drain(2) == [1, 2]


async def test_a_pipeline_that_another_replica_still_runs_keeps_its_topics(rig, node):
    source = node.consume("second")
    await node.publish_all([1], "two")
    await take(source, 1)
    await Node.start(rig, 1, {"first": SUBSCRIPTIONS["first"]})
    await node.publish_all([2], "two")
    assert data_of(await take(source, 1)) == [2]


async def test_a_pipeline_that_a_reload_removes_stops_collecting_while_it_drains(node):
    await node.publish_all([1], "two")
    await take(node.consume("second"), 1)
    await node.subscribe({"first": SUBSCRIPTIONS["first"]})
    with pytest.raises(UnroutedError):
        await node.publish_all([2], "two")


async def test_an_older_replica_that_reconnects_does_not_undo_a_newer_config(rig, link, arguments, rabbitmq):
    older = await Node.start(rig, 0, {"first": Subscription(("old",))})
    arguments["url"] = rabbitmq.url
    await Node.start(rig, 1, {"first": Subscription(("new",))})
    link.cut()
    await eventually(lambda: older.service.problem)
    link.mend()
    with pytest.raises(UnroutedError):
        await older.publish(message("old", "old"))
    await older.publish(message("new", "new"))
    assert await older.waiting() == {"first": 1}
    assert await older.drain(1) == ["new"]


async def test_changing_the_exchange_unbinds_the_former_one(rig, node, arguments):
    arguments["exchange"] += "-new"
    await Node.start(rig, 1)
    with pytest.raises(UnroutedError):
        await node.publish_all([1])


async def test_two_services_of_one_group_keep_each_others_bindings(unready, publish):
    one, other = await unready("one"), await unready("other")
    await one.broker.subscribe({"first": Subscription(("a",))})
    await other.broker.subscribe({"first": Subscription(("b",))})
    for topic in "ab":
        await publish(one, message(1, topic))
    assert [backlog.waiting for backlog in await one.broker.backlogs()] == [2]


async def test_a_queue_with_other_arguments_is_named_once_and_holds_publishes_back(
    unready, publish, channel, group, caplog
):
    await channel.declare_queue(f"{group}.first", durable=True)
    service = await unready()
    await service.broker.subscribe(SUBSCRIPTIONS)
    assert "inequivalent arg" in service.problem
    assert f"{group}.first" in service.problem
    publishing = publish(service, message(1))
    await channel.queue_delete(f"{group}.first")
    await publishing
    assert [backlog.pipeline for backlog in await service.broker.backlogs()] == ["first"]
    await eventually(lambda: service.problem is None)
    assert caplog.text.count("inequivalent") == 1


async def test_a_deleted_queue_and_a_deleted_exchange_come_back(node, channel, group):
    source = node.consume()
    await node.publish_all([1])
    source.ack((await take(source, 1))[0].tag)
    await channel.exchange_delete(group)
    await node.publish_all([2])
    assert data_of(await take(source, 1)) == [2]
    await channel.queue_delete(f"{group}.first")
    await node.send(message(3), ["first"])
    assert data_of(await take(source, 1)) == [3]
    await node.publish_all([4])
    assert data_of(await take(source, 1)) == [4]


async def test_order_can_be_asked_for_later_on_the_same_queue(node):
    source = node.consume()
    await node.publish_all([1])
    [running] = await take(source, 1)
    await node.subscribe({"first": Subscription(("one",), lock="first")})
    await node.publish_all([2])
    [later] = await take(source, 1)
    assert (later.message.item.data, node.service.problem) == (2, None)
    source.ack(running.tag)
    await becomes(node.waiting, {"first": 1})


async def test_replicas_that_start_together_choose_one_to_consume_in_order(rig):
    subscriptions = {"first": Subscription(("one",), lock="first")}
    nodes = await asyncio.gather(*(Node.start(rig, replica, subscriptions) for replica in range(3)))
    await nodes[0].publish_all(range(50))
    taking = [asyncio.create_task(take(node.consume(prefetch=100), 50)) for node in nodes]
    done, waiting = await asyncio.wait(taking, return_when=asyncio.FIRST_COMPLETED)
    assert [data_of(task.result()) for task in done] == [list(range(50))]
    assert all(task.cancel() for task in waiting)
