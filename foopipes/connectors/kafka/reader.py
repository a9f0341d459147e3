"""A member of a consumer group. librdkafka is called on a thread, and all state is changed on the loop."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from foopipes.api import KEY_HEADER, LOCK_SECONDS, Consumer, OutageError, Reader, Receiver, Record, as_shown, stable_id
from foopipes.connectors.kafka.offsets import Progress
from foopipes.connectors.kafka.threads import CallThread

log = logging.getLogger(__name__)

Partition = tuple[str, int]
_Commit = tuple[Partition, Progress, tuple[int | None, str]]

_POLL_SECONDS = _COMMIT_EVERY_SECONDS = 0.1
_ANSWER_SECONDS = 10
_LEAVING_SECONDS = 1
_LEAST_BATCH = 500
_REBALANCING = (KafkaError.REBALANCE_IN_PROGRESS, KafkaError.ILLEGAL_GENERATION, KafkaError.UNKNOWN_MEMBER_ID)
_NO_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC, KafkaError._UNKNOWN_PARTITION)
_SETTINGS = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "earliest",
    "enable.partition.eof": True,
    "session.timeout.ms": LOCK_SECONDS * 1000,
    "heartbeat.interval.ms": 1000,
    # Also how long a rebalance waits. After its own crash, a broker can wait that long for members that are gone.
    "max.poll.interval.ms": 30_000,
    "topic.metadata.refresh.interval.ms": 2000,
    "queued.max.messages.kbytes": 16 * 1024,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 200,
}


class KafkaReader(Reader):
    def __init__(
        self,
        settings: Callable[[], dict[str, Any]],
        partitions_of: Callable[[Sequence[str]], Coroutine[Any, Any, list[Partition]]],
        consumer: Consumer,
        receiver: Receiver,
        starts: Mapping[Partition, int],
    ) -> None:
        """`partitions_of` gives them sorted. `starts` are for the partitions in which the group has no offset."""
        self._partitions_of = partitions_of
        self._settings, self._consumer, self._receiver, self._starts = settings, consumer, receiver, starts
        self._loop = asyncio.get_running_loop()
        self._thread = CallThread()
        self._kafka: Any = None
        self._owned: dict[Partition, Progress] = {}
        self._committed_at = 0.0
        self._is_closed = False
        self._last_commits: list[_Commit] = []

    async def fetch(self, most: int) -> None:
        receiver, owned = self._receiver, self._owned
        pausing = {each: not most or each in receiver.ended for each in owned}
        messages, highs = await self._thread.call(partial(self._poll, most and max(most, _LEAST_BATCH), pausing))
        failure = None
        for message in messages:
            partition, offset, error = (message.topic(), message.partition()), message.offset(), message.error()
            if error and error.code() != KafkaError._PARTITION_EOF:
                failure = failure if error.code() in _NO_TOPIC else error
            elif (progress := owned.get(partition)) and error:
                progress.reach(offset)
            elif progress and progress.take(offset):
                receiver.put(_record(message, partition, offset), (progress, offset), partition, offset)
        for partition, high in highs.items():
            if (progress := owned.get(partition)) and progress.position is not None and 0 <= high <= progress.position:
                receiver.behind.discard(partition)
            elif progress:
                receiver.behind.add(partition)
        if failure:
            if failure.fatal():
                await self._thread.call(self._disconnect)
            raise OutageError(failure.str())
        if self._loop.time() - self._committed_at > 5 * _COMMIT_EVERY_SECONDS:  # some offsets hold no message
            await self._commit_progress()

    async def acknowledge(self, receipts: Sequence[Any]) -> None:
        await asyncio.sleep(self._committed_at + _COMMIT_EVERY_SECONDS - self._loop.time())
        await self._commit_progress()

    async def close(self, unfinished: Sequence[Any]) -> None:
        self._last_commits = self._commits(unfinished)
        self._is_closed = True

        def leave() -> None:
            with suppress(OutageError):
                self._commit(self._last_commits)
            self._disconnect()

        await self._thread.call(leave, is_last=True)

    async def _commit_progress(self) -> None:
        self._committed_at = self._loop.time()
        if commits := self._commits(self._receiver.held()):
            await self._thread.call(partial(self._commit, commits))

    def _commits(self, unfinished: Sequence[tuple[Progress, int]]) -> list[_Commit]:
        if self._is_closed:  # the receiver has forgotten what was unfinished, even if a rebalance was waiting for it
            return self._last_commits
        offsets = defaultdict(list)
        for progress, offset in unfinished:
            offsets[progress].append(offset)
        due = ((partition, each, each.to_commit(offsets[each])) for partition, each in self._owned.items())
        return [commit for commit in due if commit[2] != commit[1].committed]

    async def _take_over(self, assigned: dict[Partition, Progress]) -> None:
        self._owned.update(assigned)
        self._receiver.behind.update(assigned)

    async def _give_up(self, lost: set[Partition]) -> list[_Commit]:
        commits = self._commits(await self._receiver.revoke(lost.__contains__))
        for partition in lost:
            self._owned.pop(partition, None)
        return commits

    # The rest runs on the thread.

    def _poll(self, most: int, pausing: dict[Partition, bool]) -> tuple[list[Any], dict[Partition, int]]:
        try:
            kafka = self._connect() if self._kafka is None else self._kafka
            for partition, is_paused in pausing.items():
                if (progress := self._owned.get(partition)) and progress.is_paused is not is_paused:
                    # It goes on polling while it is paused, or the group would evict it.
                    (kafka.pause if is_paused else kafka.resume)([TopicPartition(*partition)])
                    progress.is_paused = is_paused
            # `consume` would wait for a whole batch.
            messages = (most and kafka.consume(most, 0)) or [kafka.poll(_POLL_SECONDS)]
            watched = list(self._owned) if self._consumer.lock else []
            highs = {each: kafka.get_watermark_offsets(TopicPartition(*each), cached=True)[1] for each in watched}
        except KafkaException as error:
            self._disconnect()
            raise OutageError(error.args[0].str()) from None
        except OutageError:  # from `_on_assign`, which then has not taken up its partitions
            self._disconnect()
            raise
        return [message for message in messages if message is not None], highs

    def _connect(self) -> Any:
        # With `range`, every member stops before any is given partitions, so two never hold the lock at once.
        strategy = "range" if self._consumer.lock else "cooperative-sticky"
        group = {"group.id": self._consumer.name, "partition.assignment.strategy": strategy}
        self._kafka = kafka = confluent_kafka.Consumer(self._settings() | _SETTINGS | group)
        on_lost = partial(self._on_revoke, may_commit=False)
        kafka.subscribe(list(self._consumer.topics), self._on_assign, self._on_revoke, on_lost)
        return kafka

    def _disconnect(self) -> None:
        if self._kafka is not None:
            kafka, self._kafka = self._kafka, None
            with suppress(KafkaException):
                _leave_group(kafka)
            with suppress(KafkaException):
                kafka.close()
            self._on_revoke(kafka, [], may_commit=False, everything=True)

    def _on_assign(self, kafka: Any, partitions: list[TopicPartition]) -> None:
        if self._is_closed or self._kafka is None:
            return
        if self._consumer.lock:
            partitions = self._all_or_none(partitions)
        assigned, starting = {}, []
        for found in kafka.committed(partitions, _ANSWER_SECONDS) if partitions else ():
            if found.error:
                raise KafkaException(found.error)
            partition = found.topic, found.partition
            start = found.offset if found.offset >= 0 else self._starts.get(partition)
            assigned[partition] = Progress(start, found.metadata)
            starting.append(TopicPartition(*partition, confluent_kafka.OFFSET_BEGINNING if start is None else start))
        (kafka.assign if self._consumer.lock else kafka.incremental_assign)(starting)
        asyncio.run_coroutine_threadsafe(self._take_over(assigned), self._loop).result()

    def _all_or_none(self, partitions: list[TopicPartition]) -> list[TopicPartition]:
        """The consumer's lock: the member that is given the first partition reads them all, and the others none."""
        # If the consumer itself is asked inside a callback, its next callback aborts the process.
        known = asyncio.run_coroutine_threadsafe(self._partitions_of(self._consumer.topics), self._loop).result()
        every = [TopicPartition(*each) for each in known]
        return every if every and every[0] in partitions else []

    def _on_revoke(
        self, kafka: Any, partitions: list[TopicPartition], *, may_commit: bool = True, everything: bool = False
    ) -> None:
        if self._is_closed:
            return
        named = {(each.topic, each.partition) for each in partitions}
        lost = {each: one for each, one in self._owned.items() if everything or self._consumer.lock or each in named}
        commits = asyncio.run_coroutine_threadsafe(self._give_up(set(lost)), self._loop).result()
        try:
            self._commit(commits if may_commit else [])
        except OutageError as error:
            log.warning("%s may repeat some messages after a rebalance: %s", self._consumer.name, error)
        for progress in lost.values():
            progress.is_owned = False

    def _commit(self, commits: list[_Commit]) -> None:
        commits = [commit for commit in commits if commit[1].is_owned]
        if not commits or self._kafka is None:
            return
        offsets = [TopicPartition(*partition, offset or 0, metadata) for partition, _, (offset, metadata) in commits]
        try:
            refusals = [each.error for each in self._kafka.commit(offsets=offsets, asynchronous=False) if each.error]
        except KafkaException as error:
            refusals = [error.args[0]]
        if not refusals:
            for _, progress, saved in commits:
                progress.committed = saved
        elif refusals[0].code() not in (*_REBALANCING, *_NO_TOPIC, KafkaError._ASSIGNMENT_LOST):  # those are retried
            raise OutageError(refusals[0].str())


def _leave_group(kafka: Any) -> None:
    """A rebalance that is left for `close` to serve can hang there, holding the interpreter lock."""
    kafka.unsubscribe()
    kafka.poll(0)
    deadline = time.monotonic() + _LEAVING_SECONDS
    while kafka.assignment() and time.monotonic() < deadline:
        kafka.poll(_POLL_SECONDS / 10)
    kafka.poll(0)


def _record(message: Any, partition: Partition, offset: int) -> Record:
    # With the time, a topic that is deleted and made again does not repeat its ids.
    id_ = stable_id(partition, offset, message.timestamp()[1])
    try:
        headers, problem = {name: as_shown(value) for name, value in message.headers() or ()}, None
    except (UnicodeDecodeError, SystemError):
        headers, problem = {}, "the name of one of its headers is not UTF-8"
    if (key := message.key()) is not None:
        headers[KEY_HEADER] = as_shown(key)
    return Record(id_, partition[0], message.value(), headers, problem=problem)
