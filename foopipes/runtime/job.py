"""A message on its way to a run."""

import asyncio
from collections.abc import Hashable
from typing import Any

from msgspec import Struct

from foopipes.core.backend import Backend
from foopipes.core.broker import Broker, Source, TagFilter
from foopipes.core.item import Item
from foopipes.core.message import Message
from foopipes.core.trigger import Outcome
from foopipes.flow.run import Run


class Job(Struct, eq=False):
    """From a queue, with `source` and `tag`; or a direct call, whose caller awaits `outcome` or a reply."""

    message: Message
    backend: Backend | None = None
    """Keeps its dead letter and carries its reply. With None, only the caller hears of a failure."""
    broker: Broker | None = None
    source: Source | None = None
    tag: Any = None
    size: int = 0
    outcome: asyncio.Future[Outcome] | None = None
    wants_outputs: bool = False
    outputs: list[Item] | None = None
    unusable: Exception | None = None
    """Why the message cannot start at all."""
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

    def is_from(self, source: Source, only: TagFilter = None) -> bool:
        return self.source is source and (only is None or (self.tag is not None and only(self.tag)))

    def ack(self) -> None:
        if self.source and self.tag is not None:
            self.source.ack(self.tag)
            self.tag = None
