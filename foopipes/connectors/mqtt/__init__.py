"""The `mqtt` service."""

from collections.abc import Mapping
from typing import ClassVar

from foopipes.api import BrokerClient, BrokerService, TaskError, Wildcards


class Mqtt(BrokerService, names="mqtt"):
    """Topics in an MQTT 5 broker. Each pipeline has the lasting session `<group>.<id>`. See [brokers](brokers.md).

    ```yaml
    services:
      plant: { type: mqtt, url: "mqtt://localhost:1883", group: monitor }
    pipelines:
      - id: readings
        when: [{ service: plant, topic: "sensors/+/temperature" }]
        to: [{ file: readings.jsonl, append: true }]
    ```
    """

    product: ClassVar[str] = "MQTT"
    extra: ClassVar[str | None] = "mqtt"
    wildcards: ClassVar[Wildcards | None] = Wildcards("/", "+", "#", rest_may_be_empty=True)
    schemes: ClassVar[Mapping[str, int]] = {"mqtt": 1883, "mqtts": 8883}
    is_relayed: ClassVar[bool] = True

    url: str
    """`mqtt://user:password@host:1883`, or `mqtts://` for TLS."""

    def check_topic(self, topic: str, *, subscribing: bool = False) -> None:
        super().check_topic(topic, subscribing=subscribing)
        levels = topic.split("/")
        if not topic.isprintable():  # a broker closes the connection over it
            raise TaskError(f"an MQTT topic cannot hold control characters, as {topic!r} does")
        if any(len(level) > 1 and {"+", "#"} & set(level) for level in levels) or (subscribing and "*" in levels):
            raise TaskError(f"in {topic!r}, a wildcard must be a whole level: + for one, or # for all that follow")

    def matches(self, pattern: str, topic: str) -> bool:
        return pattern.startswith("$") == topic.startswith("$") and super().matches(pattern, topic)

    def client(self, replica: str) -> BrokerClient:
        from foopipes.connectors.mqtt.client import MqttClient

        return MqttClient(self)
