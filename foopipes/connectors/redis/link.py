"""Commands to Redis, many in one round trip, through redis-py's connections."""

import asyncio
from collections.abc import Sequence
from typing import Any

import hiredis
from redis import exceptions
from redis.asyncio.connection import Connection, SSLConnection

from foopipes.api import BrokerService, OutageError

Command = tuple[Any, ...]

_ANSWER_SECONDS = 5
_TRANSIENT = (
    exceptions.OutOfMemoryError,
    exceptions.ReadOnlyError,
    exceptions.TryAgainError,
    exceptions.MasterDownError,
)
_TRANSIENT_WORDS = ("MISCONF", "BUSY ", "NOREPLICAS")


class Link:
    """Nothing is retried here: the client's own retries could repeat an `XADD`."""

    def __init__(self, service: BrokerService) -> None:
        self._service = service
        self._idle: list[Connection] = []

    async def call(self, *command: Any) -> Any:
        [answer] = await self.call_all([command])
        if isinstance(answer, Exception):
            raise answer if isinstance(answer, OutageError) else OutageError(str(answer))
        return answer

    async def call_all(self, commands: Sequence[Command]) -> list[Any]:
        """A refused command has an exception as its answer, which is an `OutageError` if a retry may succeed."""
        connection = self._idle.pop() if self._idle else await self._connection()
        try:
            await connection.send_packed_command(b"".join(map(hiredis.pack_command, commands)), check_health=False)
            answers = [await _answer(connection) for _ in commands]
        except BaseException as error:
            await connection.disconnect(nowait=True)
            if isinstance(error, exceptions.RedisError | OSError):
                await self.close()  # the others are as likely to be dead
                raise OutageError(str(error)) from None
            raise
        self._idle.append(connection)
        return answers

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().disconnect(nowait=True)

    async def _connection(self) -> Connection:
        server = self._service.server
        connection = (SSLConnection if self._service.is_secure else Connection)(
            host=server.hosts[0][0],
            port=server.hosts[0][1],
            db=int(server.path.strip("/") or 0),
            username=server.user if server.password else None,
            password=server.password or server.user,
            socket_timeout=_ANSWER_SECONDS,
            socket_connect_timeout=_ANSWER_SECONDS,
            protocol=2,
        )
        if isinstance(connection, SSLConnection):
            connection.ssl_context.context = await asyncio.to_thread(self._service.tls)
        return connection


async def _answer(connection: Connection) -> Any:
    try:
        return await connection.read_response()
    except exceptions.ResponseError as error:
        is_transient = isinstance(error, _TRANSIENT) or str(error).startswith(_TRANSIENT_WORDS)
        return OutageError(str(error)) if is_transient else error
