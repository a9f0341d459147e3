"""MySQL and MariaDB, through asyncmy. Each session is strict and in UTC, whatever the server's own settings are."""

import logging
import math
import re
import ssl
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import asyncmy
from asyncmy.constants import CLIENT, FIELD_TYPE
from asyncmy.cursors import SSCursor

from foopipes.api import ArgumentError, FoopipesError, OutageError, Statement, TaskError, decode_json, optional_path
from foopipes.connectors.sql.columns import Column, Kind, Table
from foopipes.connectors.sql.connection import (
    IDLE_SECONDS,
    Connection,
    Database,
    ReadOnlyError,
    Transaction,
    Write,
    parts_of,
    plain,
)
from foopipes.connectors.sql.results import Conversion, Rows, json_or_text, to_json_value

# It would log each of the server's warnings, with the data in them.
logging.getLogger("asyncmy").setLevel(logging.ERROR)

_BAD_URL = "the url must be like mysql://user:password@host:3306/database, with / ? # in a password percent-encoded"
_TLS_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
# Without backslash escapes, the server would not find the quotes where the check of a statement did.
_SESSION = """set time_zone = '+00:00', sql_mode = trim(both ',' from concat(
    replace(replace(@@sql_mode, 'NO_BACKSLASH_ESCAPES', ''), ',,', ','), ',STRICT_ALL_TABLES'))"""
_LIMIT_IDLING = f" /*M!100300 , idle_transaction_timeout = {IDLE_SECONDS} */"  # only MariaDB has it, and reads this
_KINDS: Mapping[str, Kind] = {
    **dict.fromkeys(("tinyint", "smallint", "mediumint", "int", "bigint", "year", "bit"), "integer"),
    **dict.fromkeys(("float", "double"), "float"),
    **dict.fromkeys(("char", "varchar", "tinytext", "text", "mediumtext", "longtext", "set"), "text"),
    **dict.fromkeys(("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"), "bytes"),
    **dict.fromkeys(("datetime", "timestamp"), "instant"),
    "decimal": "decimal",
    "json": "json",
    "date": "date",
}
# Error codes for a full disk, too many connections, a server that is stopping, and a lost connection.
_OUTAGES = {
    1021,
    1040,
    1047,
    1053,
    1114,
    1152,
    *range(1158, 1162),
    1203,
    1226,
    1927,
    2002,
    2003,
    2006,
    2013,
    2055,
    4031,
}
_READ_ONLY = {1290, 1792, 1836}
_CONFLICTS = {1020, 1205, 1213}  # a row that changed meanwhile, a lock timeout, a deadlock
# A value that is out of range, cut short, or not valid for its type.
_CHANGED_A_VALUE = {1264, 1265, 1292, 1366, 1411, 1525}
_ZONED_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)")
_MOST_DIGITS, _MOST_PLACES = 65, 38
_LONGEST_TEXT = 2**32 - 1

_OF_TABLE = "table_schema = coalesce(%s, database()) and table_name = %s"
_COLUMNS = f"""
    select table_schema, table_name, column_name, data_type, column_type, numeric_scale,
           is_nullable = 'NO' and column_default is null and extra = '', extra like '%%auto_increment%%'
    from information_schema.columns where {_OF_TABLE} order by ordinal_position"""
_UNIQUE = f"select index_name, column_name from information_schema.statistics where {_OF_TABLE} and not non_unique"
# To MariaDB, a JSON column is a long text with this check.
_JSON_CHECKS = """
    select table_name, constraint_name from information_schema.check_constraints
    where constraint_schema = coalesce(%s, database()) and check_clause like 'json_valid(%%'"""


class MySql(Database):
    dialect = "mysql"

    def __init__(self, url: str, folder: Path, ca_certs: str | None) -> None:
        try:
            parts = urlsplit(url)
            options = {name.lower().replace("_", "").replace("-", ""): v for name, v in parse_qsl(parts.query)}
            self._arguments = {"host": parts.hostname, "port": parts.port or 3306, "database": unquote(parts.path[1:])}
        except ValueError:
            raise ArgumentError(_BAD_URL, "url") from None
        if not parts.hostname or parts.fragment or "@" in parts.path:
            raise ArgumentError(_BAD_URL, "url")
        password = unquote(parts.password or "")
        self._arguments |= {"user": unquote(parts.username or ""), "password": password.encode()}  # type: ignore[dict-item]
        self.title, self.secrets = f"MySQL at {parts.hostname}:{parts.port or 3306}", [password]
        self._mode = options.pop("sslmode", "verify_identity" if ca_certs else "preferred").lower()
        if unknown := options.keys() - {"charset"}:
            raise ArgumentError(f"the url takes only the option ssl-mode, and not {min(unknown)!r}", "url")
        if self._mode not in _TLS_MODES[3 if ca_certs else 0 :]:
            raise ArgumentError(f"ssl-mode must be one of {', '.join(_TLS_MODES[3 if ca_certs else 0 :])}", "url")
        try:
            self._tls = ssl.create_default_context(cafile=optional_path(folder, ca_certs))
        except OSError as error:
            raise ArgumentError(f"cannot read the PEM certificates: {error.strerror}", "ca_certs") from None
        self._tls.check_hostname = self._mode == "verify_identity"
        if not self._mode.startswith("verify"):
            self._tls.verify_mode = ssl.CERT_NONE

    async def connect(self, *, may_create: bool) -> Connection:
        if self._mode == "preferred":
            with suppress(OutageError):
                return await self._connect(self._tls)
        return await self._connect(None if self._mode in ("disabled", "preferred") else self._tls)

    async def _connect(self, tls: ssl.SSLContext | None) -> Connection:
        options: dict[str, Any] = {"charset": "utf8mb4", "autocommit": True, "client_flag": CLIENT.FOUND_ROWS}
        try:
            connection = _MySql(
                await asyncmy.connect(**self._arguments, **options, ssl=tls, init_command=_SESSION + _LIMIT_IDLING)
            )
            [[connection.longest]] = await connection.select("select @@max_allowed_packet")
        except (OSError, asyncmy.errors.MySQLError) as error:
            raise OutageError(str(error.args[-1] if error.args else error)) from None
        return connection


