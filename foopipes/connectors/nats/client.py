"""Publishing to JetStream and its bookkeeping, through nats-py."""

import asyncio
import itertools
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import errors as js_errors

from foopipes.api import (
    LOCK_SECONDS,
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
    is_set_within,
    stable_id,
)
from foopipes.connectors.nats.link import ANSWER_SECONDS, Link
from foopipes.connectors.nats.reader import MESSAGE_ID, NatsReader, declare, durables_of

log = logging.getLogger(__name__)

_is_header_name = lru_cache(maxsize=256)(re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+").fullmatch)
_MOST_KNOWN_SUBJECTS = 10_000
_UNAVAILABLE = 503
_LOCKS = "foopipes_locks"


class _ApiError(msgspec.Struct):
    code: int
    description: str = ""


class _PubAck(msgspec.Struct):
    """JetStream's answer to a publish. A refusal has `stream` and `seq` too."""

    stream: str
    seq: int
    error: _ApiError | None = None


_decode_ack = msgspec.json.Decoder(_PubAck).decode


class NatsClient(BrokerClient):
    def __init__(self, service: BrokerService, token: str | None, credentials: Path | None, replica: str) -> None:
        self._link = Link(service, token, credentials)
        self._replica = replica.encode()
        self._readers: dict[str, NatsReader] = {}
        self._kept_subjects: set[str] = set()
        self._listening: tuple[Client, str] | None = None
        self._numbers = itertools.count()
        self._awaited: dict[str, int] = {}
        self._outcomes: list[Exception | None] = []
        self._answered = asyncio.Event()
        self._publishing = asyncio.Lock()
        self._locking = asyncio.Lock()

    async def check(self) -> None:
        await self._link.check()

    async def join(self, consumer: Consumer) -> None:
        durables = await durables_of(self._link, consumer)
        for durable in durables:
            await declare(self._link, durable, from_end=durable.subject in consumer.from_end)
        for subject in set(consumer.topics) - {durable.subject for durable in durables}:
            log.warning("no JetStream stream has the subject %r yet, so nothing comes until one is made", subject)

    def reader(self, consumer: Consumer, receiver: Receiver) -> Reader:
        reader = self._readers[consumer.name] = NatsReader(self._link, consumer, receiver)
        return reader

    async def publish(self, records: Sequence[Record]) -> list[Exception | None]:
        async with self._publishing:
            with self._link.errors_as_outages():
                return await self._publish(records)

    async def _publish(self, records: Sequence[Record]) -> list[Exception | None]:
        nats, kept = self._link.nats, self._kept_subjects
        if not self._listening or self._listening[0] is not nats:
            await nats.subscribe(f"{(inbox := nats.new_inbox())}.*", cb=self._hear)
            self._listening = nats, inbox
        if len(kept) > _MOST_KNOWN_SUBJECTS:
            kept.clear()
        unknown = list({record.topic for record in records} - kept)
        kept.update(itertools.compress(unknown, await asyncio.gather(*map(self._link.streams_of, unknown))))
        outcomes = self._outcomes = [None] * len(records)
        awaited = self._awaited = {}
        for index, record in enumerate(records):
            headers = {MESSAGE_ID: record.id, **record.headers}
            if record.topic not in kept:  # a plain publish would succeed, and be lost
                outcomes[index] = UnroutedError(f"no JetStream stream has the subject {record.topic!r}")
            elif not (refusal := _refusal(headers, record.body or b"", nats.max_payload)):
                awaited[reply := f"{self._listening[1]}.{next(self._numbers)}"] = index
                await nats.publish(record.topic, record.body or b"", reply, headers)
            else:
                outcomes[index] = refusal
        self._answered.clear()
        while (left := len(awaited)) and not await is_set_within(self._answered, ANSWER_SECONDS):
            if len(awaited) == left:
                break
        for index in awaited.values():
            outcomes[index] = OutageError(self._link.last_error or "JetStream did not confirm a publish")
        if any(isinstance(outcome, OutageError) for outcome in outcomes):
            kept.clear()
        return outcomes

    async def _hear(self, answer: Msg) -> None:
        """A plain subscriber of the subject may reply too, and sooner. Only the server's own answer counts."""
        outcome: Exception | None = None
        try:
            if error := _decode_ack(answer.data).error:
                kind = OutageError if error.code == _UNAVAILABLE else TaskError
                outcome = kind(f"JetStream does not take the message: {error.description}")
        except (ValueError, RecursionError):
            if answer.data or (answer.headers or {}).get("Status") != str(_UNAVAILABLE):
                return
            outcome = OutageError("the subject's stream does not answer")
        if (index := self._awaited.pop(answer.subject, None)) is None:
            return
        self._outcomes[index] = outcome
        if not self._awaited:
            self._answered.set()

    async def ends(self, consumer: Consumer) -> dict[Any, int]:
        ends = {}
        for durable in await durables_of(self._link, consumer):
            last = await self._link.ask(f"STREAM.MSG.GET.{durable.stream}", {"last_by_subj": durable.subject})
            ends[durable] = last["message"]["seq"] + 1 if last else 0
        return ends

    async def lag(self, consumer: Consumer) -> int:
        states = [await declare(self._link, durable) for durable in await durables_of(self._link, consumer)]
        return sum(int(state["num_pending"] + state["num_ack_pending"]) for state in states)

    async def has_reached(self, consumer: Consumer, ends: Ends) -> bool:
        reader = self._readers.get(consumer.name)
        for durable in await durables_of(self._link, consumer):
            state, end = await declare(self._link, durable), ends.get(durable, 0)
            # The floor of the acknowledgements can stay behind after a redelivery.
            is_delivered = not state["num_pending"] or state["delivered"]["stream_seq"] + 1 >= end
            only_later_wait = state["num_ack_pending"] <= (reader.held_of(durable, end) if reader else 0)
            if state["ack_floor"]["stream_seq"] + 1 < end and not (is_delivered and only_later_wait):
                return False
        return True

    async def lock(self, name: str) -> bool:
        async with self._locking:
            with self._link.errors_as_outages(), suppress(js_errors.KeyWrongLastSequenceError):
                bucket, key = await self._bucket(), stable_id(name)
                try:
                    if (entry := await bucket.get(key)).value != self._replica:
                        return False
                    await bucket.update(key, self._replica, entry.revision)
                except js_errors.KeyNotFoundError:
                    await bucket.create(key, self._replica)
                return True
        return False

    async def unlock(self, name: str) -> None:
        async with self._locking:
            with self._link.errors_as_outages():
                bucket, key = await self._bucket(), stable_id(name)
                if (entry := await bucket.get(key)).value == self._replica:
                    await bucket.delete(key, entry.revision)

    async def close(self) -> None:
        await self._link.close()

    async def _bucket(self) -> Any:
        jetstream = self._link.nats.jetstream(timeout=ANSWER_SECONDS)
        try:
            return await jetstream.key_value(_LOCKS)
        except js_errors.BucketNotFoundError:
            return await jetstream.create_key_value(bucket=_LOCKS, ttl=LOCK_SECONDS)


def _refusal(headers: dict[str, str], body: bytes, most: int) -> TaskError | None:
    """The client would alter such a header, and the server closes the connection over such a size."""
    values = "".join(headers.values())
    if "\n" in values or "\r" in values or not all(map(_is_header_name, headers)):
        name = next(name for name, value in headers.items() if {*value} & {*"\r\n"} or not _is_header_name(name))
        return TaskError(f"NATS cannot carry the header {name!r}: it needs a plain name, and a value on one line")
    size = len("NATS/1.0\r\n\r\n") + len(": \r\n".join([*headers, values]).encode()) + len(body)
    return LimitError(f"the message is larger than the server's limit of {most:,} bytes") if size > most else None
