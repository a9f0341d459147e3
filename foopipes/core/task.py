"""The contract of a task, and what it may ask of the run that it is part of."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable, Mapping, Set
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeAlias, TypeVar

from msgspec import Struct

from foopipes.core import clock
from foopipes.core.documents import Address
from foopipes.core.ids import stable_id
from foopipes.core.item import MISSING, Item, Malformed, origin_digest
from foopipes.core.message import Message, RunFacts
from foopipes.core.queue import QueueService
from foopipes.core.record import Level, RunRecord, StepInfo
from foopipes.core.service import Component, Host
from foopipes.core.store import Store

Stream: TypeAlias = Iterable[Item | Malformed] | AsyncIterator[Item | Malformed]
Ready: TypeAlias = Item | Stream | asyncio.Future[None] | None
Outputs: TypeAlias = Ready | Coroutine[Any, Any, Ready]
"""One item; none; a stream, which is a fan-out; or a write that has started, after which the input passes on."""

T = TypeVar("T")
Keep = Literal["max", "min"]

RUN_METADATA = ("topic", "messageId", "itemId", "runId", "pipelineId", "now")
"""The names that every item's metadata has."""
CORRELATION = "correlation"


def as_correlation(keys: tuple[str, ...]) -> Any:
    """As `metadata:correlation` gives them."""
    return MISSING if not keys else keys[0] if len(keys) == 1 else list(keys)


class WriteTarget(Struct, frozen=True):
    """The one document, file or URL that a write changes."""

    key: Hashable
    replaces: bool
    """Whether the write leaves nothing of an earlier one, which may then be left out. If not, they take turns."""


class Effect(Struct, frozen=True):
    """A change outside the run, as a dry run shows it."""

    action: str
    """Follows "would", as in `POST https://example.com/orders`."""
    data: Any = MISSING
    details: Mapping[str, Any] = {}


class FinalWork(ABC):
    """What a task gathers from many items, to finish just before the run's commit."""

    @abstractmethod
    def __init__(self, run: "RunContext") -> None: ...

    @abstractmethod
    async def finish(self, *, last: bool) -> None:
        """Unless it is the `last`, it is a called pipeline's, whose `then` cannot wait, and the run may gather more."""

    @abstractmethod
    def take_over(self, called: Self) -> None:
        """Adds what a called pipeline has gathered, once that has succeeded."""

    @abstractmethod
    def discard(self) -> None:
        """Always called in the end, and with no `finish` if the run fails, aborts or is handed back."""


Work = TypeVar("Work", bound=FinalWork)


