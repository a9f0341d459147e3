"""The contract of a service that has topics."""

from abc import ABC, abstractmethod
from typing import ClassVar

from foopipes.core.broker import Broker
from foopipes.core.service import Service


class QueueService(Service, ABC):
    role: ClassVar[str] = "a queue"
    replicated: ClassVar[bool] = False
    """Whether several processes share it. Only such a queue has `existingQueue`."""
    durable: ClassVar[bool] = True

    @property
    @abstractmethod
    def broker(self) -> Broker:
        """Once open. Services may share one. If it is no `Backend`, the data folder remembers for it."""
