"""One run, as its steps see it."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from msgspec import UNSET, Struct
from msgspec.structs import replace

from foopipes.binding.selector import compile_destination
from foopipes.binding.template import compile_value
from foopipes.config.definitions import PipelineDefinition, Project
from foopipes.core import clock
from foopipes.core.arguments import Written
from foopipes.core.bound import Bound, StoreRead
from foopipes.core.documents import Address
from foopipes.core.errors import TaskError
from foopipes.core.ids import new_id
from foopipes.core.item import EMPTY, MISSING, Item
from foopipes.core.message import DeadLetter, Envelope, Message, Resume, StepRef
from foopipes.core.queue import QueueService
from foopipes.core.record import Note, RunRecord, Status, StepInfo
from foopipes.core.service import Host
from foopipes.core.store import Store
from foopipes.core.suggest import did_you_mean
from foopipes.core.task import Keep, Outputs, RunContext, Work
from foopipes.flow.claims import Claim, StateKey
from foopipes.flow.failure import StepFailure, Unread
from foopipes.flow.guards import Guard
from foopipes.flow.locks import KeyLocks
from foopipes.flow.pending import PendingWork, StagedValue
from foopipes.flow.places import Places
from foopipes.flow.seen import Seen
from foopipes.flow.state import StateAccess
from foopipes.flow.step_map import Resumption, StepMap
from foopipes.flow.waits import Node, WaitGraph
from foopipes.flow.write_order import WriteOrder

Stage = Callable[[Item, "Run"], Awaitable[None] | None]
"""Takes an item through a step and all that follow it. None means that it is through already."""

_RETRY_INTERRUPTION_SECONDS = 0.05


class RunTask(Protocol):
    """A run's asyncio task, or what stands in for that while it is parked."""

    def cancel(self) -> object: ...

    def done(self) -> bool: ...


class Carrier(Protocol):
    """Has a run's message. The run does not hold on to it, so that it can be freed while the run is parked."""

    @property
    def message(self) -> Message: ...


class Runnable(Protocol):
    """A compiled pipeline, as steps see it."""

    id: str
    definition: PipelineDefinition
    guard: Guard
    places: Places | None
    continue_on_error: bool
    cursor_reads: tuple[StoreRead, ...]
    handles_failure: bool
    handling_steps: Collection[str]
    """The addresses of the steps that have `retries`, `failOnError` or `timeout`."""
    step_map: StepMap
    call_sites: dict[str, StepRef]
    """By address: the `pipeline` steps through which a replayed item can find its way back."""

    async def run_nested(self, address: str, argument: str, item: Item, run: "Run") -> None: ...

    def tally(self, record: RunRecord) -> list[float]: ...

    async def execute(self, item: Item, run: "Run", resume: Resume | None = None) -> None: ...

    async def set_aside(self, failed: StepFailure, step: StepRef, run: "Run", *, unread: Unread | None) -> None: ...


class Surroundings(Protocol):
    """What lies outside a run. The runtime provides it."""

    host: Host
    project: Project
    waits: WaitGraph
    locks: KeyLocks
    claims: dict[StateKey, Claim]

    @property
    def pipelines(self) -> Mapping[str, Runnable]: ...

    def publish(
        self, run: "Run", message: Message, service: QueueService | None, defer: float, wait: bool
    ) -> asyncio.Future[None]: ...

    async def commit(
        self, run: "Run", rest: Resume | None, values: Mapping[StateKey, StagedValue], claims: Sequence[Claim]
    ) -> None:
        """Saves them and, where it can, settles the message with them. `rest` is what the run has yet to do."""

    async def keep(self, run: "Run", letter: DeadLetter) -> None: ...

    def keep_for(self, holder: Any, run: "Run", letter: DeadLetter) -> None:
        """Keeps the letter of `run` before `holder`, a `SharedRunState`, settles."""

    def outlives_a_crash(self, holder: Any) -> bool:
        """Whether the run would start again."""

    def has_waiting_caller(self, run: "Run") -> bool: ...

    def note(self, note: Note) -> None:
        """For the history."""

    def paused_for(self, run: "Run", pipeline: str) -> Awaitable[None] | None:
        """What to wait for, if the pipeline that it calls is paused."""

    def count_call(self, pipeline: str, status: Status) -> None: ...

    async def rest(self, run: "Run", waiting: Awaitable[Any]) -> None: ...

    def blocked_on(self, run: "Run", future: asyncio.Future[Any]) -> asyncio.Future[Any]:
        """Every wait for another run goes through this."""


