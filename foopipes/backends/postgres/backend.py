"""One group's queue, stores and all else, in one PostgreSQL schema."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

import msgspec

from foopipes.api import (
    Backlog,
    Change,
    Documents,
    Lease,
    OutageError,
    Outgoing,
    Packet,
    PostgresEndpoint,
    Reply,
    RunBatch,
    SharedBackend,
    Source,
    Subscription,
    Superseded,
    pack_record,
)
from foopipes.backends.postgres.archive import PostgresArchive
from foopipes.backends.postgres.database import Database, Session
from foopipes.backends.postgres.dead_letters import PostgresDeadLetters
from foopipes.backends.postgres.documents import PostgresDocuments, Reads
from foopipes.backends.postgres.history import SharedRuns
from foopipes.backends.postgres.leases import Leases
from foopipes.backends.postgres.membership import LEASE, MESSAGES, REPLY, SETTINGS, Membership, notify
from foopipes.backends.postgres.schema import schema_name
from foopipes.backends.postgres.source import PostgresSource, Sources
from foopipes.backends.postgres.upkeep import Upkeep
from foopipes.backends.postgres.writes import DocumentWrite, FencedError, Operation, Writes

_CLOSING_SECONDS = 2

_BACKLOGS = """
    select pipeline, sum(waiting)::bigint, sum(later)::bigint,
           (select published from {0}.messages where pipeline = counted.pipeline order by position limit 1)
    from (select pipeline, count(*) as waiting, 0 as later from {0}.messages group by pipeline
          union all select pipeline, 0, count(*) from {0}.deferred group by pipeline) counted
    group by pipeline order by pipeline"""
_HAS_BACKLOG = """
    select exists (select from {0}.messages where pipeline = any($1))
        or exists (select from {0}.deferred where pipeline = any($1))"""
_MOVE = """
    with taken as (
        delete from {0}.messages where pipeline = $1 and position = any(array(
            select position from {0}.messages where pipeline = $1 and owner is null order by position limit 1000))
        and owner is null returning *),
    sent as (
        insert into {0}.messages (pipeline, published, record)
        select $2, published, record from taken where $2::text is not null order by position)
    select count(*) from taken"""
_MOVE_DEFERRED = (
    "with taken as (update {0}.deferred set pipeline = $2 where pipeline = $1 returning 1) select count(*) from taken"
)
_DROP_DEFERRED = "with taken as (delete from {0}.deferred where pipeline = $1 returning 1) select count(*) from taken"
_TAKE_REPLIES = "delete from {0}.replies where address = $1 returning position, body"


class PostgresBackend(SharedBackend):
    def __init__(self, endpoint: PostgresEndpoint, group: str, folder: str) -> None:
        """`folder` names the data folder, whose earlier processes are known to be gone."""
        database = self._database = Database(endpoint, schema_name(group))
        self.address = database.member
        self.on_reply = lambda reply: None
        self.delivering = asyncio.Event()
        self.delivering.set()
        self._title = endpoint.title
        self._membership = Membership(database, folder, self)
        self._writes, self._reads = Writes(database), Reads(database)
        self._leases = Leases(database, self._membership)
        self._sources = Sources(database, self._membership, self._writes, self.delivering)
        self._upkeep = Upkeep(database, self._membership, self._writes)
        self._runs = SharedRuns(database)
        self.kept_runs = PostgresArchive(database)
        self.dead_letters = PostgresDeadLetters(database, self._writes, self._leases)
        self._subscriptions: Mapping[str, Subscription] = {}
        self._settings_change, self._has_replies = asyncio.Event(), asyncio.Event()
        database.supervisor.keep_running("take replies", self._take_replies)

    @property
    def problem(self) -> str | None:
        is_member = self._membership.trusted.is_set()
        return self._database.supervisor.problem or (None if is_member else f"{self._title}: not connected yet")

    async def close(self) -> None:
        if not self.problem:
            await asyncio.wait([self._database.supervisor.spawn(self._writes.catch_up())], timeout=_CLOSING_SECONDS)
        await self._writes.close()
        await self._reads.batcher.abandon()
        await self._membership.leave()
        await self._database.close()

    @property
    def consumed(self) -> Collection[str]:
        return self._sources.open

    def hear(self, kind: str, subject: str) -> None:
        if kind == MESSAGES and subject in self._sources.open:
            self._sources.open[subject].wake()
        elif kind == LEASE:
            self._leases.wake()
            for source in self._sources.open.values():
                source.wake(for_a_lease=True)
        elif kind == REPLY and subject == self.address:
            self._has_replies.set()
        elif kind == SETTINGS:
            self._settings_change.set()
            self._settings_change = asyncio.Event()

    async def subscribe(self, subscriptions: Mapping[str, Subscription]) -> None:
        self._subscriptions = subscriptions

    def source(self, pipeline: str, prefetch: int) -> Source:
        return PostgresSource(self._sources, pipeline, prefetch, self._subscriptions.get(pipeline, Subscription()).lock)

    async def write(self, batch: Sequence[Outgoing]) -> list[Exception | None]:
        sent, deferred, size = [], [], 0
        for outgoing in batch:
            record, time = pack_record(outgoing.packet), outgoing.packet.time
            for pipeline in outgoing.pipelines:
                size += len(record)
                if outgoing.defer > 0:
                    deferred.append((outgoing.defer, pipeline, time, record))
                else:
                    sent.append((pipeline, time, record))
        if size:
            await self._writes.submit(Operation(sent=sent, deferred=deferred, size=size))
        for pipeline in {row[0] for row in sent}:  # behind a pooler, no notification comes
            self.hear(MESSAGES, pipeline)
        if deferred:
            self._upkeep.expect(min(row[0] for row in deferred))
        return [None if outgoing.pipelines else outgoing.unrouted() for outgoing in batch]

    def commit(
        self,
        changes: Sequence[tuple[str, Change]],
        tag: Any = None,
        rest: Packet | None = None,
        sent: Sequence[Outgoing] = (),
    ) -> asyncio.Future[None]:
        documents = [DocumentWrite.of(store, change) for store, change in changes]
        size = sum(len(write.body or b"") for write in documents) + (rest.size if rest else 0)
        rows = [(to, each.packet.time, pack_record(each.packet)) for each in sent for to in each.pipelines]
        size += sum(len(row[2]) for row in rows)
        written = self._writes.submit(
            Operation(documents, tag, pack_record(rest) if rest else None, sent=rows, size=size)
        )
        for pipeline in {row[0] for row in rows}:  # behind a pooler, no notification comes
            written.add_done_callback(lambda _, pipeline=pipeline: self.hear(MESSAGES, pipeline))  # type: ignore[misc]
        return written if tag is None else asyncio.ensure_future(_unless_fenced(written))

    def documents(self, namespace: str) -> Documents:
        return PostgresDocuments(self._database, self._writes, self._reads, namespace)

    def lease(self, name: str, *, wait: bool = True) -> AbstractAsyncContextManager[Lease | None]:
        return self._leases.hold(f"lease:{name}", wait=wait)

    async def reply(self, address: str, reply: Reply) -> None:
        if address == self.address:
            self.on_reply(reply)
        else:
            await self._writes.submit(Operation(replies=[(address, msgspec.json.encode(reply))]))

    async def connected(self) -> None:
        await self._membership.tried.wait()
        if problem := self.problem:
            raise OutageError(problem)

    async def backlogs(self) -> list[Backlog]:
        await self.connected()
        await self._writes.catch_up()
        return [Backlog(*row) for row in await self._database.query(_BACKLOGS)]

    async def is_empty(self, pipelines: Collection[str]) -> bool:
        await self._writes.catch_up()
        return not (await self._database.query(_HAS_BACKLOG, list(pipelines)))[0][0]

    async def move(self, source: str, target: str | None) -> int:
        async def move_some(sql: str, values: Sequence[str | None], session: Session) -> int:
            [(count,)] = await session.fetch(sql, *values)
            await notify(session, [MESSAGES + target] if target else [])
            return int(count)

        if source == target:
            return 0
        await self._writes.catch_up()
        later = partial(move_some, *((_MOVE_DEFERRED, [source, target]) if target else (_DROP_DEFERRED, [source])))
        moved = await self._database.transact(later)
        while count := await self._database.transact(partial(move_some, _MOVE, [source, target])):
            moved += count
        return moved

    def settings_change(self) -> asyncio.Event:
        return self._settings_change

    async def share_runs(self, finished: Sequence[RunBatch], running: bytes, *, kept: int) -> None:
        await self._runs.share(finished, running, kept)

    async def runs_elsewhere(self) -> tuple[list[RunBatch], list[bytes]]:
        return await self._runs.elsewhere()

    async def _take_replies(self) -> None:
        while await self._has_replies.wait():
            self._has_replies.clear()
            taken = await self._database.transact(lambda s: s.fetch(_TAKE_REPLIES, self.address), durable=False)
            for _, body in sorted(map(tuple, taken)):
                self.on_reply(msgspec.json.decode(body, type=Reply))


async def _unless_fenced(written: asyncio.Future[None]) -> None:
    try:
        await written
    except FencedError:
        raise Superseded("this replica was taken for gone, and the message has been delivered again") from None
