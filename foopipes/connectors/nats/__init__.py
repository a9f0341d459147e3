"""The `nats` service."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, ClassVar

from foopipes.api import ArgumentError, BrokerClient, BrokerService, Mark, TaskError, Wildcards, optional_path


class Nats(BrokerService, names="nats"):
    """Subjects in NATS JetStream. Each pipeline reads as a durable consumer. See [brokers](brokers.md).

    ```yaml
    services:
      bus: { type: nats, url: "nats://localhost:4222", group: shop }
    pipelines:
      - id: orders
        when: [{ service: bus, topic: "orders.>" }]
        to: [{ publish: audit.orders, service: bus }]
    ```
    """

    product: ClassVar[str] = "NATS"
    extra: ClassVar[str | None] = "nats"
    wildcards: ClassVar[Wildcards | None] = Wildcards(".", "*", ">", rest_may_be_empty=False)
    schemes: ClassVar[Mapping[str, int]] = {"nats": 4222, "tls": 4222}
    takes_several_hosts: ClassVar[bool] = True

    url: str
    """`nats://host:4222,host:4222`, or `tls://`. It may hold `user:password@` or `token@`."""
    token: Annotated[str | None, Mark.SECRET] = None
    """To sign in with."""
    credentials: str | None = None
    """A `.creds` file to sign in with."""

    _credentials: Path | None = None

    def prepare(self, folder: Path) -> None:
        super().prepare(folder)
        self._credentials = optional_path(folder, self.credentials)
        if self._credentials and not self.in_test and not self._credentials.is_file():
            raise ArgumentError(f"there is no file {self.credentials}", "credentials")

    @property
    def key_files(self) -> Sequence[Path]:
        return [*super().key_files, *filter(None, [self._credentials])]

    def check_topic(self, topic: str, *, subscribing: bool = False) -> None:
        super().check_topic(topic, subscribing=subscribing)
        words = topic.split(".")
        if not (all(words) and topic.isprintable()) or " " in topic:
            raise TaskError(f"a NATS subject is words between dots, with no spaces; {topic!r} is none")
        if subscribing and any(word == "#" or (len(word) > 1 and {"*", ">"} & set(word)) for word in words):
            raise TaskError(f"in {topic!r}, a wildcard must be a whole word: * for one, or > for all that follow")
        if not subscribing and topic.startswith(("$", "_INBOX.")):
            raise TaskError(f"cannot publish to {topic!r}, which is one of the server's own subjects")

    def client(self, replica: str) -> BrokerClient:
        from foopipes.connectors.nats.client import NatsClient

        return NatsClient(self, self.token, self._credentials, replica)
