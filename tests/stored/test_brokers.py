"""Every release must open what all earlier ones left in RabbitMQ, whole. Never rewrite what is kept here."""

import base64
import json
import shutil
import zlib
from pathlib import Path

import pytest

from foopipes.admin.dead import DeadLetterOffice
from foopipes.admin.shapes import Selection
from foopipes.api import Subscription, UnroutedError, clock
from foopipes.backends.rabbitmq import RabbitMq
from foopipes.backends.rabbitmq.layout import DELAY_STEPS, Layout
from foopipes.testing.queue_node import Node, take
from foopipes.testing.rig import Rig
from tests.support.rabbitmq import RawClient, new_server, outsider
from tests.support.waiting import eventually

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(folder.name for folder in HERE.glob("brokers/*")))
def folder(request):
    return HERE / "brokers" / request.param


@pytest.fixture
def kept(folder):
    return json.loads((folder / "broker.json").read_text())


@pytest.fixture
async def server(kept):
    """Two hours on: what was deferred has left its delay queue."""
    server = new_server()
    async with outsider(server.url) as channel:
        await channel.declare_exchange("stored", "topic", durable=True)
        for name, queue in kept["queues"].items():
            await channel.declare_queue(name, durable=True, arguments=queue["arguments"])
        for name, topic in kept["bindings"]:
            await (await channel.get_queue(name)).bind("stored", topic)
    with RawClient(server) as client:
        for name, queue in kept["queues"].items():
            after_delay = queue["arguments"].get("x-dead-letter-routing-key")
            for each in queue["messages"]:
                body, properties = zlib.decompress(base64.b64decode(each["body"])), base64.b64decode(each["properties"])
                client.publish(each["exchange"], after_delay or each["routingKey"], body, properties)
                if each["redelivered"]:
                    client.get(name)
    with clock.replaced(lambda: kept["time"] + 7200):
        yield server
    server.close()


def copy_data(folder, target):
    target.mkdir()
    shutil.copy(folder / "foopipes.db", target)


async def test_a_daemon_runs_all_that_was_left(project, server, folder):
    project.config((HERE / "broker.yml").read_bytes())
    project.env.update(AMQP=server.url, MENDED="true", RATE="1000/s")
    copy_data(folder, project.path / ".foopipes")
    async with project.inside(mode="until-idle") as inside:
        inside.control.pause("queued", False)
        assert (await DeadLetterOffice(inside.control).replay(Selection(pipeline="failing")))["count"] == 1
        await inside.idle()
        assert [(letter.reason, letter.message.item.data) for letter in await inside.dead()] == [("unrouted", 4)]
    assert project.lines("queued.jsonl") == [
        {"data": 1, "note": "small", "tenant": 0.1},
        {"data": 2, "note": "large" * 30_000, "tenant": 0.1},
        {"data": "three", "note": None, "tenant": "b"},
        {"data": 4, "note": "carried", "tenant": "a"},
    ]
    assert [project.lines(f"{name}.jsonl") for name in ("failing", "anonymous", "ticks")] == [[5], [8], []]


async def test_its_record_its_lease_and_its_given_ids_are_in_force(server, folder, tmp_path):
    copy_data(folder, tmp_path / "data-0")
    rig = Rig(lambda: RabbitMq(url=server.url, group="stored", exchange="stored"), tmp_path)
    try:
        node = await Node.start(rig, 0, {"anonymous": Subscription(("anonymous",))})
        assert await node.waiting() == {"anonymous": 1, "queued": 3, "retired": 1}
        with pytest.raises(UnroutedError):
            await node.publish_all([0], "retired")
        async with node.queue.lease("daily") as lease:
            assert list(lease.value["last"]) == ["tick"]
        [anonymous] = await take(node.consume("anonymous"), 1)
        assert f".{anonymous.message.id}".encode() in (folder / "foopipes.db").read_bytes()
    finally:
        await rig.close()


def test_its_delay_queues_are_declared_as_they_were(kept):
    delays = {name: queue["arguments"] for name, queue in kept["queues"].items() if ":delay." in name}
    layout = Layout("stored", "stored", "quorum", declare=True)
    assert delays
    assert delays == dict(map(layout.delay, DELAY_STEPS[: len(delays)]))


async def test_its_unrouted_letters_leave_the_queue_in_which_they_would_expire(server, tmp_path):
    async def expiring(count):
        async with outsider(server.url) as channel:
            return (await channel.get_queue("stored:unrouted")).declaration_result.message_count == count

    await eventually(lambda: expiring(1))
    rig = Rig(lambda: RabbitMq(url=server.url, group="stored", exchange="stored"), tmp_path)
    try:
        node = await Node.start(rig, 0, {})
        await eventually(lambda: expiring(0))
        letters = [letter async for letter in node.queue.dead_letters.browse()]
        assert ("unrouted", 4) in [(letter.reason, letter.message.item.data) for letter in letters]
    finally:
        await rig.close()
