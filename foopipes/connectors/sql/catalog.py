"""The definitions of tables. They are trusted for a while, and never as the reason for a failure."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from operator import methodcaller
from typing import TypeVar

from foopipes.api import TaskError
from foopipes.connectors.sql.columns import Table
from foopipes.connectors.sql.connection import Connection
from foopipes.connectors.sql.pool import Pool

T = TypeVar("T")

_TRUSTED_SECONDS = 10


class Catalog:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._tables: dict[str, Table] = {}
        self._trusted_until = 0.0

    def known(self, name: str) -> Table | None:
        return self._tables.get(name)

    async def table(self, name: str, connection: Connection | None = None) -> Table | None:
        """That one is missing is not remembered, since it may be made at any time."""
        if table := self.known(name):
            return table
        describe = methodcaller("describe", name)
        if table := await (describe(connection) if connection else self._pool.use(describe)):
            self._tables[name] = table
        return table

    async def trusting(self, attempt: Callable[[], Awaitable[T]], afresh: Callable[[], Awaitable[T]]) -> T:
        """Makes the attempt with what is known. If that is old or the attempt fails, it forgets all and goes afresh."""
        now = asyncio.get_running_loop().time()
        if now < self._trusted_until:
            with suppress(TaskError):
                return await attempt()
        self._tables, self._trusted_until = {}, now + _TRUSTED_SECONDS
        return await afresh()
