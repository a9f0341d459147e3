"""A folder as a store."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

from foopipes.api import MISSING, Address, Documents, FormatError, LimitError, dump_json, limits, parse_json, usual_name
from foopipes.connectors.file.shelf import Shelf
from foopipes.connectors.file.writer import Barrier, Change, Writer, explain

_CHUNK = 256 * 1024


class FolderDocuments(Documents):
    def __init__(
        self,
        root: Path,
        create_folders: bool,
        writer: Writer,
        check_key: Callable[[Address], Callable[[], None] | None],
        check_reading: Callable[[str], object],
    ) -> None:
        """`check_key` raises if a document may not be changed, or gives the part of that check which blocks."""
        self._root, self._writer = root, writer
        self._shelf = Shelf(root, create_folders)
        self._check_key, self._check_reading = check_key, check_reading

    def put(self, address: Address, data: Any, *, ttl: float | None = None) -> asyncio.Future[None]:
        put = partial(self._shelf.put, address, data if type(data) is bytes else dump_json(data))
        change = Change((self._root, address), f"store a document in {self._root}", put)
        return self._writer.submit(change, self._check_key(address))

    def delete(self, address: Address) -> asyncio.Future[None]:
        delete = partial(self._shelf.delete, address)
        change = Change((self._root, address), f"delete a document in {self._root}", delete)
        return self._writer.submit(change, self._check_key(address))

    async def get(self, address: Address) -> Any:
        self._check_reading(usual_name(address))
        await self._writer.caught_up()
        try:
            content = await asyncio.to_thread(self._shelf.get, address)
        except OSError as error:
            raise explain(error, f"load a document from {self._root}") from None
        try:
            return MISSING if content is None else parse_json(content)
        except (FormatError, LimitError):
            return content

    async def keys(self, index: str, data_type: str) -> AsyncIterator[str]:
        # A folder that changes while it is listed can give a name twice, so the list is made between two writes.
        with SpooledTemporaryFile(limits.MIB) as listing:

            def write_listing() -> None:
                listing.seek(0)
                listing.truncate()
                for key in self._shelf.keys(index, data_type):
                    listing.write(dump_json(key) + b"\n")
                listing.seek(0)

            await self._writer.submit(Barrier(listing, f"list the documents in {self._root}", write_listing))
            while lines := await asyncio.to_thread(listing.readlines, _CHUNK):
                for line in lines:
                    yield parse_json(line)
