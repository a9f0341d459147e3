"""The tasks and services of a case, with a stand-in for each one that would reach outside the process."""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any, Self

from foopipes.connectors.http import HttpService
from foopipes.connectors.sql import SqlService
from foopipes.core.files import Files
from foopipes.core.queue import QueueService
from foopipes.core.registry import Registry
from foopipes.core.service import Component
from foopipes.core.store import Store
from foopipes.core.task import Task
from foopipes.daemon import built_ins
from foopipes.tasks.command import Command
from foopipes.testing.runner.services import CannedHttp, FilesInMemory, PluginService, QueueInMemory, StoreInMemory
from foopipes.testing.runner.sql import CannedSql
from foopipes.testing.runner.tasks import CannedCommand, CannedTask, GuardedTask

_BY_CONTRACT = {Files: FilesInMemory, Store: StoreInMemory, QueueService: QueueInMemory}
_BY_BASE: dict[type, type] = {HttpService: CannedHttp, SqlService: CannedSql, Command: CannedCommand}


class StandIns(Registry):
    """Serves one load. `copy` returns the same object, so that plugins added to the copy get stand-ins too."""

    def __init__(self, canned_tasks: Collection[str]) -> None:
        super().__init__()
        self._canned = {name.lower() for name in canned_tasks}
        self._built_in: list[type[Component]] = [*built_ins().tasks.values(), *built_ins().services.values()]
        self._stand_in: Callable[[Any], Any] = cache(self._make_stand_in)
        for component in self._built_in:
            self.add(component)

    def copy(self) -> Self:
        return self

    def add(self, component: type[Component]) -> None:
        super().add(self._stand_in(component))

    def _make_stand_in(self, real: Any) -> Any:
        if issubclass(real, Task) and not self._canned.isdisjoint(map(str.lower, real.names)):
            return _mixed(real, CannedTask)
        if canned := [mixin for base, mixin in _BY_BASE.items() if issubclass(real, base)]:
            return _mixed(real, *canned)
        if issubclass(real, Task):
            return real if real in self._built_in else _mixed(real, GuardedTask)
        if mixins := [mixin for contract, mixin in _BY_CONTRACT.items() if issubclass(real, contract)]:
            return _mixed(real, *mixins)
        return real if real in self._built_in else _mixed(real, PluginService)


def _mixed(real: type[Component], *mixins: type) -> Any:
    metaclass: Any = type(real)
    attributes = {"__module__": real.__module__, "in_test": True}
    return metaclass(real.__name__, (*mixins, real), attributes, names=real.names)
