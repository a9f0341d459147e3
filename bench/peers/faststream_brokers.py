"""A broker in, reshape, confirmed publish, and then acknowledge. Takes the kind, the URL and the two topics.

Each takes many at a time, in the fastest way found that acknowledges only after the work.
"""

import sys

import uvloop
from faststream import AckPolicy, FastStream

kind, url, source, target = sys.argv[1:]
options = {}
if kind == "kafka":
    from faststream.kafka import KafkaBroker

    broker = KafkaBroker(url.removeprefix("kafka://"), acks="all", enable_idempotence=True, logger=None)
    subscriber = broker.subscriber(
        source, group_id="peer", auto_offset_reset="earliest", ack_policy=AckPolicy.ACK, max_workers=4
    )
elif kind == "nats":
    from faststream.nats import JStream, NatsBroker, PullSub

    broker, options = NatsBroker(url, logger=None), {"stream": target.replace(".", "_")}
    stream = JStream(source.replace(".", "_"), declare=False)
    subscriber = broker.subscriber(
        source, stream=stream, durable="peer", pull_sub=PullSub(256), ack_policy=AckPolicy.ACK
    )
else:
    from faststream.redis import RedisBroker, StreamSub

    broker = RedisBroker(url, logger=None)
    broker_stream = StreamSub(source, group="peer", consumer="one", max_records=256)
    subscriber = broker.subscriber(stream=broker_stream, ack_policy=AckPolicy.ACK, max_workers=64)


@subscriber
async def reshape(order: dict):
    if order["status"] == "paid":
        place = {"stream": target} if kind == "redis" else {"topic" if kind == "kafka" else "subject": target}
        await broker.publish({"id": order["id"], "total": order["total"]}, **place, **options)


uvloop.run(FastStream(broker, logger=None).run())
