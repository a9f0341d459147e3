"""Dead letters in the broker. A queue cannot be searched, so each look reads it through and hands everything back."""

import asyncio
import logging
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, NamedTuple

from foopipes.api import DataFolder, DeadLetter, DeadLetters, LimitError, clock, limits, pack_letter, unpack_letter
from foopipes.backends.rabbitmq.broker import Broker
from foopipes.backends.rabbitmq.channel import Parcel
from foopipes.backends.rabbitmq.locks import Locks
from foopipes.backends.rabbitmq.messages import OWN, TIME
from foopipes.backends.rabbitmq.properties import Properties, read_properties, write_properties
from foopipes.backends.rabbitmq.publisher import Publisher
from foopipes.backends.rabbitmq.shelf import check_out

log = logging.getLogger(__name__)

_CONTENT_TYPE = "application/vnd.foopipes.dead-letter"
_PIPELINE = OWN + "pipeline"
_WHAT = "give the dead letters"
_COUNTS_LAST_SECONDS = 300


class _Label(NamedTuple):
    """What the properties say of a letter."""

    time: float
    id: str
    pipeline: str | None


class RabbitDeadLetters(DeadLetters):
    def __init__(self, broker: Broker, publisher: Publisher, locks: Locks, data: DataFolder) -> None:
        self._broker = broker
        self._publisher = publisher
        self._locks = locks
        self._data = data
        self._queues = broker.layout.dead, broker.layout.unrouted
        self._counts: dict[str | None, int] = {}
        self._counts_hold_for: object = None

    async def add(self, letter: DeadLetter) -> None:
        headers = {TIME: float(letter.time), _PIPELINE: letter.pipeline}
        properties = write_properties(Properties(_CONTENT_TYPE, headers=headers, message_id=letter.id))
        queue = self._queues[letter.reason == "unrouted"]
        try:
            await self._publisher.to_queue(queue, properties, pack_letter(letter), letter.id)
        except LimitError as error:
            log.warning("the dead letter %s is kept in the data folder: %s", letter.id, error)
            await self._data.queue.dead_letters.add(letter)
        self._counts_hold_for = None

    async def browse(
        self, *, ids: Collection[str] | None = None, pipeline: str | None = None
    ) -> AsyncIterator[DeadLetter]:
        with self._spool() as spool:
            for letter in _letters(spool, await self._copy(spool, ids, pipeline)):
                yield letter
                await asyncio.sleep(0)

    async def remove(
        self,
        before: Callable[[DeadLetter], Awaitable[bool]],
        *,
        ids: Collection[str] | None = None,
        pipeline: str | None = None,
    ) -> int:
        agreed: set[str] = set()
        # Nothing is checked out while `before` runs, so it may take any time. The lock is against a double replay.
        async with self._locks.hold("removal"):
            with self._spool() as spool:
                places = await self._copy(spool, ids, pipeline)
                try:
                    for letter in _letters(spool, places):
                        if await before(letter):
                            agreed.add(letter.id)
                        await asyncio.sleep(0)
                finally:
                    discarding = self._broker.spawn(self._discard({label for label in places if label.id in agreed}))
                    if not _is_cancelling():
                        await asyncio.shield(discarding)
        return len(agreed)

    async def counts(self) -> dict[str | None, int]:
        """Reads the letters again only if their number has changed, or after some minutes."""
        sizes = [await self._broker.ready_in(queue.name) for queue in self._queues]
        if (now := (sizes, time.monotonic() // _COUNTS_LAST_SECONDS)) != self._counts_hold_for:
            pipelines: dict[str, str | None] = {}

            def note(label: _Label, _: Parcel) -> bool:
                pipelines[label.id] = label.pipeline
                return False

            await self._visit(note)
            self._counts, self._counts_hold_for = Counter(pipelines.values()), now
        return dict(self._counts)

    @contextmanager
    def _spool(self) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile(dir=self._data.path) as spool:
            yield spool

    async def _copy(
        self, spool: IO[bytes], ids: Collection[str] | None, pipeline: str | None
    ) -> dict[_Label, tuple[int, int]]:
        """Writes the chosen letters to the spool, and says where each starts and how long it is."""
        chosen = None if ids is None else set(ids)
        places: dict[_Label, tuple[int, int]] = {}

        def copy(label: _Label, parcel: Parcel) -> bool:
            if (chosen is None or label.id in chosen) and pipeline in (None, label.pipeline) and label not in places:
                places[label] = spool.tell(), spool.write(parcel.body)
            return False

        await self._visit(copy)
        return places

    async def _discard(self, labels: set[_Label]) -> None:
        if labels:
            await self._visit(lambda label, _: label in labels)
            self._counts_hold_for = None

    async def _visit(self, discards: Callable[[_Label, Parcel], bool]) -> None:
        """A letter is visited again if the connection is lost on the way."""
        await self._broker.persist(_WHAT, partial(self._visit_once, discards))

    async def _visit_once(self, discards: Callable[[_Label, Parcel], bool]) -> None:
        def visit(parcel: Parcel) -> None:
            if (label := _label_of(parcel)) and discards(label, parcel):
                tags.append(parcel.tag)

        async with self._locks.hold("dead") as connection:
            for queue in self._queues:
                tags: list[int] = []
                async with connection.channel() as channel:
                    await check_out(channel, queue, visit)
                    for tag in tags:
                        channel.acknowledge(tag)
                    if tags:
                        # The broker answers a get once the acknowledgements before it are stored.
                        channel.send_acknowledgements()
                        await channel.get(queue.name)


def _label_of(parcel: Parcel) -> _Label | None:
    """None for what is no letter, or has expired behind a newer one."""
    properties = read_properties(parcel.properties)
    if properties.content_type != _CONTENT_TYPE:
        return None
    label = _Label(properties.headers[TIME], properties.message_id, properties.headers.get(_PIPELINE))
    return None if label.pipeline is None and label.time + limits.UNROUTED_SECONDS < clock.now() else label


def _letters(spool: IO[bytes], places: dict[_Label, tuple[int, int]]) -> Iterator[DeadLetter]:
    """Oldest first, and one for each id."""
    seen = set()
    for label in sorted(places, key=lambda label: label.time):
        if label.id not in seen:
            seen.add(label.id)
            start, size = places[label]
            spool.seek(start)
            yield unpack_letter(spool.read(size))


def _is_cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
