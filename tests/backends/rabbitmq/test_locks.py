"""Leases and ordered pipelines, as replicas come and go and the broker interferes."""

import asyncio
import json
from contextlib import ExitStack

import aio_pika
import pytest

from foopipes.api import Subscription
from foopipes.backends.rabbitmq.locks import SharedTokenLocks
from foopipes.backends.rabbitmq.management import Management
from foopipes.backends.rabbitmq.wire import BrokerError
from foopipes.testing.queue_node import Node, data_of, message, take
from foopipes.testing.rig import becomes
from tests.support.held import HELD, Held
from tests.support.rabbitmq import new_server, outsider
from tests.support.waiting import eventually

ORDERED = {"first": Subscription(("one",), lock="first")}


@pytest.fixture
def quick(arguments):
    """A token is renewed five times in each heartbeat."""
    arguments["url"] += "?heartbeat=2"


@pytest.fixture
def lock_queue(rabbitmq, group):
    """Gives the number of tokens, held ones too, and of contenders."""

    def look(name="lease.tick"):
        queue = f'rabbit_misc:r(<<"/">>, queue, <<"{group}:token.{name}">>)'
        state = f"{{ok, Q}} = rabbit_amqqueue:lookup({queue}), Ra = amqqueue:get_pid(Q)"
        counts = "fun(S) -> [rabbit_fifo:query_messages_total(S), rabbit_fifo:query_consumer_count(S)] end"
        found = rabbitmq.control(
            "eval", f"{state}, {{ok, {{_, N}}, _}} = ra:leader_query(Ra, {counts}), list_to_tuple(N)."
        )
        return tuple(map(int, found.strip("{}\n").split(",")))

    return lambda *name: asyncio.to_thread(look, *name)


async def take_over(node):
    async with node.queue.lease("tick") as lease:
        return lease.value


@pytest.fixture
async def outlast_a_timeout(channel, rabbitmq, group):
    """Returns when the broker has ended a consumer that begins now and acknowledges nothing."""
    await channel.declare_queue(f"{group}-witness", durable=True, arguments={"x-queue-type": "quorum"})
    await channel.default_exchange.publish(aio_pika.Message(b""), f"{group}-witness")

    async def outlast():
        async with outsider(rabbitmq.url) as fresh:
            await (await fresh.get_queue(f"{group}-witness")).consume(asyncio.Queue().put)
            underlay = await fresh.get_underlay_channel()
            await eventually(lambda: fresh.is_closed or not underlay.consumers)

    return outlast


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


async def test_an_ordered_pipeline_fails_over_from_its_oldest_message(link, rig, direct_replica):
    node = await Node.start(rig, 0, ORDERED)
    await node.publish_all(range(300))
    await take(node.consume(prefetch=64), 64)
    other = await direct_replica(ORDERED)
    standby = asyncio.create_task(other.drain(300))
    link.cut()
    assert await standby == list(range(300))


async def test_an_ordered_pipeline_that_stops_while_messages_arrive_leaves_them_in_order(rig):
    node = await Node.start(rig, 0, ORDERED)
    sent = 0

    async def keep_publishing():
        nonlocal sent
        while True:
            await node.publish_all([sent])
            sent += 1

    publishing = asyncio.create_task(keep_publishing())
    try:
        for _ in range(30):
            source = node.consume(prefetch=2000)
            held = await take(source, min(sent + 5, 1000))
            assert data_of(held) == list(range(len(held)))
            await source.close()
    finally:
        publishing.cancel()


async def test_an_ordered_pipeline_that_stops_keeps_its_last_acknowledgements(rig):
    node = await Node.start(rig, 0, ORDERED)
    await node.publish_all(range(1000))
    source = node.consume(prefetch=2000)
    for delivery in (await take(source, 1000))[1:-1]:
        source.ack(delivery.tag)
    await source.close()
    assert data_of(await take(node.consume(), 2)) == [0, 999]


