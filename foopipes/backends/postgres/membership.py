"""This process as a member of its group. One that stops its heartbeat is deleted, which frees all that it held."""

import asyncio
import logging
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, Protocol

from foopipes.api import OutageError, is_set_within, new_id
from foopipes.backends.postgres.database import Database, Session, guarded

log = logging.getLogger(__name__)

BEAT_SECONDS = 2.0
EXPIRY_SECONDS = 15.0
MESSAGES, LEASE, REPLY, SETTINGS, _JOINED = "mlrsj"
"""The kinds of notification."""

_PROCESS = f"{os.getpid()} {new_id()}"
_LEAVING_SECONDS = 2
_JOINING = "stay in the group"

# The heartbeat also polls for what notifications announce, since they are lost with a connection or behind a pooler.
_BEAT = """
    insert into {0}.members (id, folder, process, expires) values ($1, $2, $3, now() + $4 * interval '1 second')
    on conflict (id) do update set expires = excluded.expires
    returning xmax = 0 as is_new,
        array(select name from unnest($5::text[]) name, lateral (
            select from {0}.messages where pipeline = name and owner is null order by position limit 1) one) as waiting,
        exists (select from {0}.replies where address = $1) as has_replies,
        (select revision from {0}.settings),
        exists (select from {0}.members where id <> $1) as has_peers,
        array(select id from {0}.members where expires < now()) as expired,
        array(select id from {0}.members where folder = $2 and process <> $3) as replaced"""
# A frozen member may be in the middle of a transaction, and hold locks.
_DISCONNECT = """
    select pg_terminate_backend(pid) from pg_stat_activity
    where application_name = any($1) and usename = current_user and xact_start is not null"""
_REMOVE = "delete from {0}.members where id = any($1) and (expires < now() or id = any($2))"


class Listener(Protocol):
    @property
    def consumed(self) -> Collection[str]: ...

    def hear(self, kind: str, subject: str) -> None: ...


class Membership:
    def __init__(self, database: Database, folder: str, listener: Listener) -> None:
        self.trusted = asyncio.Event()
        """Set while no other replica can have taken what this one holds."""
        self.tried = asyncio.Event()
        """Set once the first attempt to join is over."""
        self.on_trust_lost: set[Callable[[], None]] = set()
        self.trust_losses = 0
        """If it changes during a claim, another replica may since have taken what was claimed."""
        self.has_peers = False
        self._database = database
        self._folder = folder
        self._listener = listener
        self._revision: int | None = None
        self._trust_timer: asyncio.TimerHandle | None = None
        self._task = database.supervisor.keep_running(_JOINING, self._stay)

    async def leave(self) -> None:
        self._task.cancel()
        if self._trust_timer:
            self._trust_timer.cancel()
        if self.trusted.is_set() and not self._database.supervisor.problem:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LEAVING_SECONDS):
                    await self._database.query(_REMOVE, *[[self._database.member]] * 2)

    async def _stay(self) -> None:
        try:
            session, lost = await self._database.connect(), asyncio.Event()
            session.connection.add_termination_listener(lambda _: lost.set())
            try:
                async with guarded(session, EXPIRY_SECONDS):
                    await session.connection.add_listener(self._database.schema, self._notified)
                joined = asyncio.get_running_loop().time()
                while True:
                    async with guarded(session, EXPIRY_SECONDS / 2):
                        await self._beat(session, joined)
                    if await is_set_within(lost, BEAT_SECONDS):
                        raise OutageError("the connection was lost")
            finally:
                session.connection.terminate()
        finally:
            self.tried.set()

    async def _beat(self, session: Session, joined: float) -> None:
        loop, consumed = asyncio.get_running_loop(), list(self._listener.consumed)
        sent = loop.time()
        [found] = await session.fetch(_BEAT, self._database.member, self._folder, _PROCESS, EXPIRY_SECONDS, consumed)
        was_removed = found["is_new"] and self._revision is not None
        self.has_peers = found["has_peers"] or was_removed
        if was_removed:
            self._lose_trust()
        if found["is_new"]:
            await notify(session, [_JOINED + self._database.member])
        # After the server's own outage everyone has expired, and the others get a moment to come back.
        expired = found["expired"] if sent - joined > 2 * BEAT_SECONDS else []
        # Once only, since a data folder that was copied has the same name.
        replaced = found["replaced"] if self._revision is None else []
        gone = replaced + expired
        if expired:
            log.warning("replicas that have gone silent lose their messages to the others: %s", ", ".join(expired))
        if gone:
            await session.fetch(_DISCONNECT, [f"foopipes {member}" for member in gone])
            await session.fetch(_REMOVE, gone, replaced)
        if self._trust_timer:
            self._trust_timer.cancel()
        self._trust_timer = loop.call_at(sent + EXPIRY_SECONDS - 2 * BEAT_SECONDS, self._lose_trust)
        self.trusted.set()
        self.tried.set()
        self._database.supervisor.recovered(_JOINING)
        self._tell(found, consumed if gone else found["waiting"])

    def _tell(self, found: Any, waiting: Collection[str]) -> None:
        hear = self._listener.hear
        hear(LEASE, "")
        for pipeline in waiting:
            hear(MESSAGES, pipeline)
        if found["has_replies"]:
            hear(REPLY, self._database.member)
        if found["revision"] != self._revision:
            self._revision = found["revision"]
            hear(SETTINGS, "")

    def _lose_trust(self) -> None:
        self.trusted.clear()
        self.trust_losses += 1
        for callback in list(self.on_trust_lost):
            callback()

    def _notified(self, _connection: Any, _pid: int, _channel: str, payload: str) -> None:
        kind, subject = payload[:1], payload[1:]
        if kind == _JOINED:
            self.has_peers |= subject != self._database.member
        else:
            self._listener.hear(kind, subject)


async def notify(session: Session, notices: Collection[str]) -> None:
    """Each is a kind and then its subject. They are sent when the transaction commits."""
    if notices:
        await session.fetch("select pg_notify('{0}', notice) from unnest($1::text[]) notice", list(notices))
