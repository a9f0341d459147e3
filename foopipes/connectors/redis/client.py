"""Publishing to Redis Streams, and their bookkeeping."""

from collections.abc import Sequence
from typing import Any

from foopipes.api import (
    CONTENT_TYPE,
    LOCK_SECONDS,
    STAMP,
    BrokerClient,
    Consumer,
    Ends,
    OutageError,
    Reader,
    Receiver,
    Record,
    TaskError,
    dump_json,
)
from foopipes.connectors.redis.link import Command, Link
from foopipes.connectors.redis.reader import HEADERS, RedisReader, make_groups, offset_of

_MOST_COUNTED = 100_000
_LOCK = """
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
if ARGV[2] == '0' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2]) end
return 1
"""
_COUNT = "return #redis.call('XRANGE', KEYS[1], '(' .. ARGV[1], '+', 'COUNT', ARGV[2])"


class RedisClient(BrokerClient):
    def __init__(self, link: Link, replica: str) -> None:
        self._link, self._replica = link, replica

    async def check(self) -> None:
        await self._link.call("PING")

    async def join(self, consumer: Consumer) -> None:
        await make_groups(self._link, consumer, consumer.from_end)

    def reader(self, consumer: Consumer, receiver: Receiver) -> Reader:
        return RedisReader(self._link, consumer, receiver, self._replica)

    async def publish(self, records: Sequence[Record]) -> list[Exception | None]:
        answers = await self._link.call_all(list(map(_adding, records))) if records else []
        return [_outcome(answer, record) for answer, record in zip(answers, records, strict=True)]

    async def ends(self, consumer: Consumer) -> dict[Any, int]:
        lasts = {topic: await self._link.call("XREVRANGE", topic, "+", "-", "COUNT", 1) for topic in consumer.topics}
        return {topic: offset_of(last[0][0]) + 1 for topic, last in lasts.items() if last}

    async def lag(self, consumer: Consumer) -> int:
        total = 0
        for topic in consumer.topics:
            group = await self._group(consumer, topic)
            if (unread := group.get(b"lag")) is None:  # before Redis 7, or after an entry was deleted
                unread = await self._link.call("EVAL", _COUNT, 1, topic, group[b"last-delivered-id"], _MOST_COUNTED)
            total += unread + group[b"pending"]
        return total

    async def has_reached(self, consumer: Consumer, ends: Ends) -> bool:
        for topic in consumer.topics:
            after = b"(" + (await self._group(consumer, topic))[b"last-delivered-id"]
            unread = await self._link.call("XRANGE", topic, after, "+", "COUNT", 1)
            pending = await self._link.call("XPENDING", topic, consumer.name, "-", "+", 1)
            if any(offset_of(entry[0]) < ends.get(topic, 0) for entry in (*unread, *pending)):
                return False
        return True

    async def lock(self, name: str, seconds: int = LOCK_SECONDS) -> bool:
        return bool(await self._link.call("EVAL", _LOCK, 1, f"foopipes-lock:{name}", self._replica, seconds))

    async def unlock(self, name: str) -> None:
        await self.lock(name, 0)

    async def close(self) -> None:
        await self._link.close()

    async def _group(self, consumer: Consumer, topic: str) -> dict[bytes, Any]:
        await make_groups(self._link, consumer)
        groups = (dict(zip(f[::2], f[1::2], strict=True)) for f in await self._link.call("XINFO", "GROUPS", topic))
        if found := next((group for group in groups if group[b"name"] == consumer.name.encode()), None):
            return found
        raise OutageError(f"the group {consumer.name!r} was just deleted")


def _adding(record: Record) -> Command:
    """Other clients expect the lone field, so a second is added only for a key, headers or metadata."""
    command, headers = ("XADD", record.topic, "*", "data", record.body), record.headers
    if headers.keys() == {CONTENT_TYPE, STAMP} and headers[CONTENT_TYPE] == "application/json":
        return command
    return (*command, HEADERS, dump_json(headers))


def _outcome(answer: Any, record: Record) -> Exception | None:
    if isinstance(answer, OutageError):
        return answer
    return (
        TaskError(f"Redis does not take the message to {record.topic!r}: {answer}")
        if isinstance(answer, Exception)
        else None
    )
