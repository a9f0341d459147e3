"""Kafka's producer and its bookkeeping, through confluent-kafka."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any

import confluent_kafka
from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from foopipes.api import (
    KEY_HEADER,
    BrokerClient,
    BrokerService,
    Consumer,
    Ends,
    LimitError,
    OutageError,
    Reader,
    Receiver,
    Record,
    TaskError,
    UnroutedError,
    limits,
    unescaped,
)
from foopipes.connectors.kafka.reader import KafkaReader, Partition
from foopipes.connectors.kafka.threads import CallThread

log = logging.getLogger(__name__)
# What goes wrong reaches the service's `problem`, once. The library would repeat it at every attempt.
_quiet = logging.getLogger(f"{__name__}.librdkafka")
_quiet.addFilter(lambda record: record.getMessage().startswith("OFFSET"))

_ANSWER_SECONDS = 5
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_NO_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)
_NEVER = (KafkaError.INVALID_RECORD, KafkaError.TOPIC_EXCEPTION, KafkaError.TOPIC_AUTHORIZATION_FAILED)
_PRODUCER = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",  # as Java's clients choose
    "linger.ms": 0.5,
    "message.timeout.ms": 60_000,
    "message.max.bytes": limits.MAX_BODY_BYTES,  # the topic's own limit decides
    "topic.metadata.propagation.max.ms": 10_000,
}


class KafkaClient(BrokerClient):
    def __init__(self, service: BrokerService, mechanism: str, replica: str) -> None:
        self._service, self._mechanism, self._replica = service, mechanism, replica
        self._admin: Any = None
        self._producer: Any = None
        self._starts: dict[str, dict[Partition, int]] = {}
        self._groups: dict[str, tuple[Any, CallThread]] = {}
        self._asked: set[Future[Any]] = set()
        self._last_error = ""

    async def check(self) -> None:
        if self._admin is None:
            self._admin = self._make(AdminClient)
        await self._answers({None: self._admin.describe_cluster(request_timeout=_ANSWER_SECONDS)})
        self._last_error = ""

    async def join(self, consumer: Consumer) -> None:
        ends = await self.ends(consumer)
        for topic in set(consumer.topics) - {topic for topic, _ in ends}:
            log.warning("Kafka has no topic %r yet, so nothing comes until it is made", topic)
        ends = {partition: end for partition, end in ends.items() if partition[0] in consumer.from_end}
        known = {topic for topic, _ in await self._committed(consumer, list(ends))}
        starts = self._starts.setdefault(consumer.name, {})
        starts |= (new := {partition: end for partition, end in ends.items() if partition[0] not in known})
        if new:
            offsets = [TopicPartition(topic, int(number), end) for (topic, number), end in new.items()]
            with suppress(OutageError):  # a group that has members takes offsets only from them
                await self._ask_group(consumer, lambda group: group.commit(offsets=offsets, asynchronous=False))

    def reader(self, consumer: Consumer, receiver: Receiver) -> Reader:
        return KafkaReader(self._settings, self._partitions, consumer, receiver, self._starts.get(consumer.name, {}))

    async def publish(self, records: Sequence[Record]) -> list[Exception | None]:
        if self._producer is None:
            self._producer = self._make(Producer, _PRODUCER)
        producer = self._producer
        errors: dict[int, KafkaError | None] = {}

        def report(index: int, error: KafkaError | None, _message: object = None) -> None:
            errors[index] = error

        for index, record in enumerate(records):
            key = record.headers.pop(KEY_HEADER, None)
            body = None if key is not None and record.body == b"null" else record.body
            try:
                producer.produce(record.topic, body, key, on_delivery=partial(report, index), headers=record.headers)
            except KafkaException as error:
                report(index, error.args[0])
        # Reports are fetched here, since on a thread each one would have to wait for the interpreter's lock.
        pause = 0.001
        try:
            while len(errors) < len(records):
                await asyncio.sleep(pause := min(pause * 1.1, 0.05))
                producer.poll(0)
        except KafkaException as error:
            self._producer = None
            raise OutageError(error.args[0].str()) from None
        if any(error and (error.fatal() or error.code() == KafkaError._FATAL) for error in errors.values()):
            self._producer = None
        return [_outcome(errors[index], record) for index, record in enumerate(records)]

    async def ends(self, consumer: Consumer) -> dict[Any, int]:
        return await self._offsets(consumer.topics, OffsetSpec.latest())

    async def lag(self, consumer: Consumer) -> int:
        return await self._waiting_before(consumer, await self.ends(consumer))

    async def has_reached(self, consumer: Consumer, ends: Ends) -> bool:
        return not await self._waiting_before(consumer, ends)

    async def close(self) -> None:
        clients, self._admin, self._producer = [self._admin, self._producer], None, None
        if clients[1] is not None:
            clients[1].purge(blocking=False)

        def destroy() -> None:
            wait(self._asked.copy())  # an answer that comes to a client that is gone crashes the process
            clients.clear()

        groups, self._groups = self._groups.values(), {}
        closing = [thread.call(group.close, is_last=True) for group, thread in groups]
        await asyncio.gather(CallThread().call(destroy, is_last=True), *closing)

    async def _waiting_before(self, consumer: Consumer, ends: Ends) -> int:
        firsts = await self._offsets(consumer.topics, OffsetSpec.earliest())
        done = self._starts.get(consumer.name, {}) | await self._committed(consumer, list(firsts))
        return sum(max(0, ends.get(each, 0) - max(first, done.get(each, 0))) for each, first in firsts.items())

    async def _partitions(self, topics: Sequence[str]) -> list[Partition]:
        described = self._admin.describe_topics(TopicCollection(list(topics)), request_timeout=_ANSWER_SECONDS)
        found = (await self._answers(described)).values()
        return sorted((topic.name, each.id) for topic in found for each in topic.partitions)

    async def _offsets(self, topics: Sequence[str], which: Any) -> dict[Partition, int]:
        if not (wanted := {TopicPartition(*each): which for each in await self._partitions(topics)}):
            return {}
        options = {"isolation_level": IsolationLevel.READ_COMMITTED, "request_timeout": _ANSWER_SECONDS}
        answers = await self._answers(self._admin.list_offsets(wanted, **options))
        return {(each.topic, each.partition): answer.offset for each, answer in answers.items()}

    async def _committed(self, consumer: Consumer, partitions: list[Partition]) -> dict[Partition, int]:
        if not partitions:
            return {}
        asked = [TopicPartition(*each) for each in partitions]
        found = await self._ask_group(consumer, lambda group: group.committed(asked, _ANSWER_SECONDS))
        return {(each.topic, each.partition): each.offset for each in found if each.offset >= 0}

    async def _ask_group(self, consumer: Consumer, question: Callable[[Any], Any]) -> Any:
        """Through a consumer that never joins: the admin client aborts the process if the coordinator goes away."""
        if consumer.name not in self._groups:
            settings = {"group.id": consumer.name, "enable.auto.commit": False}
            self._groups[consumer.name] = self._make(confluent_kafka.Consumer, settings), CallThread()
        group, thread = self._groups[consumer.name]

        def ask() -> Any:
            group.poll(0)  # or its errors pile up
            return question(group)

        try:
            return await thread.call(ask)
        except KafkaException as error:
            raise OutageError(self._last_error or error.args[0].str()) from None

    async def _answers(self, futures: dict[Any, Future[Any]]) -> dict[Any, Any]:
        """Waits for the admin client's answers, and leaves out those about topics that do not exist."""
        self._asked = {future for future in self._asked if not future.done()} | set(futures.values())
        waiting = asyncio.gather(*map(asyncio.wrap_future, futures.values()), return_exceptions=True)
        answers = dict(zip(futures, await asyncio.shield(waiting), strict=True))
        for answer in answers.values():
            if isinstance(answer, KafkaException) and answer.args[0].code() not in _NO_TOPIC:
                self._admin.poll(0)
                raise OutageError(self._last_error or answer.args[0].str())
        return {about: answer for about, answer in answers.items() if not isinstance(answer, KafkaException)}

    def _make(self, kind: Any, more: dict[str, Any] | None = None) -> Any:
        try:
            return kind(self._settings() | (more or {}))
        except KafkaException as error:
            raise OutageError(error.args[0].str()) from None

    def _settings(self) -> dict[str, Any]:
        service, server = self._service, self._service.server
        settings: dict[str, Any] = {
            "bootstrap.servers": server.shown,
            "client.id": f"foopipes-{self._replica}",
            "security.protocol": ("sasl_" if server.user else "") + ("ssl" if service.is_secure else "plaintext"),
            "reconnect.backoff.max.ms": 2000,
            "socket.timeout.ms": 15_000,
            "socket.nagle.disable": True,
            "error_cb": self._note_error,
            "logger": _quiet,
        }
        if server.user:
            settings["sasl.mechanism"] = self._mechanism.upper()
            settings["sasl.username"], settings["sasl.password"] = server.user, server.password
        if service.ca_file:
            settings["ssl.ca.location"] = str(service.ca_file)
        if service.identity:
            texts = [unescaped(part.read()) for part in service.identity.parts]
            settings["ssl.certificate.pem"], settings["ssl.key.pem"] = texts[0], texts[-1]
        return settings

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str().partition(" (after ")[0]


def _outcome(error: KafkaError | None, record: Record) -> Exception | None:
    if error is None:
        return None
    if error.code() in _TOO_LARGE:
        return LimitError(f"the message is larger than the Kafka topic {record.topic!r} takes")
    if error.code() in _NO_TOPIC:
        return UnroutedError(f"Kafka has no topic {record.topic!r}, and does not make one by itself")
    kind = TaskError if error.code() in _NEVER else OutageError
    return kind(f"Kafka does not take the message to {record.topic!r}: {error.str()}")
