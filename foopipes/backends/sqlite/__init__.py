"""The embedded queue and store."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from foopipes.api import Address, Broker, Change, DataFolder, Host, QueueService, Store, TransactionalBackend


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

    expires = True
    batches_writes = True
    _data: DataFolder | None = None

    async def open(self, host: Host) -> None:
        self._data = host.data
        self._documents = host.data.documents(self.name)

    @property
    def problem(self) -> str | None:
        return self._data.problem if self._data else None

    @property
    def broker(self) -> Broker:
        assert self._data, "the service is not open"
        return self._data.backend

    @property
    def backend(self) -> TransactionalBackend | None:
        backend = self._data and self._data.backend
        return backend if isinstance(backend, TransactionalBackend) else None

    def put(self, address: Address, data: Any, *, ttl: float | None = None) -> asyncio.Future[None]:
        return self._documents.put(address, data, ttl=ttl)

    async def put_if(
        self, address: Address, data: Any, accepts: Callable[[Any], bool], *, ttl: float | None = None
    ) -> None:
        assert self.backend, "the service is not open"
        await self.backend.commit([(self.name, Change(address, data, ttl, accepts))])

    def delete(self, address: Address) -> asyncio.Future[None]:
        return self._documents.delete(address)

    async def get(self, address: Address) -> Any:
        return await self._documents.get(address)

    def entries(self) -> AsyncIterator[Change] | None:
        return self._documents.entries()

    def keys(self, index: str, data_type: str) -> AsyncIterator[str]:
        return self._documents.keys(index, data_type)
