"""PostgreSQL, through asyncpg. Every value is sent as text for the server to read, since the driver would change some.

Statements have no names and never outlast a transaction, so that pgbouncer may stand between.
"""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from types import NoneType
from typing import Any

import asyncpg

from foopipes.api import FoopipesError, PostgresEndpoint, Statement, decode_json, dump_json, postgres_failure
from foopipes.connectors.sql.columns import Column, Kind, Table
from foopipes.connectors.sql.connection import (
    IDLE_SECONDS,
    Connection,
    Database,
    Parameter,
    ReadOnlyError,
    Transaction,
    Write,
    parts_of,
    quoted,
)
from foopipes.connectors.sql.json_values import JsonReading
from foopipes.connectors.sql.results import Conversion, Rows, instant_text, to_json_value

_KINDS: Mapping[str, Kind] = {
    **dict.fromkeys(("int2", "int4", "int8"), "integer"),
    **dict.fromkeys(("float4", "float8"), "float"),
    **dict.fromkeys(("text", "varchar", "bpchar", "name", "citext", "ltree", "hstore", "tsvector", "xml"), "text"),
    **dict.fromkeys(("json", "jsonb"), "json"),
    **dict.fromkeys(("timestamp", "timestamptz"), "instant"),
    "numeric": "decimal",
    "bool": "boolean",
    "bytea": "bytes",
    "date": "date",
}
_AS_THEY_COME = ("integer", "text", "boolean", "instant", "date")
_CAST = re.compile(r"\s*(?:::|as\s)\s*json", re.IGNORECASE)
_EPOCH = datetime(2000, 1, 1)
_INFINITE = {2**63 - 1: "infinity", -(2**63): "-infinity"}
_INFINITE_DAYS = {2**31 - 1: "infinity", -(2**31): "-infinity"}

# For each transaction, since pgbouncer passes on no setting of a session.
_LIMIT_IDLING = f"set local idle_in_transaction_session_timeout = '{IDLE_SECONDS}s'"
_FIND_TABLE = "select coalesce(to_regclass($1), to_regclass($2))::text"
# A cast to a domain, or to a type with its length, would cut a text short where an assignment refuses it.
# An enum that has "" counts as text, so that this is not taken for null.
_COLUMNS = """
    with recursive typed (number, type, modifier) as (
        select attnum, atttypid, atttypmod from pg_attribute
        where attrelid = $1::text::regclass and attnum > 0 and not attisdropped
        union all
        select number, typbasetype, typtypmod from typed join pg_type on oid = type where typtype = 'd')
    select attname::text,
           case when exists (select from pg_enum where enumtypid = coalesce(member.oid, own.oid) and enumlabel = '')
                then 'text' else coalesce(member.typname, own.typname)::text end,
           member.oid is not null, format_type(own.oid, -1), modifier, attnotnull and not atthasdef and attidentity = ''
    from typed join pg_type own on own.oid = type and own.typtype <> 'd'
    join pg_attribute on attrelid = $1::text::regclass and attnum = number
    left join pg_type member on member.oid = own.typelem and own.typcategory = 'A'
    order by number"""
_UNIQUE = """
    select array(select attname::text from pg_attribute
                 where attrelid = indrelid and attnum = any ((indkey::int2[])[0:indnkeyatts - 1]))
    from pg_index where indrelid = $1::text::regclass and indisunique and indpred is null and indexprs is null"""


class Postgres(Database):
    dialect = "postgres"

    def __init__(self, url: str, folder: Path, ca_certs: str | None) -> None:
        self._endpoint = PostgresEndpoint(url, folder, ca_certs)
        self.title, self.secrets = self._endpoint.title, self._endpoint.secrets

    async def connect(self, *, may_create: bool) -> Connection:
        connection = await self._endpoint.connect(statement_cache_size=0, server_settings={"timezone": "UTC"})
        # The driver's own would take a month for 30 days, and infinity for the last day of 9999.
        for name, decoder in (
            ("timestamp", _instant),
            ("timestamptz", _instant),
            ("date", _day),
            ("interval", _interval),
        ):
            await connection.set_type_codec(name, schema="pg_catalog", encoder=tuple, decoder=decoder, format="tuple")
        return _Postgres(connection)


