"""One run, as its steps see it."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from foopipes.binding.selector import compile_destination
from foopipes.binding.template import compile_value
from foopipes.config.definitions import Project
from foopipes.core import clock
from foopipes.core.arguments import Written
from foopipes.core.backend import DeadLetters
from foopipes.core.bound import Bound, StoreRead
from foopipes.core.errors import TaskError
from foopipes.core.ids import new_id
from foopipes.core.item import EMPTY, MISSING, Item
from foopipes.core.message import PLAIN, Envelope, Message, StepRef
from foopipes.core.queue import QueueService
from foopipes.core.record import RunRecord, StepInfo
from foopipes.core.service import Host
from foopipes.core.store import Store
from foopipes.core.suggest import did_you_mean
from foopipes.core.task import Keep, RunContext
from foopipes.engine.router import Router
from foopipes.engine.state import PendingState

if TYPE_CHECKING:
    from foopipes.engine.outstanding import Outstanding
    from foopipes.engine.pipeline import Pipeline

Stage = Callable[[Item, "Run"], Awaitable[None] | None]
"""Takes an item through a step and all that follow it. None means that it is through already."""

_QUIET = Envelope(quiet=True)


class Runtime(Protocol):
    """What lies outside a run."""

    host: Host
    project: Project
    router: Router
    pipelines: dict[str, "Pipeline"]
    comparing: asyncio.Lock


class Whole(Struct):
    """What a run shares with the pipelines that it calls."""

    dead_letters: DeadLetters | None
    exit_code: int | None = None
    handed_back: bool = False
    interrupted_at: tuple[StepInfo, Item] | None = None
    kept_event: Any = MISSING
    writes: set[asyncio.Future[None]] | None = None


class Run(RunContext):
    """A called pipeline, and a chain inside `foreach`, each work on a `branch` of it."""

    __slots__ = (
        "aborted",
        "attributes",
        "cache",
        "calls",
        "counts",
        "empty",
        "event",
        "fanout_path",
        "fetched",
        "gathered",
        "host",
        "interruption",
        "message",
        "outstanding",
        "pipeline",
        "record",
        "runtime",
        "scope",
        "sink",
        "state",
        "task",
        "whole",
    )

    def __init__(
        self, runtime: Runtime, pipeline: "Pipeline", message: Message, record: RunRecord, letters: DeadLetters | None
    ) -> None:
        self.runtime = runtime
        self.host = runtime.host
        self.message = message
        self.record = record
        self.whole = Whole(letters)
        self.event = message.item.json
        self.attributes = {}
        self.cache = {}
        self.scope = ()
        self.fetched = {}
        self.state = PendingState(runtime.comparing)
        self.pipeline = pipeline
        self.counts = pipeline.tally(record)
        self.calls: tuple[StepRef, ...] | None = ()
        """The `pipeline` steps that led here, or None where a replayed item could not find its way back."""
        self.fanout_path: tuple[int, ...] = ()
        """Of the item that the pipeline or chain was given. A longer one came out of a fan-out in it."""
        self.sink: Stage | None = None
        """Also gets what leaves `do`, or the end of a chain inside `foreach`."""
        self.gathered: dict[str, Any] = {}
        self.outstanding: Outstanding | None = None
        self.empty = True
        self.aborted = False
        self.task: asyncio.Task[Any] | None = None
        self.interruption: str | None = None

    def branch(self, item: Item, sink: Stage | None) -> "Run":
        branch = copy.copy(self)
        branch.fanout_path, branch.sink, branch.gathered, branch.outstanding = item.fanout_path, sink, {}, None
        return branch

    def interrupt(self, reason: str) -> bool:
        """Fails the run where it waits now; `error` and `finally` still run. False if it is past its sections."""
        if self.task is not None and self.interruption is None:
            self.interruption = reason
            self.task.cancel()
        return self.task is not None

    async def fetch(self, reads: Iterable[StoreRead], item: Item) -> None:
        """Evaluate the binding before the next `await`: parallel items share `fetched`."""
        fetched: dict[tuple[str, str], Any] = {}
        for read in reads:
            self.fetched = fetched
            key = read.key(item, self)
            fetched[read.store, key] = await self.get_state(read.store, key)
        self.fetched = fetched

    def publish(
        self,
        topic: str,
        item: Item,
        *,
        service: QueueService | None = None,
        defer: float = 0,
        headers: Mapping[str, Any] | None = None,
        wait: bool = False,
    ) -> asyncio.Future[None]:
        cause, router = self.message.envelope, self.runtime.router
        envelope = _QUIET if cause.quiet else PLAIN
        if wait:
            envelope = Envelope(waiting=(*cause.waiting, self.record.pipeline), quiet=cause.quiet)
        carried = Item(item.data, item.metadata, EMPTY, item.last_json)
        message = Message(new_id(), topic, carried, clock.now(), envelope, headers)
        return router.publish_and_wait(message, service, defer) if wait else router.publish(message, service, defer)

    def store(self, name: str) -> Store:
        services = self.runtime.project.services
        service = services[name].service if name in services else None
        if not isinstance(service, Store):
            raise TaskError(f"there is no store {name!r}{did_you_mean(name, self.runtime.project.namespaces.stores)}")
        return service

    async def get_state(self, store: str, key: str) -> Any:
        value = await self.state.get(self.store(store), key)
        return embeddable(value) if type(value) is bytes else value

    async def set_state(self, store: str, key: str, value: Any, *, at_once: bool, keep: Keep | None = None) -> None:
        await self.state.set(self.store(store), key, value, at_once, keep)

    async def bind(self, text: str, item: Item) -> Any:
        return await self._evaluated(compile_value(Written(text), self.runtime.project.namespaces), item)

    async def assign(self, key: str, value: Any, item: Item, *, at_once: bool) -> Item:
        literal = Written(key, ((0, len(key)),))
        target = await self._evaluated(compile_destination(literal, self.runtime.project.namespaces), item)
        if not target.is_store:
            changed: Item = target.put(value, item, self)
            return changed
        await self.set_state(target.namespace, target.keys[0], value, at_once=at_once)
        return item

    async def _evaluated(self, compiled: Any, item: Item) -> Any:
        if not isinstance(compiled, Bound):
            return compiled
        await self.fetch(compiled.reads, item)
        return compiled.evaluate(item, self)

    def before_settling(self, write: asyncio.Future[None]) -> None:
        writes = self.whole.writes = self.whole.writes or set()
        writes.add(write)
        write.add_done_callback(lambda _: None if write.cancelled() or write.exception() else writes.discard(write))

    def request_exit(self, code: int) -> None:
        self.whole.exit_code = code


def embeddable(data: Any) -> Any:
    """Data as a part of a JSON value, where bytes can stand only as text."""
    try:
        return data.decode("utf-8-sig") if type(data) is bytes else data
    except UnicodeDecodeError:
        raise TaskError("binary data that is not UTF-8 text cannot be put inside a JSON value") from None
