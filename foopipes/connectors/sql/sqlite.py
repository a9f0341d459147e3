"""A SQLite file. Its one connection lives on a thread."""

import asyncio
import re
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from foopipes.api import ArgumentError, FoopipesError, OutageError, Statement, TaskError, parse_filter, to_decimal
from foopipes.connectors.sql.columns import Column, Kind, Table, instant_in_utc
from foopipes.connectors.sql.connection import (
    Connection,
    Database,
    Parameter,
    ReadOnlyError,
    Transaction,
    parts_of,
    plain,
    quoted,
)
from foopipes.connectors.sql.results import Rows, json_or_text, to_json_value

T = TypeVar("T")

_BUSY_SECONDS = 5
# The first that is found in a declared type decides, as it does for SQLite's own affinity.
_KINDS: dict[str, Kind] = {
    "bool": "boolean",
    "json": "json",
    "datetime|timestamp": "instant",
    "date": "date",
    "int": "integer",
    "char|clob|text": "text",
    "blob": "bytes",
    "real|floa|doub": "float",
    "numeric|decimal": "decimal",
}
_OUTAGES = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN}
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")
_ORDERING = re.compile(r"(?:[<>]=?|\bbetween|^\s*and)\s*$", re.IGNORECASE)
_OUTSIDE_TRANSACTIONS = re.compile(r"\s*(?:vacuum|pragma|attach|detach)\b", re.IGNORECASE)
_ONLY_READS = re.compile(r"\s*select\b", re.IGNORECASE)
_to_instant = parse_filter("date").apply


class _Declared:
    """A value that was read by its column's declared type."""

    def __init__(self, read: Callable[[str], Any], stored: bytes) -> None:
        self.value = text = stored.decode(errors="replace")
        with suppress(ValueError, KeyError):  # any column may hold anything
            self.value = read(text)


class _DeclaredJson(NamedTuple):
    stored: bytes


# A declared type can be seen only through these, which apply to every connection that asks for `detect_types`.
for _names, _read in (
    ("bool boolean", {"0": False, "1": True}.__getitem__),
    ("datetime timestamp timestamptz", _to_instant),
    ("date", str),
):
    for _name in _names.split():
        sqlite3.register_converter(_name, partial(_Declared, _read))
for _name in ("json", "jsonb"):
    sqlite3.register_converter(_name, _DeclaredJson)


class Sqlite(Database):
    dialect = "sqlite"
    most_connections = 1  # before SQLite 3.51.3, two that write at once can damage the file

    def __init__(self, url: str, folder: Path, ca_certs: str | None) -> None:
        if not (found := re.fullmatch(r"sqlite:///([^?#]+)", url)) or found[1] == ":memory:" or ca_certs:
            raise ArgumentError(
                "the url must be like sqlite:///shop.db, or sqlite:////data/shop.db from the root", "url"
            )
        self._file = (folder / unquote(found[1])).absolute()
        self.title = f"the SQLite file {self._file}"

    async def connect(self, *, may_create: bool) -> Connection:
        if not may_create and not self._file.exists():
            raise TaskError(f"{self.title} does not exist; only a `create` statement makes it")
        connection = _Sqlite()
        try:
            await connection.open(self._file)
        except BaseException as error:
            connection.close()
            if isinstance(error, sqlite3.Error):
                raise OutageError(str(error)) from None
            raise
        return connection


class _Sqlite(Connection):
    _connection: sqlite3.Connection

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "sql")

    async def _on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(work))

    async def open(self, file: Path) -> None:
        def connect() -> None:
            self._connection = sqlite3.connect(file, _BUSY_SECONDS, sqlite3.PARSE_DECLTYPES, None)
            self._connection.create_collation("as_time", _compare_times)
            self._connection.execute("pragma foreign_keys = on")

        await self._on_thread(connect)

    async def begin(self) -> None:
        await self.execute("begin immediate")

    async def execute(self, sql: str, values: Sequence[Any] = ()) -> int:
        given = [_storable(value) for value in values]
        return await self._on_thread(lambda: self._connection.execute(sql, given).rowcount)

    async def run(self, transaction: Transaction, rows: Rows) -> None:
        """Each call to the thread costs, so the first statement also begins and the last also commits."""
        opening = _opening(transaction)
        for number, statement in enumerate(transaction.statements, 1):
            is_last = number == len(transaction.statements)
            await self._on_thread(partial(self._run, opening, await transaction.fitted(statement), rows, is_last))
            opening = []

    def _run(self, opening: Sequence[str], statement: Statement, rows: Rows, commits: bool) -> None:
        for sql in opening:
            self._connection.execute(sql)
        cursor = self._connection.execute(*_filled(statement))
        if cursor.description:
            names = [column[0] for column in cursor.description]
            rows.start(names, [partial(_read_value, rows, name) for name in names])
            while batch := cursor.fetchmany(rows.wanted):
                rows.add(batch)
        if commits:
            self._connection.commit()

    async def describe(self, table: str) -> Table | None:
        return await self._on_thread(partial(self._describe, table.strip('"')))

    def _describe(self, name: str) -> Table | None:
        def pragma(columns: str, which: str, argument: str, condition: str = "true") -> list[Any]:
            sql = f"select {columns} from pragma_{which}(?) where {condition}"
            return self._connection.execute(sql, [argument]).fetchall()

        if not (found := pragma('name, lower(type), "notnull" and dflt_value is null, pk', "table_info", name)):
            return None
        primary = frozenset(column for column, _, _, is_key in found if is_key)
        indexes = pragma("name", "index_list", name, '"unique" and not partial')
        unique = [frozenset(column for (column,) in pragma("name", "index_info", index)) for (index,) in indexes]
        numbered = {column for column, type_, _, _ in found if primary == {column} and type_ == "integer"}
        columns = [_column(each, type_, required and each not in numbered) for each, type_, required, _ in found]
        return Table(quoted(name), columns, [primary, *unique])

    def _placeholder(self, number: int, column: Column) -> str:
        return "?"

    def _collation(self, column: Column) -> str:
        return " collate as_time" if column.kind == "instant" else ""

    def failure(self, error: Exception) -> FoopipesError | None:
        if not isinstance(error, sqlite3.Error | OverflowError):
            return None
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_READONLY:
            return ReadOnlyError(str(error))
        return OutageError(str(error)) if code in _OUTAGES else TaskError(str(error))

    def close(self) -> None:
        with suppress(AttributeError, sqlite3.Error):
            self._connection.interrupt()
        self._thread.submit(lambda: self._connection.close())
        self._thread.shutdown(wait=False)


