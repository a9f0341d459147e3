"""A run that reads as usual, and notes each write in place of making it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, cast

from foopipes.config.shapes import arguments_as_json
from foopipes.core.documents import Address
from foopipes.core.item import MISSING, Item
from foopipes.core.store import DEDUPE_INDEX, Store
from foopipes.core.task import Effect, Outputs, RunContext, Task
from foopipes.flow.run import Run

EffectListener = Callable[[Effect], None]


class DryStore(Store):
    """Reads through to the real store. What is written stays here, so that the run can read it back."""

    def __init__(self, real: Store, note: EffectListener) -> None:
        self.named(real.name)
        self._real = real
        self._note = note
        self._written: dict[Address, Any] = {}

    def put(self, address: Address, data: Any, *, ttl: float | None = None) -> asyncio.Future[None]:
        self._written[address] = data
        place = "/".join(filter(None, (self.name, address.index, address.data_type)))
        if data is MISSING:
            self._note(Effect(f"delete {address.key!r} in {place}"))
        elif address.index != DEDUPE_INDEX:
            self._note(Effect(f"store {address.key!r} in {place}", data))
        return done()

    def delete(self, address: Address) -> asyncio.Future[None]:
        return self.put(address, MISSING)

    async def get(self, address: Address) -> Any:
        return self._written[address] if address in self._written else await self._real.get(address)

    def keys(self, index: str, data_type: str) -> AsyncIterator[str]:
        return self._real.keys(index, data_type)


class DryRun(Run):
    __slots__ = ("_stores", "note")

    def begin(self, note: EffectListener) -> None:
        self.note = note
        self._stores: dict[str, DryStore] = {}

    @property
    def hold_back(self) -> EffectListener:
        return self.note

    def through(self, store: Store) -> Store:
        return self._stores.get(store.name) or self._stores.setdefault(store.name, DryStore(store, self.note))


class _Rehearsed:
    """Stands in for a task whose arguments are bound."""

    def __init__(self, task: Task) -> None:
        self._task = task

    def run(self, item: Item, run: RunContext) -> Outputs:
        task = self._task
        if task.is_built_in():
            effect = task.effect(item, run)
        else:
            arguments: Mapping[str, Any] = arguments_as_json(task)
            effect = Effect(f"run the task {task.names[0]}", item.data, arguments)
        if effect is None:
            return task.run(item, run)
        cast(DryRun, run).note(effect)
        return item


def rehearsed(task: Task) -> Task:
    return cast(Task, _Rehearsed(task))


def done() -> asyncio.Future[None]:
    future = asyncio.get_running_loop().create_future()
    future.set_result(None)
    return future
