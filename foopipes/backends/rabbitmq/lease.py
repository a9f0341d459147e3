"""A lease is a lock, and a value that passes from holder to holder."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from foopipes.api import Lease
from foopipes.backends.rabbitmq.broker import Broker
from foopipes.backends.rabbitmq.connection import Connection
from foopipes.backends.rabbitmq.locks import Locks
from foopipes.backends.rabbitmq.publisher import Publisher
from foopipes.backends.rabbitmq.shelf import Cell


class _Lease(Lease):
    def __init__(self, cell: Cell, value: Any, connection: Connection) -> None:
        self.value = value
        self._cell = cell
        self._connection = connection

    async def save(self, value: Any) -> None:
        await self._cell.write(value)
        self.value = value

    async def lost(self) -> None:
        await asyncio.shield(self._connection.lost)


@asynccontextmanager
async def hold_lease(
    broker: Broker, publisher: Publisher, locks: Locks, name: str, wait: bool
) -> AsyncIterator[Lease | None]:
    async def acquire() -> Lease | None:
        await holding.aclose()
        connection = await holding.enter_async_context(locks.try_hold(f"lease.{name}", wait=wait))
        if connection is None:
            return None
        cell = Cell(broker.layout.lease(name), connection, publisher)
        return _Lease(cell, await cell.read(), connection)

    async with AsyncExitStack() as holding:
        yield await broker.persist(f"give the lease {name!r}", acquire)
