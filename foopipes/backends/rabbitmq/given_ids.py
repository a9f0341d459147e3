"""Ids for messages that came with none.

Two such messages can be alike in every byte, so an id made from the content would give both one key in a store. Each
gets a new id instead. The data folder notes it while the message runs, for a redelivery to find.
"""

import asyncio

from foopipes.api import Address, Documents, new_id
from foopipes.backends.rabbitmq.channel import AmqpMessage
from foopipes.backends.rabbitmq.messages import fingerprint

# Most runs are over sooner, and cost no write.
_NOTED_AFTER_SECONDS = 0.05
_KEPT_SECONDS = 7 * 24 * 3600


class GivenIds:
    def __init__(self, notes: Documents, queue: str) -> None:
        self._notes = notes
        self._queue = queue
        self._loaded = False
        self._unclaimed: dict[str, list[str]] = {}
        """By fingerprint: the ids of messages that an earlier consumer did not finish."""
        self._unnoted: dict[AmqpMessage, str] = {}
        self._noted: dict[AmqpMessage, Address] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def load(self) -> None:
        if not self._loaded:
            for key in [key async for key in self._notes.keys(self._queue, "")]:
                content, _, given = key.partition(".")
                self._unclaimed.setdefault(content, []).append(given)
            self._loaded = True

    def give(self, message: AmqpMessage) -> str:
        unclaimed = self._unclaimed.get(fingerprint(message)) if message.redelivered else None
        given = self._unnoted[message] = unclaimed.pop() if unclaimed else new_id()
        if message.redelivered:
            # It may be what crashed the process, and crashes are counted by id.
            self.remember()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_NOTED_AFTER_SECONDS, self.remember)
        return given

    def remember(self) -> list[asyncio.Future[None]]:
        if self._timer:
            self._timer.cancel()
        notes = {
            message: Address(f"{fingerprint(message)}.{given}", self._queue) for message, given in self._unnoted.items()
        }
        self._noted |= notes
        self._unnoted, self._timer = {}, None
        return [self._notes.put(address, None, ttl=_KEPT_SECONDS) for address in notes.values()]

    def forget(self, message: AmqpMessage) -> asyncio.Future[None] | None:
        """The acknowledgement waits for this, or a crash between the two would leave the id to another message."""
        self._unnoted.pop(message, None)
        address = self._noted.pop(message, None)
        return self._notes.delete(address) if address else None
