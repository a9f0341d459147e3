"""A backlog in Kafka, NATS or Redis: reshape, confirmed publish, ack."""

import contextlib
import json
import sys

from confluent_kafka import Consumer, TopicPartition

from bench.measure import PEERS, daemon, medians, program, rate, scratch, versus
from bench.orders import RESHAPE, check_equal, order, reshaped
from tests.support.brokers import SERVERS


def kafka(count=30_000):
    with contextlib.closing(SERVERS["kafka"]().start()) as server:
        watcher = Consumer(server.settings | {"group.id": "watcher"})

        def depth(topic):
            return sum(watcher.get_watermark_offsets(TopicPartition(topic, number), 30)[1] for number in range(4))

        _compare(server, "Kafka", count, depth)
        watcher.close()


def nats(count=60_000):
    with contextlib.closing(SERVERS["nats"]().start()) as server:

        def depth(topic):
            return server.with_jetstream(lambda js: js.stream_info(topic.replace(".", "_"))).state.messages

        _compare(server, "NATS JetStream", count, depth)


def redis(count=30_000):
    with contextlib.closing(SERVERS["redis"]().start()) as server:
        _compare(server, "Redis Streams", count, server.client.xlen)


def _compare(server, title, count, depth):
    expected = reshaped(count)

    def run(is_ours):
        name = server.new_name()
        source, target = f"{name}.in", f"{name}.out"
        server.make_topics(source, target)
        if server.kind == "redis" and not is_ours:
            _fill_as_faststream_does(server, source, count)
        else:
            for first in range(0, count, 2000):
                server.send(source, [order(n) for n in range(first, first + 2000)], key=lambda each: str(each["id"]))
        config = f"""
            services: {{ bus: {{ type: {server.kind}, url: "{server.url}", group: {name} }} }}
            pipelines:
              - id: main
                when: [{{ service: bus, topic: {source} }}]
                do: [{RESHAPE}]
                to: [{{ publish: {target}, service: bus }}]
        """
        peer = sys.executable, PEERS / "faststream_brokers.py", server.kind, server.url, source, target
        with scratch(config) as project, daemon(project) if is_ours else program(project, *peer):
            result = rate(lambda: depth(target), len(expected), count, 0.1)
        if server.kind == "redis" and not is_ours:
            wrapped = (fields[b"__data__"] for _, fields in server.client.xrange(target))
            check_equal([json.loads(body[body.rindex(b"{") :]) for body in wrapped], expected)
        else:
            check_equal([each.json for each in server.seen(target)], expected)
        return result

    run(is_ours=True)  # warms the server
    mine, peer = medians(lambda: run(is_ours=True), lambda: run(is_ours=False))
    versus(f"{title} in, reshape, confirmed publish, ack", mine, "FastStream", peer)


def _fill_as_faststream_does(server, stream, count):
    server.client.xgroup_create(stream, "peer", 0, mkstream=True)
    with server.client.pipeline(transaction=False) as pipeline:
        for n in range(count):
            pipeline.xadd(stream, {"__data__": json.dumps(order(n))})
        pipeline.execute()