class _Postgres(Connection):
    most_parameters = 10**6  # a column's values are one parameter

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def execute(self, sql: str, values: Sequence[Any] = ()) -> int:
        count = (await self._connection.execute(sql, *map(_text, values))).rpartition(" ")[2]
        return int(count) if count.isdigit() else 0

    async def begin(self) -> None:
        await self._connection.execute(f"begin; {_LIMIT_IDLING}")

    async def run(self, transaction: Transaction, rows: Rows) -> None:
        statements, fitted, reading, read_only = transaction
        try:
            async with self._connection.transaction(readonly=read_only):
                await self._connection.execute(_LIMIT_IDLING)
                for statement in statements:
                    await self._run(await fitted(statement), rows, reading)
        except (asyncpg.ActiveSQLTransactionError, asyncpg.InvalidTransactionTerminationError) as error:
            if read_only:
                raise ReadOnlyError(str(error)) from None
            if len(statements) > 1 or statements[0].values:
                raise
            await self._connection.execute(statements[0].skeleton)  # such as vacuum, which cannot be in one

    async def _run(self, statement: Statement, rows: Rows, reading: JsonReading) -> None:
        parts = list(parts_of(statement, Postgres.dialect))
        columns = await self._types_of(statement, parts) if statement.values else []
        places = [self._placeholder(number, column) for number, column in enumerate(columns, 1)]
        values = list(_values(statement, parts, columns, reading))
        prepared = await self._connection.prepare(_joined(parts, places), name="")
        if not (attributes := prepared.get_attributes()):
            await prepared.fetch(*values)
            return
        rows.start([each.name for each in attributes], [_reader(each.type.name) for each in attributes])
        rows.as_json = {each.name: decode_json for each in attributes if _KINDS.get(each.type.name) == "json"}
        cursor = await prepared.cursor(*values)
        while batch := await cursor.fetch(wanted := rows.wanted):
            rows.add(batch)
            if len(batch) < wanted:
                break

    async def _types_of(self, statement: Statement, parts: Sequence[str | Parameter]) -> list[Column]:
        """As the server infers them. One that could be anything, as in `#{a} is null`, is text."""
        places = [f"${number}" for number in range(1, len(parts) // 2 + 1)]
        await self._connection.execute("savepoint typing")
        while True:
            try:
                prepared = await self._connection.prepare(_joined(parts, places), name="")
                return list(map(_parameter, (each.written for each in statement.bindings), prepared.get_parameters()))
            except asyncpg.IndeterminateDatatypeError as error:
                if not (untyped := re.search(r"\$\d+", str(error))) or untyped[0] not in places:
                    raise
                places[places.index(untyped[0])] += "::text"
                await self._connection.execute("rollback to typing")

    async def describe(self, table: str) -> Table | None:
        as_written = ".".join(map(quoted, table.split(".")))
        is_sql = re.fullmatch(r'(?:\w+|"[^"]+")(?:\.(?:\w+|"[^"]+"))?', table)
        async with self._connection.transaction():
            if not (name := await self._connection.fetchval(_FIND_TABLE, as_written, table if is_sql else as_written)):
                return None
            columns = [_column(*row) for row in await self._connection.fetch(_COLUMNS, name)]
            return Table(name, columns, [frozenset(row[0]) for row in await self._connection.fetch(_UNIQUE, name)])

    async def _insert(self, write: Write, rows: Sequence[Sequence[Any]], ending: str = "") -> None:
        numbered = list(enumerate(write.columns, 1))
        sql = (
            f"insert into {write.table.sql_name} ({self._names(write.columns)})"
            f" select {', '.join(f'c{n}::{column.sql_type}' for n, column in numbered)}"
            f" from rows from ({', '.join(f'json_array_elements_text(${n}::json)' for n, _ in numbered)})"
            f" as given ({', '.join(f'c{n}' for n, _ in numbered)}){ending}"
        )
        await self._connection.execute(sql, *map(_json_array, zip(*rows, strict=True)))

    def _placeholder(self, number: int, column: Column) -> str:
        return f"(${number}::text::{column.sql_type})"

    def failure(self, error: Exception) -> FoopipesError | None:
        if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
            return ReadOnlyError(str(error))
        return postgres_failure(error, self._connection)

    def close(self) -> None:
        self._connection.terminate()


def _joined(parts: Sequence[str | Parameter], places: Sequence[str]) -> str:
    """A list is one array, so it may be empty or of any length."""
    forms, remaining = {"": "{}", "in": " = any({})", "not in": " <> all({})"}, iter(places)
    return "".join(part if isinstance(part, str) else forms[part.operator].format(next(remaining)) for part in parts)


def _values(
    statement: Statement, parts: Sequence[str | Parameter], columns: Sequence[Column], reading: JsonReading
) -> Iterator[str | None]:
    parameters = [part for part in parts if isinstance(part, Parameter)]
    for number, (column, parameter) in enumerate(zip(columns, parameters, strict=True)):
        value = parameter.value
        if column.kind == "json":
            value = reading.parameter(statement, number, is_cast=bool(_CAST.match(str(parts[2 * number + 2]))))
        yield _text(column.convert(value))


def _parameter(binding: str, type_: Any) -> Column:
    name = type_.name.removesuffix("[]")
    sql_type = f"{quoted(type_.schema)}.{quoted(name)}"
    is_array = name != type_.name
    return _column(f"{binding}, of the type {type_.name},", name, is_array, sql_type + "[]" * is_array, -1, False)


def _column(name: str, type_name: str, is_array: bool, sql_type: str, modifier: int, is_required: bool) -> Column:
    # A numeric's modifier is 4 more than its precision and, in the lowest 11 bits, its signed scale.
    places = (((modifier - 4) & 0x7FF) ^ 1024) - 1024 if type_name == "numeric" and modifier >= 0 else None
    column = Column(name, _KINDS.get(type_name, "other"), sql_type, places, is_required)
    return Column(name, "array", sql_type, None, is_required, column) if is_array else column


def _json_array(values: Sequence[Any]) -> str:
    """The driver takes several times as long to encode an array of the server's own."""
    is_plain = {str, int, Decimal, NoneType}.issuperset(map(type, values))
    return dump_json(values if is_plain else list(map(_text, values))).decode()


def _text(value: Any) -> str | None:
    if value is None or type(value) is str:
        return value
    if type(value) is list:
        return f"{{{','.join(map(_member, value))}}}"
    return f"\\x{value.hex()}" if type(value) is bytes else str(value)


def _member(value: Any) -> str:
    text = _text(value)
    if text is None or type(value) is list:
        return text or "NULL"
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _reader(type_name: str) -> Conversion | None:
    name = type_name.removesuffix("[]")
    if _KINDS.get(name) in _AS_THEY_COME or _KINDS.get(type_name) == "json":
        return None
    convert = decode_json if _KINDS.get(name) == "json" else _shortest if name == "float4" else _any_value
    return convert if name == type_name else partial(_each, convert)


def _each(convert: Conversion, value: Any) -> Any:
    if type(value) is list:
        return [_each(convert, member) for member in value]
    return None if value is None else convert(value)


def _any_value(value: Any) -> Any:
    if isinstance(value, asyncpg.Record):
        return {name: _any_value(member) for name, member in value.items()}
    if isinstance(value, asyncpg.Range):
        lower, upper = ("" if end is None else f'"{to_json_value(end)}"' for end in (value.lower, value.upper))
        return "empty" if value.isempty else f"{'(['[value.lower_inc]}{lower},{upper}{')]'[value.upper_inc]}"
    if isinstance(value, asyncpg.BitString):
        return value.as_string().replace(" ", "")
    if isinstance(value, asyncpg.Point):
        return f"({value.x},{value.y})"
    return [_any_value(member) for member in value] if isinstance(value, list | tuple) else to_json_value(value)


def _shortest(value: float) -> Any:
    """A 32-bit 0.1 is 0.1, and not 0.10000000149."""
    packed = struct.pack("f", value)
    spellings = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return to_json_value(
        next((short for short in spellings if abs(short) < 3.4028235e38 and struct.pack("f", short) == packed), value)
    )


def _instant(parts: tuple[int]) -> str:
    return _INFINITE.get(parts[0]) or instant_text(_EPOCH + timedelta(microseconds=parts[0]))


def _day(parts: tuple[int]) -> str:
    return _INFINITE_DAYS.get(parts[0]) or date.fromordinal(_EPOCH.toordinal() + parts[0]).isoformat()


def _interval(parts: tuple[int, int, int]) -> str:
    months, days, microseconds = parts
    seconds = f"T{Decimal(microseconds).scaleb(-6).normalize():f}S" if microseconds or not (months or days) else ""
    return f"P{f'{months}M' * bool(months)}{f'{days}D' * bool(days)}{seconds}"
