"""Calls whatever a Python module's function may be: sync or async, plain or a generator."""

import asyncio
import inspect
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing, suppress
from contextvars import ContextVar
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from foopipes.binding.python.threads import in_thread

_LOCKSTEP_VALUES = 100
"""A generator's first values are made one at a time, each when it is asked for."""
_MOST_AHEAD = 256
_SECONDS_AHEAD = 0.005
"""Large values take time to make, so this bounds their memory too."""
_SECONDS_TO_CLOSE = 1

_CAUGHT_UP, _END = object(), object()


def _unchanged(value: Any) -> Any:
    return value


async def call_function(function: Callable[..., Any], *args: Any, take: Callable[[Any], Any] = _unchanged) -> Any:
    """Gives what `function` returns or, for a generator of either kind, an async generator: iterate and close it.

    Only `async def` code runs on the loop. Exceptions and cancellation reach the caller unchanged. `take` converts each
    value before the code can change it again. None is a value like any other.
    """
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        result = function(*args)
    elif inspect.isgeneratorfunction(function):
        return _ThreadedGenerator(function(*args), take).values()
    else:

        def call() -> tuple[bool, Any]:
            made = function(*args)
            unfinished = isinstance(made, GeneratorType | AsyncGeneratorType | CoroutineType | asyncio.Future)
            return (False, made) if unfinished else (True, take(made))

        finished, result = await in_thread(call)
        if finished:
            return result
    if inspect.isawaitable(result):
        result = await result
    if isinstance(result, GeneratorType):
        return _ThreadedGenerator(result, take).values()
    return _taken(result, take) if isinstance(result, AsyncGeneratorType) else take(result)


async def _taken(values: AsyncGenerator[Any, None], take: Callable[[Any], Any]) -> AsyncGenerator[Any, None]:
    async with aclosing(values):
        async for value in values:
            yield take(value)


class _ThreadedGenerator:
    """Runs a generator on one thread for its whole life, as a database cursor needs, and hands its values over."""

    def __init__(self, generator: Generator[Any, None, Any], take: Callable[[Any], Any]) -> None:
        self._generator, self._take = generator, take
        self._loop = asyncio.get_running_loop()
        self._made: deque[Any] = deque()
        self._ready = asyncio.Event()
        self._woken = self._closed = self.in_lockstep = False
        self._go_on = threading.Semaphore(0)
        self._ahead = 0
        self._deadline = 0.0
        self._error: BaseException | None = None
        self.thread: int | None = None

    async def values(self) -> AsyncGenerator[Any, None]:
        making = asyncio.create_task(in_thread(self._make))
        making.add_done_callback(lambda _: self._send(_END))
        try:
            while True:
                await self._ready.wait()
                self._ready.clear()
                self._woken = False
                while self._made:
                    value = self._made.popleft()
                    if value is _END:
                        await making
                        if self._error is not None:
                            raise self._error
                        return
                    if value is _CAUGHT_UP:
                        self._go_on.release()
                    else:
                        yield value
        except GeneratorExit:
            self._close()
            await asyncio.wait([making], timeout=_SECONDS_TO_CLOSE)  # Lets the generator's `finally` run first.
            raise
        finally:
            self._close()
            making.cancel()

    def catch_up(self) -> None:
        if self._ahead and not self._closed:
            self._send(_CAUGHT_UP)
            self._go_on.acquire()
            self._ahead, self._deadline = 0, time.monotonic() + _SECONDS_AHEAD
            if self._closed:
                raise GeneratorExit

    def _close(self) -> None:
        self._closed = True
        self._go_on.release()

    def _make(self) -> None:
        self.thread = threading.get_ident()
        _current_generator.set(self)
        try:
            with closing(self._generator):
                for count, value in enumerate(self._generator):
                    self._send(self._take(value))
                    self._ahead += 1
                    far = self._ahead >= _MOST_AHEAD or time.monotonic() > self._deadline
                    if far or self.in_lockstep or count < _LOCKSTEP_VALUES:
                        self.catch_up()
                    if self._closed:
                        return
        except BaseException as error:  # Raised from a task, `SystemExit` would stop the loop.
            self._error = error

    def _send(self, value: Any) -> None:
        self._made.append(value)
        if not self._woken:
            self._woken = True
            with suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon_threadsafe(self._ready.set)


_current_generator: ContextVar[_ThreadedGenerator | None] = ContextVar("current_generator", default=None)


def catch_up(*, stay: bool = False) -> None:
    """On a generator's thread: waits until its values have been handled. With `stay`, it never runs ahead again."""
    if (generator := _current_generator.get()) and generator.thread == threading.get_ident():
        generator.in_lockstep |= stay
        generator.catch_up()
