"""Lists the keys of an index."""

import contextlib
import tempfile
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec import Struct, field

from foopipes.api import dump_json, limits
from foopipes.connectors.elasticsearch.backing import backing_indices
from foopipes.connectors.elasticsearch.connection import Connection, path_of
from foopipes.connectors.elasticsearch.indices import OWN_INDICES
from foopipes.connectors.elasticsearch.refusals import NO_SUCH_INDEX, NotNow, Refused

_PAGE = 2000
_KEEP_ALIVE = "2m"
_SCROLL = "/_search/scroll"


class _Shards(Struct):
    total: int
    successful: int
    failed: int


class _Refreshed(Struct):
    shards: _Shards = field(name="_shards")


class _Hit(Struct):
    id: str = field(name="_id")
    source: dict[str, Any] = field(name="_source", default={})


class _Hits(Struct):
    hits: list[_Hit]


class _Page(Struct):
    shards: _Shards = field(name="_shards")
    timed_out: bool
    hits: _Hits
    scroll_id: str | None = field(name="_scroll_id", default=None)


async def list_keys(connection: Connection, index: str, folder: Path) -> AsyncGenerator[str, None]:
    """A scroll expires under a slow caller, and dies with its server. So it is read to its end first, into a file."""
    with tempfile.SpooledTemporaryFile(limits.MIB, dir=str(folder)) as pages:
        try:
            await connection.retry_forever(lambda: _copy_keys(connection, index, pages))
            may_repeat = len(await connection.retry_forever(lambda: backing_indices(connection, index))) > 1
        except Refused as error:
            if error.kind == NO_SUCH_INDEX:
                return
            raise
        pages.seek(0)
        seen: set[str] = set()
        for page in pages:
            for key in msgspec.json.decode(page):
                if key not in seen:
                    yield key
                if may_repeat:
                    seen.add(key)


async def _copy_keys(connection: Connection, index: str, pages: IO[bytes]) -> None:
    pages.seek(0)
    pages.truncate()
    if (await connection.request("POST", path_of(index, "/_refresh"), None, _Refreshed)).shards.failed:
        raise NotNow(f"some shards of {index!r} cannot be refreshed")
    search = {"size": _PAGE, "sort": ["_doc"], "_source": ["key"] if index in OWN_INDICES else False}
    page = await connection.request("POST", path_of(index, f"/_search?scroll={_KEEP_ALIVE}"), search, _Page)
    try:
        while hits := _complete_hits(page, index):
            pages.write(dump_json([hit.source.get("key", hit.id) for hit in hits]) + b"\n")
            page = await _next_page(connection, page)
    except NotNow:
        await _release(connection, page)
        raise
    await _release(connection, page)


def _complete_hits(page: _Page, index: str) -> list[_Hit]:
    if page.timed_out or page.shards.successful < page.shards.total:
        raise NotNow(f"only {page.shards.successful} of the {page.shards.total} shards of {index!r} answer")
    return page.hits.hits


async def _next_page(connection: Connection, page: _Page) -> _Page:
    try:
        return await connection.request("POST", _SCROLL, {"scroll": _KEEP_ALIVE, "scroll_id": page.scroll_id}, _Page)
    except Refused as error:
        raise NotNow(f"the listing was lost halfway (HTTP {error.status}, {error.kind})") from None


async def _release(connection: Connection, page: _Page) -> None:
    """A server keeps only 500 scrolls open. One that cannot be released expires."""
    with contextlib.suppress(NotNow, Refused):
        await connection.request("DELETE", _SCROLL, {"scroll_id": page.scroll_id}, dict)
