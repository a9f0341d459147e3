"""The `kafka` service."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal

from foopipes.api import ArgumentError, BrokerClient, BrokerService, TaskError

_TOPIC = re.compile(r"(?!\.\.?\Z)[A-Za-z0-9._-]{1,249}")


class Kafka(BrokerService, names="kafka"):
    """Topics in Apache Kafka. Each pipeline reads as the consumer group `<group>.<id>`. See [brokers](brokers.md).

    ```yaml
    services:
      events: { type: kafka, url: "kafka://a:9092,b:9092", group: shop }
    pipelines:
      - id: enrich
        when: [{ service: events, topic: orders }]
        to: [{ publish: orders.enriched, service: events, key: "#{customer}" }]
    ```
    """

    product: ClassVar[str] = "Kafka"
    extra: ClassVar[str | None] = "kafka"
    schemes: ClassVar[Mapping[str, int]] = {"kafka": 9092, "kafkas": 9093}
    takes_several_hosts: ClassVar[bool] = True

    url: str
    """`kafka://host:9092,host:9092`, or `kafkas://` for TLS. With `user:password@`, it signs in by SASL."""
    mechanism: Literal["plain", "scram-sha-256", "scram-sha-512"] = "plain"
    """Of SASL."""

    def prepare(self, folder: Path) -> None:
        super().prepare(folder)
        if bool(self.server.user) != bool(self.server.password) or (self.mechanism != "plain" and not self.server.user):
            raise ArgumentError("SASL needs both a user and a password", "url")

    def check_topic(self, topic: str, *, subscribing: bool = False) -> None:
        super().check_topic(topic, subscribing=subscribing)
        if not _TOPIC.fullmatch(topic):
            raise TaskError(f"a Kafka topic has only letters, digits and . _ -, and no wildcards; {topic!r} is none")

    def client(self, replica: str) -> BrokerClient:
        from foopipes.connectors.kafka.client import KafkaClient

        return KafkaClient(self, self.mechanism, replica)
