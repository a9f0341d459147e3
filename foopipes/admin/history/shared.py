"""The runs of the other replicas. Each replica shares its own once a second."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from foopipes.admin.history.ledger import KEPT_RUNS, decode_records, encode_records
from foopipes.core.backend import RunBatch, SharedBackend
from foopipes.core.errors import FoopipesError
from foopipes.core.record import RunRecord
from foopipes.runtime.control import Control

SHARE_SECONDS = 1.0
_PATIENCE_SECONDS = 3
_MOST_RUNNING = 200

_Runs = defaultdict[tuple[str, bool], deque[RunRecord]]
"""By pipeline, and whether they failed."""


def _no_runs() -> _Runs:
    return defaultdict(lambda: deque(maxlen=KEPT_RUNS))


class SharedHistory:
    def __init__(self, engine: Control) -> None:
        self._engine = engine
        self._backend: SharedBackend | None = None
        self._unshared, self._others = _no_runs(), _no_runs()
        self._running_elsewhere: list[RunRecord] = []
        self._reading = asyncio.Lock()

    def follow(self, backend: SharedBackend | None) -> None:
        """Sets the backend to share through. Without one, runs are not observed at all."""
        if (backend is None) != (self._backend is None):
            (self._engine.observers.append if backend else self._engine.observers.remove)(self)
        self._backend, self._others, self._running_elsewhere = backend, _no_runs(), []

    def started(self, record: RunRecord) -> None:
        pass

    def handed_back(self, record: RunRecord, *, queued: bool) -> None:
        pass

    def finished(self, record: RunRecord) -> None:
        self._unshared[record.pipeline, record.error is not None].append(record)

    def queued(self, record: RunRecord) -> None:
        if self._backend:
            self.finished(replace(record))

    async def keep_sharing(self) -> None:
        while True:
            await asyncio.sleep(SHARE_SECONDS)
            await self.share()

    async def share(self) -> None:
        if not self._backend:
            return
        unshared, self._unshared, secrets = self._unshared, _no_runs(), self._engine.host.secrets
        batches = [RunBatch(*key, len(records), encode_records(records, secrets)) for key, records in unshared.items()]
        running = [replace(r, status="running", finished_at=None) for r in self._engine.running()[:_MOST_RUNNING]]
        await self._backend.share_runs(batches, encode_records(running, secrets), kept=KEPT_RUNS)

    async def with_others(self, own: Iterable[RunRecord], pipeline: str | None) -> list[RunRecord]:
        """Each run once, as far as it is known to have come. While the server is down, that may be out of date."""
        if not self._backend:
            return list(own)
        with suppress(TimeoutError, FoopipesError):
            async with asyncio.timeout(_PATIENCE_SECONDS), self._reading:
                await self._backend.connected()
                batches, running = await self._backend.runs_elsewhere()
                for batch in batches:
                    self._others[batch.pipeline, batch.failed] += decode_records(batch.lines.splitlines())
                self._running_elsewhere = decode_records(b"".join(running).splitlines())
        furthest: dict[str, RunRecord] = {}
        for record in (*self._known(pipeline), *own):
            if record.id not in furthest or _progress(record) >= _progress(furthest[record.id]):
                furthest[record.id] = record
        return list(furthest.values())

    def _known(self, pipeline: str | None) -> Iterator[RunRecord]:
        for records in (*self._others.values(), self._running_elsewhere):
            yield from (record for record in records if pipeline in (None, record.pipeline))


def _progress(record: RunRecord) -> tuple[bool, bool]:
    return record.finished_at is not None, record.started_at is not None
