"""The `redis` service."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from foopipes.api import Address, ArgumentError, BrokerClient, BrokerService, Host, Store, TaskError


class Redis(Store, BrokerService, names="redis"):
    """Streams in Redis or Valkey, and a store. A pipeline reads as the group `<group>.<id>`. See [brokers](brokers.md).

    ```yaml
    services:
      redis: { type: redis, url: "redis://localhost:6379/0", group: shop }
    pipelines:
      - id: orders
        when: [{ service: redis, topic: orders }]
        to: [{ store: redis, index: orders, key: "#{id}", ttl: 1h }]
    ```
    """

    product: ClassVar[str] = "Redis"
    extra: ClassVar[str | None] = "redis"
    schemes: ClassVar[Mapping[str, int]] = {"redis": 6379, "rediss": 6379}
    takes_path: ClassVar[bool] = True
    has_headers: ClassVar[bool] = False
    shared: ClassVar[bool] = True
    expires: ClassVar[bool] = True

    url: str
    """`redis://user:password@host:6379/0`, or `rediss://` for TLS."""

    def prepare(self, folder: Path) -> None:
        super().prepare(folder)
        if not (self.server.path.strip("/") or "0").isdecimal():
            raise ArgumentError("the url's path must be the number of a database", "url")

    def check_topic(self, topic: str, *, subscribing: bool = False) -> None:
        super().check_topic(topic, subscribing=subscribing)
        if subscribing and ("*" in topic or "#" in topic.split(".")):
            raise TaskError(f"Redis has no wildcards for streams; in place of {topic!r}, name each one")

    def client(self, replica: str) -> BrokerClient:
        from foopipes.connectors.redis.client import RedisClient

        return RedisClient(self._link, replica)

    async def open(self, host: Host) -> None:
        from foopipes.connectors.redis.documents import RedisDocuments
        from foopipes.connectors.redis.link import Link

        self._link = Link(self)
        self._documents = RedisDocuments(self._link, self.group or "", f"Redis at {self.server.shown}")
        await super().open(host)

    @property
    def problem(self) -> str | None:
        return super().problem or (self._documents.problem if hasattr(self, "_documents") else None)

    async def close(self) -> None:
        await self._documents.close()
        await super().close()

    def put(self, address: Address, data: Any, *, ttl: float | None = None) -> asyncio.Future[None]:
        return self._documents.put(address, data, ttl=ttl)

    async def put_if(
        self, address: Address, data: Any, accepts: Callable[[Any], bool], *, ttl: float | None = None
    ) -> None:
        await self._documents.put_if(address, data, accepts, ttl)

    def delete(self, address: Address) -> asyncio.Future[None]:
        return self._documents.delete(address)

    async def get(self, address: Address) -> Any:
        return await self._documents.get(address)

    def keys(self, index: str, data_type: str) -> AsyncIterator[str]:
        return self._documents.keys(index, data_type)