class _ZonedTimes(Exception):
    """The statement must be run again, with more of its parameters written as times in UTC."""


class _MySql(Connection):
    def __init__(self, connection: Any) -> None:
        self.longest = _LONGEST_TEXT
        self._connection = connection
        self._times: set[tuple[str, int]] = set()
        """By statement and number: the parameters that the server reads as times, in which it takes no zone."""

    async def select(self, sql: str, *values: Any) -> Any:
        cursor = self._connection.cursor()
        await cursor.execute(sql, values or None)
        return await cursor.fetchall()

    async def execute(self, sql: str, values: Sequence[Any] = ()) -> int:
        return int(await self._send(self._connection.cursor(), sql, values))

    async def _send(self, cursor: Any, sql: str, values: Sequence[Any]) -> Any:
        """`sql` has a NUL for each value. The driver escapes them, as the protocol has no parameters for a stream."""
        text = cursor.mogrify(sql.replace("%", "%%").replace("\0", "%s"), tuple(map(_sendable, values)))
        if len(text) > self.longest // 4 and len(text.encode(errors="surrogateescape")) >= self.longest:
            raise TaskError("the statement is longer than the server's max_allowed_packet")  # which would hang up
        return await cursor.execute(text)

    async def run(self, transaction: Transaction, rows: Rows) -> None:
        if transaction.read_only:  # for the session, since a statement such as `drop` first ends the transaction
            await self.execute("set session transaction read only")
        self._guesses: dict[str, list[tuple[str, int]]] = {}
        while True:
            await self.begin()
            try:
                for statement in transaction.statements:
                    await self._run(await transaction.fitted(statement), rows)
                await self.execute("commit")
                return
            except _ZonedTimes:
                await self.execute("rollback")

    async def _run(self, statement: Statement, rows: Rows) -> None:
        sql, values, zoned = self._filled(statement)
        try:
            await self._send(cursor := self._connection.cursor(SSCursor), sql, values)
            await self._read(cursor, rows)
        except asyncmy.errors.MySQLError as error:
            self._learn_times(statement, zoned, [error.args[:2]] if len(error.args) > 1 else [])
            raise
        if values:
            # Even a strict server only warns where it compares 'abc' with a number as 0, or rounds 5.7.
            warnings = [warning[1:] for warning in await self._connection.show_warnings() or ()]
            self._learn_times(statement, zoned, warnings)
            if changed := [message for code, message in warnings if code in _CHANGED_A_VALUE]:
                raise TaskError(
                    f"the server would change a value, as when text is compared with a number: {changed[0]}"
                )
        if self._long_texts and self._is_mariadb:
            found = await self.select(_JSON_CHECKS, None)
            checked = {column.casefold() for table, column in found if table in sql}
            names = [name for name in self._long_texts if _column_named(name, statement.skeleton) in checked]
            rows.as_json |= dict.fromkeys(names, json_or_text)

    def _filled(self, statement: Statement) -> tuple[str, list[Any], list[tuple[str, int]]]:
        """Also gives the times with a zone that are still sent as they are, each with its parameter's number."""
        sql, values, zoned = "", [], []
        for number, part in enumerate(parts_of(statement, MySql.dialect)):
            if isinstance(part, str):
                sql += part
                continue
            members = part.value if part.operator else [part.value]
            places = ", ".join("\0" * len(members)) or "select null from dual where false"
            sql += f"{part.operator} ({places})" if part.operator else places
            for member in map(plain, members):
                if type(member) is str and _ZONED_TIME.fullmatch(member):
                    if (statement.skeleton, number) in self._times:
                        member = Column("a parameter", "instant").convert(member)
                    else:
                        zoned.append((member, number))
                values.append(member)
        return sql, values, zoned

    def _learn_times(self, statement: Statement, zoned: list[tuple[str, int]], complaints: Sequence[Any]) -> None:
        """Only the server knows whether such a text is meant as a time, and it says so by complaining.

        It names the text and not the parameter. So those that share a text are tried one by one, and a guess is taken
        back if the complaint stays the same.
        """
        said = " ".join(message for code, message in complaints if code in _CHANGED_A_VALUE)
        if suspects := [(statement.skeleton, number) for text, number in zoned if text in said]:
            wrong = self._guesses.setdefault(said, [])
            self._times.difference_update(wrong)
            if guess := next((each for each in suspects if each not in wrong), None):
                wrong.append(guess)
            self._times.update([guess] if guess else wrong)
            raise _ZonedTimes

    async def _read(self, cursor: Any, rows: Rows) -> None:
        self._long_texts: list[str] = []
        while True:
            if columns := cursor.description:
                rows.start([column[0] for column in columns], [_reader(column[1], column[3]) for column in columns])
                rows.as_json = {column[0]: decode_json for column in columns if column[1] == FIELD_TYPE.JSON}
                self._long_texts = [column[0] for column in columns if column[3] & _LONGEST_TEXT == _LONGEST_TEXT]
                while batch := await cursor.fetchmany(rows.wanted):
                    rows.add(batch)
            if not await cursor.nextset():
                return

    @property
    def _is_mariadb(self) -> bool:
        return "mariadb" in self._connection.get_server_info().lower()

    async def describe(self, table: str) -> Table | None:
        schema, _, name = table.replace("`", "").rpartition(".")
        if not (found := await self.select(_COLUMNS, schema or None, name)):
            return None
        checks = await self.select(_JSON_CHECKS, schema or None) if self._is_mariadb else ()
        columns = [
            Column(
                column,
                "json" if (name, column) in checks else _kind(type_, whole),
                places=scale,
                is_required=bool(is_required),
                rounds_in_json=type_ == "json",
            )
            for _, _, column, type_, whole, scale, is_required, _ in found
        ]
        indexes = await self.select(_UNIQUE, schema or None, name)
        unique = [frozenset(column for index, column in indexes if index == one) for one in dict(indexes)]
        generated = frozenset(row[2] for row in found if row[-1])
        return Table(".".join(map(_quoted, found[0][:2])), columns, unique, generated)

    def _can_merge(self, write: Write) -> bool:
        """`on duplicate key` would also change a row that has the same value in some other unique column."""
        given, key = {column.name for column in write.columns}, {column.name for column in write.key}
        others = (names for names in write.table.unique if not key <= names)
        return super()._can_merge(write) and all(names & (write.table.generated - given) for names in others)

    def _on_conflict(self, write: Write) -> str:
        changes = self._changes(write, write.changed or write.key, lambda column: f"values({self._quote(column)})")
        return f" on duplicate key update {changes}"

    def _placeholder(self, number: int, column: Column) -> str:
        return "\0"

    def _quote(self, column: Column) -> str:
        return _quoted(column.name)

    def failure(self, error: Exception) -> FoopipesError | None:
        if isinstance(error, OSError | asyncmy.errors.InterfaceError):
            return OutageError(str(error) or "the connection was lost")
        if not isinstance(error, asyncmy.errors.MySQLError):
            return None
        code, message = error.args[0], str(error.args[-1])
        if code in _READ_ONLY or code in _OUTAGES:
            return ReadOnlyError(message) if code in _READ_ONLY else OutageError(message)
        return TaskError(message, transient=code in _CONFLICTS)

    def close(self) -> None:
        self._connection.close()


