"""Ends a daemon whose event loop is blocked. Nothing is settled, so the next start counts a crash for each run.

Nothing here reads a clock, which would also run while the process is stopped or the machine is suspended. A thread
counts its own ticks. Code that holds the interpreter lock keeps that thread from running, so timers of processor time
(SIGVTALRM, then SIGPROF) are the fallback.
"""

import asyncio
import faulthandler
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

log = logging.getLogger(__name__)

_SECONDS_TO_LOG = 2
_MOST_FRAMES = 50


@contextmanager
def exiting_if_blocked(seconds: float) -> Iterator[None]:
    """Enter it on the loop, in the main thread."""
    loop, closed = asyncio.get_running_loop(), threading.Event()
    # `re` lets a Python handler run. For code that does not, faulthandler prints each thread's stack, and the signal
    # then ends the process.
    previous = signal.signal(signal.SIGVTALRM, lambda _, frame: _exit(frame, seconds))
    faulthandler.register(signal.SIGPROF, file=2, chain=True)
    thread = threading.Thread(target=_watch, args=(loop, seconds, closed), name="watchdog", daemon=True)
    thread.start()
    try:
        yield
    finally:
        closed.set()
        thread.join()
        _set_timers(0)
        faulthandler.unregister(signal.SIGPROF)
        signal.signal(signal.SIGVTALRM, previous)


def _watch(loop: asyncio.AbstractEventLoop, seconds: float, closed: threading.Event) -> None:
    # Even with every core busy, the timers must not run out between two ticks.
    tick = min(1.0, seconds / (4 * (os.cpu_count() or 1)))
    answered, task, blocked_for = threading.Event(), None, 0.0
    while blocked_for < seconds:
        _set_timers(seconds)
        # Many tasks that each block for a moment delay the answer too, but they make progress.
        if answered.is_set() or task is not asyncio.current_task(loop) or not blocked_for:
            answered.clear()
            task, blocked_for = asyncio.current_task(loop), 0.0
            loop.call_soon_threadsafe(answered.set)
        if closed.wait(tick):
            return
        blocked_for += tick
    _exit(sys._current_frames().get(threading.main_thread().ident or 0), seconds)


def _set_timers(seconds: float) -> None:
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    signal.setitimer(signal.ITIMER_PROF, seconds and seconds + _SECONDS_TO_LOG)


def _exit(frame: FrameType | None, seconds: float) -> NoReturn:
    frames = list(traceback.walk_stack(frame))[:_MOST_FRAMES] if frame else []
    where = "\n".join(f"{each.f_code.co_filename}:{line} in {each.f_code.co_name}" for each, line in frames)
    message = "exiting, because the event loop has been blocked for %g s at\n%s"
    # On a thread, since the log itself may be what blocks.
    logging_it = threading.Thread(target=log.critical, args=(message, seconds, where))
    logging_it.start()
    logging_it.join(_SECONDS_TO_LOG)
    os._exit(os.EX_SOFTWARE)
