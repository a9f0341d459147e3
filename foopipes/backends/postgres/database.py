"""The backend's connections. Work waits while the server is down, and a transaction is made exactly once."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from foopipes.api import OutageError, PostgresEndpoint, Supervisor, TaskError, limits, new_id, postgres_failure
from foopipes.backends.postgres.schema import upgrade

T = TypeVar("T")

_CONNECTIONS = 4
_TIMEOUT_SECONDS = 30
# A queue's tables change too fast for the planner's statistics, and every statement here has an index made for it.
_BEGIN = """
    begin isolation level read committed;
    set local enable_seqscan = off; set local enable_bitmapscan = off; set local jit = off; {durability}
    insert into {schema}.writers as own values ('{writer}', {number}, now())
    on conflict (id) do update set number = excluded.number, seen = excluded.seen where own.number < excluded.number"""


class Session:
    """A connection whose statements say `{0}` for the schema."""

    def __init__(self, connection: Any, schema: str) -> None:
        self.connection = connection
        self._schema = schema

    async def fetch(self, sql: str, *values: Any) -> list[Any]:
        rows: list[Any] = await self.connection.fetch(sql.format(self._schema), *values)
        return rows


@dataclass
class _Slot:
    """Numbers its transactions, so that after a lost connection the server can tell whether one was committed."""

    id: str = field(default_factory=new_id)
    number: int = 0
    session: Session | None = None


class Database:
    def __init__(self, endpoint: PostgresEndpoint, schema: str) -> None:
        self.schema = schema
        self.member = new_id()
        """Names this process to the other replicas."""
        self.supervisor = Supervisor(endpoint.title, longest_wait=2)
        self._endpoint = endpoint
        self._all = [_Slot() for _ in range(_CONNECTIONS)]
        self._free: asyncio.LifoQueue[_Slot] = asyncio.LifoQueue()
        for slot in self._all:
            self._free.put_nowait(slot)

    async def connect(self) -> Session:
        # Statements have no names, so that they are planned for the tables as they are now, and pass a pooler.
        settings = {"application_name": f"foopipes {self.member}"}
        connection = await self._endpoint.connect(statement_cache_size=0, server_settings=settings)
        session = Session(connection, self.schema)
        async with guarded(session, _TIMEOUT_SECONDS):
            await upgrade(connection, self.schema)
        return session

    async def query(self, sql: str, *values: Any, timeout: float = _TIMEOUT_SECONDS) -> list[Any]:
        """For a statement that is safe to repeat."""
        return await self._in_a_slot(lambda _, session: session.fetch(sql, *values), timeout)

    async def transact(self, work: Callable[[Session], Awaitable[T]], *, durable: bool = True, size: int = 0) -> T:
        """Gives the result of the attempt that was committed. Unless `durable`, the server's crash may undo it."""
        results: list[T] = []

        async def attempt(slot: _Slot, session: Session) -> T:
            durability = "" if durable else "set local synchronous_commit = off;"
            begin = _BEGIN.format(schema=self.schema, writer=slot.id, number=slot.number, durability=durability)
            if (await session.connection.execute(begin)).endswith(" 1"):
                results[:] = [await work(session)]
            await session.connection.execute("commit")
            return results[0]

        return await self._in_a_slot(attempt, _TIMEOUT_SECONDS + size / limits.MIB)

    async def close(self) -> None:
        await self.supervisor.close()
        for slot in self._all:
            if slot.session:
                slot.session.connection.terminate()

    async def _in_a_slot(self, work: Callable[[_Slot, Session], Awaitable[T]], timeout: float) -> T:
        slot = await self._free.get()
        slot.number += 1
        try:
            return await self.supervisor.retry_forever("", partial(self._attempt, slot, work, timeout))
        finally:
            self._free.put_nowait(slot)

    async def _attempt(self, slot: _Slot, work: Callable[[_Slot, Session], Awaitable[T]], timeout: float) -> T:
        while True:
            if not slot.session or slot.session.connection.is_closed():
                slot.session = await self.connect()
            with suppress(_Conflict):
                async with guarded(slot.session, timeout):
                    return await work(slot, slot.session)


class _Conflict(OutageError):
    """A deadlock with another replica."""


@asynccontextmanager
async def guarded(session: Session, timeout: float) -> AsyncIterator[None]:
    """Any failure ends the connection. The server's is an `OutageError`, since these tables refuse no data."""
    try:
        async with asyncio.timeout(timeout):
            yield
    except BaseException as error:
        failure = postgres_failure(error, session.connection) if isinstance(error, Exception) else None
        session.connection.terminate()
        if failure is None:
            raise
        raise (_Conflict if isinstance(failure, TaskError) and failure.transient else OutageError)(
            str(failure)
        ) from None
