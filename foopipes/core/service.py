"""Services: the named, long-lived things that tasks and triggers use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, TypeVar

from foopipes.core.archive import RunArchive
from foopipes.core.arguments import Arguments
from foopipes.core.backend import Backend
from foopipes.core.documents import Address, Documents
from foopipes.core.ids import new_id
from foopipes.core.item import MISSING
from foopipes.core.outages import Outages
from foopipes.core.own_files import OwnFiles
from foopipes.core.secrets import Secrets


class Closable(Protocol):
    async def close(self) -> None: ...


Shared = TypeVar("Shared", bound=Closable)


class DataFolder(ABC):
    """The embedded database, which is there whatever services a config has."""

    path: Path
    backend: Backend
    kept_runs: RunArchive
    problem: str | None = None
    """Why it cannot be written now. Writes wait meanwhile."""

    @abstractmethod
    def documents(self, namespace: str) -> Documents:
        """A store of its own for each name. Names with a colon are free for the daemon and for triggers."""

    async def identity(self, namespace: str) -> str:
        """A random id of this folder, made at first use. Each namespace keeps its own."""
        documents, address = self.documents(namespace), Address("folder")
        if (found := await documents.get(address)) is MISSING:
            documents.put(address, found := new_id())  # not awaited: the disk may be full
        return str(found)

    async def copy_to(self, file: Path) -> None:
        """The database as it is at one moment, while work goes on."""
        raise NotImplementedError

    @abstractmethod
    async def close(self) -> None: ...


@dataclass
class Host:
    """The running daemon, as a service sees it."""

    folder: Path
    """The main config file's folder, where relative paths start."""
    data: DataFolder
    secrets: Secrets
    webhook_host: str = "127.0.0.1"
    webhook_port: int = 0
    webhook_url: str | None = None
    """Set by whoever opens the webhook port."""
    own_files: OwnFiles | None = None
    """What pipelines may not touch. It follows reloads."""
    outages: Outages = field(default_factory=Outages)
    state: "Service | None" = None
    """The service named `state`. It follows reloads, and is set once the services are open."""
    _shared: dict[Any, Any] = field(default_factory=dict)

    def shared(self, make: Callable[["Host"], Shared]) -> Shared:
        """The daemon's one `make(host)`. It outlives reloads, and is closed when the daemon stops."""
        if make not in self._shared:
            self._shared[make] = make(self)
        made: Shared = self._shared[make]
        return made

    async def close(self) -> None:
        while self._shared:
            await self._shared.popitem()[1].close()


class Component(Arguments):
    """A task or a service. `class Echo(Task, names="echo")` declares one; its docstring is its reference page."""

    names: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, *, names: str | tuple[str, ...] = (), **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.names = (names,) if isinstance(names, str) else names

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith(
            ("foopipes.tasks", "foopipes.flow", "foopipes.backends", "foopipes.connectors")
        )


class Service(Component):
    """Its arguments take no bindings. A reload keeps the object unless its arguments changed."""

    role: ClassVar[str] = "a service"
    """Ends the sentence "... is not", when a task is given a service of another kind."""
    in_test = False
    """True under `foopipes test`, where its keys and certificates need not exist."""

    def named(self, name: str) -> Self:
        self._name = name
        return self

    @property
    def name(self) -> str:
        return self._name

    @property
    def is_stand_in(self) -> bool:
        """Its arguments were wrong, and it is there only so that the rest of the config can be checked."""
        return "_stand_in" in vars(self)

    @property
    def problem(self) -> str | None:
        """Why work on this service is waiting now. While there is a reason, the daemon is not ready."""
        return None

    @property
    def key_files(self) -> Sequence[Path]:
        """Those with its keys and certificates, which no name from a message may write."""
        return ()

    def prepare(self, folder: Path) -> None:
        """At load: checks the arguments together and raises `ArgumentError`. Contacts nothing and writes nothing."""

    def clash(self, other: "Service") -> str | None:
        """At load: why it cannot be in use together with the other one, such as a route that both claim."""
        return None

    async def open(self, host: Host) -> None:
        """Before first use. It must not wait for a server that is down: report that in `problem`."""

    async def close(self) -> None:
        """After the last run that used it. It must not wait for a server that is down."""
