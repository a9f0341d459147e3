"""Keeps failed runs, and runs with a business key, for long. The blocks' content is a stored format."""

import asyncio
import hashlib
import logging
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from foopipes.admin.history.records import keep_first_reports
from foopipes.core import clock
from foopipes.core.archive import Block, RunArchive
from foopipes.core.errors import FoopipesError
from foopipes.core.limits import MIB
from foopipes.core.record import Note, RunRecord, masked_records
from foopipes.core.supervisor import Supervisor
from foopipes.core.waiting import is_set_within
from foopipes.runtime.control import Control

log = logging.getLogger(__name__)

SAVE_SECONDS = 1.0

_FORMAT = b"\1"
_BLOCK_ENTRIES = 200
_BLOCKS_AT_ONCE = 10
_MOST_UNSAVED = 200_000
_KEPT_REPORTS = 20
_TRIM_EVERY_SECONDS = 600
_CLOSING_SECONDS = 5


class Retention(NamedTuple):
    seconds: float = 30 * 86400
    size: int = 1024 * MIB


class Entry(Struct, omit_defaults=True, gc=False):
    """One line of a block. It holds its labels, since its own keys may have been masked."""

    labels: list[int]
    run: RunRecord | None = None
    note: Note | None = None


_encode_lines = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(Entry).decode


def label_of(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(errors="replace"), digest_size=7).digest())


def _names_of(kept: RunRecord | Note) -> tuple[str, ...]:
    return kept.keys if isinstance(kept, Note) else (*kept.keys, kept.id, kept.trace_id)


class KeptRuns:
    def __init__(self, engine: Control, retention: Retention) -> None:
        self._engine, self._retention = engine, retention
        self._unsaved: deque[RunRecord | Note] = deque()
        self._has_unsaved, self._is_urgent = asyncio.Event(), asyncio.Event()
        self._saving = asyncio.Lock()
        self._supervisor = Supervisor()
        self._added = 0
        self._has_dropped = False

    def open(self) -> None:
        self._engine.host.shared(lambda _: self)  # which closes it
        self._supervisor.keep_running("keep the history of runs", self._keep_saving)
        self._supervisor.keep_running("forget old runs", self._keep_trimming)

    async def close(self) -> None:
        """Once the runs have ended, and while the services are open."""
        await self._save_within(_CLOSING_SECONDS)
        await self._supervisor.close()

    def add(self, kept: RunRecord | Note) -> None:
        if not self._retention.seconds:
            return
        self._unsaved.append(kept)
        self._has_unsaved.set()
        if len(self._unsaved) >= _BLOCK_ENTRIES * _BLOCKS_AT_ONCE:
            self._is_urgent.set()
        if len(self._unsaved) > _MOST_UNSAVED:
            self._unsaved.popleft()
            if not self._has_dropped:
                log.warning("the history cannot be written as fast as it grows, so some runs will be missing in traces")
            self._has_dropped = True

    async def find(self, names: Collection[str], most: int) -> list[Entry]:
        """The newest that are filed under any of the names, newest first."""
        await self._save_within(SAVE_SECONDS)
        labels = set(map(label_of, names))
        blocks = [block for archive in self._archives for block in await archive.find(labels, most)]
        return await asyncio.to_thread(lambda: list(islice(_entries(blocks, labels), most)))

    @property
    def _archives(self) -> list[RunArchive]:
        """New runs go to the first."""
        shared = self._engine.shared_backend
        return [*([shared.kept_runs] if shared else []), self._engine.host.data.kept_runs]

    async def _keep_saving(self) -> None:
        while True:
            await self._has_unsaved.wait()
            await is_set_within(self._is_urgent, SAVE_SECONDS)
            self._has_unsaved.clear()
            self._is_urgent.clear()
            await self._save()

    async def _save_within(self, seconds: float) -> None:
        if self._unsaved or self._saving.locked():
            engine = self._engine
            is_waiting = engine.queue.problem if engine.shared_backend else engine.host.data.problem
            await asyncio.wait([self._supervisor.spawn(self._save())], timeout=0 if is_waiting else seconds)

    async def _save(self) -> None:
        async with self._saving:
            while unsaved := self._unsaved:
                count = min(len(unsaved), _BLOCK_ENTRIES * _BLOCKS_AT_ONCE)
                entries = self._as_entries([unsaved.popleft() for _ in range(count)])
                blocks = [_block(entries[n : n + _BLOCK_ENTRIES]) for n in range(0, count, _BLOCK_ENTRIES)]
                await self._archives[0].add(blocks)
                self._added += sum(block.size for block in blocks)
                if self._added > self._retention.size / 20:
                    await self._trim()

    def _as_entries(self, kept: list[RunRecord | Note]) -> list[Entry]:
        secrets, records = self._engine.host.secrets, [each for each in kept if isinstance(each, RunRecord)]
        masked, entries = iter(masked_records(records, secrets)), []
        for each in kept:
            labels = list(map(label_of, _names_of(each)))
            if isinstance(each, Note):
                entries.append(Entry(labels, note=replace(each, keys=(), text=secrets.mask(each.text))))
                continue
            if (record := next(masked)).reports:
                keep_first_reports(record, _KEPT_REPORTS)
            entries.append(Entry(labels, record))
        return entries

    async def _keep_trimming(self) -> None:
        """A command does not know the daemon's retention, so nothing is forgotten before runs are taken."""
        while True:
            await asyncio.sleep(SAVE_SECONDS)
            if self._engine.is_open:
                await self._trim()
                await asyncio.sleep(_TRIM_EVERY_SECONDS)

    async def _trim(self) -> None:
        self._added = 0
        for archive in self._archives if self._engine.is_open else ():
            await archive.trim(clock.now() - self._retention.seconds, self._retention.size)


def _block(entries: list[Entry]) -> Block:
    labels = {label for entry in entries for label in entry.labels}
    return Block(clock.now(), labels, _FORMAT + zlib.compress(_encode_lines(entries), 1))


def _entries(blocks: Iterable[bytes], labels: set[int]) -> Iterator[Entry]:
    spelled = [b"%d" % label for label in labels] if len(labels) < 10 else [b""]
    for block in blocks:
        if not block.startswith(_FORMAT):
            raise FoopipesError("some of the kept runs were written by a newer Foopipes")
        for line in reversed(zlib.decompress(block[1:]).splitlines()):
            if any(label in line for label in spelled) and not labels.isdisjoint((entry := _decode(line)).labels):
                yield entry
