"""One pipeline's messages from a broker, between their arrival and their acknowledgement."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from foopipes.core.broker import Delivery, Source
from foopipes.core.limits import MIB
from foopipes.core.waiting import is_set_within
from foopipes.streams.client import Ends, Record
from foopipes.streams.records import to_delivery

_MOST_BUFFERED_BYTES = 16 * MIB
_BATCH_BYTES = 4 * MIB
_REVOKING_SECONDS = 10


class Tag(Struct, eq=False, gc=False):
    id: str
    receipt: Any
    partition: Hashable
    is_finished: bool = False
    is_handed_out: bool = False


class Inbox(Source):
    """The runtime reads it, and a `Reader` fills it as its `Receiver`."""

    def __init__(self, prefetch: int) -> None:
        self.is_ordered = False
        self.behind: set[Hashable] = set()
        self.ended: set[Hashable] = set()
        self.ends: Ends | None = None
        """Where to stop, when running until idle."""
        self.finished: list[Tag] = []
        """Finished messages whose acknowledgements have not been sent yet."""
        self.has_finished = asyncio.Event()
        self._prefetch = prefetch
        self._tags: dict[str, Tag] = {}
        self._buffer: deque[Delivery] = deque()
        self._buffered_bytes = 0
        self._arrived = asyncio.Event()
        self._has_room = asyncio.Event()

    @property
    def has_work(self) -> bool:
        return bool(self._buffer or self.finished)

    def put(self, record: Record, receipt: Any, partition: Hashable = None, offset: int = 0) -> None:
        if record.id in self._tags:
            return
        tag = self._tags[record.id] = Tag(record.id, receipt, partition)
        if self.ends is not None and partition is not None and offset >= self.ends.get(partition, 0):
            self.ended.add(partition)
            return
        self._buffer.append(delivery := to_delivery(record, tag, partition))
        self._buffered_bytes += len(delivery.packet.body)
        self._arrived.set()

    def held(self) -> list[Any]:
        return [tag.receipt for tag in self._tags.values() if not tag.is_finished]

    async def room(self, seconds: float) -> int:
        """How many to fetch: 0 if the runtime takes none for this long."""
        if len(self._buffer) > self._prefetch or self._buffered_bytes > _MOST_BUFFERED_BYTES:
            self._has_room.clear()
            if not await is_set_within(self._has_room, seconds):
                return 0
        return 2 * self._prefetch - len(self._buffer)

    async def read(self, most: int) -> list[Delivery]:
        while not self._buffer:
            self._arrived.clear()
            await self._arrived.wait()
        buffer, size = self._buffer, 0
        deliveries: list[Delivery] = []
        while buffer and len(deliveries) < most and size < _BATCH_BYTES:
            deliveries.append(delivery := buffer.popleft())
            delivery.tag.is_handed_out = True
            size += len(delivery.packet.body)
        self._buffered_bytes -= size
        if len(buffer) <= self._prefetch and self._buffered_bytes <= _MOST_BUFFERED_BYTES:
            self._has_room.set()
        return deliveries

    def ack(self, tag: Tag) -> None:
        if self._tags.get(tag.id) is tag:
            tag.is_finished = True
            self.finished.append(tag)
            self.has_finished.set()

    def unread_partitions(self) -> set[Hashable]:
        return (self.behind - self.ended) | {delivery.partition for delivery in self._buffer}

    def note_acknowledged(self, count: int) -> None:
        """Forgets the first `count` finished messages. They were kept so that `put` would ignore a redelivery."""
        for tag in self.finished[:count]:
            if self._tags.get(tag.id) is tag:
                del self._tags[tag.id]
        del self.finished[:count]

    async def revoke(self, is_lost: Callable[[Hashable], bool]) -> list[Any]:
        await self.let_runs_end(is_lost, _REVOKING_SECONDS)
        return self.forget(is_lost)

    async def let_runs_end(self, is_lost: Callable[[Hashable], bool], seconds: float) -> None:
        """What has not started is given up at once, and so are the runs that outlast the time."""

        def is_affected(tag: Tag) -> bool:
            return is_lost(tag.partition)

        self._buffer = deque(delivery for delivery in self._buffer if not is_lost(delivery.partition))
        self._buffered_bytes = sum(len(delivery.packet.body) for delivery in self._buffer)
        self._has_room.set()
        for tag in self.on_revoked(is_affected):
            tag.is_handed_out = False
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while any(t.is_handed_out and not t.is_finished and is_affected(t) for t in self._tags.values()):
                    await asyncio.sleep(0.01)
        self.on_overtaken(is_affected)

    def forget(self, is_lost: Callable[[Hashable], bool]) -> list[Any]:
        """Drops the lost partitions, and ignores their later acknowledgements. Returns `held` as it was before."""
        unfinished = self.held()
        self._tags = {id_: tag for id_, tag in self._tags.items() if tag.is_finished or not is_lost(tag.partition)}
        self.behind -= set(filter(is_lost, self.behind))
        self.ended -= set(filter(is_lost, self.ended))
        return unfinished
