"""The names and arguments of what is kept in the broker.

They are a stored format: the broker refuses to declare a queue again with other arguments.
"""

from typing import Any, NamedTuple

from msgspec import Struct

from foopipes.api import FoopipesError, stable_id

MAX_NAME_BYTES = 255
MAX_GROUP_BYTES = 160
DELAY_STEPS = tuple(250 * 4**power for power in range(10))
"""Milliseconds, from a quarter of a second to 18 hours."""

# RabbitMQ 4 discards a message after 20 deliveries. Its -1, for no limit, is not understood by RabbitMQ 3.
_QUORUM = {"x-queue-type": "quorum", "x-delivery-limit": 2**31 - 1}


class QueueSpec(NamedTuple):
    name: str
    arguments: dict[str, Any]


class Layout(Struct, frozen=True):
    """A pipeline's queue has a dot after the group, and every other queue a colon."""

    group: str
    exchange: str
    queue_type: str
    declare: bool

    def owns(self, queue: str) -> bool:
        return self.declare and queue.startswith((f"{self.group}.", f"{self.group}:"))

    def is_pipeline_queue(self, queue: str) -> bool:
        return queue.startswith(f"{self.group}.")

    def pipeline(self, pipeline: str) -> QueueSpec:
        name = checked_name(f"{self.group}.{pipeline}", "the queue name made of the group and the pipeline's id")
        return QueueSpec(name, _QUORUM if self.queue_type == "quorum" else {"x-queue-type": self.queue_type})

    @property
    def subscriptions(self) -> QueueSpec:
        return self._own("subscriptions")

    @property
    def dead(self) -> QueueSpec:
        return self._own("dead")

    @property
    def expiring_unrouted(self) -> str:
        """Where 0.1.0 kept unrouted letters, for 7 days."""
        return f"{self.group}:unrouted"

    @property
    def due(self) -> QueueSpec:
        return self._own("due")

    def delay(self, milliseconds: int) -> QueueSpec:
        arguments = {
            "x-message-ttl": milliseconds,
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": self.due.name,
            # The strategy is ignored without this kind of overflow.
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",
        }
        return self._own(f"delay.{milliseconds}ms", arguments)

    def replies(self, address: str) -> QueueSpec:
        return self._own(f"replies.{_short(address)}", {"x-expires": 3_600_000})

    def lease(self, name: str) -> QueueSpec:
        return self._own(f"lease.{_short(name)}")

    def lock(self, name: str) -> QueueSpec:
        # The limit drops the spare tokens that are sent while nobody takes them.
        return self._own(f"token.{_short(name)}", {"x-single-active-consumer": True, "x-max-length": 1})

    def _own(self, name: str, arguments: dict[str, Any] | None = None) -> QueueSpec:
        return QueueSpec(f"{self.group}:{name}", _QUORUM | (arguments or {}))


def checked_name(name: str, what: str) -> str:
    if len(name.encode()) > MAX_NAME_BYTES:
        raise FoopipesError(f"{what}, {name[:60]!r}..., is longer than RabbitMQ's limit of {MAX_NAME_BYTES} bytes")
    return name


def _short(name: str) -> str:
    return name if len(name.encode()) <= 64 else stable_id(name)
