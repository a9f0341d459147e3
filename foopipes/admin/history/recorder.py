"""Hears of every run, and keeps a ledger for each pipeline. It writes a moment after a run, and never while idle."""

import asyncio
import logging
from contextlib import suppress
from contextvars import Context

from foopipes.admin.history.kept import KeptRuns, Retention
from foopipes.admin.history.ledger import KEPT_RUNS, Ledger
from foopipes.admin.history.records import is_waiting
from foopipes.admin.history.shelves import Shelves, shelf_name
from foopipes.admin.history.totals import Totals
from foopipes.config.definitions import Project
from foopipes.core.errors import FoopipesError, UnavailableError
from foopipes.core.record import RunRecord
from foopipes.runtime.control import Control

log = logging.getLogger(__name__)

SAVE_SECONDS = 1.0
KEPT_REMOVED_PIPELINES = 20
RUNS_IN_MEMORY = 20_000
_WANTED_SECONDS = 30
_CLOSING_SECONDS = 5


class History:
    def __init__(self, engine: Control, retention: Retention) -> None:
        self.kept = KeptRuns(engine, retention)
        self._engine = engine
        self._shelves = Shelves(engine.host.data)
        self._by_shelf: dict[str, Ledger] = {}
        self._by_pipeline: dict[str, Ledger] = {}
        self._lock = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._saving: asyncio.Task[None] | None = None
        self._tidied_for: Project | None = None
        self._is_failing = False
        self._wanted_until = 0.0
        self._loop = asyncio.get_running_loop()

    def started(self, record: RunRecord) -> None:
        if record.invoked_by:
            self.ledger(record.pipeline).queued.pop(record.id, None)

    def finished(self, record: RunRecord) -> None:
        (self._by_pipeline.get(record.pipeline) or self.ledger(record.pipeline)).add(record)
        if record.keys or record.error or record.failed_items or record.has_keyed_items:
            self.kept.add(record)
        if self._timer is None:
            self.save_soon()

    def handed_back(self, record: RunRecord, *, queued: bool) -> None:
        self.ledger(record.pipeline).totals.add_work([record])
        if queued:
            self.enqueue(RunRecord(record.id, record.pipeline, record.trigger, "queued", None, record.invoked_by))

    def enqueue(self, record: RunRecord) -> None:
        self.ledger(record.pipeline).enqueue(record)
        self.save_soon()

    async def forget_queued(self, pipeline: str) -> None:
        for ledger in await self.loaded(pipeline):
            ledger.queued.clear()
            ledger.rewrite()
            self.save_soon()

    def totals(self) -> list[Totals]:
        return [ledger.totals for ledger in self._by_pipeline.values()]

    def ledger(self, pipeline: str) -> Ledger:
        if pipeline not in self._by_pipeline:
            self._by_pipeline[pipeline] = self._ledger_in(shelf_name(pipeline))
        return self._by_pipeline[pipeline]

    async def loaded(self, pipeline: str | None = None) -> list[Ledger]:
        """With the runs from before this process, those of removed pipelines too."""
        async with self._lock:
            self._wanted_until = self._loop.time() + _WANTED_SECONDS
            names = {*self._by_shelf, *await self._shelves.listed()}
            ledgers = [self._ledger_in(name) for name in (names & {shelf_name(pipeline)} if pipeline else names)]
            for ledger in ledgers:
                await ledger.load()
        return ledgers

    async def open(self) -> None:
        """Before any run starts: one that was cancelled while it waited must not run after a restart."""
        self.kept.open()
        self._engine.note_listeners.append(self.kept.add)
        for name in [name for name, about in (await self._shelves.listed()).items() if about["waiting"]]:
            await (ledger := self._ledger_in(name)).load()
            for record in ledger.queued.values():
                if record.error and is_waiting(record):
                    self._engine.cancel(record.id, record.error.message, queued=True)

    async def keep_cancellation(self, record: RunRecord) -> None:
        self.enqueue(record)
        await self._save()
        if self._is_failing:
            raise UnavailableError("the run is cancelled, but that cannot be written, and a restart would undo it")

    def save_soon(self) -> None:
        self._timer = self._timer or self._loop.call_later(SAVE_SECONDS, self._start_saving, context=Context())

    async def close(self) -> None:
        if self._timer or self._saving:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSING_SECONDS):
                    await self._save()

    def _ledger_in(self, name: str) -> Ledger:
        if name not in self._by_shelf:
            self._by_shelf[name] = Ledger(self._shelves, name, self._engine.host.secrets)
        return self._by_shelf[name]

    def _start_saving(self) -> None:
        self._saving = asyncio.create_task(self._save())

    async def _save(self) -> None:
        async with self._lock:
            if self._timer:
                self._timer.cancel()
            self._timer = None
            try:
                if problem := self._engine.host.data.problem:  # a write would wait, and hold up the reads behind it
                    raise UnavailableError(problem)
                await self._save_ledgers(list(self._by_shelf.values()))
                if self._tidied_for is not self._engine.project:
                    self._tidied_for = self._engine.project
                    await self._forget_long_removed()
            except FoopipesError as error:
                if not self._is_failing:
                    log.warning("the history of runs cannot be written: %s", error)
                self._is_failing = True
            else:
                self._is_failing = False

    async def _save_ledgers(self, ledgers: list[Ledger]) -> None:
        """Many busy pipelines leave their runs to the disk, unless someone is looking and would read them back."""
        is_crowded = sum(min(ledger.totals.runs.total(), KEPT_RUNS) for ledger in ledgers) > RUNS_IN_MEMORY

        async def save(ledger: Ledger) -> None:
            await ledger.save()
            if is_crowded and self._loop.time() > self._wanted_until:
                ledger.unload()

        one_by_one = {ledger for ledger in ledgers if ledger.must_reload}
        await asyncio.gather(*(save(ledger) for ledger in ledgers if ledger not in one_by_one))
        for ledger in one_by_one:
            await save(ledger)

    async def _forget_long_removed(self) -> None:
        current, listed = {shelf_name(each.id) for each in self._engine.project.pipelines}, await self._shelves.listed()
        for name in sorted(listed.keys() - current, key=lambda name: listed[name]["saved"])[:-KEPT_REMOVED_PIPELINES]:
            await self._shelves.remove(name)
            self._by_shelf.pop(name, None)
        self._by_shelf = {name: one for name, one in self._by_shelf.items() if name in current or one.records}
        self._by_pipeline = {id_: one for id_, one in self._by_pipeline.items() if one.name in self._by_shelf}
