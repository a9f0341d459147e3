"""Keeps a reader at work for one pipeline: fetching, acknowledging and renewing, through any outage."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

from foopipes.core.errors import OutageError
from foopipes.core.supervisor import Supervisor
from foopipes.streams.client import LOCK_SECONDS, BrokerClient, Consumer, Ends, Reader
from foopipes.streams.inbox import Inbox
from foopipes.streams.locks import Locks

log = logging.getLogger(__name__)

_LONGEST_SILENCE_SECONDS = 1
_EXTEND_SECONDS = LOCK_SECONDS / 4
_CLOSING_SECONDS = 2
_RESTARTING_SECONDS = 10


class StreamSource(Inbox):
    def __init__(
        self,
        client: BrokerClient,
        supervisor: Supervisor,
        locks: Locks,
        prefetch: int,
        prepare: Callable[[], Awaitable[tuple[Consumer, Ends | None]]],
        on_close: Callable[[], None],
    ) -> None:
        """`prepare` waits until reading may begin, and is asked again after each `restart`."""
        super().__init__(prefetch)
        self._client, self._supervisor, self._locks = client, supervisor, locks
        self._prepare, self._on_close = prepare, on_close
        self._reader: Reader | None = None
        self._acknowledging = asyncio.Lock()
        self._restart = asyncio.Event()
        self._serving = supervisor.spawn(self._serve())

    def restart(self) -> None:
        self._restart.set()

    async def _send_acks(self) -> None:
        async with self._acknowledging:
            if self._reader and (receipts := [tag.receipt for tag in self.finished]):
                await self._reader.acknowledge(receipts)
                self.note_acknowledged(len(receipts))

    async def flush(self) -> None:
        await _best_effort(self._send_acks())

    async def close(self) -> None:
        self._on_close()
        self._serving.cancel()
        await asyncio.wait([self._serving])

    async def _serve(self) -> None:
        while True:
            self._restart.clear()
            consumer, self.ends = await self._prepare()
            self.is_ordered = consumer.lock is not None or self._prefetch == 1
            async with AsyncExitStack() as stack:
                endings: list[Awaitable[object]] = []
                if consumer.lock:
                    endings.append((await stack.enter_async_context(self._locks.hold(consumer.lock)))())
                await self._read(consumer, [*endings, self._restart.wait()])

    async def _read(self, consumer: Consumer, endings: list[Awaitable[object]]) -> None:
        reader = self._reader = self._client.reader(consumer, self)
        name, spawn = repr(consumer.name), self._supervisor.spawn
        fetching = spawn(self._repeat(f"read for {name}", partial(self._fetch, reader)))
        ends = [asyncio.ensure_future(ending) for ending in endings]
        work = [
            fetching,
            spawn(self._repeat(f"acknowledge for {name}", self._acknowledge)),
            spawn(self._repeat(f"keep the messages of {name}", partial(self._extend, reader))),
        ]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            fetching.cancel()
            if not self._restart.is_set():
                log.warning("%s has lost its lock, and hands its messages back", name)
            await self.let_runs_end(_all, _RESTARTING_SECONDS if self._restart.is_set() else 0)
        finally:
            for task in (*work, *ends):
                task.cancel()
            await asyncio.shield(spawn(self._hand_back(reader, work)))

    async def _hand_back(self, reader: Reader, work: list[asyncio.Task[None]]) -> None:
        await asyncio.wait(work)
        await self.flush()
        await self.let_runs_end(_all, 0)
        await _best_effort(reader.close(self.forget(_all)))
        self._reader = None

    async def _repeat(self, what: str, step: Callable[[], Awaitable[None]]) -> None:
        while not _is_cancelled():
            await self._supervisor.retry_forever(what, step, on=Exception)

    async def _fetch(self, reader: Reader) -> None:
        await reader.fetch(await self.room(_LONGEST_SILENCE_SECONDS))

    async def _acknowledge(self) -> None:
        if not self.finished:
            self.has_finished.clear()
            await self.has_finished.wait()
        await self._send_acks()

    async def _extend(self, reader: Reader) -> None:
        await asyncio.sleep(_EXTEND_SECONDS)
        if receipts := self.held():
            with suppress(OutageError):  # which fetching reports
                await reader.extend(receipts)


def _all(_partition: object) -> bool:
    return True


def _is_cancelled() -> bool:
    """Client libraries swallow a cancellation now and then."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())


async def _best_effort(work: Awaitable[None]) -> None:
    with suppress(OutageError, TimeoutError):
        async with asyncio.timeout(_CLOSING_SECONDS):
            await work
