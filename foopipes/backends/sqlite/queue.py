"""The embedded queue: a row for each message and pipeline, deleted when it is acknowledged."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from foopipes.api import (
    MISSING,
    Address,
    Backlog,
    Consumer,
    DeadLetter,
    DeadLetters,
    Documents,
    Lease,
    Message,
    Queue,
    Reply,
    Subscription,
    UnroutedError,
    clock,
    new_id,
)
from foopipes.backends.sqlite.consumer import SqliteConsumer
from foopipes.backends.sqlite.database import Database
from foopipes.backends.sqlite.dead_letters import SqliteDeadLetters
from foopipes.backends.sqlite.records import pack_record
from foopipes.backends.sqlite.sweeper import Sweeper
from foopipes.backends.sqlite.transaction import Effect, Statement, one_page

log = logging.getLogger(__name__)

_SEND = Statement("messages", Effect.ADDS, "INSERT INTO messages (pipeline, published, record) VALUES {rows}")
_DEFER = Statement("deferred", Effect.ADDS, "INSERT INTO deferred (due, pipeline, published, record) VALUES {rows}")
_FORGET = Statement("messages", Effect.TIDIES, "DELETE FROM messages WHERE position IN (VALUES {rows})")

_BACKLOGS = """
    SELECT pipeline, sum(waiting), sum(later),
           (SELECT published FROM messages WHERE pipeline = counted.pipeline ORDER BY position LIMIT 1)
    FROM (SELECT pipeline, count(*) AS waiting, 0 AS later FROM messages GROUP BY pipeline
          UNION ALL SELECT pipeline, 0, count(*) FROM deferred GROUP BY pipeline) AS counted
    GROUP BY pipeline ORDER BY pipeline"""
_HAS_BACKLOG = """
    SELECT EXISTS (SELECT 1 FROM messages WHERE pipeline = :id) OR EXISTS (SELECT 1 FROM deferred WHERE pipeline = :id)
