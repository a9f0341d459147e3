"""The contract of what remembers: backlogs, timers, dead letters, leases, replies and, in some, state."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from msgspec import Struct

from foopipes.core.archive import RunArchive
from foopipes.core.broker import Broker, Outgoing, Packet, Sink
from foopipes.core.documents import Change, Documents
from foopipes.core.message import DeadLetter, Reply


class DeadLetters(ABC):
    """Where failed and unrouted messages are kept, until someone removes them."""

    @abstractmethod
    async def add(self, letter: DeadLetter) -> None:
        """Returns once durable, however long that takes. Letters with one id count as one."""

    @abstractmethod
    def browse(self, *, ids: Collection[str] | None = None, pipeline: str | None = None) -> AsyncIterator[DeadLetter]:
        """Streams them oldest first, and changes nothing."""

    @abstractmethod
    async def remove(
        self,
        before: Callable[[DeadLetter], Awaitable[bool]],
        *,
        ids: Collection[str] | None = None,
        pipeline: str | None = None,
    ) -> int:
        """Removes each letter for which `before` gives true, oldest first, and says how many.

        Letters that are added meanwhile are left alone.
        """

    @abstractmethod
    async def counts(self) -> dict[str | None, int]:
        """By pipeline, with None for the unrouted."""


class Lease(ABC):
    """The right to do something that only one replica may do, with a JSON value that passes to the next holder."""

    value: Any = None

    @abstractmethod
    async def save(self, value: Any) -> None:
        """Returns once durable."""

    @abstractmethod
    async def lost(self) -> None:
        """Returns when another replica may have taken over."""


class Backend(Broker):
    """While it is unreachable or full, these calls wait."""

    address: str
    """Names this process in `Envelope.reply_to`."""
    on_reply: Callable[[Reply], None]
    """Set by the runtime."""
    dead_letters: DeadLetters

    async def reply(self, address: str, reply: Reply) -> None:
        """Calls `on_reply` in the process that has this address, if it still runs."""
        if address == self.address:
            self.on_reply(reply)

    @abstractmethod
    def lease(self, name: str, *, wait: bool = True) -> AbstractAsyncContextManager[Lease | None]:
        """Waits until no other replica holds it; without `wait`, gives None if one does."""

    async def hand_over_deferred(self, target: Sink) -> int:
        """Moves its deferred messages, if it can list them, and says how many. It then releases no more itself."""
        return 0

    @abstractmethod
    async def move(self, source: str, target: str | None) -> int:
        """Moves a backlog that nothing consumes to another pipeline, or with None drops it. Says how many."""


class TransactionalBackend(Backend):
    """One that holds stores too, in the same database."""

    @abstractmethod
    def commit(
        self,
        changes: Sequence[tuple[str, Change]],
        tag: Any = None,
        rest: Packet | None = None,
        sent: Sequence[Outgoing] = (),
    ) -> asyncio.Future[None]:
        """Does all or none: the changes, each with its store's name, and the settling of one of its own deliveries.

        A change to `MISSING` deletes. `sent` are messages for its own pipelines, none of them deferred.
        With `tag` that message is acknowledged or, with `rest` too, replaced by what remains to be done of it.
        It raises `Superseded` if the message has been delivered again since, and whatever an `accepts` raises.
        """


class RunBatch(Struct, frozen=True):
    """Records of one pipeline's runs, as JSON Lines."""

    pipeline: str
    failed: bool
    count: int
    lines: bytes


class SharedBackend(TransactionalBackend):
    """One through which replicas also share pauses, pipelines that were made through the API, and history."""

    kept_runs: RunArchive
    delivering: asyncio.Event
    """While it is clear, sources take no more. A replica clears it until it knows what is paused."""

    @abstractmethod
    async def connected(self) -> None:
        """Waits for the first attempt to connect. Raises `OutageError` while the server is out of reach."""

    @abstractmethod
    def documents(self, namespace: str) -> Documents:
        """As `DataFolder.documents`. Those whose names start with `admin:` are settings."""

    @abstractmethod
    def settings_change(self) -> asyncio.Event:
        """Is set once any replica has written a setting after this call."""

    @abstractmethod
    async def share_runs(self, finished: Sequence[RunBatch], running: bytes, *, kept: int) -> None:
        """Of each pipeline the newest `kept` runs stay, and as many failed ones. `running` replaces the last."""

    @abstractmethod
    async def runs_elsewhere(self) -> tuple[list[RunBatch], list[bytes]]:
        """What other processes have shared since the last call, oldest first, and what each is running now."""
