"""Gives an index its mappings before it is written to, since the server would otherwise guess them for good."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from foopipes.api import TaskError
from foopipes.connectors.elasticsearch.backing import backing_indices
from foopipes.connectors.elasticsearch.connection import Connection, path_of
from foopipes.connectors.elasticsearch.indices import OWN_INDICES
from foopipes.connectors.elasticsearch.refusals import NO_SUCH_INDEX, Refused

_KEYWORD_TYPES = {"keyword", "constant_keyword", "wildcard"}
_ONLY_STREAMS = "creates data streams only"


class _Mapping(Struct):
    type: str = "object"
    properties: "dict[str, _Mapping]" = {}
    fields: "dict[str, _Mapping]" = {}

    def types(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        """The dotted name and the type of each field inside it, at any depth."""
        for name, inner in (self.properties | self.fields).items():
            yield prefix + name, inner.type
            yield from inner.types(f"{prefix}{name}.")


class _Index(Struct):
    mappings: _Mapping


async def ensure_mappings(connection: Connection, index: str, keywords: Sequence[str]) -> None:
    """Asks the server each time, because an index may be deleted or rolled over while the daemon runs."""
    if index not in OWN_INDICES and not keywords:
        return
    path = path_of(index, "/_mapping")  # All of it, since Serverless cannot be asked for single fields.
    try:
        found = await connection.request("GET", path, None, dict[str, _Index])
    except Refused as error:
        if error.kind != NO_SUCH_INDEX:
            raise
        await _create(connection, index, OWN_INDICES.get(index) or _as_keywords(keywords))
        found = await connection.request("GET", path, None, dict[str, _Index])
    if len(found) > 1:  # Only the write index matters: rolled-over indices keep the mappings that they have.
        written = {backing.name for backing in await backing_indices(connection, index) if backing.takes_writes}
        found = {name: mapped for name, mapped in found.items() if name in written}
    for name, mapped in found.items():
        types = dict(mapped.mappings.types())
        if unmapped := [field for field in keywords if not _is_mapped(name, field, types.get(field))]:
            await connection.request("PUT", path_of(name, "/_mapping"), _as_keywords(unmapped), dict)


async def _create(connection: Connection, index: str, mappings: dict[str, Any]) -> None:
    """Creates the index, or a data stream if the server's template for the name asks for one."""
    try:
        await _put_new(connection, path_of(index), {"mappings": mappings})
    except Refused as error:
        if _ONLY_STREAMS not in str(error):
            raise
        await _put_new(connection, f"/_data_stream{path_of(index)}", None)


async def _put_new(connection: Connection, path: str, body: dict[str, Any] | None) -> None:
    try:
        await connection.request("PUT", path, body, dict)
    except Refused as error:
        if error.kind != "resource_already_exists_exception":  # Another replica was first.
            raise


def _as_keywords(fields: Sequence[str]) -> dict[str, Any]:
    return {"properties": {field: {"type": "keyword"} for field in fields}}


def _is_mapped(index: str, field: str, kind: str | None) -> bool:
    if kind and kind not in _KEYWORD_TYPES:
        raise TaskError(
            f"termMappings asks for {field!r} as keyword, but the index {index!r} already has it as {kind}, "
            "which cannot be changed: reindex, roll over or delete the index, or remove the term mapping"
        )
    return kind is not None
