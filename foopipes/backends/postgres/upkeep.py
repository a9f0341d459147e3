"""What any member does from time to time: releasing deferred messages, and clearing away what is over."""

import asyncio
import math

from foopipes.api import is_set_within
from foopipes.backends.postgres.database import Database, Session
from foopipes.backends.postgres.membership import MESSAGES, Membership, notify
from foopipes.backends.postgres.writes import Writes

_LOOK_SECONDS = 5.0
"""How often to poll, which finds the deferred messages of a replica that has gone."""
_SHORTEST_SLEEP = 0.01
_PURGE_SECONDS = 60.0
_VACUUM_AFTER = 20_000
_PAGE = 2000

# One member at a time, so that messages come in the order that they are due.
_RELEASE_DUE = f"""
    with due as (
        delete from {{0}}.deferred where position = any(array(
            select position from {{0}}.deferred where due <= now() order by due, position limit {_PAGE}))
        and (select pg_try_advisory_xact_lock(hashtextextended('{{0}} deferred', 0))) returning *),
    sent as (
        insert into {{0}}.messages (pipeline, published, record)
        select pipeline, published, record from due order by due, position returning pipeline)
    select distinct pipeline from sent"""
_NEXT_DUE = "select extract(epoch from min(due) - now())::float8 from {0}.deferred"
_PURGE = f"""
    delete from {{0}}.documents where id = any(array(
        select id from {{0}}.documents where expires < now() limit {_PAGE} for update skip locked)) returning 1"""
_FORGET_REPLIES = "delete from {0}.replies where sent < now() - interval '1 day'"
_FORGET_WRITERS = "delete from {0}.writers where seen < now() - interval '7 days'"


class Upkeep:
    def __init__(self, database: Database, membership: Membership, writes: Writes) -> None:
        self._database = database
        self._membership = membership
        self._writes = writes
        self._loop = asyncio.get_running_loop()
        self._wakes_at = math.inf
        self._sooner = asyncio.Event()
        database.supervisor.keep_running("release deferred messages", self._release_deferred)
        database.supervisor.keep_running("clear away what is over", self._tidy)

    def expect(self, seconds: float) -> None:
        """Wakes the release loop if a message that was just deferred by `seconds` is due before its next poll."""
        if self._loop.time() + seconds < self._wakes_at:
            self._sooner.set()

    async def _release_deferred(self) -> None:
        async def release(session: Session) -> None:
            await notify(session, [MESSAGES + pipeline for (pipeline,) in await session.fetch(_RELEASE_DUE)])

        await self._membership.trusted.wait()
        while True:
            self._wakes_at = math.inf
            self._sooner.clear()
            [(seconds,)] = await self._database.query(_NEXT_DUE)
            if seconds is not None and seconds <= 0:
                await self._database.transact(release, durable=False)
            seconds = min(max(_LOOK_SECONDS if seconds is None else seconds, _SHORTEST_SLEEP), _LOOK_SECONDS)
            self._wakes_at = self._loop.time() + seconds
            await is_set_within(self._sooner, seconds)

    async def _tidy(self) -> None:
        """Autovacuum looks once a minute, and a busy queue leaves too many dead rows in that time."""
        vacuumed, purge_at = 0, self._loop.time() + _PURGE_SECONDS
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if self._writes.forgotten - vacuumed >= _VACUUM_AFTER:
                vacuumed, began = self._writes.forgotten, self._loop.time()
                await self._database.query("vacuum (skip_locked, truncate false) {0}.messages", timeout=3600)
                await asyncio.sleep(5 * (self._loop.time() - began))  # it takes longer with a large backlog
            if self._loop.time() >= purge_at:
                while len(await self._database.query(_PURGE)) == _PAGE:
                    pass
                await self._database.query(_FORGET_REPLIES)
                await self._database.query(_FORGET_WRITERS)
                purge_at = self._loop.time() + _PURGE_SECONDS
