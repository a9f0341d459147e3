"""Stands in for an SQL database."""

import asyncio
from collections.abc import Iterable, Sequence

from foopipes.binding.sql import Statement
from foopipes.connectors.sql import SqlService
from foopipes.connectors.sql.json_values import JsonReading
from foopipes.connectors.sql.writer import TableWrite
from foopipes.core.errors import TaskError
from foopipes.core.provenance import SourceRow
from foopipes.core.service import Host
from foopipes.testing.runner.world import world_of


class CannedSql(SqlService):
    async def open(self, host: Host) -> None:
        self._world = world_of(host)

    def write(self, write: TableWrite) -> asyncio.Future[None]:
        return asyncio.ensure_future(self._write(write))

    async def _write(self, write: TableWrite) -> None:
        fitting = [answer for answer in self._world.case.given.sql if answer.table == write.table]
        if fitting and (error := (await self._world.answer(fitting)).error) is not None:
            raise TaskError(error)
        for row in write.rows:
            blank = write.key if all(row.get(name) == "" for name in write.key) else ()
            if missing := [name for name in write.key if row.get(name) is None] or blank:
                raise TaskError(f"the key's field {missing[0]!r} is missing")
        for row in write.rows:
            self._world.note("rows", service=self.name, table=write.table, data=row)

    async def run(
        self, statements: Sequence[Statement], reading: JsonReading, *, read_only: bool = False
    ) -> Iterable[SourceRow] | None:
        world, rows = self._world, None
        for statement in statements:
            call = {"statement": str(statement), "parameters": list(statement.values)}
            world.note("statements", service=self.name, **call)
            fitting = [
                a for a in world.case.given.sql if a.statement and " ".join(a.statement.split()) in str(statement)
            ]
            if not fitting:
                world.refuse("`given.sql` has no answer for this statement", call)
            if (answer := await world.answer(fitting)).error is not None:
                raise TaskError(answer.error)
            rows = rows if answer.rows is None else answer.rows
        return None if rows is None else map(SourceRow, rows)
