"""Tasks that write and read a store's documents."""

from collections.abc import AsyncIterator
from typing import Annotated

from foopipes.api import (
    BOUND,
    MISSING,
    Address,
    Item,
    Mark,
    Name,
    Outputs,
    Period,
    RunContext,
    Setup,
    Store,
    Task,
    TaskError,
    WriteTarget,
    stable_id,
)


class _InStore(Task, default="service"):
    service: Store
    """The store."""
    index: Annotated[str | None, Mark.KEY] = None
    """The collection within the store."""
    data_type: Annotated[str | None, Mark.KEY] = None
    """A further division of the index."""

    def _address(self, key: str) -> Address:
        return Address(key, self.index or "", self.data_type or "")

    def _declare_access(self, setup: Setup, *, writing: bool) -> None:
        setup.touches(self.service, self.index or "", self.data_type or "", "key", writing=writing)

    def _target(self, key: str, run: RunContext) -> WriteTarget | None:
        """None for a locked key, since the lock already orders its writes."""
        address = self._address(key)
        return None if run.guards(self.service, address) else WriteTarget(self.service.location(address), replaces=True)


class StoreDocument(_InStore, names="store"):
    """Stores the data as a document, and passes the item on once that is durable.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        to: [{ store: state, index: orders, key: "#{id}" }]
    ```
    """

    key: Name | None = None
    """Without one, a key is made that is the same if the message is delivered again."""
    ttl: Period | None = None
    """The document is gone this long after it was last stored."""

    one_output = True

    @property
    def is_light(self) -> bool:
        return self.service is not BOUND and self.service.batches_writes

    def prepare(self, setup: Setup) -> None:
        self._step = setup.address
        if self.ttl is not None and self.service is not BOUND:
            self.service.check_expiry()
        if self.key is not None:
            self._declare_access(setup, writing=True)

    def write_target(self, run: RunContext) -> WriteTarget | None:
        return self._target(self.key, run) if self.key else None

    def run(self, item: Item, run: RunContext) -> Outputs:
        address = self._address(self.key or stable_id(run.item_id(item), run.id_address(self._step)))
        if self.ttl:
            self.service.check_expiry()
        return run.write_document(self.service, address, item.data, self.ttl)


class Load(_InStore, names="load"):
    """Outputs a stored document.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        do: [{ load: state, index: customers, key: "#{customerId}", into: customer }]
        to: [log]
    ```
    """

    key: Name
    """The document's key."""
    optional: bool = False
    """If true, a missing document gives null rather than a failure."""

    one_output = True

    def prepare(self, setup: Setup) -> None:
        self._declare_access(setup, writing=False)

    async def run(self, item: Item, run: RunContext) -> Item:
        document = await run.load(self.service, self._address(self.key))
        if document is MISSING and not self.optional:
            where = "/".join(filter(None, (self.service.name, self.index, self.data_type)))
            raise TaskError(f"there is no document {self.key!r} in {where}")
        return item.with_data(None if document is MISSING else document)


class Delete(_InStore, names="delete"):
    """Deletes a document, and passes the item on. A missing document is fine.

    ```yaml
    pipelines:
      - when: [{ queue: order.cancelled }]
        to: [{ delete: state, index: orders, key: "#{id}" }]
    ```
    """

    key: Name
    """The document's key."""

    one_output = True

    def prepare(self, setup: Setup) -> None:
        self._declare_access(setup, writing=True)

    def write_target(self, run: RunContext) -> WriteTarget | None:
        return self._target(self.key, run)

    def run(self, item: Item, run: RunContext) -> Outputs:
        return run.write_document(self.service, self._address(self.key), MISSING)


class EnumKeys(_InStore, names="enumkeys"):
    """Streams one `{key}` for each document, those just stored included.

    ```yaml
    pipelines:
      - when: [{ queue: export }]
        from: [{ enumkeys: state, index: orders }]
        do: [{ load: state, index: orders, key: "#{key}" }]
        to: [{ file: orders.jsonl, append: true }]
    ```
    """

    async def run(self, item: Item, run: RunContext) -> AsyncIterator[Item]:
        keys = self.service.keys(self.index or "", self.data_type or "")
        try:
            async for key in keys:
                yield item.with_data({"key": key})
        finally:
            if close := getattr(keys, "aclose", None):
                await close()
