"""One pipeline's recent runs, in memory and on a shelf in the data folder."""

import asyncio
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import Enum, auto
from itertools import islice

import msgspec

from foopipes.admin.history.records import is_waiting, keep_first_reports, weight_of_reports
from foopipes.admin.history.shelves import Shelves
from foopipes.admin.history.totals import Totals
from foopipes.core.limits import MIB
from foopipes.core.record import RunRecord, StepInfo, masked_records
from foopipes.core.secrets import Secrets

KEPT_RUNS = 1000
KEPT_INVOCATIONS = 10_000
REPORT_BYTES = 4 * MIB

_COUNTED_AT_ONCE = KEPT_RUNS // 2
_LIGHT_REPORT_BYTES = 2000
_encode_lines = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(RunRecord).decode


class _ShelvedRuns(Enum):
    """Whether the runs on the shelf are in memory too."""

    UNREAD = auto()
    LOADED = auto()
    UNLOADED = auto()
    """The finished runs were dropped to save memory. The queued ones stayed, and are newer than the shelf's."""


class Ledger:
    """The shelf is read only when its runs are first needed. Hold the history's lock to load, unload or save."""

    def __init__(self, shelves: Shelves, name: str, secrets: Secrets) -> None:
        self.name = name
        self._shelves = shelves
        self._chunks = 0
        self.recent: deque[RunRecord] = deque(maxlen=KEPT_RUNS)
        self.failed: deque[RunRecord] = deque(maxlen=KEPT_RUNS)
        self.queued: dict[str, RunRecord] = {}
        """Invocations that have not started in this process."""
        self._secrets = secrets
        self._totals = Totals()
        self._uncounted = 0
        self._heavy: deque[tuple[RunRecord, int]] = deque()
        self._weight = 0
        self._unsaved = 0
        self._unsaved_queued: list[str] = []
        self._shelved = _ShelvedRuns.UNREAD
        self._must_rewrite = False
        self._may_append = 0
        """Bytes, before the shelf is written anew without the runs that have dropped out."""

    @property
    def totals(self) -> Totals:
        self._count()
        return self._totals

    @property
    def records(self) -> list[RunRecord]:
        """In the order that they finished, and then the queued."""
        recent = {record.id for record in self.recent}
        return [*(record for record in self.failed if record.id not in recent), *self.recent, *self.queued.values()]

    @property
    def must_reload(self) -> bool:
        """Whether the next save reads back what `unload` forgot."""
        return self._shelved is _ShelvedRuns.UNLOADED and self._is_rewrite_due

    @property
    def _is_rewrite_due(self) -> bool:
        return self._must_rewrite or not self._may_append or self._unsaved > KEPT_RUNS

    def add(self, record: RunRecord) -> None:
        """On the hot path."""
        self.recent.append(record)
        self._unsaved += 1
        self._uncounted += 1
        if record.error:
            self.failed.append(record)
        if record.reports:
            self._weigh(record)
        if self._uncounted == _COUNTED_AT_ONCE:
            self._count()

    def enqueue(self, record: RunRecord) -> None:
        self.queued[record.id] = record
        self._unsaved_queued.append(record.id)
        if len(self.queued) > KEPT_INVOCATIONS:
            del self.queued[next(id_ for id_, one in self.queued.items() if not (one.error and is_waiting(one)))]

    def rewrite(self) -> None:
        """Makes the next save write the whole shelf."""
        self._must_rewrite = True

    async def load(self) -> None:
        if self._shelved is _ShelvedRuns.LOADED:
            return
        chunks = await self._shelves.read(self.name)
        stored = await asyncio.to_thread(decode_records, (line for chunk in chunks for line in chunk.splitlines()))
        newer = {record.id for record in self.records}
        earlier = [record for record in stored if record.id not in newer]
        finished = [record for record in earlier if record.started_at is not None]
        self.recent = deque([*finished, *self.recent], KEPT_RUNS)
        self.failed = deque([*(record for record in finished if record.error), *self.failed], KEPT_RUNS)
        if self._shelved is _ShelvedRuns.UNREAD:
            self.queued = {record.id: record for record in earlier if record.started_at is None} | self.queued
        self._shelved, self._chunks = _ShelvedRuns.LOADED, len(chunks)
        for record in finished:
            self._weigh(record)

    def unload(self) -> None:
        """Forgets the finished runs that are on the shelf."""
        if not self._must_rewrite and self._unsaved < KEPT_RUNS and self._chunks:
            self._count()
            self.recent = deque(_last(self.recent, self._unsaved), KEPT_RUNS)
            self.failed = deque((record for record in self.recent if record.error), KEPT_RUNS)
            self._heavy, self._weight = deque(), 0
            self._shelved = _ShelvedRuns.UNLOADED

    async def save(self) -> None:
        """The first save writes the whole shelf."""
        if not (self._unsaved or self._unsaved_queued or self._must_rewrite):
            return
        if whole := self._is_rewrite_due:
            await self.load()
        queued = [self.queued[id_] for id_ in self._unsaved_queued if id_ in self.queued]
        records = self.records if whole else [*_last(self.recent, self._unsaved), *queued]
        self._unsaved, self._unsaved_queued = 0, []
        lines = encode_records(records, self._secrets)
        self._must_rewrite = False
        self._may_append = len(lines) + MIB if whole else max(0, self._may_append - len(lines))
        chunk, stale = (0, range(1, self._chunks)) if whole else (self._chunks, range(0))
        any_waiting = any(map(is_waiting, self.queued.values()))
        try:
            await self._shelves.write(self.name, chunk, lines, any_waiting=any_waiting, stale=stale)
        except BaseException:
            self.rewrite()
            raise
        self._chunks = chunk + 1

    def _count(self) -> None:
        if self._uncounted:
            self._totals.add(_last(self.recent, self._uncounted))
            self._uncounted = 0

    def _weigh(self, record: RunRecord) -> None:
        """Past a budget, the older runs keep only their first report of each level."""
        if (weight := weight_of_reports(record)) > _LIGHT_REPORT_BYTES:
            self._heavy.append((record, weight))
            self._weight += weight
            while self._weight > REPORT_BYTES and len(self._heavy) > 1:
                oldest, weight = self._heavy.popleft()
                self._weight -= weight
                keep_first_reports(oldest, 1)


def _last(records: deque[RunRecord], count: int) -> list[RunRecord]:
    return list(islice(records, max(0, len(records) - count), None))


def encode_records(records: Iterable[RunRecord], secrets: Secrets) -> bytes:
    return _encode_lines(masked_records(records, secrets))


def decode_records(lines: Iterable[bytes]) -> list[RunRecord]:
    """A later line about a run takes the place of an earlier one. A damaged line is left out."""
    records: dict[str, RunRecord] = {}
    shared: dict[Sequence[StepInfo], Sequence[StepInfo]] = {}
    for line in lines:
        with suppress(ValueError):
            record = _decode(line)
            for tally in record.tallies:
                tally.steps = shared.setdefault(steps := tuple(tally.steps), steps)
                tally.counts = [int(count) if count.is_integer() else count for count in tally.counts]
            records.pop(record.id, None)
            records[record.id] = record
    return list(records.values())
