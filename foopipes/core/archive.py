"""The contract of where runs are kept for long: blocks that are found by the numbers that they are filed under."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from msgspec import Struct


class Block(Struct, frozen=True):
    time: float
    labels: Collection[int]
    """Each fits in 63 bits."""
    content: bytes

    @property
    def size(self) -> int:
        """About what it takes on disk."""
        return len(self.content) + 24 * len(self.labels) + 64


class RunArchive(ABC):
    @abstractmethod
    async def add(self, blocks: Sequence[Block]) -> None: ...

    @abstractmethod
    async def find(self, labels: Collection[int], most: int) -> list[bytes]:
        """The content of the newest that have any of the labels, newest first."""

    @abstractmethod
    async def trim(self, before: float, size: int) -> None:
        """Forgets what is older than the time, and then the oldest until the rest fits the size."""
