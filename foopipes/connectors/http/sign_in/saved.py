"""What a sign-in keeps in `state`: its newest refresh token, what replicas share, and the lease on renewing.

The lease is a field of the record, taken by compare-and-set, so it holds among all who share the store, whatever their
queue. Its holder rewrites the field as a heartbeat. A lease that stops changing is abandoned, so no clocks must agree.
"""

import asyncio
import hashlib
import logging
from collections.abc import Callable
from typing import Any, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from foopipes.api import MISSING, Address, Store, TaskError, dump_json, new_id
from foopipes.connectors.http.sign_in.method import Grant

log = logging.getLogger(__name__)

INDEX = "foopipes-sign-in"
_HEARTBEAT = 3.0
_POLL = 0.2
# Polls are counted, not seconds: while the store is down, the holder cannot show that it is alive.
_POLLS_UNTIL_ABANDONED = 75
_LEASE_WRITE_TIMEOUT = 5.0
_VERSION = 1
_HASH_ROUNDS = 50_000


class Record(Struct, frozen=True, rename="camel"):
    version: int = _VERSION
    refresh_token: str | None = None
    grants: dict[str, Grant] = {}
    """Several services may ask for different scopes with one refresh token."""
    lease: str | None = None


def digest(*settings: Any) -> str:
    """Slow on purpose: the settings may hold a password, and whoever reads the store sees the result."""
    return hashlib.pbkdf2_hmac("sha256", dump_json(settings), INDEX.encode(), _HASH_ROUNDS, 16).hex()


class SavedSignIn:
    """One record, for one renewal. Leaving the block gives the lease back."""

    def __init__(self, store: Store, key: str, timeout: float | None) -> None:
        self._store = store
        self._address = Address(key, INDEX)
        self._timeout = timeout
        self._holder = new_id()
        self._heartbeat: asyncio.Task[None] | None = None
        self._to_share: dict[str, Grant] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
            await self._while_held(lambda held: replace(held, lease=None, grants=held.grants | self._to_share))

    async def acquire(self) -> Record:
        """Waits for the lease, and gives the record as it is then. That also proves that the store takes writes."""
        # With no other replica, a lease that is found was left by a crash.
        most_polls = _POLLS_UNTIL_ABANDONED if self._store.shared else 0
        watched, polls = None, 0

        def take(record: Record) -> Record:
            nonlocal watched, polls
            watched, polls = record.lease, polls + 1 if record.lease == watched else 0
            return replace(record, lease=self._holder) if record.lease is None or polls >= most_polls else record

        while not self._holds(record := await self._update(take, self._timeout)):
            await asyncio.sleep(_POLL)
        self._heartbeat = asyncio.create_task(self._keep_lease())
        return record

    async def rotate(self, spent: str | None, token: str) -> Record:
        """Returns once durable. It never overwrites a newer token, so it is safe to repeat, or with a lost lease."""
        return await self._update(
            lambda record: replace(record, refresh_token=token) if record.refresh_token in (spent, None) else record,
            self._timeout,
        )

    def share(self, key: str, grant: Grant) -> None:
        """Offers the grant to other replicas. It is written when the lease is given back."""
        self._to_share[key] = grant

    def _holds(self, record: Record) -> bool:
        return (record.lease or "").startswith(self._holder)

    async def _keep_lease(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT)
            await self._while_held(lambda held: replace(held, lease=f"{self._holder} {new_id()}"))

    async def _while_held(self, change: Callable[[Record], Record]) -> None:
        try:
            await self._update(lambda record: change(record) if self._holds(record) else record, _LEASE_WRITE_TIMEOUT)
        except TaskError as error:
            log.warning("the lease on a sign-in may run out: %s", error)

    async def _update(self, change: Callable[[Record], Record], timeout: float | None) -> Record:
        try:
            async with asyncio.timeout(timeout):
                while True:
                    stored = await self._store.get(self._address)
                    record = self._parse(stored)
                    if (changed := change(record)) == record or await self._swap(stored, changed):
                        return changed
        except TimeoutError:
            raise TaskError(f"the store did not answer within {timeout:g} s") from None

    async def _swap(self, expected: Any, record: Record) -> bool:
        accepted: bool = False

        def accepts(stored: Any) -> bool:
            nonlocal accepted
            accepted = bool(stored == expected)
            return accepted

        await self._store.put_if(self._address, msgspec.json.decode(msgspec.json.encode(record)), accepts)
        return accepted

    def _parse(self, stored: Any) -> Record:
        if stored is MISSING:
            return Record()
        where = f"{self._address.key} in the index {INDEX}"
        version = stored.get("version") if isinstance(stored, dict) else None
        if isinstance(version, int) and version > _VERSION:
            raise TaskError(f"{where} was written by a newer version of Foopipes")
        try:
            return msgspec.convert(stored, Record)
        except msgspec.ValidationError as error:
            raise TaskError(f"{where} is damaged: {error}") from None
