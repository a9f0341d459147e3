"""The contract of a store. `foopipes.testing.store_contract` holds every store to it."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from foopipes.core.backend import TransactionalBackend
from foopipes.core.documents import Address, Documents
from foopipes.core.errors import TaskError
from foopipes.core.service import Service

DEDUPE_INDEX = "foopipes-dedupe"

_comparing: WeakValueDictionary[tuple[str, Address], asyncio.Lock] = WeakValueDictionary()


class Store(Service, Documents):
    role: ClassVar[str] = "a store"
    shared: ClassVar[bool] = False
    """Whether replicas see each other's writes. Such a store must have a `put_if` of its own."""
    expires: ClassVar[bool] = False
    """Whether a document is gone once its `ttl` is over. Any other store only may forget it."""
    batches_writes: ClassVar[bool] = False
    """Whether writes that wait share one request, so that more of them at once are less work for it."""

    @property
    def backend(self) -> TransactionalBackend | None:
        """The backend whose database holds the documents, if one does."""
        return None

    def check_expiry(self) -> None:
        """Called for each step that gives a `ttl`."""
        if not self.expires:
            raise TaskError(f"documents in {self.name!r} cannot expire, since its type has no `ttl`")

    def location(self, address: Address) -> Hashable:
        """Equal for all ways of writing to one place."""
        return self.name, address

    async def put_if(
        self, address: Address, data: Any, accepts: Callable[[Any], bool], *, ttl: float | None = None
    ) -> None:
        """Compare-and-set: writes only if `accepts` the document that it replaces, which may be `MISSING`."""
        async with _comparing.setdefault((self.name, address), asyncio.Lock()):
            if not accepts(await self.get(address)):
                return
            written = self.put(address, data, ttl=ttl)
        await written
