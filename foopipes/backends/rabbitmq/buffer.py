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
from foopipes.backends.rabbitmq.channel import Channel, Parcel

_BATCH_BYTES = 4 * limits.MIB
_MEMORY_BYTES = 32 * limits.MIB
_FILE_BYTES = 256 * limits.MIB


class Buffer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._parcels: deque[Parcel] = deque()
        self._in_memory = 0
        self._on_disk: dict[Parcel, tuple[IO[bytes], int]] = {}
        self._files: deque[IO[bytes]] = deque()

    def __len__(self) -> int:
        return len(self._parcels)

    def add(self, parcel: Parcel) -> None:
        if self._in_memory > _MEMORY_BYTES:
            self._put_on_disk(parcel)
        self._in_memory += len(parcel.body)
        self._parcels.append(parcel)

    def take(self, most: int) -> list[Parcel]:
        """The oldest, up to a few MiB unless it is one."""
        parcels, batch, size = self._parcels, list[Parcel](), 0
        while parcels and len(batch) < most and (not batch or size + parcels[0].size <= _BATCH_BYTES):
            parcel = parcels.popleft()
            size += parcel.size
            self._in_memory -= len(parcel.body)
            if parcel in self._on_disk:
                file, start = self._on_disk.pop(parcel)
                file.seek(start)
                parcel.body = file.read(parcel.size)
            batch.append(parcel)
        self._close_spent_files()
        return batch

    def drop(self, channel: Channel) -> None:
        self._parcels = deque(parcel for parcel in self._parcels if parcel.channel is not channel)
        self._on_disk = {parcel: place for parcel, place in self._on_disk.items() if parcel.channel is not channel}
        self._in_memory = sum(len(parcel.body) for parcel in self._parcels)
        self._close_spent_files()

    def _put_on_disk(self, parcel: Parcel) -> None:
        if not self._files or self._files[-1].seek(0, SEEK_END) > _FILE_BYTES:
            self._files.append(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
        file = self._files[-1]
        start = file.tell()
        file.write(parcel.body)
        file.flush()
        self._on_disk[parcel], parcel.body = (file, start), b""

    def _close_spent_files(self) -> None:
        oldest_in_use, _ = next(iter(self._on_disk.values()), (None, 0))
        while self._files and self._files[0] is not oldest_in_use:
            with suppress(OSError):  # On a full disk, closing tries the failed write again.
                self._files.popleft().close()
