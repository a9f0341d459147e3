"""The tasks and service types that a config can name."""

import importlib
import pkgutil
from types import ModuleType
from typing import Any

from foopipes.core.errors import FoopipesError
from foopipes.core.service import Component, Service
from foopipes.core.task import Task

# A built-in name that is newer than these gives way to a plugin's, since users may have declared it first.
_FIRST_TASKS = (
    "abort assert collect command dedupe delete enqueue enumkeys exit file foreach http httpget lines load log map "
    "module node parsecsv parsejson parsexml pipeline publish queue readfile report script select set store text "
    "throttle where"
)
_FIRST_SERVICES = (
    "elasticsearch file filewatcher http httplistener inmemoryqueue rabbitmq scheduler sqlite tail udplistener"
)
_FIRST_TASK_NAMES, _FIRST_SERVICE_NAMES = frozenset(_FIRST_TASKS.split()), frozenset(_FIRST_SERVICES.split())


class Registry:
    """Names are kept in lower case."""

    def __init__(self) -> None:
        self.tasks: dict[str, type[Task]] = {}
        self.services: dict[str, type[Service]] = {}

    def copy(self) -> "Registry":
        other = Registry()
        other.tasks.update(self.tasks)
        other.services.update(self.services)
        return other

    def add(self, component: type[Component]) -> None:
        is_task = issubclass(component, Task)
        table: dict[str, Any] = self.tasks if is_task else self.services
        if unwritten := getattr(component, "__abstractmethods__", None):
            raise FoopipesError(f"{component.__name__} must define {', '.join(sorted(unwritten))}")
        for name in component.names:
            first = table.get(name.lower(), component)
            if first is not component and (component.is_built_in() or not self.gives_way(name, is_task=is_task)):
                raise FoopipesError(f"the name {name!r} is already taken by {first.__module__}.{first.__name__}")
            table[name.lower()] = component

    def gives_way(self, name: str, *, is_task: bool = True) -> bool:
        """Whether it is a built-in name that older configs may use for something else."""
        table, first = (self.tasks, _FIRST_TASK_NAMES) if is_task else (self.services, _FIRST_SERVICE_NAMES)
        return name.lower() in table and name.lower() not in first and table[name.lower()].is_built_in()

    def add_module(self, module: ModuleType) -> int:
        """Adds the declarations that a module holds, and says how many."""
        found = [v for v in vars(module).values() if isinstance(v, type) and issubclass(v, Component) and v.names]
        for component in found:
            self.add(component)
        return len(found)

    def add_package(self, package: ModuleType) -> None:
        for entry in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            self.add_module(importlib.import_module(entry.name))
