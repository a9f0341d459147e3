"""The contract of what remembers: backlogs, timers, dead letters, leases, replies and, in some, state."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from foopipes.core.broker import Broker, Packet
from foopipes.core.documents import Change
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

    @abstractmethod
    async def move(self, source: str, target: str | None) -> int:
        """Moves a backlog that nothing consumes to another pipeline, or with None drops it. Says how many."""


class TransactionalBackend(Backend):
    """One that holds stores too, in the same database."""

    @abstractmethod
    def commit(
        self, changes: Sequence[tuple[str, Change]], tag: Any = None, rest: Packet | None = None
    ) -> asyncio.Future[None]:
        """Does all or none: the changes, each with its store's name, and the settling of one of its own deliveries.

        With `tag` that message is acknowledged or, with `rest` too, replaced by what remains to be done of it.
        """
