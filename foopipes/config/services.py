"""Reads the services, and finds one by name."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from foopipes.config.arguments import Reader
from foopipes.config.constants import take_constants_read
from foopipes.config.definitions import ServiceDefinition
from foopipes.config.fingerprint import fingerprint
from foopipes.config.nodes import Entry, Position, ReportedError, Scalar, Table
from foopipes.config.scalars import as_written
from foopipes.config.sources import DEFAULT_SERVICES
from foopipes.core.errors import FoopipesError
from foopipes.core.queue import QueueService
from foopipes.core.registry import Registry
from foopipes.core.service import Service
from foopipes.core.store import Store
from foopipes.core.suggest import did_you_mean
from foopipes.core.trigger import Trigger

S = TypeVar("S", bound=Service)

_BUILT_IN = Position("(default)", 1, 1)


def _default_entry(name: str, type_name: str) -> Entry:
    typed = Entry(Scalar(_BUILT_IN, "type", True), Scalar(_BUILT_IN, type_name, True))
    return Entry(Scalar(_BUILT_IN, name, True), Table(_BUILT_IN, {"type": typed}))


def _names_a_service(entry: Entry) -> bool:
    """A service that refers to another is read last, so that the two may be written in either order."""
    return isinstance(entry.value, Table) and "service" in entry.value.entries


class Services:
    def __init__(self, registry: Registry, folder: Path, previous: Mapping[str, ServiceDefinition]) -> None:
        self.defined: dict[str, ServiceDefinition] = {}
        self._registry = registry
        self._folder = folder
        self._previous = previous
        self._entries: dict[str, Entry] = {}
        self._types: dict[str, type[Service]] = {}

    @property
    def stores(self) -> set[str]:
        """The names of the stores. A service of unknown type counts too, so that it causes no further errors."""
        return {name for name in self._entries if issubclass(self._types.get(name, Store), Store)}

    def read(self, entries: Mapping[str, Entry], reader: Reader) -> None:
        self._entries = {name: _default_entry(name, kind) for name, kind in DEFAULT_SERVICES.items()} | dict(entries)
        for name, entry in sorted(self._entries.items(), key=lambda each: _names_a_service(each[1])):
            queue = self.defined["queue"].service if "queue" in self.defined else None
            if name == "state" and name not in entries and isinstance(queue, QueueService) and queue.holds_state:
                entry = replace(entry, value=entries["queue"].value)
            with suppress(ReportedError):
                self._types[name] = self._type(name, entry, reader)
                self.defined[name] = self._service(name, entry, reader)
        if not issubclass(self._types.get("queue", QueueService), QueueService):
            reader.problems.error(self._entries["queue"].key.position, "the service named 'queue' must be a queue")

    def find(self, name: str, kind: type[S]) -> S:
        """Raises `ValueError`."""
        if name not in self._entries:
            raise ValueError(f"unknown service {name!r}{did_you_mean(name, self._entries)}")
        if name not in self._types:
            raise ReportedError
        declaration = self._types[name]
        if not issubclass(declaration, kind):
            raise ValueError(f"{name!r} is of type {declaration.names[0]}, which is not {kind.role}")
        # One whose arguments are wrong still lets the steps that use it be checked.
        service = self.defined[name].service if name in self.defined else declaration(_stand_in=True).named(name)
        assert isinstance(service, kind)
        return service

    def fingerprint(self, name: str) -> str:
        return self.defined[name].fingerprint if name in self.defined else ""

    def _type(self, name: str, entry: Entry, reader: Reader) -> type[Service]:
        node = reader.table(entry.value, f"the service {name!r}").get("type")
        if node is None:
            reader.problems.fail(entry.key.position, f"the service {name!r} needs 'type'")
        written, types = reader.text(node, "type"), self._registry.services
        if written.lower() not in types:
            reader.problems.fail(node.position, f"unknown service type {written!r}{did_you_mean(written, types)}")
        return types[written.lower()]

    def _service(self, name: str, entry: Entry, reader: Reader) -> ServiceDefinition:
        assert isinstance(entry.value, Table)
        declaration, used = self._types[name], reader.environment.used
        used.clear()
        reader.namespaces.constants_read.clear()
        arguments = {key: value for key, value in entry.value.entries.items() if key != "type"}
        loaded = reader.group(declaration, arguments, entry.key.position, f"the service type {declaration.names[0]!r}")
        service = loaded.fixed.named(name)
        try:
            service.prepare(self._folder)
        except FoopipesError as error:
            reader.problems.fail(loaded.where(getattr(error, "argument", None)), str(error))
        except Exception as error:  # a plugin's fault
            reader.problems.fail(entry.key.position, f"the service {name!r} failed to load: {error!r}")
        leased_on = self.fingerprint("queue") if isinstance(service, Trigger) else None
        given = (value for key, value in vars(service).items() if not key.startswith("_"))
        named = [self.fingerprint(value.name) for value in given if isinstance(value, Service)]
        mark = fingerprint(as_written(entry.value), used, take_constants_read(reader.namespaces), leased_on, *named)
        previous = self._previous.get(name)
        if previous and previous.fingerprint == mark and type(previous.service) is declaration:
            service = previous.service
        return ServiceDefinition(service, None if entry.key.position is _BUILT_IN else entry.key.position, mark)
