"""Whole daemons on a real RabbitMQ."""

import asyncio
import json
import re
import textwrap

import pytest

from foopipes.api import new_id
from tests.support.held import HELD, Held
from tests.support.link import Link
from tests.support.rabbitmq import outsider, publish, rabbitmq  # noqa: F401
from tests.support.waiting import eventually, wait_until

QUEUE = '{ type: rabbitmq, url: "${AMQP}", exchange: "${GROUP}", group: "${GROUP}" }'
COPY = "- { id: copy, when: [{ queue: in }], to: [{ file: out, append: true }] }"


class Shop:
    """A project whose `queue` is RabbitMQ."""

    def __init__(self, project, server):
        self.project, self.server, self.group = project, server, f"g{new_id()}"
        project.env.update(AMQP=server.url, GROUP=self.group)

    def config(self, pipelines, services=""):
        self.project.config(f"services: {{ queue: {QUEUE}, {services} }}\npipelines:\n{textwrap.dedent(pipelines)}")

    def replicas(self, *names):
        started = []
        for name in names:
            self.project.env["REPLICA"] = name
            started.append(self.project.start(data_dir=name))
        return started

    def send(self, topic, *bodies, **properties):
        publish(self.server.url, self.group, topic, *(json.dumps(body).encode() for body in bodies), **properties)

    def lines(self, name, count):
        wait_until(lambda: len(self.project.lines(name)) >= count)
        return self.project.lines(name)


@pytest.fixture
def shop(project, rabbitmq):  # noqa: F811
    return Shop(project, rabbitmq)


def test_a_batch_job_runs_what_was_published_and_deferred_while_it_was_down(shop):
    shop.config(COPY)
    shop.project.cli("publish", "in", '"later"', "--defer", "2s")
    shop.project.publish("in", 1, 2)
    assert "subscribes" in shop.project.cli("publish", "nobody", code=1).stderr
    log = shop.project.run_until_idle().stderr
    assert sorted(shop.project.lines("out"), key=str) == [1, 2, "later"]
    assert ("Traceback" in log, shop.project.dead()) == (False, [])


def test_an_unrouted_message_is_kept_and_replayed_once_it_has_a_subscriber(shop):
    relay = "- { id: relay, when: [{ queue: first }], to: [{ publish: in }] }"
    shop.config(relay)
    shop.project.publish("first", 1)
    shop.project.run_until_idle(code=None)
    assert [(letter["reason"], letter["data"]) for letter in shop.project.dead()] == [("unrouted", 1)]
    shop.config(f"{relay}\n{COPY}")
    shop.project.cli("dead", "replay", "--all")
    shop.project.run_until_idle()
    assert (shop.project.lines("out"), shop.project.dead()) == ([1], [])


def test_await_is_refused_by_name_where_nothing_is_declared(shop):
    shop.project.config(f"""
        services: {{ theirs: {QUEUE[:-1]}, declare: false }} }}
        pipelines:
          - {{ id: main, do: [{{ publish: out, service: theirs, await: true }}] }}
          - {{ id: other, when: [{{ queue: out, service: theirs }}] }}
    """)
    refused = shop.project.cli("invoke", "main", code=None)
    assert refused.returncode
    assert re.search("`await`.*declare: false", refused.stderr)


def test_a_failed_message_from_another_client_is_replayed_with_its_headers(shop):
    def config(field):
        select = f'{{ select, tenant: "#{{metadata:headers.Tenant}}", n: "#{{{field}}}" }}'
        shop.config(f"- {{ id: main, when: [{{ queue: in }}], do: [{select}], to: [{{ file: out, append: true }}] }}")

    config("wrong")
    daemon = shop.project.start()
    shop.send("in", {"n": 1}, headers={"tenant": "a"})
    [letter] = wait_until(shop.project.dead)
    assert daemon.stop() == 0
    config("n")
    shop.project.cli("dead", "replay", letter["id"])
    shop.project.run_until_idle()
    assert (shop.project.lines("out"), shop.project.dead()) == ([{"tenant": "a", "n": 1}], [])


def test_replicas_share_awaited_work(shop):
    shop.config("""
        - id: split
          when: [{ queue: in }]
          do: [{ select: "$[*]", publish: part, await: true, keepResult: false }, { readfile: parts, format: jsonl }]
          to: [{ file: seen, append: true }]
        - id: work
          when: [{ queue: part }]
          semaphore: 1
          do: [{ select, replica: "#{env:REPLICA}" }]
          to: [{ file: parts, append: true }]
    """)
    shop.replicas("a", "b")
    shop.send("in", list(range(100)))
    assert {line["replica"] for line in shop.lines("seen", 100)} == {"a", "b"}


