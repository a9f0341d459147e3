"""Watching the free space, without asking the system for every write."""

import asyncio
import shutil
from collections.abc import Callable
from pathlib import Path

from foopipes.api import limits

RESERVE_BYTES = limits.MIN_FREE_DISK_BYTES // 4
"""Never written into, because acknowledging and deleting need room before they give any back."""

RECHECK_SECONDS = 1.0


class Disk:
    """Reports a problem under `MIN_FREE_DISK_BYTES`. What lies between that and the reserve lets runs finish."""

    def __init__(self, folder: Path, report: Callable[[str | None], None]) -> None:
        self._folder = folder
        self._report = report
        self._loop = asyncio.get_running_loop()
        self._recheck: asyncio.TimerHandle | None = None
        self._measure()

    def claim(self, size: int) -> bool:
        """Whether rows of this size may be written now."""
        needed = 2 * size  # once in the log, and once in the file
        self._claimed += needed
        if self._claimed > limits.MIB or self._loop.time() > self._measured + RECHECK_SECONDS:
            self._measure()
        return self._free - needed >= RESERVE_BYTES

    def close(self) -> None:
        if self._recheck:
            self._recheck.cancel()

    def _measure(self) -> None:
        self.close()
        self._measured, self._claimed = self._loop.time(), 0
        try:
            self._free = shutil.disk_usage(self._folder).free
            problem = f"the disk of {self._folder} has less than {limits.MIN_FREE_DISK_BYTES // limits.MIB} MiB free"
        except OSError as error:
            self._free, problem = 0, f"the data folder cannot be reached: {error}"
        if self._free >= limits.MIN_FREE_DISK_BYTES:
            self._report(None)
        else:
            self._report(problem)
            self._recheck = self._loop.call_later(RECHECK_SECONDS, self._measure)
