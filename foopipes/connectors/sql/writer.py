"""Writes items to tables. Those that wait together share a transaction and, where they are alike, a statement."""

import asyncio
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any

from msgspec import Struct

from foopipes.api import Batcher, Provenance, TaskError, source_rows
from foopipes.connectors.sql.catalog import Catalog
from foopipes.connectors.sql.columns import Table
from foopipes.connectors.sql.connection import Connection, Write
from foopipes.connectors.sql.json_values import JsonReading, JsonText
from foopipes.connectors.sql.pool import Pool

_MOST_ITEMS = 2000
_CONFLICT_TRIES = 5
_ORDERED = ("integer", "decimal", "float", "date", "instant")


class TableWrite(Struct, frozen=True):
    """One item's rows. They are all written or none."""

    table: str
    key: Sequence[str]
    rows: Sequence[dict[str, Any]]
    provenance: Provenance = ()
    json_text: JsonText | None = None
    version: str | None = None

    def readings(self) -> Iterator[JsonReading]:
        """One for each row."""
        for number, row in enumerate(self.rows):
            yield JsonReading(source_rows(self.provenance, self.rows, number), row, self.json_text)


class Shape:
    """Where the fields of a row go."""

    def __init__(self, table: Table, fields: Sequence[str], key: Sequence[str], version: str | None) -> None:
        self.table = table
        self.columns = [table.column(field) for field in fields]
        self.key = [table.column(name) for name in key]
        if not fields or len(set(self.columns)) < len(fields):
            raise TaskError(f"a row needs fields, each for a column of its own, and this one has {list(fields)}")
        if missing := [column.name for column in self.key if column not in self.columns]:
            raise TaskError(f"the key's field {missing[0]!r} is missing")
        if key and frozenset(column.name for column in self.key) not in table.unique:
            raise TaskError(f"the table {table.sql_name} has no primary key or unique index on just {', '.join(key)}")
        self.version = table.column(version) if version else None
        if self.version and self.version not in self.columns:
            raise TaskError(f"the version's field {version!r} is missing")
        if self.version and self.version.kind not in _ORDERED:
            raise TaskError(f"the version's column {version!r} must be one of numbers, dates or timestamps")
        self._key_places = [self.columns.index(column) for column in self.key]
        self.json_fields = [field for field, column in zip(fields, self.columns, strict=True) if column.kind == "json"]

    def as_meant(self, row: dict[str, Any], reading: JsonReading) -> dict[str, Any]:
        return row | {field: reading.value(row[field], field) for field in self.json_fields}

    def statements(self, rows: Sequence[dict[str, Any]]) -> list[Write]:
        """A key that comes again starts a new statement, as PostgreSQL demands."""
        given = zip(*map(dict.values, rows), strict=True)
        values = [column.convert_all(each) for column, each in zip(self.columns, given, strict=True)]
        keys = [values[place] for place in self._key_places]
        self._refuse_empty(keys, values)
        converted = list(zip(*values, strict=True))
        starts = [0, *_repeats(list(zip(*(map(repr, each) for each in keys), strict=True))), len(rows)]
        parts = (converted[start:end] for start, end in pairwise(starts))
        return [Write(self.table, self.columns, self.key, part, self.version) for part in parts]

    def _refuse_empty(self, keys: Sequence[Sequence[Any]], values: Sequence[Sequence[Any]]) -> None:
        """Both hold a list for each column."""
        for column, each in zip(self.key, keys, strict=True):
            if None in each:
                raise TaskError(f"the key's field {column.name!r} is empty")
        # Part of a key may be empty text, but rows in which all of it is would replace each other.
        if keys and "" in keys[0] and ("",) * len(keys) in zip(*keys, strict=True):
            raise TaskError(f"the key's field {self.key[0].name!r} is empty")
        if self.version and None in values[self.columns.index(self.version)]:
            raise TaskError(f"the version's field {self.version.name!r} is empty")


