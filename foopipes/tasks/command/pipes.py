"""Feeds and drains a child's pipes side by side, so that neither end can block the other."""

import asyncio
import io
import os
import subprocess
from typing import IO

from foopipes.api import limits

# Far more is kept than is shown, so that a secret is masked whole before the text is cut.
_STDERR_BYTES = 16384

# One read empties a pipe of the largest size that Linux allows by default.
_PIECE = limits.MIB


class Pipes:
    def __init__(self, process: subprocess.Popen[bytes], stdin: bytes | None) -> None:
        self._loop = asyncio.get_running_loop()
        self._process = process
        self._unsent = memoryview(stdin or b"")
        self.stdout = io.BytesIO()
        self.stderr = b""
        self.stdout_ended: asyncio.Future[None] = self._loop.create_future()
        self.overflowed: asyncio.Future[None] = self._loop.create_future()
        if process.stdin:
            os.set_blocking(process.stdin.fileno(), False)
            self._loop.add_writer(process.stdin.fileno(), self._feed, process.stdin)
        for pipe in self._readable():
            os.set_blocking(pipe.fileno(), False)
            self._loop.add_reader(pipe.fileno(), self._drain, pipe)

    def close(self) -> None:
        """Takes what is still in the pipes, and waits for no more."""
        for pipe in self._readable():
            self._drain(pipe)
        for open_pipe in (self._process.stdin, *self._readable()):
            if open_pipe and not open_pipe.closed:
                self._close(open_pipe)

    def _readable(self) -> list[IO[bytes]]:
        return [pipe for pipe in (self._process.stdout, self._process.stderr) if pipe and not pipe.closed]

    def _feed(self, pipe: IO[bytes]) -> None:
        try:
            self._unsent = self._unsent[os.write(pipe.fileno(), self._unsent) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # It need not read its input.
            self._unsent = self._unsent[:0]
        if not self._unsent:
            self._close(pipe)

    def _drain(self, pipe: IO[bytes]) -> None:
        try:
            piece = os.read(pipe.fileno(), _PIECE)
        except BlockingIOError:
            return
        if pipe is self._process.stderr:
            self.stderr = (self.stderr + piece)[-_STDERR_BYTES:]
        elif not piece:
            self.stdout_ended.set_result(None)
        elif self.stdout.tell() + len(piece) > limits.MAX_BODY_BYTES:
            self.overflowed.set_result(None)
            self._close(pipe)
        else:
            self.stdout.write(piece)
        if not piece:
            self._close(pipe)

    def _close(self, pipe: IO[bytes]) -> None:
        stop_watching = self._loop.remove_writer if pipe is self._process.stdin else self._loop.remove_reader
        stop_watching(pipe.fileno())
        pipe.close()
