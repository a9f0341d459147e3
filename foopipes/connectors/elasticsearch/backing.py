"""The indices behind an alias or a data stream. The server writes to one, and a get by id must ask each by name."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec import Raw, Struct, field

from foopipes.api import MISSING, Missing
from foopipes.connectors.elasticsearch.connection import Connection, path_of
from foopipes.connectors.elasticsearch.refusals import NO_SUCH_INDEX, NotNow, Refused, classify

_DESCRIPTION = "?filter_path=*.aliases,*.data_stream,*.settings.index.creation_date"
_MOST_GETS = 4096


class BackingIndex(NamedTuple):
    name: str
    takes_writes: bool
    in_stream: bool = False
    routing: str | None = None
    """The alias's routing value, which a request that names the index directly must add itself."""


class Document(Struct):
    """The answer to a get."""

    found: bool = False
    source: Raw = field(name="_source", default=Raw())
    error: dict[str, Any] | None = None
    seq_no: int = field(name="_seq_no", default=0)
    primary_term: int = field(name="_primary_term", default=0)

    @property
    def version(self) -> tuple[int, int] | Missing:
        return (self.seq_no, self.primary_term) if self.found else MISSING


class MultiGet(Struct):
    docs: list[Document]


class Copy(Struct):
    """A document as one backing index holds it."""

    id: str
    index: BackingIndex
    document: Document
    refusal: Refused | None
    """Why the index cannot say whether it has the document."""


class _Alias(Struct):
    is_write_index: bool | None = None
    index_routing: str | None = None


class _Index(Struct):
    aliases: dict[str, _Alias] = {}
    data_stream: str | None = None
    settings: dict[str, dict[str, str]] = {}

    @property
    def created(self) -> int:
        return int(self.settings.get("index", {}).get("creation_date", 0))


class _StreamIndex(Struct):
    index_name: str


class _Stream(Struct):
    indices: list[_StreamIndex]


class _Streams(Struct):
    data_streams: list[_Stream]


async def backing_indices(connection: Connection, name: str) -> list[BackingIndex]:
    """The write index first, then from new to old. A plain index is its own, and a missing one has none."""
    try:
        found = await connection.request("GET", path_of(name, _DESCRIPTION), None, dict[str, _Index])
    except Refused as error:
        if error.kind == NO_SUCH_INDEX:
            return []
        raise
    if streams := {index.data_stream for index in found.values() if index.data_stream}:
        return await _of_streams(connection, streams)
    indices = []
    for index in sorted(found, key=lambda index: (found[index].created, index), reverse=True):
        alias = found[index].aliases.get(name, _Alias())
        takes_writes = len(found) == 1 if alias.is_write_index is None else alias.is_write_index
        indices.append(BackingIndex(index, takes_writes, routing=alias.index_routing))
    return sorted(indices, key=lambda index: not index.takes_writes)


async def _of_streams(connection: Connection, names: set[str]) -> list[BackingIndex]:
    """Only the stream knows their order, since an old index is created anew when it is shrunk or restored."""
    path = "/_data_stream/" + ",".join(quote(name, safe="") for name in sorted(names))
    return [
        BackingIndex(index.index_name, takes_writes=age == 0, in_stream=True)
        for stream in (await connection.request("GET", path, None, _Streams)).data_streams
        for age, index in enumerate(reversed(stream.indices))
    ]


async def find_copies(
    connection: Connection, places: Sequence[tuple[str, BackingIndex]], *, with_source: bool = False
) -> list[Copy]:
    """Looks each id up in its index, keeping their order. Unlike a search, a get also sees what was just written."""
    copies = []
    for start in range(0, len(places), _MOST_GETS):
        asked = places[start : start + _MOST_GETS]
        gets = [{**document_ref(id_, index), "_source": with_source} for id_, index in asked]
        answer = await connection.request("POST", "/_mget", {"docs": gets}, MultiGet)
        for (id_, index), document in zip(asked, answer.docs, strict=True):
            verdict = classify(None, document.error, retired=not index.takes_writes) if document.error else None
            if isinstance(verdict, NotNow):
                raise verdict
            if document.found or (verdict and verdict.kind != NO_SUCH_INDEX):
                copies.append(Copy(id_, index, document, verdict))
    return copies


def document_ref(id_: str, index: BackingIndex) -> dict[str, str]:
    """Names a document in a bulk or multi-get request."""
    return {"_id": id_, "_index": index.name, **({"routing": index.routing} if index.routing else {})}
