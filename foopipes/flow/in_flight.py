"""The writes and tasks that a run has started side by side, and their limits."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from foopipes.core.item import Item
from foopipes.core.limits import MIB
from foopipes.flow.claims import hold, release
from foopipes.flow.failure import first_of
from foopipes.flow.write_order import Turn

MOST_WRITES = 1024
MOST_WRITTEN_BYTES = 32 * MIB
MOST_TASKS = 32


class Writer(Protocol):
    """The step that started a write."""

    def written(self, write: asyncio.Future[None], item: Item, run: Any, turn: Turn | None) -> Awaitable[None] | None:
        """Does what the write's outcome calls for, once it has one. None means that this is done already."""


W = TypeVar("W", bound=Writer)


class Writes(Struct, Generic[W], eq=False):
    """Writes in the order they started. One needs no task of its own: it is only looked at when it is over."""

    _most: int = MOST_WRITES
    entries: list[tuple[asyncio.Future[None], Item, W, Turn | None]] = []
    """Most runs have one, and a deque takes ten times the memory for it."""
    _bytes: int = 0
    has_claims: bool = False
    """Whether any item had `dedupe` keys."""

    def add(self, write: asyncio.Future[None], item: Item, writer: W, turn: Turn | None = None) -> bool:
        """Says whether `make_room` is due."""
        if item.claims:
            hold(item)
            self.has_claims = True
        if type(item.data) is bytes:
            self._bytes += len(item.data)
        self.entries.append((write, item, writer, turn))
        return self._is_due()

    async def make_room(self, run: Any) -> None:
        if failure := await self.finish(run, only_due=True):
            raise failure

    async def finish(self, run: Any, *, only_due: bool = False) -> Exception | None:
        """Waits for all of them, and gives the first failure. With `only_due` it stops there, or when there is room."""
        first: Exception | None = None
        entries = self.entries
        while entries and not (only_due and (first or not self._is_due())):
            write, item, writer, turn = entries.pop(0)
            if type(item.data) is bytes:
                self._bytes -= len(item.data)
            passed = False
            try:
                if (rest := writer.written(write, item, run, turn)) is not None:
                    await rest
                passed = True
            except Exception as error:
                first = first_of(first, error)
            finally:
                if item.claims:
                    release(item, passed)
        return first

    async def release_keys(self) -> None:
        """Waits for the writes that hold `dedupe` keys, and frees the keys of those that succeed."""
        if writes := [write for write, item, _, _ in self.entries if item.claims]:
            await asyncio.wait(writes)
        for number, (write, item, writer, turn) in enumerate(list(self.entries)):
            if item.claims and write.done() and not write.cancelled() and not write.exception():
                self.entries[number] = write, replace(item, claims=()), writer, turn
                release(item, True)

    def cancel(self) -> None:
        while self.entries:
            write, item, _, turn = self.entries.pop(0)
            if not write.cancel() and not write.cancelled():
                write.exception()  # so that asyncio does not log it as never seen
            if turn:
                turn.end()
            release(item, False)

    def _is_due(self) -> bool:
        """Whether the oldest is over, or must be waited for."""
        return self.entries[0][0].done() or len(self.entries) >= self._most or self._bytes >= MOST_WRITTEN_BYTES


class Tasks:
    """Items that go on side by side. The first failure is raised by the next call, and the others still finish."""

    def __init__(self, count_working: Callable[[int], None], most: int = MOST_TASKS) -> None:
        self._count_working = count_working
        self._most = most
        self._running: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None

    def add(self, work: Coroutine[Any, Any, None], item: Item, turn: Turn | None = None) -> Awaitable[None] | None:
        hold(item)
        self._count_working(1)
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(partial(self._ended, item, turn))
        return self._make_room() if self._failure or len(self._running) >= self._most else None

    async def finish(self) -> Exception | None:
        """Waits for all of them, and gives the first failure."""
        while self._running:
            await self._wait(asyncio.ALL_COMPLETED)
        failure, self._failure = self._failure, None
        if failure is None or isinstance(failure, Exception):
            return failure
        raise failure

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        if self._running:
            await asyncio.wait(self._running)

    async def _make_room(self) -> None:
        while self._failure is None and len(self._running) >= self._most:
            await self._wait(asyncio.FIRST_COMPLETED)
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    async def _wait(self, until: str) -> None:
        self._count_working(-1)
        try:
            await asyncio.wait(self._running, return_when=until)
        finally:
            self._count_working(1)

    def _ended(self, item: Item, turn: Turn | None, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        self._count_working(-1)
        failure = asyncio.CancelledError() if task.cancelled() else task.exception()
        self._failure = first_of(self._failure, failure)
        if turn:
            turn.end()
        release(item, failure is None)