class RunContext(ABC):
    """One run, as tasks and bindings see it."""

    __slots__ = ()

    host: Host
    record: RunRecord
    attributes: dict[str, Any]
    """The `run` namespace. Values are JSON, and are replaced rather than changed in place."""
    arguments: dict[str, Any] | None
    """The `with` namespace, in a pipeline that was called with one."""
    cache: dict[Any, Any]
    scope: tuple[str, ...]
    """The `pipeline` steps that led here."""
    handles_failure: bool
    """Whether the config has its own plan for a failure here, around the step."""
    fetched: Mapping[tuple[str, str], Any]
    """By store and key: the values that the binding being evaluated reads, None for a key that was never set."""

    @property
    @abstractmethod
    def message(self) -> Message: ...

    @property
    def event(self) -> Any:
        """The JSON data that triggered the run."""
        return self.message.item.json

    def item_id(self, item: Item, *more: str) -> str:
        """The same when the same item comes again. With `more`, an id for something that is made of it."""
        origin = () if item.origin is MISSING else (origin_digest(item.origin),)
        return stable_id(self.message.id, self.record.pipeline, self.scope, item.fanout_path, *origin, *more)

    def id_address(self, address: str) -> str:
        """What stands for a step's address in an id. It stays the same for an item that is replayed after an edit."""
        return address

    @property
    def facts(self) -> RunFacts:
        if (resume := self.message.envelope.resume) and resume.run:
            return resume.run
        return RunFacts(self.record.id, self.record.started_at or clock.now(), self.record.failed_items)

    def metadata_value(self, item: Item, name: str) -> Any:
        """One name of the `metadata` namespace, or `MISSING`."""
        if name in item.metadata:
            return item.metadata[name]
        match name:
            case "topic":
                return self.message.topic
            case "messageId":
                # It may be another sender's own id, which need not be unique.
                return item.system_metadata.get(name, self.message.id)
            case "itemId":
                return self.item_id(item)
            case "runId":
                return self.facts.id
            case "pipelineId":
                return self.record.pipeline
            case "now":
                return clock.iso(clock.now())
            case "traceId":
                return self.record.trace_id
            case "correlation":
                return as_correlation(self.keys_of(item))
        return item.system_metadata.get(name, MISSING)

    def keys_of(self, item: Item) -> tuple[str, ...]:
        """Its business keys: those that `correlate` gave it, or else the run's."""
        own = item.system_metadata.get(CORRELATION)
        return self.record.keys if own is None else (own,) if type(own) is str else tuple(own)

    def metadata(self, item: Item) -> dict[str, Any]:
        """The whole `metadata` namespace."""
        return {
            name: self.metadata_value(item, name) for name in (*RUN_METADATA, *item.system_metadata, *item.metadata)
        }

    def position(self, step_position: str, item: Item) -> str:
        """The config line, with the place in the input where one is known."""
        place = self.record.position or item.place
        return f"{step_position} ({place})" if place else step_position

    def report(self, level: Level, code: str | None, message: str, position: str) -> None:
        self.record.report(level, code, self.host.secrets.mask(message), position)

    @abstractmethod
    def publish(
        self,
        topic: str,
        item: Item,
        *,
        step: str | None = None,
        service: QueueService | None = None,
        defer: float = 0,
        headers: Mapping[str, Any] | None = None,
        wait: bool = False,
    ) -> asyncio.Future[None]:
        """On the service `queue` by default. Done once durable or, with `wait`, once every subscriber has finished.

        With the address of the `step`, the message has the same id when the item comes again.
        """

    @abstractmethod
    def store(self, name: str) -> Store:
        """Raises `TaskError` if there is no such store."""

    @abstractmethod
    def guards(self, store: Store, address: Address) -> bool:
        """Whether the pipeline both reads and writes such keys, and so locks them."""

    @abstractmethod
    async def load(self, store: Store, address: Address) -> Any:
        """The document or `MISSING`. One that the pipeline may write back is locked until the run ends."""

    @abstractmethod
    def write_document(self, store: Store, address: Address, data: Any, ttl: float | None = None) -> Outputs:
        """Starts the write once no other run has the document locked. `MISSING` deletes it."""

    @abstractmethod
    def set_state(
        self,
        item: Item,
        store: str,
        key: str,
        value: Any,
        *,
        at_once: bool,
        keep: Keep | None = None,
        ttl: float | None = None,
    ) -> Awaitable[None] | None:
        """Unless `at_once`, the value is saved only when the run has delivered everything. None means done."""

    @abstractmethod
    async def bind(self, text: str, item: Item) -> Any:
        """Evaluates text with `#{}` bindings that was not known at load."""

    @abstractmethod
    async def assign(self, key: str, value: Any, item: Item, *, at_once: bool) -> Item:
        """Does what `set` does, for a key that was not known at load."""

    @property
    @abstractmethod
    def has_waiting_caller(self) -> bool:
        """Whether someone wants an answer soon, and so an outage is not waited out."""

    @property
    def hold_back(self) -> Callable[[Effect], None] | None:
        """In a dry run: what a task calls in place of making a change that `effect` could not foresee."""
        return None

    @abstractmethod
    async def rest(self, waiting: Awaitable[Any]) -> None:
        """Waits to try again. Meanwhile another run may have this one's place."""

    @abstractmethod
    def before_commit(self, kind: type[Work], item: Item) -> Work:
        """For a step in `to`: the run's one work of this kind. The item's `dedupe` keys wait for it."""

    @abstractmethod
    async def write_in_order(self, target: Hashable, write: Callable[[], asyncio.Future[None]]) -> None:
        """For a write with no `write_target`: makes it, unless a later message has written the target."""

    @abstractmethod
    def before_settling(self, write: asyncio.Future[None]) -> None:
        """Keeps the run's message unacknowledged until this write is over."""

    @abstractmethod
    def request_exit(self, code: int) -> None:
        """Stops the daemon in order, once this run is settled."""


Tap = Callable[[StepInfo, Item, RunContext], None]
"""Hears of each output of a step."""