def check_rows(table: Table, write: TableWrite) -> None:
    """Refuses the first that does not fit the table, and says which it is."""
    for number, (row, reading) in enumerate(zip(write.rows, write.readings(), strict=True), 1):
        try:
            shape = Shape(table, list(row), write.key, write.version)
            shape.statements([shape.as_meant(row, reading)])
        except TaskError as error:
            raise TaskError(f"row {number} of the list: {error}") if len(write.rows) > 1 else error from None


def _repeats(keys: Sequence[Hashable]) -> Iterator[int]:
    """Where to cut them, so that no part has one twice."""
    seen = set[Hashable]()
    for number, key in enumerate(keys if len(set(keys)) < len(keys) else ()):
        if key in seen:
            seen.clear()
            yield number
        seen.add(key)


_AlikeRows = tuple[Shape, list[dict[str, Any]]]


class Writer:
    def __init__(self, pool: Pool, catalog: Catalog) -> None:
        self._pool = pool
        self._catalog = catalog
        self._batcher: Batcher[TableWrite] = Batcher(self._write_batch, _MOST_ITEMS)

    def write(self, write: TableWrite) -> asyncio.Future[None]:
        return self._batcher.submit(write)

    async def catch_up(self) -> None:
        """Returns once the writes that have started are over. It queues behind them, since any may be withdrawn."""
        if self._batcher.is_writing:
            await self.write(TableWrite("", (), ()))

    async def close(self) -> None:
        await self._batcher.abandon()

    async def _write_batch(self, batch: list[TableWrite]) -> list[Exception | None]:
        return await self._catalog.trusting(partial(self._commit, batch), partial(self._write_halving, batch))

    async def _write_halving(self, batch: list[TableWrite]) -> list[Exception | None]:
        """What fails is tried again in halves, in order, until an item fails alone."""
        try:
            return await self._commit(batch)
        except TaskError as error:
            if len(batch) == 1:
                return [self._located(error, batch[0])]
        middle = len(batch) // 2
        return [*await self._write_halving(batch[:middle]), *await self._write_halving(batch[middle:])]

    def _located(self, error: TaskError, write: TableWrite) -> TaskError:
        try:
            if len(write.rows) > 1 and (table := self._catalog.known(write.table)):
                check_rows(table, write)
        except TaskError as in_row:
            return in_row
        return error

    async def _commit(self, batch: list[TableWrite]) -> list[Exception | None]:
        writes = [write for shape, rows in await self._by_shape(batch) for write in shape.statements(rows)]
        for tries_left in reversed(range(_CONFLICT_TRIES if writes else 0)):
            try:
                await self._pool.use(partial(_transact, writes))
                break
            except TaskError as error:
                if not (error.transient and tries_left):
                    raise
        return [None] * len(batch)

    async def _by_shape(self, batch: list[TableWrite]) -> list[_AlikeRows]:
        """Rows for one table keep their order."""
        groups, latest, shapes = list[_AlikeRows](), dict[str, _AlikeRows](), dict[tuple[Any, ...], Shape]()
        forms = [(write.table, write.key, write.version, tuple(row)) for write in batch for row in write.rows]
        rows = [row for write in batch for row in write.rows]
        readings, end = list[JsonReading](), 0
        for (name, key, version, fields), alike in groupby(forms):
            if not (shape := shapes.get(form := (name, tuple(key), version, fields))):
                if not (table := await self._catalog.table(name)):
                    raise TaskError(f"there is no table {name!r}")
                shape = shapes[form] = Shape(table, fields, key, version)
            if not (group := latest.get(shape.table.sql_name)) or group[0] is not shape:
                group = latest[shape.table.sql_name] = shape, []
                groups.append(group)
            start, end = end, end + len(list(alike))
            if shape.json_fields:
                readings = readings or [reading for write in batch for reading in write.readings()]
            given = rows[start:end]
            group[1].extend(map(shape.as_meant, given, readings[start:end]) if shape.json_fields else given)
        return groups


async def _transact(writes: Sequence[Write], connection: Connection) -> None:
    await connection.begin()
    for write in writes:
        await connection.write(write)
    await connection.execute("commit")
