"""The `rabbitmq` service. docs/rabbitmq.md describes what it keeps in the broker."""

import ssl
from pathlib import Path
from typing import ClassVar, Literal
from urllib.parse import parse_qsl

from foopipes.api import ArgumentError, Broker, Host, QueueService, ServerUrl, optional_path
from foopipes.backends.rabbitmq.layout import MAX_GROUP_BYTES, MAX_NAME_BYTES, Layout


class RabbitMq(QueueService, names="rabbitmq"):
    """A queue in RabbitMQ. Name it `queue`, and every process that runs the config shares the work.

    Each pipeline has one queue, `<group>.<id>`. Bodies are the plain data, which any AMQP client can send and read.

    ```yaml
    services:
      queue: { type: rabbitmq, url: "amqp://guest:guest@localhost/", group: shop }
    pipelines:
      - id: orders
        when: [{ queue: "order.*" }]
        to: [log]
    ```
    """

    replicated: ClassVar[bool] = True
    has_other_clients: ClassVar[bool] = True

    url: str = "amqp://localhost/"
    """`amqp://user:password@host:port/vhost`, or `amqps://` for TLS. For a cluster, `host:port,host:port`."""
    group: str
    """Starts the name of every queue. Replicas share it; two configs with one group take each other's messages."""
    exchange: str = "foopipes"
    """The topic exchange that messages are published to."""
    queue_type: Literal["quorum", "classic"] = "quorum"
    """Of the pipelines' queues. The broker cannot change it for a queue that exists."""
    declare: bool = True
    """False declares nothing, and uses an exchange of any type and queues that someone else made."""
    ca_certs: str | None = None
    """A PEM file of certificate authorities to trust, in place of the system's."""

    def prepare(self, folder: Path) -> None:
        if not 0 < len(self.group.encode()) <= MAX_GROUP_BYTES:
            raise ArgumentError(f"the group must be from 1 to {MAX_GROUP_BYTES} bytes long", "group")
        if len(self.exchange.encode()) > MAX_NAME_BYTES:
            raise ArgumentError(f"the exchange's name is longer than the limit of {MAX_NAME_BYTES} bytes", "exchange")
        if self.declare and not self.exchange:
            raise ArgumentError("the default exchange has no topics: name another, or set `declare: false`", "exchange")
        self._url = _checked_url(self.url)
        self._ca_file = optional_path(folder, self.ca_certs)
        if self._ca_file:
            if self._url.scheme != "amqps":
                raise ArgumentError("caCerts needs an amqps url", "ca_certs")
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(self._ca_file)
            except OSError as error:
                raise ArgumentError(f"cannot read certificates from {self.ca_certs}: {error}", "ca_certs") from None

    async def open(self, host: Host) -> None:
        from foopipes.backends.rabbitmq.backend import RabbitBackend
        from foopipes.backends.rabbitmq.broker import RabbitBroker
        from foopipes.backends.rabbitmq.client import RabbitClient
        from foopipes.backends.rabbitmq.endpoint import AmqpEndpoint

        for secret in self._url.secrets:
            host.secrets.add(secret)
        layout = Layout(self.group, self.exchange, self.queue_type, self.declare)
        self._client = RabbitClient(AmqpEndpoint(self._url, self._ca_file, self.group), layout, host)
        self._broker = RabbitBackend(self._client, self.name, host) if self.declare else RabbitBroker(self._client)

    @property
    def broker(self) -> Broker:
        return self._broker

    @property
    def problem(self) -> str | None:
        return self._client.sockets.problem

    async def close(self) -> None:
        try:
            await self._broker.close()
        finally:
            await self._client.close()


def _checked_url(written: str) -> ServerUrl:
    try:
        url = ServerUrl.parse(written, {"amqp": 5672, "amqps": 5671}, several=True, path=True, query=True)
    except ArgumentError:
        raise ArgumentError(
            "the url must be amqp://user:password@host:port/vhost or amqps://..., "
            "with any of / ? # @ in the password or the vhost percent-encoded",
            "url",
        ) from None
    heartbeat = dict(parse_qsl(url.query)).get("heartbeat", "0")
    if not (heartbeat.isdecimal() and int(heartbeat) < 2**16 - 1):
        raise ArgumentError("the url's heartbeat must be a whole number of seconds, or 0 for none", "url")
    return url
