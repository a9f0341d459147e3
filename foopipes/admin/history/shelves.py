"""Where each pipeline's recent runs lie in the data folder's database: chunks of JSON Lines. It is a stored format."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from foopipes.core import clock
from foopipes.core.documents import Address
from foopipes.core.ids import stable_id
from foopipes.core.service import DataFolder

_NAMESPACE = "history:recent.v1"
_SHELVES = "shelves"
_FILE_SUFFIX = ".v1.jsonl"


def shelf_name(pipeline: str) -> str:
    return stable_id(pipeline)


class Shelves:
    def __init__(self, data: DataFolder) -> None:
        self._documents = data.documents(_NAMESPACE)
        self._old_folder = data.path / "history"

    async def import_files(self) -> None:
        """Moves the runs that 0.1.0 kept in files into the database."""
        for file in sorted(self._old_folder.glob(f"*{_FILE_SUFFIX}"), key=lambda file: file.stat().st_mtime):
            marker, lines = file.with_suffix(".waiting"), await asyncio.to_thread(file.read_bytes)
            await self.write(file.name.removesuffix(_FILE_SUFFIX), 0, lines, any_waiting=marker.exists())
            file.unlink()
            marker.unlink(missing_ok=True)
        with suppress(OSError):
            self._old_folder.rmdir()

    async def listed(self) -> dict[str, dict[str, float]]:
        """By name: when it was `saved`, and whether an invocation is `waiting` in it."""
        names = [name async for name in self._documents.keys(_SHELVES, "")]
        found = await asyncio.gather(*(self._documents.get(Address(name, _SHELVES)) for name in names))
        return {name: about for name, about in zip(names, found, strict=True) if isinstance(about, dict)}

    async def read(self, name: str) -> list[bytes]:
        chunks = sorted([int(key) async for key in self._documents.keys(name, "")])
        return list(await asyncio.gather(*(self._documents.get(Address(str(chunk), name)) for chunk in chunks)))

    async def write(self, name: str, chunk: int, lines: bytes, *, any_waiting: bool, stale: Iterable[int] = ()) -> None:
        about = {"saved": clock.now(), "waiting": any_waiting}
        writes = [
            self._documents.put(Address(str(chunk), name), lines),
            self._documents.put(Address(name, _SHELVES), about),
        ]
        await asyncio.gather(*writes, *(self._documents.delete(Address(str(each), name)) for each in stale))

    async def remove(self, name: str) -> None:
        addresses = [Address(key, name) async for key in self._documents.keys(name, "")]
        await asyncio.gather(*map(self._documents.delete, [*addresses, Address(name, _SHELVES)]))
