"""The service `sql`."""

import asyncio
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar

from annotated_types import Ge

from foopipes.api import ArgumentError, Host, Service, SourceRow, Statement, TaskError, require_extra
from foopipes.connectors.sql.catalog import Catalog
from foopipes.connectors.sql.connection import Connection, Database, ReadOnlyError, Transaction
from foopipes.connectors.sql.fitting import fit
from foopipes.connectors.sql.json_values import JsonReading
from foopipes.connectors.sql.pool import Pool
from foopipes.connectors.sql.results import Rows
from foopipes.connectors.sql.writer import TableWrite, Writer, check_rows

_SCHEME = re.compile(r"(postgres(?:ql)?|mysql|mariadb|sqlite)(?:\+\w+)?(?=://)", re.IGNORECASE)
_OF_THE_SESSION = re.compile(r"\b(last_insert_id|last_insert_rowid|lastval)\s*\(\s*\)", re.IGNORECASE)
_CREATES = re.compile(r"\s*create\b", re.IGNORECASE)


class SqlService(Service, names="sql"):
    """A PostgreSQL, MySQL or MariaDB server, or a SQLite file, for the tasks `sql`, `upsert` and `insert`.

    While it is down their work waits, and the daemon is not ready. [SQL](sql.md) has the rules.

    ```yaml
    services:
      sql: { type: sql, url: "sqlite:///shop.db" }
    pipelines:
      - when: [{ queue: orders }]
        do: [{ sql: "create table if not exists orders (id integer primary key)" }]
        to: [{ upsert: orders, key: [id] }]
    ```
    """

    role: ClassVar[str] = "an SQL database"

    url: str
    """`postgresql://user:password@host/database`, likewise `mysql://` or `mariadb://`, or `sqlite:///shop.db`."""
    ca_certs: str | None = None
    """A PEM file with the authorities to trust. With it, TLS is required and the server's name is checked."""
    max_connections: Annotated[int, Ge(1)] = 8
    """How many statements run at once. A SQLite file has one connection."""

    _pool: Pool | None = None

    def prepare(self, folder: Path) -> None:
        if not (scheme := _SCHEME.match(url := self.url.strip())):
            raise ArgumentError("the url must start with postgresql://, mysql://, mariadb:// or sqlite:///", "url")
        if not self.in_test:
            name = scheme[1].lower()
            self._database = _database_class(name)(name + url[scheme.end() :], folder, self.ca_certs)

    async def open(self, host: Host) -> None:
        for secret in self._database.secrets:
            host.secrets.add(secret)
        self._folder = str(host.data.path) if host.data.path.is_dir() else None
        self._pool = Pool(self._database, self.max_connections)
        self._catalog = Catalog(self._pool)
        self._writer = Writer(self._pool, self._catalog)
        self._checking = asyncio.Lock()  # so that a dry run prints its rows in order

    async def close(self) -> None:
        if self._pool:
            await self._writer.close()
            self._pool.close()

    @property
    def problem(self) -> str | None:
        return self._pool.supervisor.problem if self._pool else None

    def write(self, write: TableWrite) -> asyncio.Future[None]:
        """Done once committed. Writes land in the order of the calls."""
        return self._writer.write(write)

    async def check(self, write: TableWrite) -> bool:
        """For a dry run: refuses rows that do not fit, and tells whether the table was found.

        It may be one that the run would have created.
        """

        async def attempt() -> bool:
            assert self._pool
            table = None
            with suppress(TaskError):  # a SQLite file may be yet to be made
                table = await self._pool.rehearse(partial(self._catalog.table, write.table), may_reuse=True)
            if table:
                check_rows(table, write)
            return table is not None

        async with self._checking:
            return await self._catalog.trusting(attempt, attempt)

    async def run(
        self, statements: Sequence[Statement], reading: JsonReading, *, read_only: bool = False
    ) -> Iterable[SourceRow] | None:
        """Commits them together, and gives the last result set. With `read_only`, a write raises `ReadOnlyError`."""
        assert self._pool
        if found := _OF_THE_SESSION.search(statements[0].skeleton):
            raise TaskError(
                f"{found[1]}() would tell of another run's row, as each step may get another connection; "
                "put it in one list with the insert, or use `returning`"
            )
        may_create = bool(_CREATES.match(statements[0].skeleton))
        if read_only and may_create:
            raise ReadOnlyError("it creates something")
        await self._writer.catch_up()
        rows = Rows(self._folder)

        async def work(connection: Connection) -> None:
            fitted = partial(fit, self._catalog, self._database.dialect, reading, connection)
            await connection.run(Transaction(statements, fitted, reading, read_only), rows)

        try:
            await (self._pool.rehearse(work) if read_only else self._pool.use(work, may_create=may_create))
        except BaseException:
            rows.close()
            raise
        return rows if rows.names else None


def _database_class(scheme: str) -> Callable[[str, Path, str | None], Database]:
    if scheme == "sqlite":
        from foopipes.connectors.sql.sqlite import Sqlite

        return Sqlite
    if scheme.startswith("postgres"):
        require_extra("postgres", "url")
        from foopipes.connectors.sql.postgres import Postgres

        return Postgres
    require_extra("mysql", "url")
    from foopipes.connectors.sql.mysql import MySql

    return MySql
