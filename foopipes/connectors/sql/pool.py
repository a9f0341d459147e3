"""A bounded pool of connections. While the database is down, work waits for it."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from foopipes.api import OutageError, Supervisor, TaskError
from foopipes.connectors.sql.connection import Connection, Database, ReadOnlyError

T = TypeVar("T")

_ROLLBACK_SECONDS = 5


class Pool:
    def __init__(self, database: Database, size: int) -> None:
        self.supervisor = Supervisor(database.title)
        self._database = database
        self._free = asyncio.Semaphore(min(size, database.most_connections or size))
        self._idle: list[Connection] = []
        self._is_closed = False

    async def use(self, work: Callable[[Connection], Awaitable[T]], *, may_create: bool = False) -> T:
        """Repeats the work through an outage. Raises `TaskError` for what the database refuses."""
        return await self.supervisor.retry_forever("", partial(self._attempt, work, may_create=may_create))

    async def rehearse(self, work: Callable[[Connection], Awaitable[T]], *, may_reuse: bool = False) -> T:
        """Once, by default on a connection that is not used again. Raises `ReadOnlyError` too."""
        try:
            return await self._attempt(work, may_create=False, may_reuse=may_reuse)
        except ReadOnlyError:
            raise
        except OutageError as error:
            raise TaskError(f"{self._database.title}: {error}") from None

    def close(self) -> None:
        self._is_closed = True
        self._drop_idle()

    async def _attempt(
        self, work: Callable[[Connection], Awaitable[T]], *, may_create: bool, may_reuse: bool = True
    ) -> T:
        async with self._free:
            connection = self._idle.pop() if self._idle else await self._database.connect(may_create=may_create)
            is_usable = False
            try:
                result = await work(connection)
                is_usable = True
                return result
            except Exception as error:
                failure = error if isinstance(error, TaskError | OutageError) else connection.failure(error)
                if isinstance(failure, TaskError):
                    # An error that the driver did not raise may have left it in the middle of a result.
                    is_usable = failure is not error and await _rolled_back(connection)
                elif failure:
                    self._drop_idle()  # they are likely lost too
                raise failure or error from None
            finally:
                if is_usable and may_reuse and not self._is_closed:
                    self._idle.append(connection)
                else:
                    connection.close()

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()


async def _rolled_back(connection: Connection) -> bool:
    try:
        async with asyncio.timeout(_ROLLBACK_SECONDS):
            await connection.execute("rollback")
    except Exception:
        return False
    return True
