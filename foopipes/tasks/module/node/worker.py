"""Keeps the calls in flight on a worker, and replaces a worker that has died, hangs or holds old code."""

import asyncio
import contextvars
import logging
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foopipes.api import Host, TaskError
from foopipes.tasks.module.node import frames, process
from foopipes.tasks.module.node.frames import Frame, Kind

log = logging.getLogger(__name__)

# For a blocked event loop: the seconds until new calls go to another worker, and until this one is killed.
_AFTER_CANCELLING = (0.25, 2)
_WHILE_WORKING = (15, 300)
_SECONDS_BETWEEN_CHECKS = 5

Send = Callable[[bytes], None]


@dataclass(frozen=True)
class Version:
    """A module's code, as a load of the config found it."""

    file: Path
    digest: bytes
    loaded: int


class _IdleExecutor(Executor):
    """Runs nothing. Its futures tell a test's virtual clock that real work goes on, so that no timeout fires early."""

    def submit(self, *args: Any, **kwargs: Any) -> Future[Any]:
        return Future()


_IDLE_EXECUTOR = _IdleExecutor()


class NodeWorker:
    def __init__(self, node: str, folder: Path) -> None:
        self.versions: dict[Path, Version] = {}
        self.retired = False
        self._loop = asyncio.get_running_loop()
        self._calls: dict[int, tuple[asyncio.Future[Any], Callable[[Frame, Send], None]]] = {}
        self._last_id = 0
        self._outbox: list[bytes] = []
        self._process: process.Process | None = None
        self._end_reason: str | None = None
        self._next_check: asyncio.TimerHandle | None = None
        self._deadlines: list[asyncio.TimerHandle] = []
        self._health_known: asyncio.Event | None = None
        self.life = asyncio.create_task(self._live(node, folder), context=contextvars.Context())

    async def call(self, value: Any, raw: bytes, on_request: Callable[[Frame, Send], None]) -> Frame:
        call_id = self._last_id = self._last_id % 0xFFFFFFFF + 1
        self._send(frames.pack(Kind.CALL, call_id, value=value, raw=raw))
        answer: asyncio.Future[Any] = self._loop.run_in_executor(_IDLE_EXECUTOR, object)
        self._calls[call_id] = answer, on_request
        self._check_later()
        try:
            frame: Frame = await answer
            return frame
        except asyncio.CancelledError:
            self._send(frames.pack(Kind.CANCEL, call_id))
            self._ping(*_AFTER_CANCELLING)
            self._health_known = self._health_known or asyncio.Event()
            raise
        finally:
            del self._calls[call_id]
            if self.retired:
                self.retire()

    async def wait_until_health_is_known(self) -> None:
        """After a call was cancelled: waits until the worker has shown that it is alive, or has retired."""
        if self._health_known and not self.retired:
            await self._health_known.wait()

    def retire(self) -> None:
        """It gets no more calls, and ends after its last."""
        self.retired = True
        self._wake_waiting_calls()
        if not self._calls:
            self.stop("was stopped")

    def stop(self, reason: str) -> None:
        self._end_reason = self._end_reason or reason
        if self._process:
            self._process.writer.transport.abort()

    async def _live(self, node: str, folder: Path) -> None:
        try:
            async with process.started(node, folder) as self._process:
                self._flush()
                with suppress(asyncio.IncompleteReadError, ConnectionError):
                    while not self._end_reason:
                        self._receive(await frames.read(self._process.reader))
                self.retired = True
            if not self._end_reason:
                code = self._process.child.returncode or 0
                self._end_reason = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
                log.warning("the Node.js worker %s", self._end_reason)
        except OSError as error:
            self._end_reason = f"could not start: {error}"
        finally:
            self.retired = True
            self._end_ping()
            for answer, _ in self._calls.values():
                if not answer.done():
                    answer.set_exception(TaskError(f"the Node.js worker {self._end_reason}", transient=True))

    def _receive(self, frame: Frame) -> None:
        if frame.kind == Kind.PING:
            self._end_ping()
        elif (call := self._calls.get(frame.call)) and not call[0].done():
            answer, on_request = call
            if frame.kind == Kind.REQUEST:
                on_request(frame, self._send)
            else:
                answer.set_result(frame)

    def _send(self, frame: bytes) -> None:
        if not self._outbox:
            self._loop.call_soon(self._flush)
        self._outbox.append(frame)

    def _flush(self) -> None:
        if self._process and self._outbox:
            if not self._process.writer.is_closing():
                self._process.writer.write(b"".join(self._outbox))
            self._outbox.clear()

    def _check_later(self) -> None:
        self._next_check = self._next_check or self._loop.call_later(_SECONDS_BETWEEN_CHECKS, self._check)

    def _check(self) -> None:
        self._next_check = None
        if self._calls:
            if not self._deadlines:
                self._ping(*_WHILE_WORKING)
            self._check_later()

    def _ping(self, until_retired: float, until_killed: float) -> None:
        if not self._deadlines:
            self._send(frames.pack(Kind.PING))
        self._deadlines += (
            self._loop.call_later(until_retired, self.retire),
            self._loop.call_later(until_killed, self._kill, until_killed),
        )

    def _end_ping(self) -> None:
        while self._deadlines:
            self._deadlines.pop().cancel()
        self._wake_waiting_calls()

    def _wake_waiting_calls(self) -> None:
        if self._health_known:
            self._health_known.set()
            self._health_known = None

    def _kill(self, seconds: float) -> None:
        log.warning("killing a Node.js worker whose event loop has been blocked for %s s", seconds)
        self.stop(f"was killed, because its event loop was blocked for {seconds} s")
        if self._process:
            self._process.kill()


class Workers:
    """The daemon's one worker, and any that are finishing their last calls."""

    def __init__(self, host: Host) -> None:
        self._folder = host.folder
        self._current: NodeWorker | None = None
        self._alive: set[NodeWorker] = set()

    async def current(self, node: str, version: Version) -> NodeWorker:
        if self._current:
            await self._current.wait_until_health_is_known()
            # Node.js cannot unload a module. Runs that began before a reload must not replace the worker once more.
            known = self._current.versions.setdefault(version.file, version)
            if known.digest != version.digest and known.loaded < version.loaded:
                self._current.retire()
        if not self._current or self._current.retired:
            worker = self._current = NodeWorker(node, self._folder)
            worker.versions[version.file] = version
            self._alive.add(worker)
            worker.life.add_done_callback(lambda _: self._alive.discard(worker))
        return self._current

    async def close(self) -> None:
        for worker in self._alive:
            worker.stop("was stopped")
        await asyncio.gather(*(worker.life for worker in self._alive))
