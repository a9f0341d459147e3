"""`ttl` for a store whose server has none. Each document that has one gets a note, in an index of the same store."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Any, ClassVar

from foopipes.core import clock
from foopipes.core.documents import Address, Documents
from foopipes.core.errors import TaskError
from foopipes.core.ids import stable_id
from foopipes.core.item import MISSING
from foopipes.core.service import Host
from foopipes.core.store import DEDUPE_INDEX, Store
from foopipes.core.supervisor import Supervisor
from foopipes.core.waiting import all_done

log = logging.getLogger(__name__)

INDEX = "foopipes-expiry"

_FORMAT_VERSION = 1
_SWEEP_EVERY_SECONDS = 60
_AT_ONCE = 200


class ExpiringStore(Store):
    """Until a step has asked for a `ttl` in it, it costs nothing and needs no right to that index."""

    expires: ClassVar[bool] = True

    _documents: Documents
    _is_used = False
    _sweeper: Supervisor | None = None

    async def keep_in(self, documents: Documents, host: Host) -> None:
        """To be called in `open`."""
        self._documents, self._users = documents, host.data.documents("expiry:stores")
        self._watched: dict[Address, set[object]] = {}
        """For a document whose note is being read: the readers that no write has overtaken."""
        self._is_used |= await self._users.get(Address(self.name)) is not MISSING
        self._has_notes(Address(""))  # starts the sweeper, if any step has asked for a `ttl`

    async def close(self) -> None:
        if self._sweeper:
            await self._sweeper.close()

    def check_expiry(self) -> None:
        self._is_used = True

    def put(self, address: Address, data: Any, *, ttl: float | None = None) -> asyncio.Future[None]:
        written = self._documents.put(address, data, ttl=ttl)
        return all_done(written, self._note(address, ttl)) if self._has_notes(address) else written

    def delete(self, address: Address) -> asyncio.Future[None]:
        deleted = self._documents.delete(address)
        return all_done(deleted, self._note(address, None)) if self._has_notes(address) else deleted

    async def get(self, address: Address) -> Any:
        await self.drop_if_expired(address)
        return await self._documents.get(address)

    async def keys(self, index: str, data_type: str) -> AsyncIterator[str]:
        if self._has_notes(Address("", index, data_type)):
            await self._sweep()
        async for key in self._documents.keys(index, data_type):
            yield key

    async def note_expiry(self, address: Address, ttl: float | None) -> None:
        """For a write that did not go through `put`."""
        if self._has_notes(address):
            await self._note(address, ttl)

    async def drop_if_expired(self, address: Address) -> None:
        if not self._has_notes(address):
            return
        readers = self._watched.setdefault(address, set())
        readers.add(reader := object())
        try:
            note = await self._documents.get(_note_of(address))
            is_current = reader in readers
        finally:
            readers.discard(reader)
            if not readers and self._watched.get(address) is readers:
                del self._watched[address]
        if is_current and note is not MISSING and note["expires"] <= clock.now() * 1000:
            await asyncio.shield(self.delete(address))

    def _has_notes(self, address: Address) -> bool:
        if self._is_used and not self._sweeper:
            self._users.put(Address(self.name), True)  # so that its notes hold once the config no longer asks
            self._sweeper = Supervisor()
            self._sweeper.spawn(self._sweep_forever())
        return self._is_used and address.index not in (DEDUPE_INDEX, INDEX)

    def _note(self, address: Address, ttl: float | None) -> asyncio.Future[None]:
        self._watched.pop(address, set()).clear()
        if ttl is None:
            return self._documents.delete(_note_of(address))
        about = [address.key, address.index, address.data_type]
        note = {"v": _FORMAT_VERSION, "expires": round((clock.now() + ttl) * 1000), "document": about}
        return self._documents.put(_note_of(address), note)

    async def _sweep_forever(self) -> None:
        while True:
            began = clock.now()
            try:
                await self._sweep()
            except TaskError as error:
                log.warning("expired documents stay in %r until the next sweep: %s", self.name, error)
            await asyncio.sleep(max(_SWEEP_EVERY_SECONDS, 20 * (clock.now() - began)))

    async def _sweep(self) -> None:
        async def look_at(key: str) -> None:
            note = await self._documents.get(Address(key, INDEX))
            if note is not MISSING and note["expires"] <= clock.now() * 1000:
                await self.drop_if_expired(Address(*note["document"]))

        some = []
        async for key in self._documents.keys(INDEX, ""):
            some.append(key)
            if len(some) == _AT_ONCE:
                await asyncio.gather(*map(look_at, some))
                some.clear()
        await asyncio.gather(*map(look_at, some))


def _note_of(address: Address) -> Address:
    return Address(stable_id(address.key, address.index, address.data_type), INDEX)
