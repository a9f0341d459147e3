"""The embedded queue and store."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from foopipes.api import Address, DataFolder, Host, Queue, QueueService, Store


class Sqlite(Store, QueueService, names="sqlite"):
    """The embedded queue and store, kept in the data folder. What it has confirmed survives a crash or a power cut.

    It needs no server, and is what the services `queue` and `state` are unless the config defines them. Each service
    of this type has documents of its own, which may be JSON or bytes. Replicas do not share it.

    ```yaml
    services:
      archive: { type: sqlite }
    pipelines:
      - when: [{ queue: orders }]
        to: [{ store: archive, index: orders, key: "#{id}" }]
    ```
    """

    _data: DataFolder | None = None

    async def open(self, host: Host) -> None:
        self._data = host.data
        self._queue = host.data.queue
        self._documents = host.data.documents(self.name)

    @property
    def problem(self) -> str | None:
        return self._data.problem if self._data else None

    @property
    def queue(self) -> Queue:
        return self._queue

    def put(self, address: Address, data: Any, *, ttl: float | None = None) -> asyncio.Future[None]:
        return self._documents.put(address, data, ttl=ttl)

    def delete(self, address: Address) -> asyncio.Future[None]:
        return self._documents.delete(address)

    async def get(self, address: Address) -> Any:
        return await self._documents.get(address)

    def keys(self, index: str, data_type: str) -> AsyncIterator[str]:
        return self._documents.keys(index, data_type)
