"""A queue that lives and dies with the process."""

import asyncio
import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from msgspec import Struct

from foopipes.api import (
    Backlog,
    Consumer,
    DeadLetter,
    DeadLetters,
    Delivery,
    Host,
    Item,
    Lease,
    LimitError,
    Message,
    Queue,
    QueueService,
    Reply,
    Subscription,
    TaskError,
    UnroutedError,
    limits,
    new_id,
    pack_body,
    pack_context,
)

CAPACITY_BYTES = 512 * limits.MIB
_OVERHEAD_BYTES = 400
"""Counted for each message beside its content, so that empty ones fill the queue too."""
_BATCH_BYTES = 2 * limits.MIB


class InMemoryQueue(QueueService, names="inmemoryqueue"):
    """A queue that does not survive the process: what waits in it is lost when the daemon stops.

    Its dead letters are kept in the data folder. All such queues together hold up to 512 MiB, counting 400 bytes for
    each message beside its JSON. Past that, publishing fails and is retried as any transient failure is.

    ```yaml
    services:
      queue: { type: inmemoryqueue }
    pipelines:
      - when: [{ queue: readings }]
        to: [log]
    ```
    """

    durable = False
    _host: Host | None = None

    async def open(self, host: Host) -> None:
        self._host = host
        self._queue = host.shared(_queue_of)

    @property
    def problem(self) -> str | None:
        return self._host.data.problem if self._host else None

    @property
    def queue(self) -> Queue:
        return self._queue


def _queue_of(host: Host) -> "MemoryQueue":
    return MemoryQueue(host.data.queue.dead_letters, host.data.queue.lease)


class Leases(Protocol):
    def __call__(self, name: str, *, wait: bool) -> AbstractAsyncContextManager[Lease | None]: ...


class _Entry(Struct, frozen=True):
    message: Message
    size: int


class _Line:
    """One pipeline's messages."""

    def __init__(self) -> None:
        self.waiting: deque[_Entry] = deque()
        self.taken: dict[int, _Entry] = {}
        self.deferred = 0
        self.filled = asyncio.Event()

    def __len__(self) -> int:
        return len(self.waiting) + len(self.taken) + self.deferred

    def add(self, entry: _Entry) -> None:
        self.waiting.append(entry)
        self.filled.set()

    def backlog(self, pipeline: str) -> Backlog:
        first = next(itertools.chain(self.taken.values(), self.waiting), None)
        return Backlog(pipeline, len(self) - self.deferred, self.deferred, first.message.time if first else None)


class _MemoryConsumer(Consumer):
    _tags = itertools.count()

    def __init__(self, line: _Line, release: Callable[[int], None]) -> None:
        self._line = line
        self._release = release

    async def take(self, most: int) -> list[Delivery]:
        line = self._line
        # Even with a backlog: a pipeline that feeds itself would otherwise never let the loop do anything else.
        await asyncio.sleep(0)
        while not line.waiting:
            line.filled.clear()
            await line.filled.wait()
        taken: list[Delivery] = []
        size = 0
        while line.waiting and len(taken) < most and size < _BATCH_BYTES:
            tag = next(self._tags)
            entry = line.taken[tag] = line.waiting.popleft()
            size += entry.size
            taken.append(Delivery(entry.message, entry.size, tag))
        return taken

    def acknowledge(self, delivery: Delivery) -> None:
        if entry := self._line.taken.pop(delivery.tag, None):
            self._release(entry.size)

    async def close(self) -> None:
        self._line.waiting.extendleft(reversed(self._line.taken.values()))
        self._line.taken.clear()


