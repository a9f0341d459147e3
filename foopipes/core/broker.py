"""The contracts of what carries messages. `foopipes.testing.queue_contract` holds every queue to them.

A broker moves bytes. Decoding, batching, retries, ordering, dead letters and `await` are the runtime's.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from foopipes.core.errors import UnroutedError

KEY_HEADER = "foopipes-key"
"""Carries a message's key wherever there is no place for one."""

BodyFormat = Literal["json", "text", "binary"]
StartAt = Literal["start", "end"]
TagFilter = Callable[[Any], bool] | None


class Packet(Struct, frozen=True, gc=False):
    """A message as bytes."""

    id: str
    topic: str
    time: float
    body: bytes
    binary: bool = False
    """Whether the body is the data itself, rather than its JSON."""
    context: bytes | None = None
    """The metadata and the envelope. A broker keeps it unread."""
    headers: Mapping[str, Any] | None = None

    @property
    def size(self) -> int:
        return len(self.body) + len(self.context or b"")


class Foreign(Struct, frozen=True):
    """What another client said of a message that it sent."""

    content_type: str = ""
    content_encoding: str = ""
    message_id: str = ""
    """It need not be unique, so it is only shown."""


class Delivery(Struct):
    packet: Packet
    """Its id is the same if it is delivered again."""
    tag: Any
    """The source's own, to acknowledge it with."""
    foreign: Foreign | None = None
    problem: str | None = None
    """Why it could not be read. The body is then whatever was found."""
    partition: Hashable = None
    """From a broker that keeps logs: the one that it is in. There is no order between them."""


class Revocation(Protocol):
    def __call__(self, only: TagFilter = None, /) -> Iterable[Any]:
        """With `only`, it spares the messages whose tags that does not choose."""


class Notes(Protocol):
    value: Any

    async def save(self, value: Any) -> None: ...


def _nothing(only: TagFilter = None, /) -> Iterable[Any]:
    return ()


class Source(ABC):
    """One pipeline's messages, oldest first. It outlasts any number of reconnections."""

    on_revoked: Revocation = staticmethod(_nothing)
    """Set by the runtime, for when a lock or a partition is lost. Gives up what has not started, and gives its tags."""
    on_overtaken: Revocation = staticmethod(_nothing)
    """Likewise, to be called after that. It cancels the runs that are under way, unless they are settling."""
    notes: Notes | None = None
    """Set by the runtime for a relayed service: a JSON value that passes from each source to the next."""

    @abstractmethod
    async def read(self, most: int) -> list[Delivery]:
        """Waits for at least one, and keeps a batch to a few MiB unless it is one message. Safe to cancel."""

    @abstractmethod
    def ack(self, tag: Any) -> None:
        """Forgets the message soon. If that is cut short the message comes again, which is allowed."""

    def widen(self, resting: int) -> None:  # noqa: B027
        """This many of its messages wait to be tried again. A source with a prefetch then delivers past it."""

    def unread_partitions(self) -> set[Hashable]:
        """Those with messages that `read` has yet to give."""
        return set()

    @abstractmethod
    async def flush(self) -> None:
        """Returns once the acknowledgements so far would outlast the process. Never waits for a dead server."""

    @abstractmethod
    async def close(self) -> None:
        """Flushes, and hands everything else back, in order."""


class Outgoing(Struct, frozen=True):
    packet: Packet
    pipelines: Sequence[str]
    """This config's receivers. A broker may know of more subscribers to the topic."""
    service: str | None = None
    """The queue service that it is published on. With None it goes to `pipelines` alone, whatever its topic."""
    defer: float = 0
    """Seconds to hold it back. Only a backend is asked to, and only a backend is given no `service`."""
    mandatory: bool = False
    """Whether its sender is to hear that it was unrouted. If not, the runtime keeps it as a dead letter."""

    def unrouted(self) -> UnroutedError:
        return UnroutedError(f"no pipeline subscribes to the topic {self.packet.topic!r}")


class Sink(ABC):
    @abstractmethod
    async def write(self, batch: Sequence[Outgoing]) -> Sequence[Exception | None]:
        """Writes them in order, once, and gives an outcome for each.

        None means durable, `UnroutedError` that nobody took it, `OutageError` that its destination cannot take it now,
        and any other `TaskError` that it never will. It raises `OutageError` if the whole server is out of reach.
        """


class Subscription(Struct, frozen=True):
    """What one pipeline takes from one queue service. With no topics, it still takes what is sent to it."""

    topics: tuple[str, ...] = ()
    existing_queues: tuple[str, ...] = ()
    lock: str | None = None
    """Only the replica that holds the lock of this name consumes. Pipelines that share a name share the replica."""
    from_end: tuple[str, ...] = ()
    """The topics whose earlier messages a new subscriber leaves."""


class Backlog(Struct, frozen=True):
    pipeline: str
    waiting: int
    """Due and not yet acknowledged, as far as the broker can tell."""
    deferred: int = 0
    oldest: float | None = None
    """When the oldest waiting message was published, where known."""
    groups: int = 0
    """Open batches, windows or joins. They are in `state`, so no broker counts them."""
    uncounted: bool = False
    """Its broker is down, and may hold any number."""


class Broker(Sink):
    """A sink, and the maker of a source for each pipeline."""

    def check(self, subscriptions: Mapping[str, Subscription]) -> None:
        """Raises `FoopipesError` for what `subscribe` could not do. It changes nothing."""

    async def subscribe(self, subscriptions: Mapping[str, Subscription]) -> None:
        """States every pipeline's subscription, at start and on reload. Backlogs of the others are kept.

        Returns once they are in force or, if the server is down, at once; they then come into force on connecting.
        """

    def stop_at_present(self, pipelines: Collection[str]) -> None:
        """For running until idle: a broker that keeps logs gives these no more than it has now."""

    @abstractmethod
    def source(self, pipeline: str, prefetch: int) -> Source:
        """One at a time for each pipeline. `prefetch` is how many this process can use at once."""

    @abstractmethod
    async def backlogs(self) -> list[Backlog]:
        """Of every pipeline that has one. A backend tells of removed pipelines too."""

    @abstractmethod
    async def is_empty(self, pipelines: Collection[str]) -> bool:
        """Whether nothing waits or is deferred for these pipelines."""
