"""Threads for code that may block: as many as there are calls, and none that keeps the process alive."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

_IDLE_SECONDS = 30
_SECONDS_TO_FINISH = 1


class _Interrupted(BaseException):
    """Raised inside code whose call was cancelled, so that an endless loop does not outlive its timeout."""


class _Pool(Executor):
    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Any]] = []

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), name="foopipes-code", daemon=True).start()
        inbox.put((future, function))
        return future

    def _serve(self, inbox: SimpleQueue[Any]) -> None:
        with suppress(_Interrupted):
            while True:
                try:
                    self._work(inbox, *inbox.get(timeout=_IDLE_SECONDS))
                except Empty:
                    with suppress(ValueError):  # Work for this thread is on its way.
                        self._idle.remove(inbox)
                        return

    def _work(self, inbox: SimpleQueue[Any], future: Future[Any], function: Callable[[], None]) -> None:
        if wanted := future.set_running_or_notify_cancel():
            function()
        self._idle.append(inbox)
        if wanted:
            future.set_result(None)


_POOL = _Pool()


class _ThreadCall:
    """Holds the outcome itself, because a future alters some exceptions and refuses others."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function
        self._context = contextvars.copy_context()
        self._lock = threading.Lock()
        self._thread: int | None = None
        self._interrupted = False
        self.value: Any = None
        self.error: BaseException | None = None

    def __call__(self) -> None:
        self._thread = threading.get_ident()
        try:
            self.value = self._context.run(self._function)
        except BaseException as error:
            self.error = error
        with self._lock:
            self._thread = None
        if self._interrupted:
            raise _Interrupted  # Ends the thread, where the interruption may still be pending.

    def interrupt(self) -> None:
        import ctypes

        with self._lock:
            if self._thread is not None:
                self._interrupted = True
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), ctypes.py_object(_Interrupted))


async def in_thread(function: Callable[[], Any]) -> Any:
    """Cancelling returns at once. The function then has a second to finish before it is interrupted."""
    loop, call = asyncio.get_running_loop(), _ThreadCall(function)
    try:
        await loop.run_in_executor(_POOL, call)
    except asyncio.CancelledError:
        loop.call_later(_SECONDS_TO_FINISH, call.interrupt)
        raise
    if call.error is not None:
        raise call.error
    return call.value
