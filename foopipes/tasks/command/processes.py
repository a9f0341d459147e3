"""Starts, bounds and ends the daemon's programs.

It uses `subprocess` itself: uvloop gives a child sockets for pipes, on which opening /dev/stdin or /dev/stderr fails.
"""

import asyncio
import errno
import logging
import os
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from foopipes.api import Host, LimitError, TaskError, limits
from foopipes.tasks.command.launch import Exit, Launch
from foopipes.tasks.command.pipes import Pipes
from foopipes.tasks.command.watchdog import Watchdog

log = logging.getLogger(__name__)

MAX_PROCESSES = 256
TERM_SECONDS = 1.0
LATE_OUTPUT_SECONDS = 1.0

_SHORTAGES = (errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ETXTBSY)


class Processes:
    def __init__(self, host: Host) -> None:
        most = _most_at_once()
        self._slots = asyncio.Semaphore(most)
        self._reapers = ThreadPoolExecutor(most, thread_name_prefix="command")
        self._watchdog = Watchdog()

    async def close(self) -> None:
        self._watchdog.close()
        self._reapers.shutdown(wait=False)

    async def run(self, launch: Launch) -> Exit:
        async with self._slots:
            process = _start(launch)
            with self._watchdog.watching(process.pid):
                exited = asyncio.get_running_loop().run_in_executor(self._reapers, process.wait)
                pipes = Pipes(process, launch.stdin)
                try:
                    await _finish(launch, exited, pipes)
                except BaseException:
                    await _end_group(process.pid, exited)
                    raise
                finally:
                    pipes.close()
        _check_overflow(launch, pipes)
        return Exit(exited.result(), pipes.stdout.getvalue(), pipes.stderr)


def _most_at_once() -> int:
    """Each process takes up to three file descriptors, and the rest of the daemon must keep most of them."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MAX_PROCESSES if descriptors == resource.RLIM_INFINITY else min(MAX_PROCESSES, descriptors // 8)


def _start(launch: Launch) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            [launch.program, *launch.args],
            bufsize=0,
            stdin=subprocess.DEVNULL if launch.stdin is None else subprocess.PIPE,
            stdout=subprocess.PIPE if launch.keep_stdout else subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd=launch.cwd,
            env={**os.environ, "PWD": os.path.normpath(launch.cwd), **launch.env},
            start_new_session=True,
        )
    except OSError as error:
        reason = _explain(error, launch)
        raise TaskError(f"cannot run {launch.program}: {reason}", transient=error.errno in _SHORTAGES) from None
    except ValueError as error:
        raise TaskError(f"cannot run {launch.program} with these `args` and `env`: {error}") from None


def _explain(error: OSError, launch: Launch) -> str:
    if str(error.filename) == str(launch.cwd):
        return f"its `cwd` {launch.cwd} cannot be entered: {error.strerror}"
    match error.errno:
        case errno.ENOENT if " " in launch.program.rpartition("/")[2]:
            return "there is no such program; its arguments go in `args`"
        case errno.ENOENT if "/" in launch.program:
            return "there is no such file, or its #! line names none (as when it was saved with CRLF)"
        case errno.ENOENT:
            return "there is no such program on the PATH"
        case errno.EACCES:
            return "it is not executable"
        case errno.ENOEXEC:
            return "it is neither a program nor a script with a #! line"
        case errno.E2BIG:
            return "its arguments are too long; send large data with `stdin: true`"
    return error.strerror or str(error)


async def _finish(launch: Launch, exited: asyncio.Future[int], pipes: Pipes) -> None:
    """Waits for the program rather than for its pipes, which a process that it left behind may keep open."""
    await asyncio.wait((exited, pipes.overflowed), return_when=asyncio.FIRST_COMPLETED)
    if launch.keep_stdout and not pipes.stdout_ended.done():
        endings = (pipes.stdout_ended, pipes.overflowed)
        done, _ = await asyncio.wait(endings, timeout=LATE_OUTPUT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not done:
            log.warning("%s left a process behind that holds its stdout; later output is not read", launch.program)
    _check_overflow(launch, pipes)


def _check_overflow(launch: Launch, pipes: Pipes) -> None:
    if pipes.overflowed.done():
        most = limits.MAX_BODY_BYTES // limits.MIB
        raise LimitError(f"the output of {launch.program} is larger than the limit of {most} MiB")


async def _end_group(group: int, exited: asyncio.Future[int]) -> None:
    """Sends SIGTERM, waits, and sends SIGKILL. A second cancellation only cuts the wait short."""
    try:
        with suppress(TimeoutError, ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGTERM)
            async with asyncio.timeout(TERM_SECONDS):
                while True:  # No event tells when a group is empty; signal 0 fails once it is.
                    await asyncio.sleep(0.01)
                    os.killpg(group, 0)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
    await asyncio.wait((exited,), timeout=TERM_SECONDS)