class SharedRunState(Struct, eq=False):
    """What a run shares with the pipelines that it calls."""

    job: Any = None
    """The runtime's own."""
    order: WriteOrder | None = None
    number: int = 0
    """Its place in `order`."""
    serial: bool = False
    """It does one thing at a time, so that a crash can be blamed on the right message."""
    awaited_by: "Run | None" = None
    awaited_claims: dict[str, tuple[Claim, ...]] | None = None
    """By the id of a message that it awaits: the `dedupe` keys of the item in it."""
    seen: dict[StateKey, Seen] | None = None
    committing: bool = False
    exit_code: int | None = None
    handed_back: bool = False
    interrupted_at: tuple[StepInfo, Item] | None = None
    kept_event: Any = MISSING
    cursors: dict[tuple[str, str], Any] | None = None
    """For a replayed item: by store and key, as they stood when it was set aside."""
    working: int = 1
    """How many parts of the run, side by side, are neither resting nor waiting for other parts."""
    on_idle: Callable[[], object] | None = None

    def count_working(self, change: int) -> None:
        self.working += change
        if not self.working and self.on_idle:
            self.on_idle()


class Run(RunContext):
    """A called pipeline, and a chain inside `foreach`, each work on a `branch` of it."""

    __slots__ = (
        "_carrier",
        "_event",
        "_given",
        "aborted",
        "arguments",
        "attributes",
        "cache",
        "calls",
        "counts",
        "empty",
        "fetched",
        "gathered",
        "guard",
        "handles_failure",
        "host",
        "interruption",
        "node",
        "pending",
        "pipeline",
        "record",
        "resumption",
        "scope",
        "shared",
        "sink",
        "surroundings",
        "task",
    )

    def __init__(
        self,
        surroundings: Surroundings,
        pipeline: Runnable,
        carrier: Carrier,
        record: RunRecord,
        shared: SharedRunState,
    ) -> None:
        self.surroundings = surroundings
        self.host = surroundings.host
        self._carrier = carrier
        self.record = record
        self.shared = shared
        self._event: Any = UNSET
        self.attributes = {}
        self.arguments = None
        self.cache = {}
        self.scope = ()
        self.fetched = {}
        self.pending = PendingWork()
        self.pipeline = pipeline
        self.guard = pipeline.guard
        self.handles_failure = pipeline.handles_failure
        self.node: Node = shared
        self.counts = pipeline.tally(record)
        self.calls: tuple[StepRef, ...] | None = ()
        """The `pipeline` steps that led here, or None where a replayed item could not find its way back."""
        self.resumption: Resumption | None = None
        """Set while a replayed item goes through the pipeline that it was set aside in, or one that called that."""
        self._given: Item | None = None
        self.sink: Stage | None = None
        """Also gets what leaves `do`, or the end of a chain inside `foreach`."""
        self.gathered: dict[str, Any] = {}
        self.empty = True
        self.aborted = False
        self.task: RunTask | None = None
        self.interruption: str | None = None

    @property
    def message(self) -> Message:
        return self._carrier.message

    @property
    def event(self) -> Any:
        return self.message.item.json if self._event is UNSET else self._event

    @event.setter
    def event(self, event: Any) -> None:
        self._event = event

    @property
    def given(self) -> Item:
        """What the pipeline or chain was given. An item with a longer `fanout_path` came out of a fan-out in it."""
        return self.message.item if self._given is None else self._given

    @given.setter
    def given(self, item: Item) -> None:
        self._given = item

    def branch(self, item: Item, sink: Stage | None) -> "Run":
        branch = copy.copy(self)
        branch.given, branch.sink, branch.gathered = item, sink, {}
        return branch

    def id_address(self, address: str) -> str:
        return self.resumption.id_address(address) if self.resumption else address

    def interrupt(self, reason: str) -> bool:
        """Fails the run where it waits now; `error` and `finally` still run. False if it is past its sections."""
        if self.shared.committing:  # its outcome must be known
            asyncio.get_running_loop().call_later(_RETRY_INTERRUPTION_SECONDS, self.interrupt, reason)
        elif self.task is not None and self.interruption is None:
            self.interruption = reason
            self.task.cancel()
        return self.task is not None

    @property
    def has_waiting_caller(self) -> bool:
        return self.surroundings.has_waiting_caller(self)

    async def rest(self, waiting: Awaitable[Any]) -> None:
        await self.surroundings.rest(self, waiting)

    async def take_place(self) -> None:
        if (places := self.pipeline.places) and (waiting := places.enter(self.node)):
            await self.surroundings.blocked_on(self, waiting)

    def leave_place(self) -> None:
        if places := self.pipeline.places:
            places.leave(self.node)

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
        cause = self.message.envelope
        lineage = self.record.onward(self.keys_of(item) if item.system_metadata else None)
        replays = cause.replays + cause.upstream_replays
        envelope = Envelope(quiet=cause.quiet, upstream_replays=replays, lineage=lineage)
        if wait:
            waiting = (*cause.waiting, self.record.pipeline)
            envelope = replace(envelope, waiting=waiting, caller_waits=self.has_waiting_caller)
        message_id = new_id() if step is None else self.item_id(item, self.pipeline.id, self.id_address(step), topic)
        carried = Item(item.data, item.metadata, EMPTY, item.last_json)
        message = Message(message_id, topic, carried, clock.now(), envelope, headers)
        published = self.surroundings.publish(self, message, service, defer, wait)
        if wait and item.claims:
            claims = self.shared.awaited_claims = self.shared.awaited_claims or {}
            claims[message_id] = item.claims
            published.add_done_callback(lambda _: claims.pop(message_id, None))
        return published

    def store(self, name: str) -> Store:
        project = self.surroundings.project
        service = project.services[name].service if name in project.services else None
        if not isinstance(service, Store):
            raise TaskError(f"there is no store {name!r}{did_you_mean(name, project.namespaces.stores)}")
        return self.through(service)

    def through(self, store: Store) -> Store:
        """What the run reads and writes the store through."""
        return store

    @property
    def state(self) -> StateAccess:
        runs = [self]
        while parent := runs[-1].shared.awaited_by:
            runs.append(parent)
        lineage, pending = tuple(run.shared for run in runs), tuple(run.pending for run in runs)
        blocked_on = partial(self.surroundings.blocked_on, self)
        return StateAccess(self.guard, self.surroundings.locks, lineage, pending, self.node, blocked_on)

    def guards(self, store: Store, address: Address) -> bool:
        return self.guard.covers(store, address)

    async def load(self, store: Store, address: Address) -> Any:
        store = self.through(store)
        return await (self.state.load(store, address) if self.guard.families else store.get(address))

    def write_document(self, store: Store, address: Address, data: Any, ttl: float | None = None) -> Outputs:
        store = self.through(store)
        if self.guard.families or self.shared.awaited_by:
            return self.state.write_when_unlocked(store, address, data, ttl)
        return store.delete(address) if data is MISSING else store.put(address, data, ttl=ttl)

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
        return self.state.set(item, self.store(store), Address(key), value, keep, ttl, at_once=at_once)

    async def fetch(self, reads: Iterable[StoreRead], item: Item) -> None:
        """Evaluate the binding before the next `await`: parallel items share `fetched`."""
        fetched: dict[tuple[str, str], Any] = {}
        for read in reads:
            self.fetched = fetched
            for key in read.keys(item, self):
                if self.shared.cursors and (read.store, key) in self.shared.cursors:
                    value = self.shared.cursors[read.store, key]
                else:
                    value = await self.state.get(self.store(read.store), Address(key))
                fetched[read.store, key] = None if value is MISSING else embeddable(value)
        self.fetched = fetched

    async def bind(self, text: str, item: Item) -> Any:
        return await self._evaluated(compile_value(Written(text), self.surroundings.project.namespaces), item)

    async def assign(self, key: str, value: Any, item: Item, *, at_once: bool) -> Item:
        literal = Written(key, ((0, len(key)),))
        target = await self._evaluated(compile_destination(literal, self.surroundings.project.namespaces), item)
        if not target.is_store:
            changed: Item = target.put(value, item, self)
            return changed
        if waiting := self.set_state(item, target.namespace, target.keys[0], value, at_once=at_once):
            await waiting
        return item

    async def _evaluated(self, compiled: Any, item: Item) -> Any:
        if not isinstance(compiled, Bound):
            return compiled
        await self.fetch(compiled.reads, item)
        return compiled.evaluate(item, self)

    def before_commit(self, kind: type[Work], item: Item) -> Work:
        return self.pending.final_work_for(kind, self, item)

    async def write_in_order(self, target: Hashable, write: Callable[[], asyncio.Future[None]]) -> None:
        order = self.shared.order
        await (order.replace(target, self.shared.number, write) if order else write())

    def before_settling(self, write: asyncio.Future[None]) -> None:
        self.pending.root.before_settling(write)

    def request_exit(self, code: int) -> None:
        self.shared.exit_code = code


def embeddable(data: Any) -> Any:
    """Data as a part of a JSON value, where bytes can stand only as text."""
    try:
        return data.decode("utf-8-sig") if type(data) is bytes else data
    except UnicodeDecodeError:
        raise TaskError("binary data that is not UTF-8 text cannot be put inside a JSON value") from None
