"""Redis as a store. A document is the string `foopipes1:<group>:<index>:<dataType>:<key>`."""

import asyncio
import math
import re
from collections.abc import AsyncIterator, Callable
from typing import Any

from foopipes.api import (
    MISSING,
    Address,
    Batcher,
    Documents,
    OutageError,
    Supervisor,
    TaskError,
    decode_json,
    dump_json,
)
from foopipes.connectors.redis.link import Command, Link

_BYTES = b"\0"
"""Starts a value that is not JSON."""
_LARGEST_BATCH = 2000
# The second test is for a write that was made, and whose answer was lost. No value is empty.
_COMPARE_AND_SET = """
local now = redis.call('GET', KEYS[1]) or ''
if now == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2], unpack(ARGV, 4)) return 1 end
return (now == ARGV[2] and ARGV[3] == 'again') and 1 or 0
"""
_FIRST_OR_AGAIN = 6


class RedisDocuments(Documents):
    def __init__(self, link: Link, group: str, title: str) -> None:
        self._link, self._group = link, group
        self._supervisor = Supervisor(title, longest_wait=2)
        self._batcher = Batcher(self._send, _LARGEST_BATCH)

    @property
    def problem(self) -> str | None:
        return self._supervisor.problem

    def put(self, address: Address, data: Any, *, ttl: float | None = None) -> asyncio.Future[None]:
        return self._batcher.submit(("SET", self._key(address), _packed(data), *_expiry(ttl)))

    def delete(self, address: Address) -> asyncio.Future[None]:
        return self._batcher.submit(("DEL", self._key(address)))

    async def get(self, address: Address) -> Any:
        return _unpacked(await self._batcher.submit(("GET", self._key(address))))

    async def put_if(self, address: Address, data: Any, accepts: Callable[[Any], bool], ttl: float | None) -> None:
        key, value, submit = self._key(address), _packed(data), self._batcher.submit
        while accepts(_unpacked(found := await submit(("GET", key)))):
            if await submit(("EVAL", _COMPARE_AND_SET, 1, key, found or b"", value, "first", *_expiry(ttl))):
                return

    async def keys(self, index: str, data_type: str) -> AsyncIterator[str]:
        start, cursor, seen = self._key(Address("", index, data_type)), None, set[bytes]()
        pattern = re.sub(rb"[\\*?[\]]", rb"\\\g<0>", start) + b"*"
        while cursor != b"0":
            cursor, keys = await self._batcher.submit(("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 1000))
            for key in keys:
                if key not in seen:  # a scan may give one twice
                    seen.add(key)
                    yield key.removeprefix(start).decode()

    async def close(self) -> None:
        await self._batcher.abandon()

    def _key(self, address: Address) -> bytes:
        parts = (
            part.replace("%", "%25").replace(":", "%3A") for part in (self._group, address.index, address.data_type)
        )
        return f"foopipes1:{':'.join(parts)}:{address.key}".encode()

    async def _send(self, commands: list[Command]) -> list[Any]:
        results: list[Any] = []

        async def attempt() -> None:
            """From the first that was refused for now, all are sent again, so that their order holds."""
            left = commands[len(results) :]
            commands[len(results) :] = map(_again, left)
            for command, answer in zip(left, await self._link.call_all(left), strict=True):
                if isinstance(answer, OutageError):
                    raise answer
                if isinstance(answer, Exception):
                    results.append(TaskError(f"Redis refuses: {answer}"))
                else:
                    results.append(None if command[0] in ("SET", "DEL") else answer)

        await self._supervisor.retry_forever("", attempt)
        return results


def _again(command: Command) -> Command:
    return (*command[:_FIRST_OR_AGAIN], "again", *command[_FIRST_OR_AGAIN + 1 :]) if command[0] == "EVAL" else command


def _expiry(ttl: float | None) -> tuple[Any, ...]:
    return () if ttl is None else ("PX", max(1, math.ceil(ttl * 1000)))


def _packed(data: Any) -> bytes:
    return _BYTES + data if type(data) is bytes else dump_json(data)


def _unpacked(value: bytes | None) -> Any:
    return MISSING if value is None else value[1:] if value.startswith(_BYTES) else decode_json(value)
