"""A remote folder as a store, laid out as the service `file` does it."""

import asyncio
import posixpath
import re
from collections.abc import AsyncIterator, Callable
from typing import Any

from foopipes.core.document_names import is_shortened, key_of, usual_name
from foopipes.core.documents import Address, Documents
from foopipes.core.errors import FormatError, LimitError
from foopipes.core.item import MISSING
from foopipes.core.limits import MAX_BODY_BYTES
from foopipes.core.waiting import all_done
from foopipes.formats import dump_json, parse_json
from foopipes.remote.access import Access
from foopipes.remote.writer import Replace, Writer


class RemoteDocuments(Documents):
    def __init__(self, access: Access, writer: Writer, path_of: Callable[[str], str]) -> None:
        self._access, self._writer, self._path_of = access, writer, path_of

    def put(self, address: Address, data: Any, *, ttl: float | None = None) -> asyncio.Future[None]:
        return self._change(address, data if type(data) is bytes else dump_json(data))

    def delete(self, address: Address) -> asyncio.Future[None]:
        return self._change(address, None)

    async def get(self, address: Address) -> Any:
        await self._writer.caught_up_with(path := self._path_of(usual_name(address)))
        content = await self._access.read_whole(path, MAX_BODY_BYTES)
        try:
            return MISSING if content is None else parse_json(content)
        except (FormatError, LimitError):
            return content

    async def keys(self, index: str, data_type: str) -> AsyncIterator[str]:
        folder = self._path_of(usual_name(Address("", index, data_type)))
        await self._writer.caught_up(lambda path: posixpath.dirname(path) == folder)
        for name, status in (await self._access.entries(folder)).items():
            if re.search("[\udc80-\udcff]", name):  # the name is not UTF-8
                continue
            if status and is_shortened(name) and not name.startswith("."):
                # A key that is too long for a file's name is kept in a hidden file beside the document.
                if long_key := await self._access.read_whole(posixpath.join(folder, f".{name}"), MAX_BODY_BYTES):
                    yield long_key.decode()
            elif status and (key := key_of(name)) is not None:
                yield key

    def _change(self, address: Address, content: bytes | None) -> asyncio.Future[None]:
        folder, name = posixpath.split(path := self._path_of(usual_name(address)))
        written = self._writer.submit(path, Replace(content))
        if not is_shortened(name):
            return written
        whole_key = Replace(None if content is None else address.key.encode())
        return all_done(written, self._writer.submit(posixpath.join(folder, f".{name}"), whole_key))
