"""Messages that have arrived and that nobody has taken yet.

Prefetch counts messages, not bytes, and handing some back would upset their order. Past a budget they wait on disk.
"""

import tempfile
from collections import deque
from contextlib import suppress
from os import SEEK_END
from pathlib import Path
from typing import IO

from foopipes.api import limits
from foopipes.backends.rabbitmq.channel import AmqpChannel, AmqpMessage

_BATCH_BYTES = 4 * limits.MIB
_MEMORY_BYTES = 32 * limits.MIB
_FILE_BYTES = 256 * limits.MIB


class SpillBuffer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._messages: deque[AmqpMessage] = deque()
        self._in_memory = 0
        self._on_disk: dict[AmqpMessage, tuple[IO[bytes], int]] = {}
        self._files: deque[IO[bytes]] = deque()

    def __len__(self) -> int:
        return len(self._messages)

    def add(self, message: AmqpMessage) -> None:
        if self._in_memory > _MEMORY_BYTES:
            self._put_on_disk(message)
        self._in_memory += len(message.body)
        self._messages.append(message)

    def take(self, most: int) -> list[AmqpMessage]:
        """The oldest, up to a few MiB unless it is one."""
        messages, batch, size = self._messages, list[AmqpMessage](), 0
        while messages and len(batch) < most and (not batch or size + messages[0].size <= _BATCH_BYTES):
            message = messages.popleft()
            size += message.size
            self._in_memory -= len(message.body)
            if message in self._on_disk:
                file, start = self._on_disk.pop(message)
                file.seek(start)
                message.body = file.read(message.size)
            batch.append(message)
        self._close_spent_files()
        return batch

    def drop(self, channel: AmqpChannel) -> None:
        self._messages = deque(message for message in self._messages if message.channel is not channel)
        self._on_disk = {message: place for message, place in self._on_disk.items() if message.channel is not channel}
        self._in_memory = sum(len(message.body) for message in self._messages)
        self._close_spent_files()

    def _put_on_disk(self, message: AmqpMessage) -> None:
        if not self._files or self._files[-1].seek(0, SEEK_END) > _FILE_BYTES:
            self._files.append(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
        file = self._files[-1]
        start = file.tell()
        file.write(message.body)
        file.flush()
        self._on_disk[message], message.body = (file, start), b""

    def _close_spent_files(self) -> None:
        oldest_in_use, _ = next(iter(self._on_disk.values()), (None, 0))
        while self._files and self._files[0] is not oldest_in_use:
            with suppress(OSError):  # On a full disk, closing tries the failed write again.
                self._files.popleft().close()
