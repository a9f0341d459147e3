"""What is remembered of each file that has been sent, across restarts."""

import asyncio
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from foopipes.api import Address, Documents, FoopipesError
from foopipes.connectors.filewatcher.watched import Stamp

_FORMAT_VERSION = 2


class Seen(msgspec.Struct):
    stamp: Stamp
    sha256: str
    to_archive: bool = False
    awaited: Sequence[str] | None = None
    """The pipelines that must still succeed before it is archived. Version 1 did not say."""
    v: int = _FORMAT_VERSION


class Ledger:
    def __init__(self, records: Documents, watcher: str) -> None:
        self.seen: dict[str, Seen] = {}
        self._records = records
        self._watcher = watcher
        self._loading = asyncio.Lock()
        self._loaded = False

    async def load(self) -> None:
        async with self._loading:
            if self._loaded:
                return
            async for name in self._records.keys("", ""):
                stored = await self._records.get(Address(name))
                if stored["v"] > _FORMAT_VERSION:
                    raise FoopipesError(f"what the filewatcher {self._watcher!r} knows was saved by a newer Foopipes")
                self.seen[name] = replace(msgspec.convert(stored, Seen), v=_FORMAT_VERSION)
            self._loaded = True

    async def save(self, name: str) -> None:
        await self._records.put(Address(name), msgspec.to_builtins(self.seen[name]))

    async def forget(self, names: list[str]) -> None:
        await asyncio.gather(*(self._records.delete(Address(name)) for name in names if self.seen.pop(name, None)))

    async def note_success(self, name: str, sha256: str, pipeline: str, subscribers: Sequence[str]) -> bool:
        """Says whether the file may now be archived."""
        await self.load()
        seen = self.seen.get(name)
        if seen is None or seen.sha256 != sha256:
            return False
        if pipeline in (awaited := subscribers if seen.awaited is None else seen.awaited):
            seen.awaited = [other for other in awaited if other != pipeline]
            seen.to_archive |= not seen.awaited
            await self.save(name)
        return seen.to_archive
