"""How far event time has come, where a stream's partitions are read at different speeds."""

from collections import Counter
from collections.abc import Hashable, Iterable


class Partitions:
    """Messages from a queue, which is in one order, have None for their partition."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, int] = {}
        self._highest: int | None = None
        self._unread: Counter[Hashable] = Counter()
        self._current: Hashable = None

    def expect(self, unread: Iterable[Hashable], coming: Iterable[Hashable]) -> None:
        """`coming` has the partition of each message of this round, and `unread` those that have more after it."""
        self._unread = Counter(unread) + Counter(coming)
        self._unread.pop(None, None)

    def turn_to(self, partition: Hashable) -> None:
        self._current = partition
        if partition is not None:
            self._unread[partition] -= 1
            if not self._unread[partition]:
                del self._unread[partition]

    def saw(self, time: int) -> None:
        self._latest[self._current] = max(time, self._latest.get(self._current, time))
        self._highest = time if self._highest is None else max(time, self._highest)

    @property
    def time(self) -> int | None:
        """The event time of the slowest partition with unread messages. None until each of those has given one."""
        if not self._unread:
            return self._highest
        return min(map(self._latest.__getitem__, self._unread)) if self._unread.keys() <= self._latest.keys() else None