class MemoryQueue(Queue):
    """Uses no thread and waits only on the loop's timers, so it also runs on a virtual clock.

    When it is full, publishing fails: waiting for room would deadlock a pipeline that publishes to itself.
    """

    def __init__(self, dead_letters: DeadLetters, leases: Leases, capacity: int = CAPACITY_BYTES) -> None:
        self.address = new_id()
        self.on_reply = lambda reply: None
        self._dead_letters = dead_letters
        self._leases = leases
        self._capacity = capacity
        self._used = 0
        self._lines: defaultdict[str, _Line] = defaultdict(_Line)
        self._deferred: list[tuple[float, int, str, _Entry]] = []
        self._arrivals = itertools.count()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def dead_letters(self) -> DeadLetters:
        return self._dead_letters

    async def subscribe(self, subscriptions: Mapping[str, Subscription]) -> None:
        """There is nothing to bind: `publish` is told who subscribes."""

    def publish(
        self, message: Message, pipelines: Sequence[str], *, service: str, defer: float = 0, keep_unrouted: bool = True
    ) -> asyncio.Future[None]:
        if pipelines:
            return self._accept(message, pipelines, defer)
        letter = DeadLetter.unrouted(message, service)
        if keep_unrouted:
            return asyncio.ensure_future(self._dead_letters.add(letter))
        return _settled(UnroutedError(letter.error.message))

    def send(self, message: Message, pipelines: Sequence[str]) -> asyncio.Future[None]:
        return self._accept(message, pipelines, 0)

    def consume(self, pipeline: str, prefetch: int) -> Consumer:
        return _MemoryConsumer(self._lines[pipeline], self._release)

    async def reply(self, address: str, reply: Reply) -> None:
        if address == self.address:
            self.on_reply(reply)

    def lease(self, name: str, *, wait: bool = True) -> AbstractAsyncContextManager[Lease | None]:
        return self._leases(name, wait=wait)

    async def backlogs(self) -> list[Backlog]:
        return [line.backlog(pipeline) for pipeline, line in sorted(self._lines.items()) if line]

    async def is_empty(self, pipelines: Collection[str]) -> bool:
        return not any(self._lines.get(pipeline) for pipeline in pipelines)

    async def move(self, source: str, target: str | None) -> int:
        if source == target:
            return 0
        line = self._lines[source]
        moved = len(line.waiting) + line.deferred
        for entry in line.waiting:
            if target is None:
                self._release(entry.size)
            else:
                self._lines[target].add(entry)
        deferred, self._deferred = self._deferred, []
        for due, arrival, pipeline, entry in deferred:
            if (owner := target if pipeline == source else pipeline) is None:
                self._release(entry.size)
            else:
                heapq.heappush(self._deferred, (due, arrival, owner, entry))
        if target is not None:
            self._lines[target].deferred += line.deferred
        line.waiting.clear()
        line.deferred = 0
        self._set_timer()
        return moved

    async def close(self) -> None:
        self._deferred.clear()
        self._set_timer()

    def _accept(self, message: Message, pipelines: Sequence[str], defer: float) -> asyncio.Future[None]:
        entry = _entry_for(message)
        needed = entry.size * len(pipelines)
        if self._used + needed > self._capacity:
            problem = f"the in-memory queue has no room for this message: it holds {self._capacity:,} bytes at most"
            return _settled(LimitError(problem, transient=needed <= self._capacity))
        self._used += needed
        for pipeline in pipelines:
            if defer > 0:
                self._defer(entry, pipeline, defer)
            else:
                self._lines[pipeline].add(entry)
        return _settled()

    def _release(self, size: int) -> None:
        self._used -= size

    def _defer(self, entry: _Entry, pipeline: str, seconds: float) -> None:
        deferred = (asyncio.get_running_loop().time() + seconds, next(self._arrivals), pipeline, entry)
        heapq.heappush(self._deferred, deferred)
        self._lines[pipeline].deferred += 1
        if self._deferred[0] is deferred:
            self._set_timer()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._deferred:
            due = self._deferred[0][0]
            self._timer = asyncio.get_running_loop().call_at(due, self._deliver_due, due)

    def _deliver_due(self, due: float) -> None:
        now = max(due, asyncio.get_running_loop().time())
        while self._deferred and self._deferred[0][0] <= now:
            _, _, pipeline, entry = heapq.heappop(self._deferred)
            self._lines[pipeline].deferred -= 1
            self._lines[pipeline].add(entry)
        self._set_timer()


def _entry_for(message: Message) -> _Entry:
    """The message as a subscriber gets it, without what belongs to its publisher's run."""
    sent = message.item
    item = Item(sent.data, sent.metadata, sent.system_metadata, sent.last_json)
    if message.headers:
        item = item.with_system_metadata("headers", dict(message.headers))
    kept = Message(message.id, message.topic, item, message.time, message.envelope)
    try:
        return _Entry(kept, len(pack_body(item)[0]) + len(pack_context(kept) or b"") + _OVERHEAD_BYTES)
    except (TypeError, ValueError, RecursionError) as error:
        raise TaskError(f"the message to {message.topic!r} cannot be written as JSON: {error}") from None


def _settled(error: Exception | None = None) -> asyncio.Future[None]:
    future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    if error:
        future.set_exception(error)
    else:
        future.set_result(None)
    return future
