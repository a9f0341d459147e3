"""What all pipelines share in deciding whether to take more messages."""

import asyncio
from collections.abc import Callable

from foopipes.core.limits import MAX_BYTES_IN_FLIGHT, MIB

_LITTLE_BYTES = 8 * MIB
_FEW_RUNS = 2048


class IntakeGate:
    """Awaited messages pass it even when it is shut, since the runs that hold it up are waiting for them."""

    def __init__(self, on_room: Callable[[], None]) -> None:
        self.open = False
        self.running = 0
        self.started = 0
        self.changed = asyncio.Event()
        """Set whenever the last run ends."""
        self._on_room = on_room
        self._bytes = 0

    @property
    def has_room(self) -> bool:
        return self.open and self._bytes < MAX_BYTES_IN_FLIGHT

    @property
    def holds_little(self) -> bool:
        return self._bytes < _LITTLE_BYTES and self.running < _FEW_RUNS

    def hold(self, size: int) -> None:
        self._bytes += size

    def release(self, size: int) -> None:
        if self._bytes >= MAX_BYTES_IN_FLIGHT:
            asyncio.get_running_loop().call_soon(self._on_room)
        self._bytes -= size
