"""The embedded queue: a row for each message and pipeline, deleted when it is acknowledged."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from foopipes.api import (
    MISSING,
    Address,
    Backlog,
    Change,
    Documents,
    Lease,
    Outgoing,
    Packet,
    Sink,
    Source,
    TransactionalBackend,
    clock,
    limits,
    new_id,
    pack_record,
    record_pieces,
    unpack_record,
)
from foopipes.backends.sqlite.database import Database
from foopipes.backends.sqlite.dead_letters import SqliteDeadLetters
from foopipes.backends.sqlite.documents import SqliteDocuments
from foopipes.backends.sqlite.source import FORGET, Acknowledgements, SqliteSource
from foopipes.backends.sqlite.sweeper import Purger, Sweeper
from foopipes.backends.sqlite.transaction import Effect, Part, Row, Statement, one_page

_LARGE_BYTES = limits.MIB

_SEND = Statement("messages", Effect.ADDS, "INSERT INTO messages (pipeline, published, record) VALUES {rows}")
_DEFER = Statement("deferred", Effect.ADDS, "INSERT INTO deferred (due, pipeline, published, record) VALUES {rows}")
_FORGET_DEFERRED = Statement("deferred", Effect.FREES, "DELETE FROM deferred WHERE position IN (VALUES {rows})")
_REWRITE = Statement(
    "messages",
    Effect.ADDS,
    """WITH rest (position, record) AS (VALUES {rows})
       UPDATE messages SET record = (SELECT record FROM rest WHERE rest.position = messages.position)
       WHERE position IN (SELECT position FROM rest)""",
)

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


class SqliteBackend(TransactionalBackend):
    dead_letters: SqliteDeadLetters

    def __init__(self, database: Database) -> None:
        self.address = new_id()
        self.on_reply = lambda reply: None
        self.dead_letters = SqliteDeadLetters(database)
        self._database = database
        self._purger = Purger(database.express)
        self._sources: dict[str, SqliteSource] = {}
        self._acks = Acknowledgements(database.express)
        self._deferred = Sweeper(database.express, _release_due, lambda: self._wake(self._sources))

    def documents(self, namespace: str) -> SqliteDocuments:
        return SqliteDocuments(self._database.ordered, self._purger, namespace)

    async def write(self, batch: Sequence[Outgoing]) -> list[Exception | None]:
        sent: list[Row] = []
        deferred: list[Row] = []
        size, now, has_large = 0, clock.now(), False
        for outgoing in batch:
            packet = outgoing.packet
            record: bytes | tuple[bytes, ...]
            if len(packet.body) > _LARGE_BYTES and outgoing.defer <= 0:
                record, length, has_large = record_pieces(packet), packet.size, True
            else:
                length = len(record := pack_record(packet))
            for pipeline in outgoing.pipelines:
                size += length
                if outgoing.defer > 0:
                    deferred.append((now + outgoing.defer, pipeline, packet.time, record))
                else:
                    sent.append((pipeline, packet.time, record))

        def committed() -> None:
            self._wake({row[0] for row in sent})
            if deferred:
                self._deferred.expect(min(row[0] for row in deferred))

        if size:
            sending: Part = partial(_send_large, sent) if has_large else (_SEND, sent)
            await self._database.ordered.add([sending, (_DEFER, deferred)], size, committed)
        return [None if outgoing.pipelines else outgoing.unrouted() for outgoing in batch]

    def commit(
        self,
        changes: Sequence[tuple[str, Change]],
        tag: Any = None,
        rest: Packet | None = None,
        sent: Sequence[Outgoing] = (),
    ) -> asyncio.Future[None]:
        parts: list[Part] = []
        size = 0
        for store, change in changes:
            part, length = self.documents(store).part_for(change)
            parts.append(part)
            size += length
        if rest:
            parts.append((_REWRITE, [(tag, pack_record(rest))]))
            size += rest.size
        elif tag is not None:
            parts.append((FORGET, [(tag,)]))
        if rows := [(to, each.packet.time, pack_record(each.packet)) for each in sent for to in each.pipelines]:
            parts.append((_SEND, rows))
            size += sum(len(row[2]) for row in rows)
        expect = self._purger.expecting(
            min((change.ttl for _, change in changes if change.ttl is not None), default=None)
        )

        def committed() -> None:
            self._wake({row[0] for row in rows})
            if expect:
                expect()

        return self._database.ordered.add(parts, size, committed if rows else expect)

    def source(self, pipeline: str, prefetch: int) -> Source:
        def forget(closed: SqliteSource) -> None:
            if self._sources.get(pipeline) is closed:
                del self._sources[pipeline]

        self._sources[pipeline] = SqliteSource(self._database.express, pipeline, self._acks, forget)
        return self._sources[pipeline]

    @asynccontextmanager
    async def lease(self, name: str, *, wait: bool = True) -> AsyncIterator[Lease]:
        values, address = self.documents("queue:leases"), Address(name)
        value = await values.get(address)
        yield SoleLease(values, address, None if value is MISSING else value)

    async def backlogs(self) -> list[Backlog]:
        self._acks.write()
        return [Backlog(*row) for row in await self._database.express.select(_BACKLOGS)]

    async def is_empty(self, pipelines: Collection[str]) -> bool:
        await self._acks.flush()
        return await self._database.ordered.run(partial(_are_empty, list(pipelines)))

    async def hand_over_deferred(self, target: Sink) -> int:
        self._deferred.close()
        count = 0
        while page := await self._database.express.run(_deferred_page):
            now = clock.now()
            await target.write(
                [Outgoing(unpack_record(at, record).packet, [to], defer=due - now) for at, due, to, record in page]
            )
            await self._database.express.write(_FORGET_DEFERRED, [row[:1] for row in page])
            count += len(page)
        return count

    async def move(self, source: str, target: str | None) -> int:
        if source == target:
            return 0
        await self._database.ordered.catch_up()
        self._acks.write()
        wake = partial(self._wake, [] if target is None else [target])
        moved = 0
        while count := await self._database.express.run(partial(_move_page, source, target), Effect.FREES, wake):
            moved += count
        return moved

    def close(self) -> None:
        self._acks.write()
        self._deferred.close()
        self._purger.close()

    def _wake(self, pipelines: Iterable[str]) -> None:
        for pipeline in pipelines:
            if source := self._sources.get(pipeline):
                source.wake()


def _send_large(rows: list[Row], connection: sqlite3.Connection) -> None:
    """SQLite would make two copies of a record that is bound as a parameter."""
    sql = _SEND.sql.format(rows="(?, ?, zeroblob(?))")
    connection.execute("PRAGMA ignore_check_constraints = ON")  # checking a zeroblob's type makes all its zeros
    try:
        for pipeline, published, record in rows:
            pieces = record if isinstance(record, tuple) else (record,)
            position = connection.execute(sql, (pipeline, published, sum(map(len, pieces)))).lastrowid
            assert position is not None
            with connection.blobopen("messages", "record", position) as blob:
                for piece in pieces:
                    blob.write(piece)
    finally:
        connection.execute("PRAGMA ignore_check_constraints = OFF")


def _are_empty(pipelines: list[str], connection: sqlite3.Connection) -> bool:
    return not any(connection.execute(_HAS_BACKLOG, {"id": pipeline}).fetchone()[0] for pipeline in pipelines)


def _deferred_page(connection: sqlite3.Connection) -> list[tuple[int, float, str, bytes]]:
    page = one_page(connection.execute("SELECT position, length(record) FROM deferred ORDER BY due, position"))
    sql = f"SELECT position, due, pipeline, record FROM deferred WHERE position IN ({page}) ORDER BY due, position"
    return connection.execute(sql).fetchall()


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
