"""The reads and writes of one index, in the order they started."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from foopipes.api import MISSING, Batcher, Missing, TaskError
from foopipes.connectors.elasticsearch.backing import BackingIndex, Document, MultiGet, backing_indices, find_copies
from foopipes.connectors.elasticsearch.bulk import Write
from foopipes.connectors.elasticsearch.connection import Connection, path_of
from foopipes.connectors.elasticsearch.indices import unpack
from foopipes.connectors.elasticsearch.refusals import NO_SUCH_INDEX, NotNow, Refused, classify
from foopipes.connectors.elasticsearch.rollover import ReplacingWriter

# Few enough that the runs of one bulk can end, and the next gather, while the server works on another.
_MOST_OPERATIONS = 512
# What a get by id fails with in a data stream, and behind an alias of several indices.
_MAYBE_SEVERAL_INDICES = (NO_SUCH_INDEX, "illegal_argument_exception")


class Read(Struct):
    id: str
    result: Any = MISSING
    version: tuple[int, int] | Missing = MISSING
    """The document's version in the write index, for a compare-and-set."""
    index: BackingIndex | None = None
    """The write index of a data stream, which a write must name to replace this version."""


Operation = Write | Read | None
"""None is a barrier: it does nothing, and is done once all that came before it is."""


class Lane:
    """Batches the operations of one index, so that a blocked or slow index holds up no other."""

    def __init__(self, connection: Connection, index: str, keywords: Sequence[str]) -> None:
        self._connection = connection
        self._index = index
        self._writer = ReplacingWriter(connection, index, keywords)
        self.batcher: Batcher[Operation] = Batcher(self._perform, _MOST_OPERATIONS)

    async def _perform(self, batch: list[Operation]) -> list[Any]:
        await self._writer.write([operation for operation in batch if isinstance(operation, Write)])
        if reads := [operation for operation in batch if isinstance(operation, Read)]:
            await self._connection.retry_forever(lambda: self._read(reads))
        return [None if o is None else o.failure if isinstance(o, Write) else o.result for o in batch]

    async def _read(self, reads: list[Read]) -> None:
        # The ids go in the body, where one such as `..` is plain text.
        ids = {"ids": [read.id for read in reads]}
        try:
            answer = await self._connection.request("POST", path_of(self._index, "/_mget"), ids, MultiGet)
            for read, document in zip(reads, answer.docs, strict=True):
                read.result, read.version = self._value_of(document), document.version
        except Refused as error:
            for read in reads:
                read.result = error
        if refused := [r for r in reads if isinstance(r.result, Refused) and r.result.kind in _MAYBE_SEVERAL_INDICES]:
            await self._read_newest(refused)

    async def _read_newest(self, reads: list[Read]) -> None:
        try:
            indices = await backing_indices(self._connection, self._index)
            places = [(read.id, index) for read in reads for index in indices]
            copies = await find_copies(self._connection, places, with_source=True)
        except Refused as error:
            for read in reads:
                read.result = error
            return
        newest = {copy.id: copy for copy in reversed(copies)}
        for read in reads:
            if not (copy := newest.get(read.id)):
                read.result = MISSING
            elif copy.refusal:
                place = f"the index {copy.index.name!r} behind {self._index!r}"
                read.result = TaskError(f"{place} may hold the document, and cannot be read: {copy.refusal}")
            else:
                read.result = self._value_of(copy.document)
                if copy.index.takes_writes:
                    read.version, read.index = copy.document.version, copy.index if copy.index.in_stream else None

    def _value_of(self, document: Document) -> Any:
        if document.error:
            if isinstance(verdict := classify(None, document.error), NotNow):
                raise verdict
            return verdict
        if not document.found:
            return MISSING
        if not document.source:
            return TaskError(f"the index {self._index!r} keeps no _source, so its documents cannot be loaded")
        try:
            return unpack(self._index, bytes(document.source))
        except TaskError as error:
            return error
