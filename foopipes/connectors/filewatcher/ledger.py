"""What is remembered of each file that has been sent, across restarts.

Only the replica that watches writes a file's entry. A run may end on any other, so it leaves a note of its success.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from msgspec.structs import replace

from foopipes.api import MISSING, Address, Documents, FoopipesError, stable_id
from foopipes.connectors.filewatcher.watched import Stamp

INDEXES = _FILES, _SUCCESSES = "foopipes-watched", "foopipes-watched-successes"

_FORMAT_VERSION = 2
_READ_AT_ONCE = 256


class Seen(msgspec.Struct):
    stamp: Stamp
    sha256: str
    to_archive: bool = False
    awaited: Sequence[str] | None = None
    """The pipelines that must still succeed before it is archived. Version 1 did not say."""
    v: int = _FORMAT_VERSION


class Ledger:
    def __init__(self, records: Callable[[], Documents], watcher: str, *, owner: str | None = None) -> None:
        """`owner` tells its keys from other watchers', in documents that it does not have to itself."""
        self.seen: dict[str, Seen] = {}
        self.owner = owner
        self._records = records
        self._watcher = watcher
        self._index, self._prefix = ("", "") if owner is None else (_FILES, f"{owner}/")
        self._lock = asyncio.Lock()
        self._users = 0

    @asynccontextmanager
    async def loaded(self) -> AsyncIterator[None]:
        """Reads it anew unless it is in use, since another replica may have watched meanwhile."""
        async with self._lock:
            if not self._users:
                self.seen.clear()
                self.seen.update({name: _seen(stored) async for name, stored in self._read(self._index)})
            self._users += 1
        try:
            yield
        finally:
            self._users -= 1

    async def save(self, name: str) -> None:
        await self._records().put(self._address(name), msgspec.to_builtins(self.seen[name]))

    async def forget(self, names: list[str]) -> None:
        known = [name for name in names if self.seen.pop(name, None)]
        await asyncio.gather(*(self._records().delete(self._address(name)) for name in known))

    async def note_success(self, name: str, sha256: str, pipeline: str) -> None:
        note = {"v": _FORMAT_VERSION, "name": name, "sha256": sha256, "pipeline": pipeline}
        await self._records().put(Address(self._prefix + stable_id(name, sha256, pipeline), _SUCCESSES), note)

    async def apply_successes(self, subscribers: Sequence[str]) -> None:
        notes = {key: note async for key, note in self._read(_SUCCESSES)}
        for note in notes.values():
            if (seen := self.seen.get(note["name"])) and seen.sha256 == note["sha256"] and not seen.to_archive:
                awaited = subscribers if seen.awaited is None else seen.awaited
                if note["pipeline"] in awaited:
                    seen.awaited = [other for other in awaited if other != note["pipeline"]]
                    seen.to_archive = not seen.awaited
                    await self.save(note["name"])
        await asyncio.gather(*(self._records().delete(Address(self._prefix + key, _SUCCESSES)) for key in notes))

    def _address(self, name: str) -> Address:
        return Address(self._prefix + name, self._index)

    async def _read(self, index: str) -> AsyncIterator[tuple[str, dict[str, Any]]]:
        records = self._records()
        keys = [key async for key in records.keys(index, "") if key.startswith(self._prefix)]
        for start in range(0, len(keys), _READ_AT_ONCE):
            page = keys[start : start + _READ_AT_ONCE]
            found = await asyncio.gather(*(records.get(Address(key, index)) for key in page))
            for key, stored in zip(page, found, strict=True):
                if stored is MISSING:
                    continue
                if stored["v"] > _FORMAT_VERSION:
                    raise FoopipesError(f"what the filewatcher {self._watcher!r} knows was saved by a newer Foopipes")
                yield key.removeprefix(self._prefix), stored


def _seen(stored: dict[str, Any]) -> Seen:
    return replace(msgspec.convert(stored, Seen), v=_FORMAT_VERSION)
