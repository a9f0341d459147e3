"""Pulls from a pipeline's durable consumers: one for each of its subjects in each stream that has it."""

import asyncio
import logging
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from foopipes.api import (
    LOCK_SECONDS,
    Consumer,
    OutageError,
    Reader,
    Receiver,
    Record,
    dump_json,
    is_set_within,
    stable_id,
)
from foopipes.connectors.nats.link import ANSWER_SECONDS, Link

log = logging.getLogger(__name__)

MESSAGE_ID = "Nats-Msg-Id"

_NANOSECONDS = 10**9
_PULL_SECONDS = 1
_LOOK_EVERY_SECONDS = 3
_SETTINGS = {
    "ack_policy": "explicit",
    "ack_wait": LOCK_SECONDS * _NANOSECONDS,
    "max_deliver": -1,  # past any number, a message would just stop coming
    "max_ack_pending": 100_000,
}


class Durable(Struct, frozen=True):
    stream: str
    name: str
    subject: str

    @property
    def path(self) -> str:
        return f"{self.stream}.{self.name}"


async def durables_of(link: Link, consumer: Consumer) -> list[Durable]:
    """Their names are a stored format. A name can hold no dot."""
    readable = re.sub(r"[^A-Za-z0-9-]", "_", consumer.name)[:100]
    return [
        Durable(stream, f"{readable}_{stable_id(consumer.name, subject)[:8]}", subject)
        for subject in consumer.topics
        for stream in await link.streams_of(subject)
    ]


async def declare(link: Link, durable: Durable, *, from_end: bool = False) -> Any:
    """Makes the consumer if need be, and returns its state. One that exists keeps its place and gets our settings."""
    found = await link.ask(f"CONSUMER.INFO.{durable.path}")
    if found and _SETTINGS.items() <= found["config"].items():
        return found
    policy = "new" if from_end else "all"
    new = {"durable_name": durable.name, "filter_subject": durable.subject, "deliver_policy": policy}
    request = {"stream_name": durable.stream, "config": (found["config"] if found else new) | _SETTINGS}
    if made := await link.ask(f"CONSUMER.DURABLE.CREATE.{durable.path}", request):
        return made
    raise OutageError(f"the stream {durable.stream} is gone")


@dataclass
class _Pull:
    durable: Durable
    subscription: Subscription | None = None
    arrived: list[Msg] = field(default_factory=list)
    outstanding: int = 0
    expires_at: float = 0


