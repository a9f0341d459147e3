"""The service's arguments: what is refused at load, and what the broker makes of the rest."""

import logging
import subprocess
import sys
from urllib.parse import quote

import pytest

from foopipes.api import ArgumentError, FoopipesError, Subscription, UnroutedError
from foopipes.backends.rabbitmq import RabbitMq
from foopipes.testing.queue_node import SUBSCRIPTIONS, Node
from tests.support.waiting import eventually
from tests.support.web import Web


@pytest.mark.parametrize(
    ("wrong", "argument"),
    [
        ({"url": "http://me:hunter2@localhost/"}, "url"),
        ({"url": "amqp://me:hunter2@localhost:port/"}, "url"),
        ({"url": "amqp://me:12/hunter2@localhost/"}, "url"),
        ({"url": "localhost"}, "url"),
        ({"url": "amqp://me:hunter2@localhost/?heartbeat=often"}, "url"),
        ({"group": ""}, "group"),
        ({"group": "é" * 81}, "group"),
        ({"exchange": ""}, "exchange"),
        ({"exchange": "é" * 128}, "exchange"),
        ({"ca_certs": "ca.pem"}, "ca_certs"),
        ({"ca_certs": "absent.pem", "url": "amqps://localhost/"}, "ca_certs"),
    ],
)
def test_wrong_arguments_are_refused_at_load_without_showing_the_password(wrong, argument, tmp_path):
    with pytest.raises(ArgumentError) as raised:
        RabbitMq(**{"group": "g", **wrong}).prepare(tmp_path)
    assert raised.value.argument == argument
    assert "hunter2" not in str(raised.value)


def test_the_client_library_is_not_imported_until_a_config_uses_it():
    code = "import sys, foopipes.backends.rabbitmq; print({'aio_pika', 'aiormq', 'pamqp', 'yarl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


async def test_tls_trusts_the_given_authority(rig, arguments, rabbitmq):
    arguments.update(url=rabbitmq.tls_url, ca_certs=str(rabbitmq.ca_file))
    node = await Node.start(rig)
    await node.publish_all([b"x" * 1_000_000, 2])
    assert await node.drain(2) == [b"x" * 1_000_000, 2]


async def test_an_unknown_certificate_is_named(unready, arguments, rabbitmq):
    arguments.update(url=rabbitmq.tls_url)
    service = await unready()
    await service.broker.subscribe(SUBSCRIPTIONS)
    assert "certificate verify failed" in service.problem


async def test_a_wrong_password_is_named_once_and_never_shown(unready, arguments, host, caplog):
    caplog.set_level(logging.DEBUG)
    arguments["url"] = arguments["url"].replace("guest@", "hunter%402@")
    service = await unready()
    await service.broker.subscribe(SUBSCRIPTIONS)
    assert "ACCESS_REFUSED" in service.problem
    assert (caplog.text.count("ACCESS_REFUSED"), caplog.text.count("hunter")) == (1, 0)
    assert host.secrets.mask("hunter@2 hunter%402") == "*** ***"


async def test_a_missing_vhost_is_named(unready, arguments):
    arguments["url"] += "elsewhere"
    service = await unready()
    await eventually(lambda: "vhost elsewhere not found" in service.problem)


async def test_a_port_that_speaks_http_is_named(unready, arguments):
    with Web() as web:
        arguments["url"] = web.url.replace("http", "amqp")
        service = await unready()
        await service.broker.subscribe(SUBSCRIPTIONS)
        assert "did not answer" in service.problem


async def test_classic_queues_serve_too(rig, arguments, channel, group):
    arguments["queue_type"] = "classic"
    node = await Node.start(rig)
    await node.publish_all([1, 2])
    await channel.declare_queue(f"{group}.first", durable=True, arguments={"x-queue-type": "classic"})
    assert await node.drain(2) == [1, 2]


async def test_a_name_may_hold_any_letter(rig, arguments, rabbitmq):
    arguments.update(group=arguments["group"] + "ö", exchange=arguments["exchange"] + "=ö")
    node = await Node.start(rig, subscriptions={"größe (1)": Subscription(("maß.*",))})
    await node.publish_all([1], "maß.ü")
    assert await node.drain(1, "größe (1)") == [1]
    async with node.queue.lease("ü" * 300) as lease:
        await lease.save(1)
    await node.publish_all([2, 3], "maß.ü")
    await node.subscribe({"größe (1)": Subscription()})
    with pytest.raises(UnroutedError):
        await node.publish_all([4], "maß.ü")
    assert await node.waiting() == {"größe (1)": 2}
    assert await node.queue.move("größe (1)", None) == 2
    await node.stop()
    assert f"{arguments['group']}:replies" not in rabbitmq.control("list_queues", "name")


async def test_a_user_and_a_vhost_may_hold_any_letter(rig, arguments, rabbitmq, group):
    user, vhost = f"{group}@ö", f"{group}/ö"
    rabbitmq.control("add_user", user, "p/ä:ss")
    rabbitmq.control("add_vhost", vhost)
    rabbitmq.control("set_permissions", "--vhost", vhost, user, ".*", ".*", ".*")
    user, password, vhost = (quote(part, safe="") for part in (user, "p/ä:ss", vhost))
    arguments["url"] = f"amqp://{user}:{password}@127.0.0.1:{rabbitmq.port}/{vhost}"
    node = await Node.start(rig)
    await node.publish_all([1])
    assert await node.drain(1) == [1]


async def test_the_longest_name_works_and_a_longer_one_is_refused(node, group):
    longest = "p" * (255 - len(group) - 1)
    await node.subscribe({longest: Subscription(("one",))})
    assert node.service.problem is None
    await node.publish_all([1])
    assert await node.drain(1, longest) == [1]
    with pytest.raises(FoopipesError, match=r"pipeline's id.*255 bytes"):
        await node.subscribe({longest[1:] + "é": Subscription(("one",))})
