"""A queue that lives and dies with the process."""

import asyncio
import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from foopipes.api import (
    Backend,
    Backlog,
    Broker,
    DeadLetters,
    Delivery,
    Host,
    Lease,
    LimitError,
    Outgoing,
    Packet,
    QueueService,
    Source,
    limits,
    new_id,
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
        self._backend = host.shared(_backend_of)

    @property
    def problem(self) -> str | None:
        return self._host.data.problem if self._host else None

    @property
    def broker(self) -> Broker:
        return self._backend


def _backend_of(host: Host) -> "MemoryBackend":
    return MemoryBackend(host.data.backend.dead_letters, host.data.backend.lease)


class Leases(Protocol):
    def __call__(self, name: str, *, wait: bool) -> AbstractAsyncContextManager[Lease | None]: ...


def _size(packet: Packet) -> int:
    return packet.size + _OVERHEAD_BYTES


class _Line:
    """One pipeline's messages."""

    def __init__(self) -> None:
        self.waiting: deque[Packet] = deque()
        self.taken: dict[int, Packet] = {}
        self.deferred = 0
        self.filled = asyncio.Event()

    def __len__(self) -> int:
        return len(self.waiting) + len(self.taken) + self.deferred

    def add(self, packet: Packet) -> None:
        self.waiting.append(packet)
        self.filled.set()

    def backlog(self, pipeline: str) -> Backlog:
        first = next(itertools.chain(self.taken.values(), self.waiting), None)
        return Backlog(pipeline, len(self) - self.deferred, self.deferred, first.time if first else None)


class _MemorySource(Source):
    _tags = itertools.count()

    def __init__(self, line: _Line, release: Callable[[int], None]) -> None:
        self._line = line
        self._release = release

    async def read(self, most: int) -> list[Delivery]:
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
            packet = line.taken[tag] = line.waiting.popleft()
            size += _size(packet)
            taken.append(Delivery(packet, tag))
        return taken

    def ack(self, tag: int) -> None:
        if packet := self._line.taken.pop(tag, None):
            self._release(_size(packet))

    async def flush(self) -> None:
        """Nothing outlasts the process."""

    async def close(self) -> None:
        self._line.waiting.extendleft(reversed(self._line.taken.values()))
        self._line.taken.clear()


class MemoryBackend(Backend):
    """Uses no thread and waits only on the loop's timers, so it also runs on a virtual clock.

    When it is full, publishing fails: waiting for room would deadlock a pipeline that publishes to itself.
    """

    def __init__(self, dead_letters: DeadLetters, leases: Leases, capacity: int = CAPACITY_BYTES) -> None:
        self.address = new_id()
        self.on_reply = lambda reply: None
        self.dead_letters = dead_letters
        self._leases = leases
        self._capacity = capacity
        self._used = 0
        self._lines: defaultdict[str, _Line] = defaultdict(_Line)
        self._deferred: list[tuple[float, int, str, Packet]] = []
        self._arrivals = itertools.count()
        self._timer: asyncio.TimerHandle | None = None

    async def write(self, batch: Sequence[Outgoing]) -> list[Exception | None]:
        return [self._accept(outgoing) if outgoing.pipelines else outgoing.unrouted() for outgoing in batch]

    def source(self, pipeline: str, prefetch: int) -> Source:
        return _MemorySource(self._lines[pipeline], self._release)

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
        for packet in line.waiting:
            if target is None:
                self._release(_size(packet))
            else:
                self._lines[target].add(packet)
        deferred, self._deferred = self._deferred, []
        for due, arrival, pipeline, packet in deferred:
            if (owner := target if pipeline == source else pipeline) is None:
                self._release(_size(packet))
            else:
                heapq.heappush(self._deferred, (due, arrival, owner, packet))
        if target is not None:
            self._lines[target].deferred += line.deferred
        line.waiting.clear()
        line.deferred = 0
        self._set_timer()
        return moved

    async def close(self) -> None:
        self._deferred.clear()
        self._set_timer()

    def _accept(self, outgoing: Outgoing) -> LimitError | None:
        needed = _size(outgoing.packet) * len(outgoing.pipelines)
        if self._used + needed > self._capacity:
            problem = f"the in-memory queue has no room for this message: it holds {self._capacity:,} bytes at most"
            return LimitError(problem, transient=needed <= self._capacity)
        self._used += needed
        for pipeline in outgoing.pipelines:
            if outgoing.defer > 0:
                self._defer(outgoing.packet, pipeline, outgoing.defer)
            else:
                self._lines[pipeline].add(outgoing.packet)
        return None

    def _release(self, size: int) -> None:
        self._used -= size

    def _defer(self, packet: Packet, pipeline: str, seconds: float) -> None:
        deferred = (asyncio.get_running_loop().time() + seconds, next(self._arrivals), pipeline, packet)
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
            _, _, pipeline, packet = heapq.heappop(self._deferred)
            self._lines[pipeline].deferred -= 1
            self._lines[pipeline].add(packet)
        self._set_timer()
