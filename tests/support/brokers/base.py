import itertools
import json
from typing import NamedTuple

from tests.support.link import Link
from tests.support.server import Server

USER, PASSWORD = "tester", "broker-secret"


class Seen(NamedTuple):
    body: bytes | None
    headers: dict
    key: bytes | None = None
    partition: int | None = None

    @property
    def json(self):
        return json.loads(self.body)


class BrokerServer(Server):
    """A subclass gives `make_topics`, `_send` and `seen`, which lists what a topic has had since it was made."""

    kind = scheme = None
    separator = "."

    def __init__(self):
        super().__init__(self.kind)
        self.url = f"{self.scheme}://127.0.0.1:{self.port}"
        self.link = Link(self.url)
        self._numbers = itertools.count(1)

    def new_name(self):
        return f"test{next(self._numbers)}"

    def send(self, topic, bodies, *, key=None, headers=None):
        """Bytes as they are, and anything else as JSON. `key` is a function of the body."""
        encoded = [body if isinstance(body, bytes) else json.dumps(body).encode() for body in bodies]
        self._send(topic, list(zip(encoded, map(key or (lambda _: None), bodies), strict=True)), headers or {})