@pytest.mark.parametrize("has_peer", [True, False])
async def test_losing_the_lock_cancels_a_run_only_if_another_replica_takes_over(
    link, quick, project, arguments, direct_replica, has_peer
):
    held = Held(project)
    config = f"""
        {HELD}
        services: {{ queue: {json.dumps({"type": "rabbitmq", **arguments})} }}
        pipelines:
          - {{ id: first, when: [{{ queue: one }}], orderBy: "#{{$}}", do: [{{ held: run }}], to: [{{ file: out }}] }}
    """
    async with project.inside(config) as inside:
        await inside.publish("one", 7)
        await held.reached("run")
        [lock] = [lock for lock in inside.engine.host.shared(SharedTokenLocks).values() if lock.consumers]
        if has_peer:
            standby = asyncio.create_task((await direct_replica(ORDERED)).drain(1))
            await eventually(lambda: lock.has_peers)
        link.cut()
        await lock.lost
        if has_peer:
            assert await standby == [7]
        held.release("run")
        await eventually(lambda: not inside.engine.gate.running)
        assert (project.path / "out").exists() is not has_peer
        link.mend()


async def test_tokens_do_not_pile_up_and_a_standby_is_a_waiting_consumer(node, lock_queue):
    other = await node.replica()
    for _ in range(5):
        await take_over(other)
    async with node.queue.lease("tick") as lease:
        standbys = [asyncio.create_task(take_over(each)) for each in (node, other, other)]
        await lease.save(1)
        await becomes(lock_queue, (1, 4))
        assert not any(standby.done() for standby in standbys)
    assert await asyncio.gather(*standbys) == [1, 1, 1]
    await becomes(lock_queue, (1, 0))


async def test_contenders_in_one_process_and_in_others_never_overlap(node):
    async def add_one(replica):
        async with replica.queue.lease("tick") as lease:
            await lease.save((lease.value or 0) + 1)

    await asyncio.gather(*map(add_one, [node, await node.replica()] * 10))
    assert await take_over(node) == 20


async def test_a_contender_that_gives_up_leaves_the_lock_usable(node, lock_queue):
    for turns in range(0, 60, 6):
        contending = asyncio.create_task(take_over(node))
        for _ in range(turns):
            await asyncio.sleep(0)
        contending.cancel()
        await asyncio.wait([contending])
    assert await take_over(node) is None
    await becomes(lock_queue, (1, 0))


async def test_without_waiting_it_is_refused_in_the_holders_process_too(node):
    async with node.queue.lease("tick"), node.queue.lease("tick", wait=False) as refused:
        assert refused is None
    async with node.queue.lease("tick", wait=False) as lease:
        assert lease


async def test_a_purged_or_deleted_lock_is_made_anew(node, channel, group):
    await take_over(node)
    await (await channel.get_queue(f"{group}:token.lease.tick")).purge()
    async with node.queue.lease("tick") as lease:
        await lease.save(1)
        await channel.queue_delete(f"{group}:token.lease.tick")
        await lease.lost()
    assert await take_over(node) == 1


async def test_a_holder_behind_a_stalled_link_gives_up_before_the_next_one_starts(link, quick, node, direct_replica):
    other = await direct_replica()
    async with node.queue.lease("tick") as lease:
        await lease.save(1)
        losing = asyncio.create_task(lease.lost())
        link.stall()
        async with other.queue.lease("tick") as inherited:
            assert (losing.done(), inherited.value) == (True, 1)
        link.mend()
    assert await take_over(node) == 1


async def test_a_short_stall_changes_neither_the_holder_nor_the_order(link, rig, direct_replica, lock_queue):
    node = await Node.start(rig, 0, ORDERED)
    source = node.consume()
    await node.publish_all([0])
    await take(source, 1)
    other = await direct_replica(ORDERED)
    link.stall()
    standby = asyncio.create_task(take(other.consume(), 20))
    await other.publish_all(range(1, 20))
    await eventually(lambda: has_two_contenders(lock_queue))
    link.mend()
    assert data_of(await take(source, 19)) == list(range(1, 20))
    await node.stop()
    assert data_of(await standby) == list(range(20))


async def has_two_contenders(lock_queue):
    return (await lock_queue("turn.first"))[1] == 2


async def test_a_holder_outlasts_the_consumer_timeout(quick, node, rabbitmq, outlast_a_timeout):
    with rabbitmq.consumer_timeout(3):
        async with node.queue.lease("tick") as lease:
            losing = asyncio.create_task(lease.lost())
            await outlast_a_timeout()
            await lease.save(1)
            assert losing.cancel()


