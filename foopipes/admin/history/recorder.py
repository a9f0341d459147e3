"""Hears of every run, and keeps a ledger for each pipeline. It writes a moment after a run, and never while idle."""

import asyncio
import logging
from contextlib import suppress
from contextvars import Context

from foopipes.admin.history.ledger import FILE_SUFFIX, WAITING_SUFFIX, Ledger, file_name
from foopipes.admin.history.records import is_waiting
from foopipes.admin.history.totals import Totals
from foopipes.config.definitions import Project
from foopipes.core.errors import UnavailableError
from foopipes.core.record import RunRecord
from foopipes.runtime.control import Control

log = logging.getLogger(__name__)

SAVE_SECONDS = 1.0
KEPT_REMOVED_PIPELINES = 20


class History:
    def __init__(self, engine: Control) -> None:
        self._engine = engine
        self._folder = engine.host.data.path / "history"
        self._by_file: dict[str, Ledger] = {}
        self._by_pipeline: dict[str, Ledger] = {}
        self._lock = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._saving: asyncio.Task[None] | None = None
        self._tidied_for: Project | None = None
        self._is_failing = False
        self._loop = asyncio.get_running_loop()

    def started(self, record: RunRecord) -> None:
        if record.invoked_by:
            self.ledger(record.pipeline).queued.pop(record.id, None)

    def finished(self, record: RunRecord) -> None:
        (self._by_pipeline.get(record.pipeline) or self.ledger(record.pipeline)).add(record)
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
            self._by_pipeline[pipeline] = self._ledger_in(file_name(pipeline))
        return self._by_pipeline[pipeline]

    async def loaded(self, pipeline: str | None = None) -> list[Ledger]:
        """With the runs from before this process, those of removed pipelines too."""
        async with self._lock:
            names = {*self._by_file, *(file.name for file in self._folder.glob(f"*{FILE_SUFFIX}"))}
            ledgers = [self._ledger_in(name) for name in (names & {file_name(pipeline)} if pipeline else names)]
            for ledger in ledgers:
                await ledger.load()
        return ledgers

    async def load_invocations(self) -> None:
        """Before any run starts: one that was cancelled while it waited must not run after a restart."""
        for marker in self._folder.glob(f"*{WAITING_SUFFIX}"):
            await (ledger := self._ledger_in(marker.with_suffix(".jsonl").name)).load()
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
            await self._save()

    def _ledger_in(self, name: str) -> Ledger:
        if name not in self._by_file:
            self._by_file[name] = Ledger(self._folder / name, self._engine.host.secrets)
        return self._by_file[name]

    def _start_saving(self) -> None:
        self._saving = asyncio.create_task(self._save())

    async def _save(self) -> None:
        async with self._lock:
            if self._timer:
                self._timer.cancel()
            self._timer = None
            try:
                for ledger in list(self._by_file.values()):
                    await ledger.save()
            except OSError as error:
                if not self._is_failing:
                    log.warning("the history of runs cannot be written: %s", error)
                self._is_failing = True
            else:
                self._is_failing = False
            if self._tidied_for is not self._engine.project:
                self._tidied_for = self._engine.project
                with suppress(OSError):
                    self._forget_long_removed()

    def _forget_long_removed(self) -> None:
        current = {file_name(pipeline.id) for pipeline in self._engine.project.pipelines}
        removed = [file for file in self._folder.glob(f"*{FILE_SUFFIX}") if file.name not in current]
        for file in sorted(removed, key=lambda file: file.stat().st_mtime)[:-KEPT_REMOVED_PIPELINES]:
            file.unlink()
            file.with_suffix(WAITING_SUFFIX).unlink(missing_ok=True)
            self._by_file.pop(file.name, None)
        self._by_file = {name: one for name, one in self._by_file.items() if name in current or one.records}
        self._by_pipeline = {id_: one for id_, one in self._by_pipeline.items() if one.file.name in self._by_file}