def test_one_replica_ticks_and_another_takes_over_when_it_is_killed(shop):
    shop.config(
        '- { id: tick, when: [clock], do: [{ set: by, value: "#{env:REPLICA}" }], to: [{ file: out, append: true }] }',
        "clock: { type: scheduler, interval: 200ms }",
    )
    [first] = shop.replicas("a")
    shop.lines("out", 1)
    shop.replicas("b")
    assert {tick["by"] for tick in shop.lines("out", len(shop.project.lines("out")) + 3)} == {"a"}
    first.kill()
    wait_until(lambda: shop.project.lines("out")[-1]["by"] == "b")


def test_order_holds_across_replicas_and_a_stop(shop):
    shop.config('- { id: main, when: [{ queue: in }], orderBy: "#{k}", to: [{ file: out, append: true }] }')
    [first] = shop.replicas("a")
    shop.send("in", {"k": 0, "n": -1})
    shop.lines("out", 1)
    shop.replicas("b")
    shop.send("in", *({"k": n % 2, "n": n} for n in range(1000)))
    assert first.stop() == 0
    lines = shop.lines("out", 1001)
    assert [line["n"] for line in lines if line["k"]] == list(range(1, 1000, 2))


def test_a_daemon_starts_before_its_broker_and_stops_without_it(shop):
    shop.config(
        "- { id: main, when: [hook], do: [{ select: body }], to: [{ file: out, append: true }] }",
        "hook: { type: httplistener, path: hook }",
    )
    with Link(shop.server.url) as link:
        shop.project.env["AMQP"] = link.url
        link.cut()
        daemon = shop.project.start()
        assert (daemon.get("/readyz").status, daemon.hook("hook", [0]).status) == (503, 503)
        link.mend()
        wait_until(lambda: daemon.get("/readyz").status == 200)
        assert daemon.hook("hook", [1]).status == 202
        assert shop.lines("out", 1) == [[1]]
        link.stall()
        assert daemon.stop() == 0
    assert "Traceback" not in daemon.log


def test_a_bridge_between_someone_elses_queues_keeps_its_failures_locally(shop):
    source, target = f"{shop.group}-in", f"{shop.group}-out"

    async def declare():
        async with outsider(shop.server.url) as channel:
            exchange = await channel.declare_exchange(shop.group, "direct", durable=True)
            for name in source, target:
                await (await channel.declare_queue(name, durable=True)).bind(exchange, name)

    async def receive():
        async with outsider(shop.server.url) as channel:
            return await (await channel.get_queue(target)).get()

    asyncio.run(declare())
    shop.send(source, {"to": target}, {"to": "nowhere"})
    shop.project.config(f"""
        services: {{ theirs: {QUEUE[:-1]}, declare: false }} }}
        pipelines:
          - id: bridge
            when: [{{ service: theirs, existingQueue: {source} }}]
            to: [{{ publish: "#{{to}}", service: theirs, headers: {{ via: bridge }} }}]
    """)
    shop.project.run_until_idle(code=1)
    received = asyncio.run(receive())
    assert (json.loads(received.body), received.headers["via"]) == ({"to": target}, "bridge")
    assert [letter["data"] for letter in shop.project.dead()] == [{"to": "nowhere"}]


async def test_messages_that_wait_to_retry_do_not_fill_the_prefetch(shop):
    step = "{ assert: obj.ok, retries: 1, retryInterval: 1h }"
    shop.config(f"- {{ when: [{{ queue: in }}], semaphore: 2, do: [{step}], to: [{{ file: out, append: true }}] }}")
    async with shop.project.inside() as inside:
        await inside.publish("in", *[{"ok": False}] * 20, {"ok": 1})
        await eventually(lambda: shop.project.lines("out") == [{"ok": 1}])
        await inside.publish("in", {"ok": 2})
        await eventually(lambda: len(shop.project.lines("out")) == 2)


async def test_a_replica_that_loses_its_lock_starts_nothing_that_it_had_taken(shop):
    held, out = Held(shop.project), "to: [{ file: out, append: true }]"
    keys = "id: a, when: [{ queue: in }], orderBy: '#{topic}', do: [{ held: '#{$}' }]"
    shop.config(f"- {{ {keys}, {out} }}\n{HELD}")
    with Link(shop.server.url) as link:
        shop.project.env["AMQP"] = link.url
        async with shop.project.inside() as inside:
            await inside.publish("in", 1, 2, 3)
            await eventually(lambda: inside.engine.workers["a"].waiting == 2)
            link.cut()
            await eventually(lambda: not inside.engine.workers["a"].waiting)
            held.release(1, 2, 3)
            await eventually(lambda: inside.records)
            assert held.arrivals == [1]
            link.mend()
            await eventually(lambda: len(shop.project.lines("out")) == 3)
    assert held.arrivals == [1, 2, 3]
