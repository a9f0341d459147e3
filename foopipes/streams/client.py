"""What a connector to a message broker implements. It never retries: any call may raise `OutageError`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from foopipes.core.broker import Notes

LOCK_SECONDS = 12
"""A lock, or a message that a replica holds, passes to another once it has not been renewed for this long."""

Ends = Mapping[Hashable, int]
"""For each partition, an offset above that of its last message."""


class Record(Struct, gc=False):
    """A message as the broker has it."""

    id: str
    """Stays the same when a publish is repeated, and each time that a message is delivered."""
    topic: str
    body: bytes | None
    """None is a tombstone."""
    headers: dict[str, str]
    """The message's key is among them, as `KEY_HEADER`."""
    senders_id: str = ""
    """The id that another client gave the message."""
    problem: str | None = None
    """Why the message could not be read. It then becomes a dead letter."""


class Consumer(Struct, frozen=True):
    """One pipeline, as the broker knows it."""

    name: str
    """`<group>.<id>`, which its replicas share."""
    topics: tuple[str, ...]
    from_end: tuple[str, ...] = ()
    """The topics whose earlier messages a new consumer leaves."""
    lock: str | None = None
    """With a lock, one replica at a time reads, and it must be given every message in order."""


class Receiver(Protocol):
    """Where a reader puts what it fetches. A receipt is whatever the reader needs to acknowledge a message."""

    is_ordered: bool
    """Whether an earlier process's unfinished messages must come before any others."""
    behind: set[Hashable]
    """The partitions that have unfetched messages. The reader keeps it current, so that windows wait for them."""
    ended: set[Hashable]
    """The partitions to stop fetching, since `--until-idle` has reached their end."""
    notes: Notes | None
    """For a relayed service: its value passes from each reader to the next."""

    def put(self, record: Record, receipt: Any, partition: Hashable = None, offset: int = 0) -> None:
        """A record that it already holds is ignored."""

    def held(self) -> list[Any]:
        """The receipts of all that is not finished, oldest first."""

    async def revoke(self, is_lost: Callable[[Hashable], bool]) -> list[Any]:
        """Gives the runs of the lost partitions time to end. Returns `held`, and then forgets their messages."""


class Reader(ABC):
    """One consumer's messages. It outlasts reconnections."""

    @abstractmethod
    async def fetch(self, most: int) -> None:
        """Puts up to about `most` records, and returns within a few seconds. With 0 it only keeps its session alive."""

    @abstractmethod
    async def acknowledge(self, receipts: Sequence[Any]) -> None: ...

    async def extend(self, receipts: Sequence[Any]) -> None:  # noqa: B027
        """Tells the broker that these are still being worked on."""

    @abstractmethod
    async def close(self, unfinished: Sequence[Any]) -> None:
        """Hands these back. It is cancelled if that takes more than a few seconds."""


class BrokerClient(ABC):
    @abstractmethod
    async def check(self) -> None:
        """Connects if need be, and makes a round trip. Nothing else is called until this has succeeded once."""

    @abstractmethod
    async def join(self, consumer: Consumer) -> None:
        """Has the broker keep, from now on, what is published for it. One that exists is left where it stands."""

    @abstractmethod
    def reader(self, consumer: Consumer, receiver: Receiver) -> Reader: ...

    @abstractmethod
    async def publish(self, records: Sequence[Record]) -> Sequence[Exception | None]:
        """As `Sink.write`: None is the broker's confirmation."""

    @abstractmethod
    async def ends(self, consumer: Consumer) -> Ends:
        """Where the consumer's partitions end now, which is where `--until-idle` stops."""

    @abstractmethod
    async def lag(self, consumer: Consumer) -> int:
        """How many messages no replica has acknowledged."""

    @abstractmethod
    async def has_reached(self, consumer: Consumer, ends: Ends) -> bool:
        """Whether every message before these ends is acknowledged."""

    async def lock(self, name: str) -> bool:
        """Takes or renews the lock for `LOCK_SECONDS`. Not needed if the reader honours `Consumer.lock` itself."""
        return True

    async def unlock(self, name: str) -> None:  # noqa: B027
        """Releases the lock, if this process holds it."""

    @abstractmethod
    async def close(self) -> None: ...