class Setup(ABC):
    """What a task may ask and tell at load."""

    folder: Path
    """The main config file's folder."""
    pipeline: str
    address: str
    """Names the step within its pipeline, such as `do.2`."""
    position: str
    """`file:line:column` of the step."""
    name: str
    """Which of the task's names was written, in lower case."""
    delivering: bool
    """Whether the step is in `from`, `do` or `to`, where state waits for delivery."""
    is_last: bool
    """Whether the step is in `to` or ends its chain, and has no `publish`."""
    handles_failure: bool
    """Whether the step has `retries` or `failOnError`."""

    @abstractmethod
    def written_start(self, argument: str) -> str:
        """The text of the argument before its first binding."""

    @property
    @abstractmethod
    def config(self) -> Mapping[str, Any]:
        """The constants. The pipeline reloads when any of them changes, unless `reads_constants` names fewer."""

    @property
    @abstractmethod
    def fields_read(self) -> Set[str]:
        """The field names that this pipeline, and those that it calls, read in bindings, paths and inline Python.

        Take it in `prepare`, and look into it in `run`: it fills up until the whole config is loaded.
        """

    @abstractmethod
    def reads_fields(self, names: Iterable[str]) -> None:
        """Adds to `fields_read` the names that the task reads by itself."""

    @abstractmethod
    def reads_constants(self, names: Iterable[str] | None) -> None:
        """Reloads the pipeline when one of these changes. None stands for all of them."""

    @abstractmethod
    def given(self, argument: str) -> bool:
        """Whether the argument was written, even as null."""

    @abstractmethod
    def warn(self, message: str, argument: str | None = None) -> None: ...

    @abstractmethod
    async def retrying(self, run: RunContext, attempt: Callable[[], Awaitable[T]]) -> T:
        """Keep it for run time: retries one part of the task's work, such as a page, as the step would be."""

    @abstractmethod
    def watch(self, file: Path) -> None:
        """Reloads the pipeline when this file changes."""

    @abstractmethod
    def publishes(self, topic: str, service: QueueService, *, awaited: bool) -> None:
        """Tells the load-time checks and the console's graph of a topic. Either may be `BOUND`."""

    @abstractmethod
    def calls(self, pipeline: str) -> None:
        """Tells them of a pipeline that the step runs, which may be `BOUND`."""

    @abstractmethod
    def sets_state(self, argument: str, *, keep: bool = False) -> Store | None:
        """Tells of the `Target` that the step sets, and gives its store. With a fixed key, runs go one at a time."""

    @abstractmethod
    def touches(self, store: Store, index: str, data_type: str, key_argument: str, *, writing: bool) -> None:
        """Tells of a document that the step reads or writes. Any of its parts may be `BOUND`."""

    @abstractmethod
    def only_once(self, what: Hashable) -> str | None:
        """For what one step of a pipeline at most may do: the position of an earlier one that does."""


class Task(Component, ABC):
    """`class Echo(Task, names="echo", default="value")` declares a task and its default argument.

    One object serves a step. Where arguments hold bindings, `run` is called on a shallow copy with their values.
    """

    default_argument: ClassVar[str | None] = None
    structure_argument: ClassVar[str | None] = None
    """Takes the place of the default argument when a mapping or a list follows the task's name."""
    fans_out: ClassVar[bool] = True
    """False if its stream only hands on items that already have their identity."""
    runs_code: ClassVar[bool] = False
    """Whether it runs the user's code, which a dry run cannot hold back."""
    own_arguments: ClassVar[frozenset[str]] = frozenset()
    """Step options, such as `timeout`, that the task declares and applies itself."""

    def __init_subclass__(cls, *, default: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.default_argument = default or cls.default_argument

    @property
    def is_light(self) -> bool:
        """Whether a thousand at once burden nothing: it only works on its item, or adds it to a batch of writes."""
        return False

    @property
    def one_output(self) -> bool:
        """Whether, once prepared, it is known to give one output at most."""
        return False

    @property
    def has_write_target(self) -> bool:
        """Whether, once prepared, it may have one."""
        return type(self).write_target is not Task.write_target

    def write_target(self, run: RunContext) -> WriteTarget | None:
        """In `to`, writes to one target are kept in order."""
        return None

    def effect(self, item: Item, run: RunContext) -> Effect | None:
        """For a dry run: what a built-in task would change, other than through `run`. With None, it runs."""
        return None

    def prepare(self, setup: Setup) -> None:
        """At load: checks the arguments together and raises `ArgumentError`. Those with bindings hold `BOUND`."""

    @abstractmethod
    def run(self, item: Item, run: RunContext) -> Outputs:
        """A plain function, generator, coroutine or async generator. It must not block, or change `item.data`."""
