"""Group commit on one thread, and waiting out a disk that cannot be written."""

import asyncio
import itertools
import logging
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from foopipes.api import Batcher, TaskError, UnavailableError, backoff, is_set_within
from foopipes.backends.sqlite import schema
from foopipes.backends.sqlite.disk import Disk
from foopipes.backends.sqlite.transaction import Effect, Operation, Part, Row, Statement, Writer
from foopipes.backends.sqlite.whereabouts import Whereabouts

log = logging.getLogger(__name__)

T = TypeVar("T")

_LOOK_EVERY_SECONDS = 0.002

_BATCH_OPERATIONS = 4096
_MAY_PASS = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN}
_DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}


class Lane:
    """Operations that take effect in the order of the calls. One that the disk cannot take holds up the rest."""

    def __init__(self, commit: Callable[["Lane", list[Operation]], Awaitable[list[Any]]]) -> None:
        self._batcher: Batcher[Operation] = Batcher(partial(commit, self), _BATCH_OPERATIONS)
        self.held = asyncio.Event()

    def write(
        self, statement: Statement, rows: Sequence[Row], size: int = 0, committed: Callable[[], None] | None = None
    ) -> asyncio.Future[None]:
        return self._batcher.submit(Operation([(statement, rows)], statement.effect, size, committed))

    def add(self, parts: Sequence[Part], size: int, committed: Callable[[], None] | None) -> asyncio.Future[None]:
        """All of the parts or none."""
        return self._batcher.submit(Operation(parts, Effect.ADDS, size, committed))

    def run(
        self,
        work: Callable[[sqlite3.Connection], T],
        effect: Effect = Effect.READS,
        committed: Callable[[], None] | None = None,
    ) -> asyncio.Future[T]:
        """`work` runs on the database's thread, and again if its transaction fails."""
        return self._batcher.submit(Operation([work], effect, committed=committed))

    def select(self, sql: str, *values: object) -> asyncio.Future[list[Any]]:
        return self.run(lambda connection: connection.execute(sql, values).fetchall())

    async def catch_up(self) -> None:
        """Returns once the earlier operations are done, or are waiting for the disk."""
        either: list[asyncio.Future[Any]] = [self.run(lambda _: None), asyncio.ensure_future(self.held.wait())]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for future in either:
                if not future.cancel():
                    future.exception()

    async def flush(self) -> None:
        await self._batcher.flush()


