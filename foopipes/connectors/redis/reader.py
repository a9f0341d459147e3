"""A consumer in a Streams group. Redis delivers nothing again by itself, so this claims what others have left."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from foopipes.api import (
    LOCK_SECONDS,
    STAMP,
    Consumer,
    OutageError,
    Reader,
    Receiver,
    Record,
    as_shown,
    decode_json_as,
    dump_json,
    stable_id,
)
from foopipes.connectors.redis.link import Command, Link

HEADERS = f"{STAMP}-headers".encode()
"""The field that holds the headers as JSON, if there are any."""

_BLOCK_MILLISECONDS = 1000
_CLAIM_EVERY_SECONDS = 2
_DEAD_MILLISECONDS = LOCK_SECONDS * 1000
_TRIMMED = "the entry was deleted or trimmed from its stream before it was finished"


def offset_of(entry_id: bytes) -> int:
    milliseconds, _, sequence = entry_id.partition(b"-")
    return int(milliseconds) << 64 | int(sequence)


async def make_groups(link: Link, consumer: Consumer, from_end: Sequence[str] = ()) -> None:
    commands = [
        ("XGROUP", "CREATE", t, consumer.name, "$" if t in from_end else 0, "MKSTREAM") for t in consumer.topics
    ]
    for topic, answer in zip(consumer.topics, await link.call_all(commands), strict=True):
        if isinstance(answer, Exception) and not str(answer).startswith("BUSYGROUP"):
            raise OutageError(f"cannot read the stream {topic!r}: {answer}")


class RedisReader(Reader):
    def __init__(self, link: Link, consumer: Consumer, receiver: Receiver, replica: str) -> None:
        self._link, self._consumer, self._receiver = link, consumer, receiver
        self._member = consumer.name, replica
        self._time = asyncio.get_running_loop().time
        self._own: dict[str, bytes] = {}
        """How far it has read, by stream, in what is pending under its own name."""
        self._claim_at = 0.0
        self._must_recover = True

    async def fetch(self, most: int) -> None:
        if not most:
            return
        try:
            if self._must_recover or self._time() >= self._claim_at:
                await self._claim(most)
            await self._read(most)
        except OutageError as error:
            self._must_recover = True  # an answer may have been lost, with entries in it
            if not str(error).startswith(("NOGROUP", "UNBLOCKED")):
                raise

    async def acknowledge(self, receipts: Sequence[Any]) -> None:
        await self._for_streams(receipts, lambda stream, ids: ("XACK", stream, self._consumer.name, *ids))

    async def extend(self, receipts: Sequence[Any]) -> None:
        await self._for_streams(receipts, lambda stream, ids: ("XCLAIM", stream, *self._member, 0, *ids, "JUSTID"))

    async def close(self, unfinished: Sequence[Any]) -> None:
        """Marks the entries as long idle, so that another replica claims them at once."""
        long_idle = "IDLE", _DEAD_MILLISECONDS, "JUSTID"
        await self._for_streams(unfinished, lambda stream, ids: ("XCLAIM", stream, *self._member, 0, *ids, *long_idle))

    async def _claim(self, most: int) -> None:
        """Claims idle entries, or all pending ones when recovering with the lock. `_read` then fetches them."""
        if self._must_recover:
            await make_groups(self._link, self._consumer)
            self._own = dict.fromkeys(self._consumer.topics, b"0")
        takes_all = self._must_recover and self._consumer.lock
        for stream in self._consumer.topics:
            cursor = None
            while cursor != b"0-0":
                idle, count = (0, 1000) if takes_all else (_DEAD_MILLISECONDS, most)
                command = "XAUTOCLAIM", stream, *self._member, idle, cursor or 0, "COUNT", count, "JUSTID"
                cursor, claimed, *deleted = await self._link.call(*command)
                self._put(stream, ((entry_id, None) for ids in deleted for entry_id in ids))
                if claimed:
                    self._own[stream] = b"0"
                    if not takes_all:
                        break
        self._must_recover, self._claim_at = False, self._time() + _CLAIM_EVERY_SECONDS

    async def _read(self, most: int) -> None:
        receiver, own = self._receiver, self._own
        starts = dict(own) or {stream: b">" for stream in self._consumer.topics if stream not in receiver.ended}
        if not starts:
            return await asyncio.sleep(_BLOCK_MILLISECONDS / 1000)
        options = "COUNT", most, "BLOCK", _BLOCK_MILLISECONDS
        answer = await self._link.call(
            "XREADGROUP", "GROUP", *self._member, *options, "STREAMS", *starts, *starts.values()
        )
        found = {stream.decode(): entries for stream, entries in answer or ()}
        for stream in starts:
            self._put(stream, entries := found.get(stream, ()))
            (receiver.behind.add if stream in own or len(entries) == most else receiver.behind.discard)(stream)
            if stream in own and len(entries) == most:
                own[stream] = entries[-1][0]
            else:
                own.pop(stream, None)

    def _put(self, stream: str, entries: Iterable[Any]) -> None:
        for entry_id, fields in entries:
            record = _record(stable_id(stream, entry_id.decode()), stream, fields)
            self._receiver.put(record, (stream, entry_id), stream, offset_of(entry_id))

    async def _for_streams(self, receipts: Sequence[Any], command: Callable[[str, list[bytes]], Command]) -> None:
        by_stream = defaultdict(list)
        for stream, entry_id in receipts:
            by_stream[stream].append(entry_id)
        commands = [command(stream, ids) for stream, ids in by_stream.items()]
        for answer in await self._link.call_all(commands) if commands else ():
            if isinstance(answer, Exception) and not str(answer).startswith("NOGROUP"):
                raise OutageError(str(answer))


def _record(id_: str, stream: str, flat: list[bytes] | None) -> Record:
    if flat is None:
        return Record(id_, stream, b"", {}, problem=_TRIMMED)
    if len(flat) == 2 and flat[0] == b"data":
        return Record(id_, stream, flat[1], {})
    fields, headers = dict(zip(flat[::2], flat[1::2], strict=True)), {}
    with suppress(KeyError, ValueError):
        headers = decode_json_as(fields[HEADERS], dict[str, str])
        del fields[HEADERS]
    if fields.keys() == {b"data"}:
        return Record(id_, stream, fields[b"data"], headers)
    try:
        data, problem = {name.decode(): value.decode() for name, value in fields.items()}, None
    except UnicodeDecodeError:
        data = {as_shown(name): as_shown(value) for name, value in fields.items()}
        problem = "a field of the entry is not UTF-8 text; only a lone field `data` may be binary"
    return Record(id_, stream, dump_json(data), headers, problem=problem)
