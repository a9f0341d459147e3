"""The tasks `sql`, `upsert` and `insert`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

from foopipes.api import (
    ArgumentError,
    DefaultService,
    Effect,
    Item,
    Name,
    Outputs,
    RunContext,
    Setup,
    Sql,
    Statement,
    Task,
    TaskError,
    WriteTarget,
    source_rows,
)
from foopipes.connectors.sql.connection import ReadOnlyError
from foopipes.connectors.sql.json_values import JsonReading, JsonText
from foopipes.connectors.sql.service import SqlService
from foopipes.connectors.sql.writer import TableWrite


class RunSql(Task, names="sql", default="statement"):
    """Runs a statement, and outputs an object for each row. With no result set, it passes the item on once committed.

    A binding is always a parameter, never text, and a list fits `in (#{ids})`. See [SQL](sql.md).

    ```yaml
    services:
      sql: { type: sql, url: "sqlite:///shop.db" }
    pipelines:
      - when: [{ queue: lookup }]
        from: [{ sql: "select id, total from orders where id in (#{ids}) order by id" }]
        to: [log]
    ```
    """

    statement: Sql | Sequence[Sql]
    """One statement, or a list that is one transaction. The rows are those of the last that has a result set."""
    service: Annotated[SqlService, DefaultService("sql")]
    """The database."""
    json_text: JsonText | None = None
    """Whether text for a JSON column spells JSON, or is a string. By default, [its source decides](sql.md#json)."""

    def prepare(self, setup: Setup) -> None:
        if self.statement == []:
            raise ArgumentError("the list of statements is empty", "statement")

    def write_target(self, run: RunContext) -> WriteTarget:
        """It cannot be told which rows a statement changes, so those in `to` take turns."""
        return WriteTarget((RunSql, self.service.name), replaces=False)

    async def run(self, item: Item, run: RunContext) -> Item | Iterator[Item]:
        statements = [self.statement] if isinstance(self.statement, Statement) else self.statement
        if not statements:  # `each` had no match
            return item
        fields = item.data if type(item.data) is dict else ()
        reading = JsonReading(source_rows(item.provenance, None), fields, self.json_text)
        try:
            rows = await self.service.run(statements, reading, read_only=bool(run.hold_back))
        except ReadOnlyError:
            assert run.hold_back
            for statement in statements:
                run.hold_back(
                    Effect(f"run in {self.service.name}: {statement}", details={"parameters": statement.values})
                )
            return item
        return item if rows is None else (item.with_row(row, f"row {n}") for n, row in enumerate(rows, 1))


class _WriteRows(Task, default="table"):
    table: Name
    """Its name, which may start with its schema."""
    service: Annotated[SqlService, DefaultService("sql")]
    """The database."""
    json_text: JsonText | None = None
    """Whether text for a JSON column spells JSON, or is a string. By default, [its source decides](sql.md#json)."""

    is_light = True
    one_output = True

    def _write(self, item: Item, run: RunContext, key: Sequence[str] = (), version: str | None = None) -> Outputs:
        run.record.destination_address = f"{self.service.name}/{self.table}"
        write = TableWrite(self.table, key, _rows_in(item.data), item.provenance, self.json_text, version)
        return self._rehearse(write, item, run.hold_back) if run.hold_back else self.service.write(write)

    async def _rehearse(self, write: TableWrite, item: Item, hold_back: Callable[[Effect], None]) -> Item:
        doubt = "" if await self.service.check(write) else ", where no such table was found"
        hold_back(Effect(f"{self.names[0]} into {self.table} in {self.service.name}{doubt}", item.data))
        return item


def _rows_in(data: Any) -> Sequence[dict[str, Any]]:
    if type(data) is dict:
        return (data,)
    if type(data) is not list or not all(type(row) is dict for row in data):
        raise TaskError("a row is made from an object, or several from a list of them; `select` can name the columns")
    return data


class Insert(_WriteRows, names="insert"):
    """Adds a row with the item's fields in the columns of those names, and passes the item on once it is committed.

    A message that runs again after a crash adds its row again, so prefer `upsert` where rows have a key.

    ```yaml
    services:
      sql: { type: sql, url: "sqlite:///shop.db" }
    pipelines:
      - when: [{ queue: orders }]
        to: [{ insert: orders }]
    ```
    """

    def run(self, item: Item, run: RunContext) -> Outputs:
        return self._write(item, run)


class Upsert(_WriteRows, names="upsert"):
    """Updates the row that has the item's key, or else adds one, and passes the item on once that is committed.

    A field with no column fails the item. A column with no field keeps its value or default.

    ```yaml
    services:
      sql: { type: sql, url: "sqlite:///shop.db" }
    pipelines:
      - when: [{ queue: orders }]
        to: [{ upsert: orders, key: [id] }]
    ```
    """

    key: Sequence[Name]
    """The columns of the primary key, or of a unique index."""
    version: Name | None = None
    """A column of numbers or times. A row with a greater value there stays as it is, so a late write does no harm."""

    def run(self, item: Item, run: RunContext) -> Outputs:
        if not self.key:
            raise TaskError("`key` names no column")
        return self._write(item, run, self.key, self.version)
