import json

import redis

from tests.support.brokers.base import PASSWORD, USER, BrokerServer, Seen
from tests.support.server import free_ports, require

_PROGRAM = "/usr/bin/redis-server"


class RedisServer(BrokerServer):
    """`secure_url` asks for TLS and a client certificate."""

    kind = scheme = "redis"

    def __init__(self):
        require(_PROGRAM, "redis-server")
        super().__init__()
        [self._tls_port] = free_ports(1)
        self.secure_url = f"rediss://127.0.0.1:{self._tls_port}"
        self.client = redis.Redis("127.0.0.1", self.port, protocol=2)

    def make_topics(self, *topics):
        """A stream is made by its first use."""

    def seen(self, topic):
        entries = [fields for _, fields in self.client.xrange(topic)]
        return [Seen(fields[b"data"], json.loads(fields.get(b"x-foopipes-headers", "{}"))) for fields in entries]

    def _send(self, topic, messages, headers):
        more = {"x-foopipes-headers": json.dumps(headers)} if headers else {}
        with self.client.pipeline(transaction=False) as pipeline:
            for body, _ in messages:
                pipeline.xadd(topic, {"data": body, **more})
            pipeline.execute()

    def _command(self):
        options = {
            "bind": "127.0.0.1",
            "port": self.port,
            "appendonly": "yes",
            "tls-port": self._tls_port,
            "tls-cert-file": self._certificate,
            "tls-key-file": self._certificate,
            "tls-ca-cert-file": self.ca_file,
        }
        words = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
        return [_PROGRAM, *words, "--save", "", "--user", USER, "on", f">{PASSWORD}", "~*", "+@all"]

    def _is_ready(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False
