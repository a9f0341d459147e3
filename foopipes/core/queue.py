"""The contract of a service that has topics."""

from abc import ABC, abstractmethod
from typing import ClassVar

from foopipes.core.broker import Broker, StartAt
from foopipes.core.service import Service
from foopipes.core.topics import check_topic, topic_matches


class QueueService(Service, ABC):
    role: ClassVar[str] = "a queue"
    replicated: ClassVar[bool] = False
    """Whether several processes share it."""
    has_other_clients: ClassVar[bool] = False
    """Whether programs that this config does not know may subscribe to it."""
    holds_state: ClassVar[bool] = False
    """Whether, as the service `queue`, it is also what `state` is unless that is defined."""
    durable: ClassVar[bool] = True
    is_stream: ClassVar[bool] = False
    """Whether it only carries messages, to whoever may read them. It then has no `await` and no `existingQueue`."""
    has_headers: ClassVar[bool] = True
    """If not, other clients would see a message's lineage among its data, so it goes along only if it matters."""
    is_relayed: ClassVar[bool] = False
    """Whether its messages must be taken into the backend at once, because it cannot hold them for a slow run."""

    @property
    def starts_at(self) -> StartAt:
        """Where a new subscriber of a stream begins."""
        return "start"

    def check_topic(self, topic: str, *, subscribing: bool = False) -> None:
        """Raises `TaskError`."""
        check_topic(topic)

    def matches(self, pattern: str, topic: str) -> bool:
        return topic_matches(pattern, topic)

    def would_deliver_twice(self, first: str, second: str) -> bool:
        """Whether a pipeline with both of these patterns could get two copies of one message."""
        return False

    @property
    @abstractmethod
    def broker(self) -> Broker:
        """Once open. Services may share one. If it is no `Backend`, that of `queue` remembers for it."""
