"""A message on its way to a run."""

import asyncio
from collections.abc import Hashable
from typing import Any

from msgspec import Struct

from foopipes.core.backend import Backend
from foopipes.core.broker import KEY_HEADER, Broker, Delivery, Source, TagFilter
from foopipes.core.errors import FormatError
from foopipes.core.item import Item
from foopipes.core.message import PLAIN, Envelope, Message
from foopipes.core.trigger import Outcome
from foopipes.flow.run import Run
from foopipes.runtime.decoding import decode

_MOST_BYTES_KEPT_TWICE = 64 * 1024


class Job(Struct, eq=False):
    """From a queue, with `source` and `tag`; or a direct call, whose caller awaits `outcome` or a reply."""

    _message: Message | None
    """None while there is only the `delivery`."""
    backend: Backend | None = None
    """Keeps its dead letter and carries its reply. With None, only the caller hears of a failure."""
    broker: Broker | None = None
    source: Source | None = None
    tag: Any = None
    size: int = 0
    delivery: Delivery | None = None
    outcome: asyncio.Future[Outcome] | None = None
    wants_outputs: bool = False
    outputs: list[Item] | None = None
    unusable: Exception | None = None
    """Why the message cannot start at all. One that cannot be read has this only once it is decoded."""
    unreadable: bool = False
    is_foreign: bool = False
    """Another client sent it."""
    partition: Hashable = None
    lane: bytes | None = None
    """Its `orderBy` value, or else its key in a stream."""
    absorbed: tuple["Job", ...] = ()
    """Awaited messages that `debounce` folded into this one, and that share its outcome."""
    key: bytes = b""
    """Names it in the crash journal."""
    crashes: int = 0
    slot: int | None = None
    blocked: int = 0
    """How many of its waits are for other runs."""
    resting: int = 0
    """How many of its waits are for a retry."""
    run: Run | None = None
    settling: bool = False
    is_abandoned: bool = False
    """Its source has taken it back."""

    @property
    def message(self) -> Message:
        return self._message or self.decode()

    @message.setter
    def message(self, message: Message) -> None:
        self._message, self.delivery = message, None

    @property
    def envelope(self) -> Envelope:
        return PLAIN if self.delivery and self.delivery.packet.context is None else self.message.envelope

    @property
    def stream_key(self) -> str | None:
        packet = self.delivery and self.delivery.packet
        if packet and packet.context is None:
            return packet.headers.get(KEY_HEADER) if packet.headers else None
        return self.message.item.system_metadata.get("key")

    def decode(self) -> Message:
        """It is put off until it is needed: data that is used at once is still in the processor's cache."""
        if self._message is None:
            assert self.delivery
            self._message, problem = decode(self.delivery)
            if problem:
                self.unusable, self.unreadable = FormatError(problem), True
            if self.size > _MOST_BYTES_KEPT_TWICE:
                self.delivery = None
        return self._message

    def free_message(self) -> None:
        """Lets the next run use its memory. It is decoded again if it is needed after all."""
        if self.delivery:
            self._message = None

    def is_from(self, source: Source, only: TagFilter = None) -> bool:
        return self.source is source and (only is None or (self.tag is not None and only(self.tag)))

    def ack(self) -> None:
        if self.source and self.tag is not None:
            self.source.ack(self.tag)
            self.tag = None