async def test_a_holder_outlasts_an_alarm_that_stops_its_tokens(quick, node, rabbitmq, outlast_a_timeout):
    with rabbitmq.consumer_timeout(4):
        async with node.queue.lease("tick") as lease:
            losing = asyncio.create_task(lease.lost())
            alarm = ExitStack()  # on a thread, since a holder whose loop stands still loses its lock
            await asyncio.to_thread(alarm.enter_context, rabbitmq.memory_alarm())
            try:
                await eventually(lambda: "low on memory" in (node.service.problem or ""))
                await outlast_a_timeout()
            finally:
                await asyncio.to_thread(alarm.close)
            assert losing.cancel()


async def test_a_holder_notices_a_timeout_that_is_too_short_for_it(node, rabbitmq):
    with rabbitmq.consumer_timeout(0.3):
        async with node.queue.lease("tick") as lease:
            await lease.save(1)
            await lease.lost()
    assert await take_over(node) == 1


async def test_a_slow_run_that_times_out_keeps_the_turn(quick, rig, rabbitmq, caplog):
    with rabbitmq.consumer_timeout(2):
        node = await Node.start(rig, 0, ORDERED)
        source = node.consume()
        await node.publish_all(["slow"])
        [slow] = await take(source, 1)
        standby = asyncio.create_task(take((await node.replica()).consume(), 1))
        await eventually(lambda: "timed out" in caplog.text)
        source.ack(slow.tag)
        await node.publish_all(["next"])
        assert data_of(await take(source, 1)) == ["next"]
        assert standby.cancel()


async def test_a_shared_lock_is_kept_until_its_last_pipeline_stops(rig, lock_queue):
    node = await Node.start(rig, 0, {name: Subscription((name,), lock="first") for name in ("one", "two")})
    one, two = node.consume("one"), node.consume("two")
    await node.publish_all([1], "two")
    await take(two, 1)
    standby = asyncio.create_task(take((await node.replica()).consume("one"), 1))
    await eventually(lambda: has_two_contenders(lock_queue))
    await one.close()
    await node.publish_all([2], "one")
    await node.publish_all([3], "two")
    assert (data_of(await take(two, 1)), standby.done()) == ([3], False)
    await two.close()
    assert data_of(await standby) == [2]


async def test_two_services_of_one_group_do_not_wait_for_each_other(unready, publish):
    services = {name: await unready(name) for name in ("one", "two")}
    for name, service in services.items():
        await service.broker.subscribe({name: Subscription((name,), lock="shared")})
    for name, service in services.items():
        await publish(service, message(name, name))
        assert data_of(await take(service.broker.source(name, 1), 1)) == [name]


async def test_one_replica_goes_on_in_order_after_a_crash_of_the_broker(rig, arguments):
    server = new_server()
    arguments["url"] = server.url
    node = await Node.start(rig, 0, ORDERED)
    await node.publish_all(range(100))
    sources = [node.consume(prefetch=100), (await node.replica()).consume(prefetch=100)]
    await eventually(lambda: any(source.inbox.consumes(f"{arguments['group']}.first") for source in sources))
    await asyncio.to_thread(server.restart)
    await eventually(lambda: node.service.problem is None)
    taking = [asyncio.create_task(take(source, 100)) for source in sources]
    done, waiting = await asyncio.wait(taking, return_when=asyncio.FIRST_COMPLETED)
    assert [data_of(task.result()) for task in done] == [list(range(100))]
    assert all(task.cancel() for task in waiting)
    await rig.close()
    server.close()


@pytest.mark.parametrize("queue", ["token.lease.tick", "lease.tick"])
async def test_a_contender_that_was_refused_once_is_well_again_while_it_stands_by(
    node, group, monkeypatch, caplog, queue
):
    other, declare, refusals = await node.replica(), Management.declare, []

    async def refuse_once(management, spec, *more, **options):
        if spec.name == f"{group}:{queue}" and not refusals:
            refusals.append(spec)
            await asyncio.sleep(0.5)  # for the other to get ahead
            raise BrokerError("not now", 541)
        return await declare(management, spec, *more, **options)

    async def hold(replica):
        async with replica.queue.lease("tick"):
            await asyncio.Event().wait()

    monkeypatch.setattr(Management, "declare", refuse_once)
    contenders = [asyncio.create_task(hold(node))]
    await eventually(lambda: refusals)
    contenders.append(asyncio.create_task(hold(other)))
    await eventually(lambda: "not now" in caplog.text)
    await eventually(lambda: not node.service.problem, 10)
    for contender in contenders:
        contender.cancel()
    await asyncio.wait(contenders)
