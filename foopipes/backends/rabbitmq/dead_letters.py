"""Dead letters in the broker. A queue cannot be searched, so each look reads it through and hands everything back."""

import asyncio
import logging
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from functools import partial
from typing import IO, NamedTuple

from foopipes.api import DeadLetter, DeadLetters, LimitError, pack_letter, unpack_letter
from foopipes.backends.rabbitmq.backlog import move_backlog
from foopipes.backends.rabbitmq.channel import AmqpMessage
from foopipes.backends.rabbitmq.client import RabbitClient
from foopipes.backends.rabbitmq.messages import OWN, TIME
from foopipes.backends.rabbitmq.properties import Properties, read_properties, write_properties
from foopipes.backends.rabbitmq.publisher import to_queue
from foopipes.backends.rabbitmq.storage import check_out

log = logging.getLogger(__name__)

_CONTENT_TYPE = "application/vnd.foopipes.dead-letter"
_PIPELINE = OWN + "pipeline"
_COUNTS_LAST_SECONDS = 300


class _Label(NamedTuple):
    """What the properties say of a letter."""

    time: float
    id: str
    pipeline: str | None


class RabbitDeadLetters(DeadLetters):
    def __init__(self, client: RabbitClient) -> None:
        self._client = client
        self._queue = client.layout.dead
        self._rescuing: asyncio.Task[None] | None = None
        self._counts: dict[str | None, int] = {}
        self._counts_hold_for: object = None

    def rescue_unrouted(self) -> asyncio.Future[None]:
        """Once for each process, moves in the letters that would expire in an older release's queue."""

        async def move() -> None:
            await move_backlog(self._client, self._client.layout.expiring_unrouted, self._queue)

        self._rescuing = self._rescuing or self._client.supervisor.keep_running("keep the unrouted letters", move)
        return asyncio.shield(self._rescuing)

    async def add(self, letter: DeadLetter) -> None:
        headers = {TIME: float(letter.time), _PIPELINE: letter.pipeline}
        properties = write_properties(Properties(_CONTENT_TYPE, headers=headers, message_id=letter.id))
        try:
            await self._client.publisher.put(to_queue(self._queue, properties, pack_letter(letter)))
        except LimitError as error:
            log.warning("the dead letter %s is kept in the data folder: %s", letter.id, error)
            await self._client.data.backend.dead_letters.add(letter)
        self._counts_hold_for = None

    async def browse(
        self, *, ids: Collection[str] | None = None, pipeline: str | None = None
    ) -> AsyncIterator[DeadLetter]:
        with tempfile.TemporaryFile(dir=self._client.data.path) as spool:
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
        async with self._client.locks.hold("removal"):
            with tempfile.TemporaryFile(dir=self._client.data.path) as spool:
                places = await self._copy(spool, ids, pipeline)
                try:
                    for letter in _letters(spool, places):
                        if await before(letter):
                            agreed.add(letter.id)
                        await asyncio.sleep(0)
                finally:
                    labels = {label for label in places if label.id in agreed}
                    discarding = self._client.supervisor.spawn(self._discard(labels))
                    if not _is_cancelling():
                        await asyncio.shield(discarding)
        return len(agreed)

    async def counts(self) -> dict[str | None, int]:
        """Reads the letters again only if their number has changed, or after some minutes."""
        await self.rescue_unrouted()
        size = await self._client.management.ready_in(self._queue.name)
        if (now := (size, time.monotonic() // _COUNTS_LAST_SECONDS)) != self._counts_hold_for:
            pipelines: dict[str, str | None] = {}

            def note(label: _Label, _: AmqpMessage) -> bool:
                pipelines[label.id] = label.pipeline
                return False

            await self._visit(note)
            self._counts, self._counts_hold_for = Counter(pipelines.values()), now
        return dict(self._counts)

    async def _copy(
        self, spool: IO[bytes], ids: Collection[str] | None, pipeline: str | None
    ) -> dict[_Label, tuple[int, int]]:
        """Writes the chosen letters to the spool, and says where each starts and how long it is."""
        chosen = None if ids is None else set(ids)
        places: dict[_Label, tuple[int, int]] = {}

        def copy(label: _Label, message: AmqpMessage) -> bool:
            if (chosen is None or label.id in chosen) and pipeline in (None, label.pipeline) and label not in places:
                places[label] = spool.tell(), spool.write(message.body)
            return False

        await self._visit(copy)
        return places

    async def _discard(self, labels: set[_Label]) -> None:
        if labels:
            await self._visit(lambda label, _: label in labels)
            self._counts_hold_for = None

    async def _visit(self, discards: Callable[[_Label, AmqpMessage], bool]) -> None:
        """A letter is visited again if the connection is lost on the way."""
        await self.rescue_unrouted()
        await self._client.sockets.retry_forever("read the dead letters", partial(self._visit_once, discards))

    async def _visit_once(self, discards: Callable[[_Label, AmqpMessage], bool]) -> None:
        def visit(message: AmqpMessage) -> None:
            if (label := _label_of(message)) and discards(label, message):
                tags.append(message.tag)

        tags: list[int] = []
        async with self._client.locks.hold("dead") as lock:
            await self._client.management.declare(self._queue)
            async with lock.channel() as channel:
                await check_out(channel, self._queue.name, visit)
                for tag in tags:
                    channel.ack(tag)
                if tags:
                    # The broker answers a get once the acknowledgements before it are stored.
                    await channel.get(self._queue.name)


def _label_of(message: AmqpMessage) -> _Label | None:
    """None if the message is not a dead letter."""
    properties = read_properties(message.properties)
    if properties.content_type != _CONTENT_TYPE:
        return None
    return _Label(properties.headers[TIME], properties.message_id, properties.headers.get(_PIPELINE))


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