class Database:
    """`ordered` is the lane for whatever adds data or must see it. `express` is for consuming and deleting.

    They are two so that space can be freed while writes wait for it.
    """

    def __init__(self, file: Path, thread: ThreadPoolExecutor, writer: Writer) -> None:
        self._file = file
        self._thread = thread
        self._writer = writer
        self._whereabouts = Whereabouts(file)
        self._next_look = 0.0
        self._problems: dict[Lane | str, str] = {}
        self._closing = asyncio.Event()
        self._closed = False
        self._copies: set[asyncio.Future[None]] = set()
        self._shrinking: asyncio.Task[None] | None = None
        self._disk = Disk(file.parent, partial(self._report, "space"))
        self.ordered = Lane(self._commit)
        self.express = Lane(self._commit)

    @classmethod
    async def open(cls, file: Path) -> Self:
        thread = ThreadPoolExecutor(1, "sqlite")
        try:
            connection = await asyncio.get_running_loop().run_in_executor(thread, schema.connect, file)
        except BaseException:
            thread.shutdown(wait=False)
            raise
        return cls(file, thread, Writer(connection))

    @property
    def problem(self) -> str | None:
        if (now := time.monotonic()) >= self._next_look:  # every webhook asks, and every write looks for itself
            self._next_look = now + _LOOK_EVERY_SECONDS
            self._is_lost()
        return self._problems.get("whereabouts") or next(iter(self._problems.values()), None)

    async def close(self) -> None:
        """Writes what can be written. What would have to wait for the disk raises `UnavailableError`."""
        if self._closing.is_set():
            return
        self._closing.set()
        await asyncio.gather(*self._copies, return_exceptions=True)
        await self.ordered.flush()
        await self.express.flush()
        self._closed = True
        self._disk.close()
        await self._on_thread(self._writer.close)
        self._thread.shutdown()

    async def copy_to(self, file: Path) -> None:
        """On a thread of its own, which uses the connection only while the database's thread stands still."""
        loop, is_abandoned = asyncio.get_running_loop(), False
        may_copy, has_copied = threading.Semaphore(0), threading.Semaphore(0)

        def stand_still() -> None:
            may_copy.release()
            has_copied.acquire()

        def take_turn() -> None:
            self._thread.submit(stand_still)
            may_copy.acquire()
            if is_abandoned or self._closing.is_set():
                raise UnavailableError("the daemon is stopping")

        def between_steps() -> None:
            has_copied.release()
            take_turn()

        def copy() -> None:
            try:
                take_turn()
                self._writer.copy_to(file, between_steps)
            finally:
                has_copied.release()

        copying = loop.run_in_executor(None, copy)
        self._copies.add(copying)
        copying.add_done_callback(self._copies.discard)
        try:
            await asyncio.shield(copying)
        except sqlite3.Error as error:
            raise TaskError(f"cannot copy {self._file}: {error}") from None
        finally:
            is_abandoned = True

    def _on_thread(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    def _is_lost(self) -> bool:
        lost = not self._closing.is_set() and self._whereabouts.is_lost
        self._report("whereabouts", self._whereabouts.problem if lost else None)
        return lost

    def _write(self, batch: list[Operation], effect: Effect) -> list[Any]:
        """On the database's thread. What is in a lost file may still be taken and finished, but nothing is added."""
        if effect is Effect.READS:
            return self._writer.run(batch, effect)
        with self._whereabouts.writing(adds=effect is Effect.ADDS):
            return self._writer.run(batch, effect)

    def _shrink_once(self) -> None:
        with self._whereabouts.writing(adds=False):
            self._writer.shrink()

    async def _commit(self, lane: Lane, batch: list[Operation]) -> list[Any]:
        try:
            results = await self._persist(lane, batch)
        except (sqlite3.Error, ValueError, OverflowError, TaskError) as error:
            if len(batch) == 1:
                return [error if isinstance(error, TaskError) else self._refusal(error)]
            # Halving finds the operation that is at fault, so that it fails alone.
            half = len(batch) // 2
            return await self._commit(lane, batch[:half]) + await self._commit(lane, batch[half:])
        except UnavailableError as error:
            self._is_lost()  # logs it
            return [error] * len(batch)
        for operation in batch:
            if operation.committed:
                operation.committed()
        if self._writer.has_surplus and not self._shrinking:
            self._shrinking = asyncio.create_task(self._shrink())
        return results

    async def _persist(self, lane: Lane, batch: list[Operation]) -> list[Any]:
        effect = max(operation.effect for operation in batch)
        size = sum(operation.size for operation in batch)
        try:
            for attempt in itertools.count():
                if self._closed:
                    break
                try:
                    if effect is not Effect.ADDS or self._disk.claim(size) or self._is_lost():
                        return await self._on_thread(self._write, batch, effect)
                    cause = "its disk is nearly full"
                except sqlite3.Error as error:
                    if _code(error) not in _MAY_PASS:
                        raise
                    cause = str(error)
                if self._closing.is_set():
                    break
                self._report(lane, f"cannot write {self._file}: {cause}")
                lane.held.set()
                await is_set_within(self._closing, backoff(attempt, first=0.05, longest=1))
            raise UnavailableError(f"{self._file} was closed before this could be done")
        finally:
            lane.held.clear()
            self._report(lane, None)

    async def _shrink(self) -> None:
        try:
            while self._writer.has_surplus and not self._closing.is_set():
                await self._on_thread(self._shrink_once)
        except sqlite3.Error as error:
            log.debug("cannot shrink %s until after the next write: %s", self._file, error)
        finally:
            self._shrinking = None

    def _refusal(self, error: Exception) -> TaskError:
        if _code(error) not in _DAMAGE:
            return TaskError(f"the embedded database refused this: {error}")
        problem = schema.damaged(self._file, error)
        self._report("damage", problem)
        return TaskError(problem)

    def _report(self, source: Lane | str, problem: str | None) -> None:
        if problem is None:
            if self._problems.pop(source, None) and not self._problems and not self._closing.is_set():
                log.info("%s can be written again", self._file)
        elif problem != self._problems.get(source):
            self._problems[source] = problem
            log.error("%s", problem)


def _code(error: Exception) -> int:
    """SQLite's primary result code, or 0 for an error that Python raised."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
