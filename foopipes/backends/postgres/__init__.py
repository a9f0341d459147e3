"""PostgreSQL as the one server that replicas share."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from foopipes.api import (
    Address,
    Change,
    Host,
    Name,
    PostgresEndpoint,
    QueueService,
    Store,
    require_extra,
)

if TYPE_CHECKING:
    from foopipes.backends.postgres.backend import PostgresBackend


class Postgres(Store, QueueService, names="postgres"):
    """A queue and a store in PostgreSQL, which replicas share along with pauses, history and API-made pipelines.

    As the service `queue`, it is also what `state` is unless that is defined. See [PostgreSQL](postgres.md).

    ```yaml
    services:
      queue: { type: postgres, url: "postgresql://shop:secret@db.example.com/shop", group: shop }
    pipelines:
      - when: [{ queue: orders }]
        to: [{ store: state, index: orders, key: "#{id}" }]
    ```
    """

    replicated: ClassVar[bool] = True
    shared: ClassVar[bool] = True
    batches_writes: ClassVar[bool] = True
    expires: ClassVar[bool] = True
    holds_state: ClassVar[bool] = True

    url: str
    """`postgresql://user:password@host:5432/database`, with libpq's options, such as `?sslmode=require`."""
    group: Name
    """The same for all replicas of one config. Each group has a schema of its own, such as `foopipes_shop`."""
    ca_certs: str | None = None
    """A PEM file with the authorities to trust. With it, TLS is required and the server's name is checked."""

    _backend: "PostgresBackend | None" = None

    def prepare(self, folder: Path) -> None:
        if not self.in_test:
            require_extra("postgres", "url")
            self._endpoint = PostgresEndpoint(self.url, folder, self.ca_certs)

    async def open(self, host: Host) -> None:
        for secret in self._endpoint.secrets:
            host.secrets.add(secret)
        self._backends = host.shared(_Backends)
        self._backend = await self._backends.take(self._identity, self._endpoint, self.group)
        self._documents = self._backend.documents(self.name)

    async def close(self) -> None:
        if self._backend:
            await self._backends.give_back(self._identity)

    @property
    def _identity(self) -> Hashable:
        return self.url, self.group, self.ca_certs

    @property
    def problem(self) -> str | None:
        return self._backend.problem if self._backend else None

    @property
    def broker(self) -> "PostgresBackend":
        assert self._backend, "the service is not open"
        return self._backend

    @property
    def backend(self) -> "PostgresBackend | None":
        return self._backend

    def put(self, address: Address, data: Any, *, ttl: float | None = None) -> asyncio.Future[None]:
        return self._documents.put(address, data, ttl=ttl)

    async def put_if(
        self, address: Address, data: Any, accepts: Callable[[Any], bool], *, ttl: float | None = None
    ) -> None:
        await self.broker.commit([(self.name, Change(address, data, ttl, accepts))])

    def delete(self, address: Address) -> asyncio.Future[None]:
        return self._documents.delete(address)

    async def get(self, address: Address) -> Any:
        return await self._documents.get(address)

    def keys(self, index: str, data_type: str) -> AsyncIterator[str]:
        return self._documents.keys(index, data_type)


class _Backends:
    """Services with the same arguments share a backend, and so a run's commit."""

    def __init__(self, host: Host) -> None:
        self._data = host.data
        self._open: dict[Hashable, PostgresBackend] = {}
        self._users: Counter[Hashable] = Counter()

    async def take(self, identity: Hashable, endpoint: PostgresEndpoint, group: str) -> "PostgresBackend":
        from foopipes.backends.postgres.backend import PostgresBackend

        folder = await self._data.identity("postgres:identity")
        if identity not in self._open:
            self._open[identity] = PostgresBackend(endpoint, group, folder)
        self._users[identity] += 1
        return self._open[identity]

    async def give_back(self, identity: Hashable) -> None:
        self._users[identity] -= 1
        if not self._users[identity]:
            await self._open.pop(identity).close()

    async def close(self) -> None:
        """Each is closed by its last service."""