"""


class SoleLease(Lease):
    """One process owns the data folder, so there is nobody to lose it to."""

    def __init__(self, values: Documents, address: Address, value: Any) -> None:
        self._values = values
        self._address = address
        self.value = value

    async def save(self, value: Any) -> None:
        await self._values.put(self._address, value)
        self.value = value

    async def lost(self) -> None:
        await asyncio.Event().wait()


class SqliteQueue(Queue):
    def __init__(self, database: Database, lease_values: Documents) -> None:
        self.address = new_id()
        self.on_reply = lambda reply: None
        self._database = database
        self._lease_values = lease_values
        self._dead_letters = SqliteDeadLetters(database)
        self._consumers: dict[str, SqliteConsumer] = {}
        self._acknowledged: list[tuple[int]] = []
        self._deferred = Sweeper(database.express, _release_due, lambda: self._wake(self._consumers))

    @property
    def dead_letters(self) -> DeadLetters:
        return self._dead_letters

    async def subscribe(self, subscriptions: Mapping[str, Subscription]) -> None:
        """There is nothing to bind: `publish` is told who subscribes."""

    def publish(
        self, message: Message, pipelines: Sequence[str], *, service: str, defer: float = 0, keep_unrouted: bool = True
    ) -> asyncio.Future[None]:
        if not pipelines:
            return self._unrouted(DeadLetter.unrouted(message, service), keep_unrouted)
        if defer <= 0:
            return self.send(message, pipelines)
        record, due = pack_record(message), clock.now() + defer
        rows = [(due, pipeline, message.time, record) for pipeline in pipelines]
        return self._database.ordered.write(_DEFER, rows, len(record) * len(rows), partial(self._deferred.expect, due))

    def send(self, message: Message, pipelines: Sequence[str]) -> asyncio.Future[None]:
        record = pack_record(message)
        rows = [(pipeline, message.time, record) for pipeline in pipelines]
        return self._database.ordered.write(_SEND, rows, len(record) * len(rows), partial(self._wake, pipelines))

    def consume(self, pipeline: str, prefetch: int) -> Consumer:
        consumer = SqliteConsumer(self._database.express, pipeline, self._forget, partial(self._leave, pipeline))
        self._consumers[pipeline] = consumer
        return consumer

    async def reply(self, address: str, reply: Reply) -> None:
        if address == self.address:
            self.on_reply(reply)

    @asynccontextmanager
    async def lease(self, name: str, *, wait: bool = True) -> AsyncIterator[Lease]:
        address = Address(name)
        value = await self._lease_values.get(address)
        yield SoleLease(self._lease_values, address, None if value is MISSING else value)

    async def backlogs(self) -> list[Backlog]:
        self._write_acknowledgements()
        return [Backlog(*row) for row in await self._database.express.select(_BACKLOGS)]

    async def is_empty(self, pipelines: Collection[str]) -> bool:
        await self._flush_acknowledgements()
        return await self._database.ordered.run(partial(_are_empty, list(pipelines)))

    async def move(self, source: str, target: str | None) -> int:
        if source == target:
            return 0
        await self._database.ordered.catch_up()
        self._write_acknowledgements()
        wake = partial(self._wake, [] if target is None else [target])
        moved = 0
        while count := await self._database.express.run(partial(_move_page, source, target), Effect.FREES, wake):
            moved += count
        return moved

    def close(self) -> None:
        self._write_acknowledgements()
        self._deferred.close()
        self._dead_letters.close()

    def _unrouted(self, letter: DeadLetter, keep: bool) -> asyncio.Future[None]:
        if keep:
            return self._dead_letters.submit(letter)
        refused: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        refused.set_exception(UnroutedError(letter.error.message))
        return refused

    def _wake(self, pipelines: Iterable[str]) -> None:
        for pipeline in pipelines:
            if consumer := self._consumers.get(pipeline):
                consumer.wake()

    def _forget(self, position: int) -> None:
        if not self._acknowledged:
            asyncio.get_running_loop().call_soon(self._write_acknowledgements)
        self._acknowledged.append((position,))

    def _write_acknowledgements(self) -> None:
        if self._acknowledged:
            self._database.express.write(_FORGET, self._acknowledged).add_done_callback(_note_failure)
            self._acknowledged = []

    async def _flush_acknowledgements(self) -> None:
        self._write_acknowledgements()
        await self._database.express.catch_up()

    async def _leave(self, pipeline: str, consumer: Consumer) -> None:
        if self._consumers.get(pipeline) is consumer:
            del self._consumers[pipeline]
        await self._flush_acknowledgements()


def _note_failure(forgetting: asyncio.Future[None]) -> None:
    if not forgetting.cancelled() and (error := forgetting.exception()):
        log.warning("finished messages will be delivered again: %s", error)


def _are_empty(pipelines: list[str], connection: sqlite3.Connection) -> bool:
    return not any(connection.execute(_HAS_BACKLOG, {"id": pipeline}).fetchone()[0] for pipeline in pipelines)


def _release_due(connection: sqlite3.Connection, now: float) -> float | None:
    sizes = "SELECT position, length(record) FROM deferred WHERE due <= ? ORDER BY due, position"
    chosen = f"FROM deferred WHERE position IN ({one_page(connection.execute(sizes, (now,)))})"
    copy = f"SELECT pipeline, published, record {chosen} ORDER BY due, position"
    connection.execute(f"INSERT INTO messages (pipeline, published, record) {copy}")
    connection.execute(f"DELETE {chosen}")
    earliest: float | None = connection.execute("SELECT min(due) FROM deferred").fetchone()[0]
    return earliest


def _move_page(source: str, target: str | None, connection: sqlite3.Connection) -> int:
    """Rows are written anew, because under their old positions they could lie behind the target's cursor."""
    for table, kept in ("messages", "published, record"), ("deferred", "due, published, record"):
        sizes = f"SELECT position, length(record) FROM {table} WHERE pipeline = ? ORDER BY position"
        if page := one_page(connection.execute(sizes, (source,))):
            chosen = f"FROM {table} WHERE position IN ({page})"
            if target is not None:
                copy = f"SELECT ?, {kept} {chosen} ORDER BY position"
                connection.execute(f"INSERT INTO {table} (pipeline, {kept}) {copy}", (target,))
            return connection.execute(f"DELETE {chosen}").rowcount
    return 0
