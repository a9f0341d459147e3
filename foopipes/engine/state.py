"""What a run has `set` on stores and may not save yet."""

import asyncio
from typing import Any

from msgspec import Struct

from foopipes.binding import improves
from foopipes.core.documents import Address
from foopipes.core.errors import LimitError
from foopipes.core.item import MISSING
from foopipes.core.limits import MAX_GATHERED_ITEMS
from foopipes.core.store import Store
from foopipes.core.task import Keep


class PendingState(Struct):
    """A called pipeline has a layer of its own, which joins its caller's only if it succeeds."""

    _comparing: asyncio.Lock
    _caller: "PendingState | None" = None
    _open: bool = True
    _values: dict[tuple[str, str], tuple[Store, Any, Keep | None]] = {}

    def for_callee(self) -> "PendingState":
        return PendingState(self._comparing, self, self._open)

    async def get(self, store: Store, key: str) -> Any:
        if held := self._held(store, key):
            return held[1]
        value = await store.get(Address(key))
        return None if value is MISSING else value

    async def set(self, store: Store, key: str, value: Any, at_once: bool, keep: Keep | None) -> None:
        if keep:
            current = await self.get(store, key)
            if held := self._held(store, key):  # a parallel item may have set it meanwhile
                current = held[1]
            if not improves(value, current, keep):
                return
        if at_once or not self._open:
            self._forget(store, key)
            await self._write(store, key, value, keep)
        else:
            if len(self._values) >= MAX_GATHERED_ITEMS:
                raise LimitError(f"a run may set {MAX_GATHERED_ITEMS:,} store keys at most; use `store` instead")
            self._values[store.name, key] = store, value, keep

    @property
    def is_empty(self) -> bool:
        return not self._values

    def close(self) -> None:
        """Drops what is not saved. From now on, `set` writes at once."""
        self._open = False
        self._values = {}

    async def save(self) -> None:
        entries = [(store, key, value, keep) for (_, key), (store, value, keep) in self._values.items()]
        for start in range(0, len(entries), 1000):
            await asyncio.gather(*(self._write(*entry) for entry in entries[start : start + 1000]))

    def join_caller(self) -> None:
        assert self._caller
        self._caller._values.update(self._values)

    def _held(self, store: Store, key: str) -> tuple[Store, Any, Keep | None] | None:
        return self._values.get((store.name, key)) or (self._caller._held(store, key) if self._caller else None)

    def _forget(self, store: Store, key: str) -> None:
        self._values.pop((store.name, key), None)
        if self._caller:
            self._caller._forget(store, key)

    async def _write(self, store: Store, key: str, value: Any, keep: Keep | None) -> None:
        if keep is None:
            await store.put(Address(key), value)
            return
        async with self._comparing:  # another run may have saved a better value since this one compared
            if not improves(value, await store.get(Address(key)), keep):
                return
            written = store.put(Address(key), value)
        await written
