"""Gives an index its mappings before it is written to, since the server would otherwise guess them for good."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from foopipes.api import TaskError
from foopipes.connectors.elasticsearch.connection import Connection, path_of
from foopipes.connectors.elasticsearch.indices import OWN_INDICES
from foopipes.connectors.elasticsearch.refusals import NO_SUCH_INDEX, Refused

_KEYWORD_TYPES = {"keyword", "constant_keyword", "wildcard"}


class _Field(Struct):
    mapping: dict[str, dict[str, Any]]


class _Index(Struct):
    mappings: dict[str, _Field]


async def ensure_mappings(connection: Connection, index: str, keywords: Sequence[str]) -> None:
    """Asks the server each time, because an index may be deleted while the daemon runs."""
    if index not in OWN_INDICES and not keywords:
        return
    # An index of our own only has to exist, which asking for any field tells.
    fields = ",".join(quote(name, safe="") for name in keywords) or "v"
    path = path_of(index, f"/_mapping/field/{fields}")
    try:
        found = await connection.request("GET", path, None, dict[str, _Index])
    except Refused as error:
        if error.kind != NO_SUCH_INDEX:
            raise
        if await _create(connection, index, OWN_INDICES.get(index) or _as_keywords(keywords)):
            return
        found = await connection.request("GET", path, None, dict[str, _Index])
    for name, mapped in found.items():  # several, behind an alias
        if unmapped := [field for field in keywords if not _is_mapped(name, field, mapped)]:
            await connection.request("PUT", path_of(name, "/_mapping"), _as_keywords(unmapped), dict)


async def _create(connection: Connection, index: str, mappings: dict[str, Any]) -> bool:
    """False if another replica was first."""
    try:
        await connection.request("PUT", path_of(index), {"mappings": mappings}, dict)
    except Refused as error:
        if error.kind != "resource_already_exists_exception":
            raise
        return False
    return True


def _as_keywords(fields: Sequence[str]) -> dict[str, Any]:
    return {"properties": {field: {"type": "keyword"} for field in fields}}


def _is_mapped(index: str, field: str, mapped: _Index) -> bool:
    if field not in mapped.mappings:
        return False
    for mapping in mapped.mappings[field].mapping.values():
        if (kind := mapping.get("type")) not in _KEYWORD_TYPES:
            raise TaskError(
                f"termMappings asks for {field!r} as keyword, but the index {index!r} already has it as {kind}, "
                "which cannot be changed: reindex or delete the index, or remove the term mapping"
            )
    return True