class NatsReader(Reader):
    def __init__(self, link: Link, consumer: Consumer, receiver: Receiver) -> None:
        self._link, self._consumer, self._receiver = link, consumer, receiver
        self._nats: Client | None = None
        self._pulls: dict[Durable, _Pull] = {}
        self._changed = asyncio.Event()
        self._time = asyncio.get_running_loop().time
        self._look_at = 0.0

    async def fetch(self, most: int) -> None:
        with self._link.errors_as_outages():
            if self._nats is not self._link.nats:
                self._nats, self._pulls, self._look_at = self._link.nats, {}, 0
            if self._time() >= self._look_at:
                await self._follow_streams()
            for pull in self._pulls.values():
                is_over = pull.outstanding <= 0 or self._time() > pull.expires_at
                if most and is_over and pull.durable not in self._receiver.ended:
                    await self._request(pull, most)
        await is_set_within(self._changed, _PULL_SECONDS)
        self._changed.clear()
        for pull in self._pulls.values():
            arrived, pull.arrived = pull.arrived, []
            for message in arrived:
                self._put(pull.durable, message)

    async def acknowledge(self, receipts: Sequence[Any]) -> None:
        await self._answer(receipts, b"")

    async def extend(self, receipts: Sequence[Any]) -> None:
        await self._answer(receipts, b"+WPI")

    async def close(self, unfinished: Sequence[Any]) -> None:
        with self._link.errors_as_outages():
            for pull in self._pulls.values():
                await self._leave(pull)
        await self._answer([*unfinished, *(m.reply for pull in self._pulls.values() for m in pull.arrived)], b"-NAK")

    def held_of(self, durable: Durable, start: int = 0) -> int:
        return sum(f".{durable.path}." in reply and _sequence(reply) >= start for reply in self._receiver.held())

    async def _answer(self, receipts: Sequence[str], word: bytes) -> None:
        with self._link.errors_as_outages():
            nats = self._link.nats
            for reply in receipts:
                await nats.publish(reply, word)
            await nats.flush(ANSWER_SECONDS)

    async def _follow_streams(self) -> None:
        """A stream may be made, or a consumer deleted, at any time."""
        durables = await durables_of(self._link, self._consumer)
        for durable in self._pulls.keys() - durables:
            await self._leave(self._pulls.pop(durable))
        for durable in durables:
            state = await declare(self._link, durable)
            if durable not in self._pulls:
                await self._begin(durable, state)
            elif durable in self._receiver.ended and (missing := state["num_ack_pending"] - self.held_of(durable)) > 0:
                await self._request(self._pulls[durable], missing)  # earlier ones may yet be delivered again
        self._look_at = self._time() + _LOOK_EVERY_SECONDS

    async def _begin(self, durable: Durable, state: Any) -> None:
        async def receive(message: Msg) -> None:
            if message.reply:
                pull.arrived.append(message)
                pull.outstanding -= 1
            else:  # a status: the request is over
                pull.outstanding = 0
            self._changed.set()

        nats, pull = self._link.nats, _Pull(durable)
        pull.subscription = await nats.subscribe(nats.new_inbox(), cb=receive, pending_bytes_limit=0)
        self._pulls[durable] = pull
        if state["num_pending"]:
            self._receiver.behind.add(durable)
        if self._receiver.is_ordered:
            await self._recover(
                pull, state["num_ack_pending"] - self.held_of(durable), state["delivered"]["stream_seq"]
            )

    async def _recover(self, pull: _Pull, missing: int, delivered: int) -> None:
        """What a dead process held comes back only after the ack wait, and must still come first."""
        for pause in (0, LOCK_SECONDS):
            known = set(map(_sequence, self._receiver.held()))
            found = {number for message in pull.arrived if (number := _sequence(message.reply)) <= delivered} - known
            if len(found) < missing:
                await asyncio.sleep(pause)
                await self._request(pull, missing - len(found))
                while pull.outstanding > 0 and self._time() < pull.expires_at:
                    await asyncio.sleep(0.01)
        pull.arrived.sort(key=lambda message: _sequence(message.reply))

    async def _request(self, pull: _Pull, count: int) -> None:
        assert pull.subscription
        pull.outstanding, pull.expires_at = count, self._time() + 2 * _PULL_SECONDS
        request = dump_json({"batch": count, "expires": _PULL_SECONDS * _NANOSECONDS})
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{pull.durable.path}"
        await self._link.nats.publish(subject, request, pull.subscription.subject)

    async def _leave(self, pull: _Pull) -> None:
        if pull.subscription and self._nats and self._nats.is_connected:
            await pull.subscription.drain()

    def _put(self, partition: Hashable, message: Msg) -> None:
        stream, sequence, time, pending = _about(message.reply)
        (self._receiver.behind.discard if pending == "0" else self._receiver.behind.add)(partition)
        headers = message.headers or {}
        senders_id = headers.pop(MESSAGE_ID, "")  # passed on, it would have JetStream drop the copy
        record = Record(stable_id(stream, sequence, time), message.subject, message.data, headers, senders_id)
        self._receiver.put(record, message.reply, partition, int(sequence))


def _about(reply: str) -> tuple[str, str, str, str]:
    """The stream, the sequence in it, the time, and how many more wait. A newer form has two more words in front."""
    words = reply.split(".")
    stream, _, _, sequence, _, time, pending = words[2:9] if len(words) == 9 else words[4:11]
    return stream, sequence, time, pending


def _sequence(reply: str) -> int:
    return int(_about(reply)[1])
