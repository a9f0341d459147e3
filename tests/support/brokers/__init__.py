"""Message brokers of the tests' own, each with another client to stand at the far end."""

import functools

from tests.support.brokers.kafka import KafkaServer
from tests.support.brokers.mosquitto import MosquittoServer
from tests.support.brokers.nats import NatsServer
from tests.support.brokers.redis import RedisServer

SERVERS = {"kafka": KafkaServer, "nats": NatsServer, "redis": RedisServer, "mqtt": MosquittoServer}


@functools.cache
def shared_broker(kind):
    """A test that stops it starts it again."""
    return SERVERS[kind]().start()
