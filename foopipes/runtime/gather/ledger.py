"""One pipeline's documents in `state`, changed all together or not at all, along with the messages that result."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from foopipes.core.backend import Backend
from foopipes.core.broker import Outgoing
from foopipes.core.codec import pack, unpack
from foopipes.core.documents import Address, Change
from foopipes.core.errors import FoopipesError, TaskError
from foopipes.core.ids import new_id, stable_id
from foopipes.core.item import MISSING
from foopipes.core.json import decode_json_as, encode_json
from foopipes.core.limits import MIB
from foopipes.core.message import Message
from foopipes.core.packets import pack_record, unpack_record
from foopipes.core.store import Store
from foopipes.flow import dedupe
from foopipes.runtime.gather.records import FORMAT_VERSION, Head, Write
from foopipes.runtime.router import Router

T = TypeVar("T")

INDEX = "foopipes-gather"

_CACHED_DOCUMENTS = 10_000
_CACHED_BYTES = 8 * MIB


class ConflictError(TaskError):
    """Another replica has changed the groups since they were read."""

    def __init__(self) -> None:
        super().__init__("another replica has changed the open groups")


class Ledger:
    """A caller that changes a document from `get` must `put` it. After any failure, `load` it again."""

    head: Head

    def __init__(self, store: Store, pipeline: str, router: Router, backend: Backend) -> None:
        """`backend` carries the messages."""
        self._store, self._router, self._backend = store, router, backend
        self._scope = stable_id(pipeline)[:16]
        self._revision: str | None = None
        self._cache: dict[str, Any] = {}
        self._sizes: dict[str, int] = {}
        self._changed: dict[str, float | None] = {}
        """The keys of the documents to commit, each with its time to live."""
        self._unstored: set[str] = set()
        self._messages: list[tuple[str, Message]] = []

    async def peek(self) -> Head:
        stored = await self._store.get(Address(self._scope, INDEX))
        head: Head = Head() if stored is MISSING else decode_json_as(stored.encode(), Head)
        if head.v > FORMAT_VERSION:
            raise FoopipesError(f"the open groups have format {head.v}; this Foopipes reads {FORMAT_VERSION}")
        return head

    async def load(self) -> None:
        """Drops what was not committed, and finishes a commit that was cut short."""
        self.head = await self.peek()
        if self._changed or self.head.revision != self._revision:
            self._cache, self._sizes = {}, {}
        self._changed, self._unstored, self._messages, self._revision = {}, set(), [], self.head.revision
        await self._finish()

    async def fetch(self, kind: Any, keys: Iterable[str], *, expiring: bool = False) -> None:
        """Reads them side by side, so that `get` need not wait."""
        if wanted := list({key for key in keys if key not in self._cache}):
            found = await asyncio.gather(*(self._store.get(self._address(key, expiring)) for key in wanted))
            for key, text in zip(wanted, found, strict=True):
                self._cache[key] = None if text is MISSING else decode_json_as(text.encode(), kind)
                self._sizes[key] = 0 if text is MISSING else len(text)

    async def get(self, kind: type[T], key: str, *, expiring: bool = False) -> T | None:
        if key not in self._cache:
            await self.fetch(kind, [key], expiring=expiring)
        return self._cache[key]  # type: ignore[no-any-return]

    async def need(self, kind: type[T], key: str) -> T:
        """For a document that another one names. Reads are no snapshot, so a replica may have removed both since."""
        if (document := await self.get(kind, key)) is not None:
            return document
        if (await self.peek()).revision != self._revision:
            raise ConflictError
        raise FoopipesError(f"the document {self._scope}.{key} of an open group is missing from `state`")

    def put(self, key: str, document: Any, ttl: float | None = None) -> None:
        if key not in self._changed and self._cache.get(key) is None:
            self._unstored.add(key)
        self._cache[key], self._changed[key] = document, ttl

    def delete(self, key: str) -> None:
        self._cache[key] = self._changed[key] = None
        if key in self._unstored:
            del self._changed[key]

    def send(self, pipeline: str, message: Message) -> None:
        self._messages.append((pipeline, message))

    async def commit(self) -> None:
        """Raises `ConflictError`."""
        writes = [self._write(key, ttl) for key, ttl in self._changed.items()]
        outgoing = [Outgoing(pack(message), [pipeline]) for pipeline, message in self._messages]
        backend = self._store.backend
        if backend is not self._backend:
            self.head.unsent = [(each.pipelines[0], pack_record(each.packet).decode("latin-1")) for each in outgoing]
            outgoing = []
        if backend is None:
            self.head.unwritten, writes = writes, []
        await self._replace_head(writes, outgoing)
        await self._finish()
        self._changed, self._unstored, self._messages = {}, set(), []

    def trim_cache(self) -> None:
        """Call it only when no change is waiting to be committed."""
        if len(self._cache) > _CACHED_DOCUMENTS or sum(self._sizes.values()) > _CACHED_BYTES:
            self._cache, self._sizes = {}, {}

    def _address(self, key: str, expiring: bool) -> Address:
        """Expiring documents go in the index of `dedupe`, which is swept on stores that expire nothing themselves."""
        return Address(f"{self._scope}.{key}", dedupe.INDEX if expiring else INDEX)

    def _write(self, key: str, ttl: float | None) -> Write:
        document, address = self._cache[key], self._address(key, ttl is not None)
        text = None if document is None else encode_json(document).decode()
        self._sizes[key] = len(text or "")
        return Write(address.index, address.key, text, ttl)

    async def _replace_head(self, writes: Sequence[Write] = (), outgoing: Sequence[Outgoing] = ()) -> None:
        expected, self._revision, self.head.revision = self._revision, None, new_id()

        def is_unchanged(stored: Any) -> bool:
            if ("" if stored is MISSING else decode_json_as(stored.encode(), Head).revision) != expected:
                raise ConflictError
            return True

        head = Change(Address(self._scope, INDEX), encode_json(self.head).decode(), accepts=is_unchanged)
        if backend := self._store.backend:
            changes = [head, *(Change(Address(w.key, w.index), w.text or MISSING, w.ttl) for w in writes)]
            await backend.commit([(self._store.name, change) for change in changes], sent=outgoing)
        else:
            await self._store.put_if(head.address, head.data, is_unchanged)
        self._revision = self.head.revision

    async def _finish(self) -> None:
        head, store = self.head, self._store
        if not (head.unwritten or head.unsent):
            return
        await asyncio.gather(
            *(
                store.put(Address(write.key, write.index), write.text, ttl=write.ttl)
                if write.text
                else store.delete(Address(write.key, write.index))
                for write in head.unwritten
            )
        )
        unsent = [(to, unpack(unpack_record(None, record.encode("latin-1")).packet)) for to, record in head.unsent]
        await asyncio.gather(*(self._router.send(message, [to], self._backend) for to, message in unsent))
        head.unwritten, head.unsent = [], []
        await self._replace_head()
