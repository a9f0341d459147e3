"""All that is outside the engine during one case: what it answers, and what it saw."""

import asyncio
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from foopipes.backends.memory import Leases, MemoryBackend
from foopipes.config.definitions import Project
from foopipes.config.nodes import Position
from foopipes.config.used_files import own_files_of
from foopipes.core import clock
from foopipes.core.backend import DeadLetters
from foopipes.core.broker import KEY_HEADER, Outgoing
from foopipes.core.codec import unpack
from foopipes.core.documents import Address
from foopipes.core.errors import TaskError
from foopipes.core.location import DATA_FOLDER
from foopipes.core.queue import QueueService
from foopipes.core.service import Host
from foopipes.testing.runner.format import Canned, Case
from foopipes.testing.runner.memory import MemoryFolder
from foopipes.testing.runner.patterns import shown
from foopipes.testing.runner.values import as_bytes

C = TypeVar("C", bound=Canned)


@dataclass(frozen=True)
class Fault:
    """One reason why a case failed."""

    position: Position
    message: str
    details: Sequence[str] = ()


class World(Host):
    """It is a `Host`, so that each stand-in gets it when its service is opened."""

    data: MemoryFolder

    def __init__(self, project: Project, case: Case, opened: Sequence[str]) -> None:
        data = MemoryFolder(project.folder / DATA_FOLDER, partial(_RecordingBackend, self))
        super().__init__(project.folder, data, project.namespaces.secrets)
        self.own_files = own_files_of(project, data.path)
        self.project = project
        self.case = case
        self.opened = opened
        self.faults: list[Fault] = []
        self.seen: defaultdict[str, list[Any]] = defaultdict(list)
        """What has happened, under the name that `expect` has for it."""
        self.files = {self.name_of(name): bytearray(as_bytes(content)) for name, content in case.given.files.items()}
        self.written: dict[str, None] = {}
        self.replacements: dict[Any, Any] = {}
        """Stand-ins for the objects that services get from `Host.shared`."""
        self._began = clock.now()
        self._uses: Counter[Canned] = Counter()
        for document in case.given.stored:
            data.held[document.store, Address(document.key, document.index, document.data_type)] = document.data

    def shared(self, make: Callable[[Host], Any]) -> Any:
        return super().shared(self.replacements.get(make, make))

    def name_of(self, path: str | Path) -> str:
        """How a test names a file: from the config's folder, unless it is written as an absolute path outside it."""
        folder = Path(os.path.normpath(self.folder))
        whole = Path(os.path.normpath(folder / path))
        inside = whole.is_relative_to(folder) or not Path(path).is_absolute() or Path(path).is_relative_to(self.folder)
        return Path(os.path.relpath(whole, folder) if inside else whole).as_posix()

    def since_start(self, time: float) -> float:
        return round(time - self._began, 3)

    def note(self, kind: str, **what: Any) -> None:
        self.seen[kind].append({**what, "at": self.since_start(clock.now())})

    def refuse(self, message: str, call: dict[str, Any]) -> NoReturn:
        """Fails the case, whatever the pipeline makes of the error."""
        fault = Fault(self.case.where("given"), message, shown({k: v for k, v in call.items() if v}, "+"))
        if fault not in self.faults:
            self.faults.append(fault)
        raise TaskError(message)

    async def answer(self, fitting: Sequence[C]) -> C:
        """Returns, after its delay, the first answer that is not used up. The last one repeats."""
        chosen = next((answer for answer in fitting if self._uses[answer] < answer.times), fitting[-1])
        self._uses[chosen] += 1
        await asyncio.sleep(chosen.delay)
        return chosen

    @property
    def unused(self) -> list[Canned]:
        given = self.case.given
        return [answer for answer in (*given.http, *given.commands, *given.sql, *given.tasks) if not self._uses[answer]]


def world_of(host: Host) -> World:
    assert isinstance(host, World)
    return host


class _RecordingBackend(MemoryBackend):
    def __init__(self, world: World, dead_letters: DeadLetters, leases: Leases) -> None:
        super().__init__(dead_letters, leases)
        self._world = world

    async def write(self, batch: Sequence[Outgoing]) -> list[Exception | None]:
        return list(map(self._record, batch, await super().write(batch)))

    def _record(self, outgoing: Outgoing, outcome: Exception | None) -> Exception | None:
        if outgoing.service is None:
            return outcome
        message = unpack(outgoing.packet)
        headers = {name.lower(): str(value) for name, value in (message.headers or {}).items()}
        sent = {"data": message.item.data, "metadata": dict(message.item.metadata), "headers": headers}
        sent["key"] = headers.pop(KEY_HEADER, None)
        self._world.note("published", topic=message.topic, **sent, service=outgoing.service, defer=outgoing.defer)
        named = self._world.project.services[outgoing.service].service
        # A broker has subscribers that this config does not know of.
        may_be_read_elsewhere = isinstance(named, QueueService) and named.has_other_clients
        return None if not outgoing.pipelines and may_be_read_elsewhere else outcome
