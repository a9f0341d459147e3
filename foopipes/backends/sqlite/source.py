"""Taking messages writes nothing: a cursor in memory says how far a pipeline has read."""

import asyncio
import binascii
import json
import logging
import sqlite3
from collections import deque
from collections.abc import Callable
from functools import partial

from foopipes.api import Delivery, Source, limits, unpack_record
from foopipes.backends.sqlite.database import Lane
from foopipes.backends.sqlite.transaction import Effect, Statement

log = logging.getLogger(__name__)

FORGET = Statement(
    "messages",
    Effect.TIDIES,
    "DELETE FROM messages WHERE position IN (SELECT value FROM (VALUES {rows}), json_each(column1))",
)
"""Each row is a position, or a JSON list of them."""

# A page grows with what its pipeline takes at once, so that hundreds of pipelines do not each hold a large one.
_FEWEST_ROWS, _MOST_ROWS = 256, 1024
_PAGE_BYTES = 4 * limits.MIB

# A page comes back as one row, for the reason given in transaction.py. Large records are fetched one by one.
_LARGE = _PAGE_BYTES // _MOST_ROWS
_PAGE = f"""
    SELECT group_concat(position), group_concat(size), CAST(group_concat(digits, '') AS BLOB) FROM (
        SELECT position, length(record) AS size, CASE WHEN length(record) < {_LARGE} THEN hex(record) END AS digits
        FROM messages WHERE pipeline = ? AND position > ? ORDER BY position LIMIT ?)"""

Page = list[tuple[int, bytes]]


def _read_page(pipeline: str, after: int, rows: int, connection: sqlite3.Connection) -> tuple[Page, bool]:
    """The next records, and whether there may be more."""
    positions, sizes, digits = connection.execute(_PAGE, (pipeline, after, rows)).fetchone()
    small = binascii.unhexlify(digits or "")
    page: Page = []
    at = total = 0
    for position, size in zip(json.loads(f"[{positions or ''}]"), json.loads(f"[{sizes or ''}]"), strict=True):
        if size < _LARGE:
            record = small[at : (at := at + size)]
        else:
            [record] = connection.execute("SELECT record FROM messages WHERE position = ?", (position,)).fetchone()
        page.append((position, record))
        if (total := total + size) >= _PAGE_BYTES:
            return page, True
    return page, len(page) == rows


class Acknowledgements:
    """Those of one turn of the loop share a statement."""

    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._positions: list[int] = []

    def add(self, position: int) -> None:
        if not self._positions:
            asyncio.get_running_loop().call_soon(self.write)
        self._positions.append(position)

    def write(self) -> None:
        if self._positions:
            self._lane.write(FORGET, [(json.dumps(self._positions),)]).add_done_callback(_note_failure)
            self._positions = []

    async def flush(self) -> None:
        self.write()
        await self._lane.catch_up()


def _note_failure(forgetting: asyncio.Future[None]) -> None:
    if not forgetting.cancelled() and (error := forgetting.exception()):
        log.warning("finished messages will be delivered again: %s", error)


class SqliteSource(Source):
    def __init__(
        self, lane: Lane, pipeline: str, acks: Acknowledgements, on_close: Callable[["SqliteSource"], None]
    ) -> None:
        self._lane = lane
        self._pipeline = pipeline
        self._acks = acks
        self._on_close = on_close
        self._cursor = 0
        self._rows = _FEWEST_ROWS
        self._ahead: deque[tuple[int, bytes]] = deque()
        self._ahead_bytes = 0
        self._may_have_more = True
        self._reading: asyncio.Future[tuple[Page, bool]] | None = None
        self._failure: BaseException | None = None
        self._changed = asyncio.Event()

    def wake(self) -> None:
        """Messages for this pipeline have been committed."""
        self._may_have_more = True
        self._changed.set()

    async def read(self, most: int) -> list[Delivery]:
        self._rows = max(self._rows, min(2 * most, _MOST_ROWS))
        while not self._ahead:
            if failure := self._failure:
                self._failure = None
                raise failure
            self._read_ahead()
            self._changed.clear()
            await self._changed.wait()
        taken: list[Delivery] = []
        size = 0
        while self._ahead and len(taken) < most and size < _PAGE_BYTES:
            position, record = self._ahead.popleft()
            size += len(record)
            taken.append(unpack_record(position, record))
        self._ahead_bytes -= size
        # After a large message the next may be as large, and is better left on disk until it is asked for.
        if len(self._ahead) < self._rows and self._ahead_bytes + size < _PAGE_BYTES:
            self._read_ahead()
        return taken

    def ack(self, tag: int) -> None:
        self._acks.add(tag)

    async def flush(self) -> None:
        await self._acks.flush()

    async def close(self) -> None:
        if self._reading:
            self._reading.cancel()
        self._ahead.clear()
        self._may_have_more = False
        self._on_close(self)
        await self.flush()

    def _read_ahead(self) -> None:
        if self._may_have_more and not self._reading:
            self._may_have_more = False
            self._reading = self._lane.run(partial(_read_page, self._pipeline, self._cursor, self._rows))
            self._reading.add_done_callback(self._keep)

    def _keep(self, reading: asyncio.Future[tuple[Page, bool]]) -> None:
        if reading.cancelled():
            return
        self._reading = None
        self._failure = reading.exception()
        page, more = ([], True) if self._failure else reading.result()
        self._may_have_more |= more
        if page:
            self._cursor = page[-1][0]
            self._ahead.extend(page)
            self._ahead_bytes += sum(len(record) for _, record in page)
        self._changed.set()
