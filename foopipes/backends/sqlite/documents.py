"""Documents, in one table for all stores."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from typing import Any

from foopipes.api import MISSING, Address, Change, Documents, Item, TaskError, clock, decode_json, pack_body
from foopipes.backends.sqlite.database import Lane
from foopipes.backends.sqlite.sweeper import Purger
from foopipes.backends.sqlite.transaction import PAGE_ROWS, Effect, Part, Statement

_PUT = Statement(
    "documents",
    Effect.ADDS,
    """INSERT INTO documents (namespace, index_name, data_type, key, expires, is_binary, body) VALUES {rows}
       ON CONFLICT (namespace, index_name, data_type, key)
       DO UPDATE SET expires = excluded.expires, is_binary = excluded.is_binary, body = excluded.body""",
)
_DELETE = Statement(
    "documents",
    Effect.FREES,
    """DELETE FROM documents WHERE position IN (
           SELECT position FROM (VALUES {rows}) CROSS JOIN documents
           ON namespace = column1 AND index_name = column2 AND data_type = column3 AND key = column4)""",
)
_ALIVE = "namespace = ? AND index_name = ? AND data_type = ? AND (expires IS NULL OR expires > ?)"
_GET = f"SELECT is_binary, body FROM documents WHERE {_ALIVE} AND key = ?"
_KEYS = f"SELECT key FROM documents WHERE {_ALIVE} AND key >= ? AND +position <= ? ORDER BY key LIMIT {PAGE_ROWS}"
_ENTRIES = """
    SELECT position, key, index_name, data_type, expires, is_binary, body FROM documents
    WHERE +namespace = ? AND position > ? AND (expires IS NULL OR expires > ?) ORDER BY position LIMIT 64"""


def _blob(text: str) -> bytes:
    """SQLite's text is not safe with NUL or half a surrogate pair."""
    return text.encode(errors="surrogatepass")


def _document(address: Address, found: list[Any]) -> Any:
    if not found:
        return MISSING
    [(binary, body)] = found
    try:
        return body if binary else decode_json(body)
    except (ValueError, RecursionError) as error:
        raise TaskError(f"the stored document {address.key!r} cannot be read: {error}") from None


class SqliteDocuments(Documents):
    def __init__(self, lane: Lane, purger: Purger, namespace: str) -> None:
        self._lane = lane
        self._purger = purger
        self._namespace = _blob(namespace)

    def put(self, address: Address, data: Any, *, ttl: float | None = None) -> asyncio.Future[None]:
        part, size = self.part_for(Change(address, data, ttl))
        return self._lane.add([part], size, self._purger.expecting(ttl))

    def part_for(self, change: Change) -> tuple[Part, int]:
        """What a transaction does for the change, and the size of that."""
        address, accepts, now = change.address, change.accepts, clock.now()
        if change.data is MISSING:
            return (_DELETE, [self._row_key(address)]), 0
        try:
            body, binary = pack_body(Item(change.data))
        except (TypeError, ValueError, RecursionError) as error:
            raise TaskError(f"the document {address.key!r} cannot be written as JSON: {error}") from None
        shelf, key = self._shelf(address.index, address.data_type), _blob(address.key)
        row = (*shelf, key, None if change.ttl is None else now + change.ttl, int(binary), body)
        if accepts is None:
            return (_PUT, [row]), len(body)

        def compare_and_set(connection: sqlite3.Connection) -> None:
            if accepts(_document(address, connection.execute(_GET, (*shelf, now, key)).fetchall())):
                connection.execute(_PUT.sql.format(rows="(?, ?, ?, ?, ?, ?, ?)"), row)

        return compare_and_set, len(body)

    def delete(self, address: Address) -> asyncio.Future[None]:
        return self._lane.write(_DELETE, [self._row_key(address)])

    async def get(self, address: Address) -> Any:
        shelf = self._shelf(address.index, address.data_type)
        return _document(address, await self._lane.select(_GET, *shelf, clock.now(), _blob(address.key)))

    async def keys(self, index: str, data_type: str) -> AsyncIterator[str]:
        # Leaving out newer documents lets a caller that stores one for each key come to an end.
        [(newest,)] = await self._lane.select("SELECT max(position) FROM documents")
        start = b""
        while page := await self._lane.select(_KEYS, *self._shelf(index, data_type), clock.now(), start, newest):
            for (key,) in page:
                yield key.decode(errors="surrogatepass")
            start = page[-1][0] + b"\0"

    async def entries(self) -> AsyncIterator[Change]:
        after = 0
        while page := await self._lane.select(_ENTRIES, self._namespace, after, now := clock.now()):
            for _, key, index, data_type, expires, *stored in page:
                address = Address(*(part.decode(errors="surrogatepass") for part in (key, index, data_type)))
                yield Change(address, _document(address, [stored]), expires and expires - now)
            after = page[-1][0]

    def _row_key(self, address: Address) -> tuple[bytes, ...]:
        return *self._shelf(address.index, address.data_type), _blob(address.key)

    def _shelf(self, index: str, data_type: str) -> tuple[bytes, bytes, bytes]:
        return self._namespace, _blob(index), _blob(data_type)
