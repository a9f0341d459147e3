"""Where librdkafka's blocking calls are made."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class CallThread:
    """One call at a time. Unlike an executor's, it does not hold up an exit while a dead broker is waited for."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._work, name="kafka", daemon=True).start()

    async def call(self, function: Callable[[], T], *, is_last: bool = False) -> T:
        """With `is_last`, the call is made even if its caller is cancelled, and then the thread ends."""
        future: Future[T] = Future()
        self._calls.put((function, future))
        if is_last:
            self._calls.put(None)
            return await asyncio.shield(asyncio.wrap_future(future))
        return await asyncio.wrap_future(future)

    def _work(self) -> None:
        for function, future in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except Exception as error:
                    future.set_exception(error)
