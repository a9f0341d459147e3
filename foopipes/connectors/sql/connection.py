"""What the three kinds of database have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from foopipes.api import FoopipesError, OutageError, SqlDialect, Statement, TaskError, as_text, to_decimal
from foopipes.connectors.sql.columns import Column, Table, bytes_in
from foopipes.connectors.sql.json_values import JsonReading
from foopipes.connectors.sql.results import Rows

_PARAMETER = re.compile(r"(?P<in>(?P<not>\bnot\s+)?\bin\s*(?:\(\s*\0\s*\)|\0))|\0", re.IGNORECASE)

IDLE_SECONDS = 20
"""The server ends a transaction that is idle for so long, or a frozen replica would keep its locks."""


class ReadOnlyError(OutageError):
    """A write was refused: by a dry run's transaction, or by a server that is a standby for now."""


class Parameter(NamedTuple):
    value: Any
    operator: str
    """`in` or `not in`, for a list that is to take their place. Otherwise empty."""
    code_before: str
    """The SQL since the previous parameter, with quotes and comments blanked."""


class Write(NamedTuple):
    """Rows for one statement. With a `key`, it is an upsert."""

    table: Table
    columns: Sequence[Column]
    key: Sequence[Column]
    rows: Sequence[Sequence[Any]]
    version: Column | None = None
    """A row that has a greater value there stays as it is."""

    @property
    def changed(self) -> list[Column]:
        """The version comes last, since in MySQL each assignment sees those before it."""
        return sorted((column for column in self.columns if column not in self.key), key=lambda c: c == self.version)


class Transaction(NamedTuple):
    """The user's statements."""

    statements: Sequence[Statement]
    fitted: Callable[[Statement], Awaitable[Statement]]
    """To be called on each just before it is run."""
    reading: JsonReading
    read_only: bool


class Connection(ABC):
    """Its methods raise the driver's errors, which `failure` explains. One that was cancelled can only be closed."""

    most_parameters: ClassVar[int] = 30_000

    @abstractmethod
    async def execute(self, sql: str, values: Sequence[Any] = ()) -> int:
        """For statements of our own, with converted values. Gives the number of rows that matched."""

    @abstractmethod
    async def run(self, transaction: Transaction, rows: Rows) -> None:
        """It is left open if it fails."""

    @abstractmethod
    async def describe(self, table: str) -> Table | None: ...

    @abstractmethod
    def failure(self, error: Exception) -> FoopipesError | None:
        """An `OutageError`, a `TaskError`, or None if the error is not the driver's."""

    @abstractmethod
    def close(self) -> None:
        """At once. The server undoes an open transaction."""

    @abstractmethod
    def _placeholder(self, number: int, column: Column) -> str: ...

    def _quote(self, column: Column) -> str:
        return quoted(column.name)

    async def begin(self) -> None:
        await self.execute("begin")

    async def write(self, write: Write) -> None:
        if write.key and not self._can_merge(write):
            for row in write.rows:
                await self._update_or_insert(write, row)
            return
        most = max(1, self.most_parameters // len(write.columns))
        for start in range(0, len(write.rows), most):
            await self._insert(write, write.rows[start : start + most], self._on_conflict(write) if write.key else "")

    def _can_merge(self, write: Write) -> bool:
        """Servers check the row that would be inserted before they see the conflict, so it must be whole."""
        return all(column in write.columns for column in write.table.columns if column.is_required)

    def _on_conflict(self, write: Write) -> str:
        changes = self._changes(write, write.changed, lambda column: f"excluded.{self._quote(column)}")
        return f" on conflict ({self._names(write.key)}) do {f'update set {changes}' if changes else 'nothing'}"

    def _changes(self, write: Write, columns: Sequence[Column], given: Callable[[Column], str]) -> str:
        """`given` is asked for the new values in the order in which they stand in the SQL."""

        def stored(column: Column) -> str:
            return f"{write.table.sql_name}.{self._quote(column)}"

        def value(column: Column) -> str:
            if not (version := write.version):
                return given(column)
            is_stale = f"{stored(version)} > {given(version)}{self._collation(version)}"
            return f"case when {is_stale} then {stored(column)} else {given(column)} end"

        return ", ".join(f"{self._quote(column)} = {value(column)}" for column in columns)

    def _collation(self, column: Column) -> str:
        return ""

    async def _insert(self, write: Write, rows: Sequence[Sequence[Any]], ending: str = "") -> None:
        one_row = f"({', '.join(self._placeholder(0, column) for column in write.columns)})"
        start = f"insert into {write.table.sql_name} ({self._names(write.columns)}) values "
        await self.execute(start + ", ".join([one_row] * len(rows)) + ending, [value for row in rows for value in row])

    async def _update_or_insert(self, write: Write, row: Sequence[Any]) -> None:
        values, parameters = dict(zip(write.columns, row, strict=True)), list[Any]()

        def given(column: Column) -> str:
            parameters.append(values[column])
            return self._placeholder(len(parameters), column)

        changes = self._changes(write, write.changed or write.key, given)
        conditions = " and ".join(f"{self._quote(column)} = {given(column)}" for column in write.key)
        if not await self.execute(f"update {write.table.sql_name} set {changes} where {conditions}", parameters):
            await self._insert(write, [row])

    def _names(self, columns: Sequence[Column]) -> str:
        return ", ".join(map(self._quote, columns))


class Database(ABC):
    """Where a database is. Making one raises `ArgumentError`, and contacts nothing."""

    dialect: ClassVar[SqlDialect]
    title: str
    secrets: Sequence[str] = ()
    most_connections: int | None = None

    @abstractmethod
    async def connect(self, *, may_create: bool) -> Connection:
        """Raises `OutageError`. `may_create` is for a database that is a file."""


def quoted(name: str) -> str:
    """An identifier in standard SQL, which MySQL writes differently."""
    return '"' + name.replace('"', '""') + '"'


def parts_of(statement: Statement, dialect: SqlDialect) -> Iterator[str | Parameter]:
    """The statement's text and its parameters, alternating. The first and last parts are text."""
    try:
        code = statement.code(dialect)
    except ValueError as error:
        raise TaskError(str(error)) from None
    at = 0
    for place, value in zip(_PARAMETER.finditer(code), statement.values, strict=True):
        yield statement.skeleton[at : place.start()]
        operator = ("not in" if place["not"] else "in") if place["in"] else ""
        members = value if type(value) is list else [] if value is None else [value]
        yield Parameter(members if operator else value, operator, code[at : place.start()])
        at = place.end()
    yield statement.skeleton[at:]


def plain(value: Any, number: Callable[[Any], Any] = to_decimal) -> Any:
    """A parameter for a server that does not say what type it wants."""
    if isinstance(value, float):
        return number(value)
    if type(value) is list or type(value) is dict:
        try:
            return content if (content := bytes_in(value)) is not None else as_text(value)
        except ValueError:
            raise TaskError("the `base64` of a parameter is not Base64") from None
    return value
