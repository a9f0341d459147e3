"""Stands before a sink: batches with no timer, and retries so that each destination keeps its order."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Sequence
from functools import partial
from typing import Any

from foopipes.core.broker import Outgoing
from foopipes.core.errors import OutageError
from foopipes.core.limits import MIB
from foopipes.core.supervisor import Supervisor

_BATCH_MESSAGES = 4096
_BATCH_BYTES = 16 * MIB

_Entry = tuple[Outgoing, asyncio.Future[None]]
_Line = deque[_Entry]


class Outbox:
    """`write` is a `Sink.write`. A destination that it refuses gets a line of its own, and holds up no other."""

    def __init__(
        self, write: Callable[[Sequence[Outgoing]], Awaitable[Sequence[Exception | None]]], supervisor: Supervisor
    ) -> None:
        self._write = write
        self._supervisor = supervisor
        self._waiting: _Line = deque()
        self._refused: dict[Hashable, _Line] = {}
        self._writing = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()

    def submit(self, outgoing: Outgoing) -> asyncio.Future[None]:
        """Done once durable. Cancelling withdraws a message that has not left yet."""
        future = self._loop.create_future()
        self._waiting.append((outgoing, future))
        if not self._writing:
            self._writing = True
            self._start(self._write_waiting(), self._waiting)
        return future

    async def flush(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _start(self, work: Coroutine[Any, Any, None], line: _Line) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            while task.cancelled() and line:
                line.popleft()[1].cancel()

        self._tasks.add(task := self._supervisor.spawn(work))
        task.add_done_callback(ended)

    async def _write_waiting(self) -> None:
        try:
            while self._waiting:
                refused = await self._supervisor.retry_forever("", partial(self._write_first, self._waiting))
                for entry, _ in refused:
                    if (destination := _destination(entry[0])) not in self._refused:
                        line = self._refused[destination] = deque()
                        self._start(self._retry(destination, line), line)
                    self._refused[destination].append(entry)
        finally:
            self._writing = False

    async def _retry(self, destination: Hashable, line: _Line) -> None:
        async def attempt() -> None:
            most = 1  # a queue that is nearly full could refuse one message and take the next
            while line:
                if refused := await self._write_first(line, most):
                    line.extendleft(entry for entry, _ in reversed(refused))
                    raise refused[0][1]
                most = min(2 * most, _BATCH_MESSAGES)
            del self._refused[destination]

        await self._supervisor.retry_forever("", attempt)

    async def _write_first(self, line: _Line, most: int = _BATCH_MESSAGES) -> list[tuple[_Entry, OutageError]]:
        """Gives those that were refused for now. If the whole sink is down it raises, and the line is as it was."""
        batch = _take(line, most)
        if self._refused and line is self._waiting:
            batch = [entry for entry in batch if not self._joins_refused(entry)]
        try:
            outcomes = await self._write([outgoing for outgoing, _ in batch]) if batch else ()
        except (OutageError, asyncio.CancelledError):
            line.extendleft(reversed(batch))
            raise
        except Exception as error:
            outcomes = [error] * len(batch)
        refused = []
        for entry, outcome in zip(batch, outcomes, strict=True):
            if entry[1].done():
                continue
            if outcome is None:
                entry[1].set_result(None)
            elif isinstance(outcome, OutageError):
                refused.append((entry, outcome))
            else:
                entry[1].set_exception(outcome)
        return refused

    def _joins_refused(self, entry: _Entry) -> bool:
        if (line := self._refused.get(_destination(entry[0]))) is not None:
            line.append(entry)
        return line is not None


def _take(line: _Line, most: int) -> list[_Entry]:
    """The first that were not withdrawn. One that is larger than a batch goes alone."""
    batch: list[_Entry] = []
    size = 0
    while line and len(batch) < most:
        size += len(line[0][0].packet.body)
        if batch and size > _BATCH_BYTES:
            break
        if not (entry := line.popleft())[1].done():
            batch.append(entry)
    return batch


def _destination(outgoing: Outgoing) -> Hashable:
    return outgoing.packet.topic if outgoing.service else tuple(outgoing.pipelines)