def _column_named(name: str, sql: str) -> str:
    """The one that a result's column was renamed from with `as`, which the driver does not tell; or else itself."""
    renamed = re.search(rf"""(?:\b(\w+)|`([^`]+)`)\s+as\s+[`'"]?{re.escape(name)}(?!\w)""", sql, re.IGNORECASE)
    return (renamed[1] or renamed[2] if renamed else name).casefold()


def _sendable(value: Any) -> Any:
    """A number written out in more digits than any `decimal` holds would be cut to fit one, even for a `double`."""
    if type(value) is not Decimal:
        return value
    if value.adjusted() < _MOST_DIGITS and int(value.normalize().as_tuple().exponent) >= -_MOST_PLACES:
        return value
    if not 0 < abs(nearest := float(value)) < math.inf:
        raise TaskError(f"the server has no number that holds {value.normalize()}")
    return nearest


def _kind(data_type: str, column_type: str) -> Kind:
    if data_type == "enum" and re.search(r"[(,]''[,)]", column_type):  # so that "" is not taken for null
        return "text"
    return "boolean" if column_type == "tinyint(1)" else _KINDS.get(data_type, "other")


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _reader(type_code: int, length: int) -> Conversion | None:
    if type_code == FIELD_TYPE.TINY and length == 1:
        return lambda value: bool(value) if value in (0, 1) else value
    if type_code in (FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG, FIELD_TYPE.INT24):
        return None
    by_type: dict[int, Conversion] = {
        FIELD_TYPE.BIT: int.from_bytes,
        FIELD_TYPE.TIME: _time,
    }
    return by_type.get(type_code, to_json_value)


def _time(length: timedelta) -> str:
    """It may be negative, or longer than a day."""
    seconds, fraction = divmod(abs(length) // timedelta(microseconds=1), 10**6)
    clock = f"{'-' * (length.days < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{clock}.{fraction:06}" if fraction else clock
