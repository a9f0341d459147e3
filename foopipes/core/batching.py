"""Group commit with no timer: while one batch is being written, the next one gathers."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Batcher(Generic[T]):
    """Hands operations to `write` in the order they were submitted, one batch at a time.

    `write` returns one result for each operation, an exception for one that failed, or None when all gave None.
    An operation whose future is cancelled before its batch starts is withdrawn.
    """

    def __init__(self, write: Callable[[list[T]], Awaitable[Sequence[Any] | None]], most: int) -> None:
        self._write = write
        self._most = most
        self._waiting: deque[tuple[T, asyncio.Future[Any]]] = deque()
        self._writer: asyncio.Task[None] | None = None

    def submit(self, operation: T) -> asyncio.Future[Any]:
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_all(), context=Context())  # it logs for no one run
        future = self._writer.get_loop().create_future()
        self._waiting.append((operation, future))
        return future

    @property
    def is_writing(self) -> bool:
        return self._writer is not None

    async def flush(self) -> None:
        """Returns once everything submitted has been written."""
        while self._writer:
            await asyncio.wait([self._writer])

    async def abandon(self) -> None:
        """Cancels whatever has not been written."""
        if self._writer:
            self._writer.cancel()
            await asyncio.wait([self._writer])
            self._writer = None
        while self._waiting:
            self._waiting.popleft()[1].cancel()

    async def _write_all(self) -> None:
        try:
            while waiting := self._waiting:
                taken = [waiting.popleft() for _ in range(min(len(waiting), self._most))]
                if batch := [entry for entry in taken if not entry[1].cancelled()]:
                    await self._write_batch(batch)
        finally:
            self._writer = None

    async def _write_batch(self, batch: list[tuple[T, asyncio.Future[Any]]]) -> None:
        try:
            results = await self._write([operation for operation, _ in batch]) or [None] * len(batch)
        except Exception as error:
            results = [error] * len(batch)
        except BaseException:
            for _, future in batch:
                future.cancel()
            raise
        # The next batch leaves first, so that it is written while those who waited for this one go on.
        asyncio.get_running_loop().call_soon(_give_results, batch, results)


def _give_results(batch: Sequence[tuple[object, asyncio.Future[Any]]], results: Sequence[Any]) -> None:
    for (_, future), result in zip(batch, results, strict=True):
        if future.done():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)
