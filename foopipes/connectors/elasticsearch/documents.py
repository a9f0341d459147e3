"""The store's operations, each on the lane of its index."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any

from foopipes.api import Address, Documents, TaskError, clock
from foopipes.connectors.elasticsearch.bulk import Conflict, Write
from foopipes.connectors.elasticsearch.connection import Connection, path_of
from foopipes.connectors.elasticsearch.indices import DEDUPE, document_id, index_name, pack
from foopipes.connectors.elasticsearch.lane import Lane, Operation, Read
from foopipes.connectors.elasticsearch.listing import list_keys
from foopipes.connectors.elasticsearch.refusals import NotNow, Refused

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SWEEPS = 3600
_CLOSING_SECONDS = 1


class IndexedDocuments(Documents):
    def __init__(self, connection: Connection, keywords: Mapping[str, Sequence[str]], folder: Path) -> None:
        self.connection = connection
        self._keywords = keywords
        self._folder = folder
        self._lanes: dict[str, Lane] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._next_sweep = 0.0

    def put(self, address: Address, data: Any, *, ttl: float | None = None) -> asyncio.Future[None]:
        try:
            index = index_name(address.index, address.data_type)
            write = Write(document_id(index, address.key), pack(index, address.key, data, ttl))
        except TaskError as error:
            return _failed(error)
        written = self._submit(index, write)
        if index == DEDUPE and clock.now() >= self._next_sweep:
            self._next_sweep = clock.now() + _SECONDS_BETWEEN_SWEEPS
            self._spawn(self._sweep())
        return written

    async def put_if(
        self, address: Address, data: Any, accepts: Callable[[Any], bool], *, ttl: float | None = None
    ) -> bool:
        """Returns whether it was written. It reads and asks `accepts` again if someone else wrote in between."""
        index = index_name(address.index, address.data_type)
        id_, source = document_id(index, address.key), pack(index, address.key, data, ttl)
        while accepts(await self._submit(index, read := Read(id_))):
            with contextlib.suppress(Conflict):
                await self._submit(index, Write(id_, source, expects=read.version, index=read.index))
                return True
        return False

    def delete(self, address: Address) -> asyncio.Future[None]:
        try:
            index = index_name(address.index, address.data_type)
            return self._submit(index, Write(document_id(index, address.key), None))
        except TaskError as error:
            return _failed(error)

    async def get(self, address: Address) -> Any:
        index = index_name(address.index, address.data_type)
        return await self._submit(index, Read(document_id(index, address.key)))

    async def keys(self, index: str, data_type: str) -> AsyncIterator[str]:
        name = index_name(index, data_type)
        await self._submit(name, None)
        async with contextlib.aclosing(list_keys(self.connection, name, self._folder)) as keys:
            async for key in keys:
                yield key

    async def close(self) -> None:
        if self._tasks and not self.connection.problem:
            await asyncio.wait(self._tasks, timeout=_CLOSING_SECONDS)
        for lane in list(self._lanes.values()):
            await lane.batcher.abandon()
        await self.connection.close()

    def _submit(self, index: str, operation: Operation) -> asyncio.Future[Any]:
        if lane := self._lanes.get(index):
            return lane.batcher.submit(operation)
        lane = self._lanes[index] = Lane(self.connection, index, self._keywords.get(index, ()))
        done = lane.batcher.submit(operation)
        self._spawn(self._drop_when_idle(index))
        return done

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := self.connection.supervisor.spawn(work))
        task.add_done_callback(self._tasks.discard)

    async def _drop_when_idle(self, index: str) -> None:
        """Idle lanes are dropped, since index names may come from the data and be any number."""
        await self._lanes[index].batcher.flush()
        del self._lanes[index]

    async def _sweep(self) -> None:
        """Forgets the expired keys of `dedupe`. One that is written again meanwhile is a conflict, and stays."""
        await self._submit(DEDUPE, None)
        expired = {"query": {"range": {"expires": {"lt": int(clock.now())}}}}
        try:
            await self.connection.request("POST", path_of(DEDUPE, "/_delete_by_query?conflicts=proceed"), expired, dict)
        except (NotNow, Refused) as error:
            log.warning("the expired keys in %s stay until the next sweep: %s", DEDUPE, error)


def _failed(error: TaskError) -> asyncio.Future[None]:
    future = asyncio.get_running_loop().create_future()
    future.set_exception(error)
    return future
