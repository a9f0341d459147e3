"""Keeps one pipeline's writes to a target in order: the later message wins, and a retry never undoes a newer write."""

import asyncio
import itertools
import sqlite3
from collections import OrderedDict
from collections.abc import Callable, Hashable
from pathlib import Path
from types import CoroutineType
from typing import Any, Protocol
from weakref import WeakValueDictionary

from msgspec import Struct

from foopipes.core.ids import new_id, stable_id
from foopipes.core.item import Item
from foopipes.core.task import WriteTarget
from foopipes.flow.waits import Firmness, Node, WaitGraph

MOST_IN_MEMORY = 50_000


class Turn(Protocol):
    """One write, through all its attempts."""

    def attempt(self, write: Callable[[], Any], item: Item) -> Any:
        """What `write` gives, once it may start. If it is no longer needed, the item."""

    def end(self) -> None:
        """There will be no more attempts."""


class _History:
    """Which run last wrote each target. Two long runs that overlap need many, so past a bound they go to disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._recent: dict[Hashable, int] = {}
        self._spilled: sqlite3.Connection | None = None

    def get(self, key: Hashable) -> int:
        run = self._recent.get(key, 0)
        if run or self._spilled is None:
            return run
        found = self._spilled.execute("SELECT run FROM written WHERE key = ?", (stable_id(key),)).fetchone()
        return found[0] if found else 0

    def put(self, key: Hashable, run: int, oldest: int) -> None:
        self._recent[key] = run
        if len(self._recent) > MOST_IN_MEMORY:
            self._recent = {key: run for key, run in self._recent.items() if run > oldest}
            if len(self._recent) > MOST_IN_MEMORY // 2:
                self._spill(oldest)

    def clear(self) -> None:
        self._recent.clear()
        if self._spilled:
            self._spilled.close()
            self._spilled = None

    def _spill(self, oldest: int) -> None:
        if self._spilled is None:
            file = self._folder / f".written-{new_id()}"
            self._spilled = sqlite3.connect(file)
            self._spilled.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE;"
                "CREATE TABLE written (key TEXT PRIMARY KEY, run INTEGER) WITHOUT ROWID;"
                "CREATE INDEX written_by_run ON written (run)"
            )
            file.unlink()  # so that it goes with the process, however that ends
        with self._spilled:
            self._spilled.execute("DELETE FROM written WHERE run <= ?", (oldest,))
            rows = sorted((stable_id(key), run) for key, run in self._recent.items())
            self._spilled.executemany("INSERT OR REPLACE INTO written VALUES (?, ?)", rows)
        self._recent = {}


class _Target(Struct):
    """A target with unfinished writes. A write's rank is its run's number, then the order in which it was begun."""

    landed: tuple[int, int]
    open: int = 0
    writing: tuple[tuple[int, int], asyncio.Future[Any]] | None = None


class WriteOrder:
    """Runs are numbered from 1, in the order of their messages."""

    def __init__(self, folder: Path) -> None:
        self._runs: OrderedDict[int, None] = OrderedDict()  # a dict is slow to find its first key after deletions
        self._numbers = itertools.count(1)
        self._history = _History(folder)
        self._targets: dict[Hashable, _Target] = {}
        self._queues: WeakValueDictionary[Hashable, _Line] = WeakValueDictionary()

    def enter(self) -> int:
        self._runs[run := next(self._numbers)] = None
        return run

    def leave(self, run: int) -> None:
        del self._runs[run]
        if not self._runs:
            self._history.clear()

    def turn(self, target: WriteTarget, run: int, waits: WaitGraph, node: Node) -> Turn:
        if target.replaces:
            return self.replacement(target.key, run)
        return _Queued(self._queues.setdefault(target.key, _Line()), waits, node)

    def replacement(self, key: Hashable, run: int) -> "Replacement":
        if (target := self._targets.get(key)) is None:
            target = self._targets[key] = _Target((self._history.get(key), 0))
        target.open += 1
        return Replacement(self, key, target, (run, next(self._numbers)))

    async def replace(self, key: Hashable, run: int, write: Callable[[], asyncio.Future[None]]) -> None:
        """A write that has one attempt."""
        turn = self.replacement(key, run)
        try:
            while newer := turn.newer_write:
                await asyncio.wait([newer])
            if not turn.superseded:
                turn.follow(started := write())
                await started
        finally:
            turn.end()

    def close(self, key: Hashable, target: _Target) -> None:
        target.open -= 1
        if not target.open:
            del self._targets[key]
            oldest = next(iter(self._runs), None)
            if oldest is not None and target.landed[0] > oldest:
                self._history.put(key, target.landed[0], oldest)


class Replacement(Struct, eq=False):
    """A write that leaves nothing of an earlier one."""

    _order: WriteOrder
    _key: Hashable
    _target: _Target
    _rank: tuple[int, int]
    _open: bool = True

    @property
    def superseded(self) -> bool:
        return self._target.landed > self._rank

    @property
    def newer_write(self) -> asyncio.Future[Any] | None:
        """One that is under way. If it fails, this one is still needed."""
        writing = self._target.writing
        return writing[1] if writing and writing[0] > self._rank else None

    def attempt(self, write: Callable[[], Any], item: Item) -> Any:
        if self.superseded:
            self.end()
            return item
        if self.newer_write:
            return self._after_newer(write, item)
        self.follow(started := write())
        return started

    def follow(self, write: asyncio.Future[Any]) -> None:
        if write.done():
            self._over(write)
        else:
            self._target.writing = self._rank, write
            write.add_done_callback(self._over)

    def end(self) -> None:
        if self._open:
            self._open = False
            self._order.close(self._key, self._target)

    async def _after_newer(self, write: Callable[[], Any], item: Item) -> Any:
        while newer := self.newer_write:
            await asyncio.wait([newer])
        return self.attempt(write, item)

    def _over(self, write: asyncio.Future[Any]) -> None:
        target = self._target
        if target.writing and target.writing[1] is write:
            target.writing = None
        if not write.cancelled() and write.exception() is None:
            target.landed = max(target.landed, self._rank)
            self.end()


class _Line(asyncio.Lock):
    holder: Node = None


class _Queued:
    """A write that starts when those before it, and all their retries, are over."""

    def __init__(self, lock: _Line, waits: WaitGraph, node: Node) -> None:
        self._lock = lock
        self._waits = waits
        self._node = node
        self._held = False

    async def attempt(self, write: Callable[[], Any], item: Item) -> Any:
        if not self._held:
            waiting = asyncio.get_running_loop().create_future()
            self._waits.add(self._node, waiting, lambda: {self._lock.holder} - {self._node}, Firmness.OUTCOME)
            try:
                self._held = await self._lock.acquire()
            finally:
                waiting.cancel()
            self._lock.holder = self._node
        result = write()
        return await result if type(result) is CoroutineType else result

    def end(self) -> None:
        if self._held:
            self._held = False
            self._lock.release()