def _opening(transaction: Transaction) -> list[str]:
    codes = [statement.skeleton for statement in transaction.statements]
    if len(codes) == 1 and _OUTSIDE_TRANSACTIONS.match(codes[0]):
        if transaction.read_only:
            raise ReadOnlyError("it cannot be tried in a transaction")
        return []
    if transaction.read_only:
        return ["pragma query_only = on", "begin"]
    return ["begin" if all(map(_ONLY_READS.match, codes)) else "begin immediate"]


class _Untyped(Column, frozen=True):
    def convert(self, value: Any) -> Any:
        return plain(value)


def _column(name: str, declared: str, is_required: bool) -> Column:
    kind = next((kind for words, kind in _KINDS.items() if re.search(words, declared)), None)
    if kind == "float":
        return _Float(name, kind, is_required=bool(is_required))
    if kind == "json" and not re.search("char|clob|text|blob", declared):
        return _NumericJson(name, kind, is_required=bool(is_required))
    scale = re.search(r"\(\s*\d+\s*(?:,\s*(\d+)\s*)?\)", declared) if kind == "decimal" else None
    places = int(scale[1] or 0) if scale else None
    return (Column if kind else _Untyped)(name, kind or "other", places=places, is_required=bool(is_required))


class _Float(Column, frozen=True):
    def convert(self, value: Any) -> Any:
        if value == "NaN":
            raise TaskError(f"{self.name} cannot take NaN, which SQLite would store as null")
        return None if (number := super().convert(value)) is None else float(number)


class _NumericJson(Column, frozen=True):
    """SQLite knows no type `json`, and so stores a document that is one number as a number of its own."""

    def convert(self, value: Any) -> Any:
        is_rounded = isinstance(value, float) or _is_too_long_an_integer(value)
        if is_rounded and Decimal(f"{(exact := to_decimal(value)):.15g}") != exact:
            raise TaskError(f"{self.name} cannot take the number {exact}, which SQLite would round; make that a text")
        return super().convert(value)


def _is_too_long_an_integer(value: Any) -> bool:
    return type(value) is int and not -(2**63) <= value < 2**63


def _storable(value: Any) -> Any:
    if _is_too_long_an_integer(value):
        raise TaskError(f"SQLite has no integer that holds {value}; keep it as text, in a text column")
    if type(value) is not Decimal:
        return value
    if value == value.to_integral_value() and abs(value) < 2**63:
        return int(value)
    if to_decimal(float(value)) != value:
        raise TaskError(f"SQLite has no number that holds {value}; keep it as text, in a text column")
    return float(value)


def _filled(statement: Statement) -> tuple[str, list[Any]]:
    sql, values = "", []
    for part in parts_of(statement, "sqlite"):
        if isinstance(part, str):
            sql += part
        elif part.operator:
            sql += f"{part.operator} ({', '.join('?' * len(part.value))})"
            values += part.value
        else:
            sql += "? collate as_time" if _is_ordered_time(part) else "?"
            values.append(part.value)
    return sql, [_parameter(value) for value in values]


def _parameter(value: Any) -> Any:
    """10.00 must not become an integer, or SQLite would divide it as one."""
    stored = _storable(plain(value))
    return float(stored) if isinstance(value, float) and float(stored) == stored else stored


def _is_ordered_time(part: Parameter) -> bool:
    """Times are text to SQLite, in which `2024-01-02 10:00:00` comes before `2024-01-02T09:00:00Z`."""
    return type(part.value) is str and bool(_ISO_TIME.match(part.value) and _ORDERING.search(part.code_before))


def _compare_times(a: str, b: str) -> int:
    with suppress(ValueError):
        a, b = instant_in_utc(a), instant_in_utc(b)
        a, b = (text.rstrip("0") if "." in text else text for text in (a, b))
    return (a > b) - (a < b)


def _read_value(rows: Rows, name: str, value: Any) -> Any:
    if type(value) is _DeclaredJson:
        rows.as_json[name] = json_or_text
        return value.stored.decode(errors="replace")
    return value.value if type(value) is _Declared else to_json_value(value)
