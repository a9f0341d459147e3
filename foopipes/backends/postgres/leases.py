"""Rights that one member holds at a time. They end with its membership."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from foopipes.api import Lease, UnavailableError, decode_json, dump_json
from foopipes.backends.postgres.database import Database, Session
from foopipes.backends.postgres.membership import LEASE, Membership, notify

_RELEASE_SECONDS = 2

ACQUIRE = """
    insert into {0}.leases as own (name, holder) values ($1, $2)
    on conflict (name) do update set holder = $2 where own.holder is null or own.holder = $2 returning value"""
_SAVE = "update {0}.leases set value = $3 where name = $1 and holder = $2 returning 1"
_RELEASE = "update {0}.leases set holder = null where name = $1 and holder = $2 returning 1"


async def release(session: Session, name: str, member: str) -> None:
    if await session.fetch(_RELEASE, name, member):
        await notify(session, [LEASE])


class _Held(Lease):
    def __init__(self, database: Database, name: str, stored: bytes | None) -> None:
        self.value = None if stored is None else decode_json(stored)
        self.is_lost = asyncio.Event()
        self._database = database
        self._name = name

    async def save(self, value: Any) -> None:
        if self.is_lost.is_set() or not await self._database.query(
            _SAVE, self._name, self._database.member, dump_json(value)
        ):
            self.is_lost.set()
            raise UnavailableError(f"another replica may hold the lease {self._name!r} now")
        self.value = value

    async def lost(self) -> None:
        await self.is_lost.wait()


class Leases:
    def __init__(self, database: Database, membership: Membership) -> None:
        self._database = database
        self._membership = membership
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._freed = asyncio.Event()

    def wake(self) -> None:
        self._freed.set()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def hold(self, name: str, *, wait: bool = True) -> AsyncIterator[Lease | None]:
        if not wait and self._turns[name].locked():
            yield None
            return
        await self._turns[name].acquire()
        try:
            if (lease := await self._acquire(name, wait)) is None:
                yield None
                return
            self._membership.on_trust_lost.add(lease.is_lost.set)
            try:
                yield lease
            finally:
                self._membership.on_trust_lost.discard(lease.is_lost.set)
        finally:
            releasing = self._database.supervisor.spawn(self._release(name))
            if not self._database.supervisor.problem:
                await asyncio.wait([releasing], timeout=_RELEASE_SECONDS)

    async def _acquire(self, name: str, wait: bool) -> _Held | None:
        while True:
            await self._membership.trusted.wait()
            freed, trust_losses = self._freed, self._membership.trust_losses
            found = await self._database.query(ACQUIRE, name, self._database.member)
            if trust_losses != self._membership.trust_losses:
                continue
            if found or not wait:
                return _Held(self._database, name, found[0][0]) if found else None
            await freed.wait()

    async def _release(self, name: str) -> None:
        """The next holder in this process waits until this ends, or a late release would free its lease."""
        try:
            await self._database.transact(lambda session: release(session, name, self._database.member))
        finally:
            self._turns[name].release()
