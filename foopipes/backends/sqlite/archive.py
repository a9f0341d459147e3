"""Kept runs. Labels are indexed by segment, so that a write touches few pages and expiry needs no second index."""

import sqlite3
from collections.abc import Collection, Sequence
from functools import partial

from foopipes.api import Block, RunArchive, dump_json, limits
from foopipes.backends.sqlite.database import Lane
from foopipes.backends.sqlite.transaction import Effect

_SEGMENT_BYTES = 2 * limits.MIB
_DELETED_AT_ONCE = 2000
_END = "SELECT start + size FROM kept_runs ORDER BY start DESC LIMIT 1"
_LABEL = "INSERT OR IGNORE INTO kept_labels SELECT ?, value, ? FROM json_each(?)"
_FIND = f"""
    WITH RECURSIVE segments (number) AS (
        SELECT min(start) / {_SEGMENT_BYTES} FROM kept_runs
        UNION ALL SELECT number + 1 FROM segments WHERE number < (SELECT max(start) / {_SEGMENT_BYTES} FROM kept_runs))
    SELECT content FROM kept_runs WHERE start IN (
        SELECT block FROM segments CROSS JOIN json_each(?) CROSS JOIN kept_labels ON segment = number AND label = value)
    ORDER BY start DESC LIMIT ?"""
_OLDEST = f"SELECT start, time FROM kept_runs ORDER BY start LIMIT {_DELETED_AT_ONCE}"


class SqliteArchive(RunArchive):
    """A block's `start` is how many bytes were kept before it, ever."""

    def __init__(self, adding: Lane, freeing: Lane) -> None:
        self._adding, self._freeing = adding, freeing

    async def add(self, blocks: Sequence[Block]) -> None:
        labelled = [(block, dump_json(sorted(block.labels)).decode()) for block in blocks]

        def add(connection: sqlite3.Connection) -> None:
            (start,) = connection.execute(_END).fetchone() or (0,)
            for block, labels in labelled:
                connection.execute(
                    "INSERT INTO kept_runs VALUES (?, ?, ?, ?)", (start, block.size, block.time, block.content)
                )
                connection.execute(_LABEL, (start // _SEGMENT_BYTES, start, labels))
                start += block.size

        await self._adding.run(add, Effect.ADDS)

    async def find(self, labels: Collection[int], most: int) -> list[bytes]:
        return [content for (content,) in await self._freeing.select(_FIND, dump_json(list(labels)).decode(), most)]

    async def trim(self, before: float, size: int) -> None:
        while await self._freeing.run(partial(_trim_some, before, size), Effect.TIDIES):
            pass


def _trim_some(before: float, size: int, connection: sqlite3.Connection) -> bool:
    """One segment at most, so that the queue is not kept waiting."""
    if not (oldest := connection.execute(_OLDEST).fetchall()):
        return False
    segment, (end,) = oldest[0][0] // _SEGMENT_BYTES, connection.execute(_END).fetchone()
    due = [
        start for start, time in oldest if start // _SEGMENT_BYTES == segment and (time < before or end - start > size)
    ]
    if due:
        connection.execute("DELETE FROM kept_runs WHERE start <= ?", (due[-1],))
        (first,) = connection.execute("SELECT min(start) FROM kept_runs").fetchone()
        if first is None or first // _SEGMENT_BYTES > segment:
            connection.execute("DELETE FROM kept_labels WHERE segment <= ?", (segment,))
    return bool(due)
