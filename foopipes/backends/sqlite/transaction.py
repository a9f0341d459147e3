"""What runs on the database's thread.

The sqlite3 module gives up the GIL around every row, and a busy event loop can take milliseconds to give it back. So
the hot paths handle many rows with one statement.
"""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from enum import IntEnum
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from msgspec import Struct

from foopipes.api import limits

PAGE_ROWS = 512
PAGE_BYTES = 2 * limits.MIB
SPARE_PAGES = 1024
"""Free pages (of 4 KiB) that the file keeps for new rows. The rest go back to the disk."""

_ROWS_PER_STATEMENT = 128

Row = tuple[Any, ...]


class Effect(IntEnum):
    """What an operation does to the file. A batch is treated as its greatest."""

    READS = 0
    TIDIES = 1
    """Safe to lose in a power cut, so it needs no fsync."""
    FREES = 2
    ADDS = 3


class Statement(Struct, frozen=True):
    """SQL for any number of rows, which stand in place of `{rows}`."""

    table: str
    effect: Effect
    sql: str


Part = tuple[Statement, Sequence[Row]] | Callable[[sqlite3.Connection], Any]


class Operation(Struct):
    """All of its parts are in one transaction. Its result is that of its last function."""

    parts: Sequence[Part]
    effect: Effect
    size: int = 0
    committed: Callable[[], None] | None = None
    """Called in the event loop, even if the caller has stopped waiting."""


class Writer:
    """The one connection."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._syncing = True
        self.has_surplus = False

    def run(self, batch: list[Operation], effect: Effect) -> list[Any]:
        """Does all of the batch or none of it, and gives each operation's result."""
        if effect is Effect.READS:
            return self._apply(batch)
        self._set_syncing(effect > Effect.TIDIES)
        try:
            with self._connection:
                self._connection.execute("BEGIN")
                results = self._apply(batch)
                self._look_for_surplus()
        except sqlite3.OperationalError:
            # If the log cannot grow, this lets the next attempt write over it from its start.
            with suppress(sqlite3.Error):
                self._checkpoint()
            raise
        return results

    def shrink(self) -> None:
        """Gives some free pages back: few enough that other work is not kept waiting."""
        self._set_syncing(False)
        self._connection.executescript(f"PRAGMA incremental_vacuum({SPARE_PAGES // 2})")
        self._look_for_surplus()
        if not self.has_surplus:
            self._checkpoint()

    def copy_to(self, file: Path, between_steps: Callable[[], None]) -> None:
        """What this connection writes between two steps goes into the copy too."""
        with closing(sqlite3.connect(file)) as copy:
            copy.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF")
            self._connection.backup(copy, pages=SPARE_PAGES, progress=lambda *_: between_steps())

    def close(self) -> None:
        self._connection.close()

    def _checkpoint(self) -> None:
        self._connection.executescript("PRAGMA wal_checkpoint")

    def _look_for_surplus(self) -> None:
        self.has_surplus = self._connection.execute("PRAGMA freelist_count").fetchone()[0] > SPARE_PAGES

    def _set_syncing(self, syncing: bool) -> None:
        if syncing != self._syncing:
            self._connection.execute(f"PRAGMA synchronous = {'FULL' if syncing else 'NORMAL'}")
            self._syncing = syncing

    def _apply(self, batch: list[Operation]) -> list[Any]:
        results: list[Any] = []
        # Order matters only within a table, so neighbours there can share a statement.
        gathered: dict[str, list[tuple[Statement, Sequence[Row]]]] = {}
        for operation in batch:
            result = None
            for part in operation.parts:
                if isinstance(part, tuple):
                    gathered.setdefault(part[0].table, []).append(part)
                else:
                    self._write_gathered(gathered)
                    result = part(self._connection)
            results.append(result)
        self._write_gathered(gathered)
        return results

    def _write_gathered(self, gathered: dict[str, list[tuple[Statement, Sequence[Row]]]]) -> None:
        while gathered:
            for statement, alike in groupby(gathered.popitem()[1], key=lambda write: write[0]):
                self._write_rows(statement, [row for _, rows in alike for row in rows])

    def _write_rows(self, statement: Statement, rows: list[Row]) -> None:
        done = 0
        while left := len(rows) - done:
            # Powers of two make few distinct statements, so they all stay prepared.
            count = min(_ROWS_PER_STATEMENT, 1 << left.bit_length() - 1)
            places = ",".join([f"({','.join('?' * len(rows[0]))})"] * count)
            values = list(chain.from_iterable(rows[done : done + count]))
            self._connection.execute(statement.sql.format(rows=places), values)
            done += count


def one_page(sized: Iterable[tuple[int, int]]) -> str:
    """Of (position, size) pairs, the first positions that fill a page, written as a list for SQL's `IN`."""
    positions, total = [], 0
    for position, size in sized:
        positions.append(str(position))
        total += size
        if total >= PAGE_BYTES or len(positions) == PAGE_ROWS:
            break
    return ",".join(positions)
