"""The arguments that all brokers share, and their way from a config to a client."""

import socket
import ssl
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, ClassVar

from foopipes.core.arguments import Mark
from foopipes.core.broker import Broker, StartAt
from foopipes.core.errors import ArgumentError, TaskError
from foopipes.core.extras import require_extra
from foopipes.core.ids import stable_id
from foopipes.core.location import optional_path
from foopipes.core.queue import QueueService
from foopipes.core.server_url import ServerUrl
from foopipes.core.service import Host
from foopipes.core.tls import ClientCert, Identity, client_context
from foopipes.core.topics import Wildcards
from foopipes.streams.broker import StreamBroker
from foopipes.streams.client import BrokerClient


class BrokerService(QueueService):
    """A subclass names its `schemes`, and makes a client. The rest is done for it."""

    replicated: ClassVar[bool] = True
    has_other_clients: ClassVar[bool] = True
    is_stream: ClassVar[bool] = True
    product: ClassVar[str]
    schemes: ClassVar[Mapping[str, int]]
    """The plain one and then that for TLS, each with its default port."""
    takes_several_hosts: ClassVar[bool] = False
    takes_path: ClassVar[bool] = False
    wildcards: ClassVar[Wildcards | None] = None
    """With None, a subscription matches only the topic that it names."""
    extra: ClassVar[str | None] = None
    """For a built-in: the extra that installs its driver."""

    url: str
    """The server. It may hold `user:password@`."""
    group: Annotated[str, Mark.NOT_EMPTY] | None = None
    """Starts the name of each pipeline's consumer, and is needed to subscribe. Replicas share it."""
    from_: StartAt = "start"
    """Where a new subscriber begins, unless its `when` says."""
    user: str | None = None
    """In place of the one in `url`."""
    password: Annotated[str | None, Mark.SECRET] = None
    """Likewise."""
    ca_certs: str | None = None
    """A PEM file with more certificate authorities to trust."""
    client_cert: ClientCert | None = None
    """A certificate to present."""

    _broker: StreamBroker | None = None
    _identity: Identity | None = None

    @abstractmethod
    def client(self, replica: str) -> BrokerClient:
        """It contacts nothing yet. `replica` names this process, and is the same after a restart."""

    @property
    def server(self) -> ServerUrl:
        return self._server

    @property
    def is_secure(self) -> bool:
        return self._server.scheme != next(iter(self.schemes))

    @property
    def ca_file(self) -> Path | None:
        return self._ca_file

    @property
    def identity(self) -> Identity | None:
        return self._identity

    def tls(self) -> ssl.SSLContext | None:
        """Ask for each connection, so that a renewed certificate needs no restart. It blocks."""
        if not self.is_secure:
            return None
        return self._identity.context() if self._identity else client_context(self._ca_file)

    def prepare(self, folder: Path) -> None:
        server = ServerUrl.parse(self.url, self.schemes, several=self.takes_several_hosts, path=self.takes_path)
        self._server = server._replace(user=self.user or server.user, password=self.password or server.password)
        self._ca_file = optional_path(folder, self.ca_certs)
        if (self.ca_certs or self.client_cert) and not self.is_secure:
            raise ArgumentError(f"certificates need a url that starts with {list(self.schemes)[-1]}://", "url")
        if self.client_cert:
            self._identity = Identity(self.client_cert, folder, self._ca_file)
        for argument, check in (
            ("ca_certs", self._ca_file and (lambda: client_context(self._ca_file))),
            ("client_cert", self._identity and self._identity.check),
        ):
            try:
                if check and not self.in_test:
                    check()
            except TaskError as error:
                raise ArgumentError(str(error), argument) from None
        if self.extra and not self.in_test:
            require_extra(self.extra, "url")

    def check_topic(self, topic: str, *, subscribing: bool = False) -> None:
        super().check_topic(topic)
        if subscribing and not (self.group or self.is_stand_in):
            raise TaskError(f"to subscribe, the service {self.name!r} needs a `group`, such as this config's name")
        if self.wildcards:
            self.wildcards.check(topic, subscribing=subscribing)

    def matches(self, pattern: str, topic: str) -> bool:
        return self.wildcards.overlap(pattern, topic) if self.wildcards else pattern == topic

    def would_deliver_twice(self, first: str, second: str) -> bool:
        return self.wildcards is not None and self.matches(first, second)

    @property
    def starts_at(self) -> StartAt:
        return self.from_

    @property
    def key_files(self) -> Sequence[Path]:
        return [part.file for part in self._identity.parts if part.file] if self._identity else ()

    async def open(self, host: Host) -> None:
        for secret in self._server.secrets:
            host.secrets.add(secret)
        if self._identity:
            self._identity.mask(host.secrets)
        title = f"{self.product} at {self._server.shown}"
        self._broker = StreamBroker(self.client(await _replica_of(host)), title, self.group or "")

    @property
    def broker(self) -> Broker:
        assert self._broker, "the service is not open"
        return self._broker

    @property
    def problem(self) -> str | None:
        return self._broker.problem if self._broker else None

    async def close(self) -> None:
        if self._broker:
            await self._broker.close()


async def _replica_of(host: Host) -> str:
    """The host and the path are part of the name, so that a copy of the data folder counts as another replica."""
    folder = await host.data.identity("brokers:identity")
    return stable_id(folder, socket.gethostname(), str(host.data.path.resolve()))[:16]
