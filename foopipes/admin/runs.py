"""Starting, finding and cancelling runs."""

import asyncio
from itertools import islice
from typing import Any, cast

from msgspec.structs import replace

from foopipes.admin.history.recorder import History
from foopipes.admin.history.records import keep_first_reports
from foopipes.admin.history.shared import SharedHistory
from foopipes.admin.listing.paging import cooperatively, page_of
from foopipes.admin.listing.rsql import Filter
from foopipes.admin.masking.payloads import as_json, masked, payload, shown_effect
from foopipes.admin.reach import failing_on_outage
from foopipes.admin.shapes import DryRun, ListQuery, Outputs, Page, RefusedError, Run, StepNow, StepOutput, StepPlace
from foopipes.core import clock
from foopipes.core.ids import new_id
from foopipes.core.item import Item
from foopipes.core.message import Envelope, Failure, Message
from foopipes.core.record import RunRecord, masked_record
from foopipes.runtime.control import Control

REPORTS_IN_A_LIST = 20

_TRIGGER = "invocation"
_CALLER = "api"
_CANCELLED = "the run was cancelled through the API"


class Runs:
    def __init__(self, engine: Control, history: History, shared: SharedHistory) -> None:
        self._engine = engine
        self._shared = shared
        self._history = history

    async def page(self, pipeline: str | None, query: ListQuery) -> Page[Run]:
        """Newest first."""
        wanted = Filter(query.ql, Run.__annotations__) if query.ql else None
        records = await self.records(pipeline)
        records.sort(key=lambda record: record.started_at or record.finished_at or float("inf"))
        records.reverse()
        if wanted is None:
            return await page_of(cooperatively(records), query, self.row_for_list, len(records))
        row = _plain_fields if wanted.fields <= {"id", "pipeline", "status"} else self._row
        found = (record async for record in cooperatively(records) if wanted.matches(row(record)))
        return await page_of(found, query, self.row_for_list)

    async def records(self, pipeline: str | None = None) -> list[RunRecord]:
        """The queued, the running and the recent."""
        ledgers = await self._history.loaded(pipeline)
        own = [*(record for ledger in ledgers for record in ledger.records), *self._running(pipeline)]
        return await self._shared.with_others(own, pipeline)

    async def step_now(self, run_id: str, position: str) -> StepNow:
        """Finds a run's step in today's config: unchanged wherever it moved, or else edited in its old place."""
        then = [step for tally in (await self._find(run_id)).tallies for step in tally.steps]
        was = next((step for step in then if f"{position} ".startswith(f"{step.position} ")), None)
        if was is None:
            return StepNow(step=None)
        now, marks = self._engine.steps.get(was.pipeline, ()), {step.mark for step in then}
        same = [step for step in now if step.mark == was.mark]
        new = [step for step in now if step.mark not in marks and step.task == was.task]
        found = same or [s for s in new if s.position == was.position or (was.mark and s.address == was.address)]
        return StepNow(step=cast(StepPlace, found[0].to_json()) if found else None)

    async def get(self, run_id: str) -> Run:
        return self._row(await self._find(run_id))

    async def cancel(self, run_id: str) -> Run:
        record = await self._find(run_id)
        if record.status == "queued":
            if self._engine.queue.replicated:
                raise RefusedError(409, "the run is waiting in the broker, where any replica may start it")
            self._engine.cancel(run_id, _CANCELLED, queued=True)
            record.status, record.error = "failed", Failure(_CANCELLED, "InterruptedRunError")
            await self._history.keep_cancellation(record)
        elif not self._engine.cancel(run_id, _CANCELLED, queued=False):
            is_elsewhere = record.status == "running" and all(own.id != run_id for own in self._engine.running())
            raise RefusedError(409, "the run is on another replica" if is_elsewhere else "the run is already over")
        return self._row(record)

    async def invoke(self, pipeline: str, data: Any) -> Run:
        """Returns once the message is durable."""
        async with failing_on_outage(lambda: self._engine.queue_problem(self._engine.queue)):
            return self._row(await self.enqueue(pipeline, Message(new_id(), _TRIGGER, Item(data), clock.now())))

    async def enqueue(self, pipeline: str, message: Message) -> RunRecord:
        """Sends the message to one pipeline, as a run that has its id and its record while it waits."""
        record = RunRecord(
            new_id(), pipeline, message.envelope.trigger or message.topic, "queued", None, _CALLER, message.id
        )
        if message.envelope.lineage:
            record.inherit(message.envelope.lineage)
        message = replace(message, envelope=replace(message.envelope, run_id=record.id, invoked_by=_CALLER))
        written: asyncio.Future[None] = self._engine.send(
            message, pipeline, lambda outcome: self._settled_elsewhere(record, written, outcome)
        )
        self._history.enqueue(record)
        try:
            await written
        except BaseException:
            self._history.ledger(pipeline).queued.pop(record.id, None)
            self._history.ledger(pipeline).rewrite()
            raise
        if record.status == "queued":
            self._shared.queued(record)
        return record

    async def call(self, pipeline: str, data: Any, *, unmasked: bool) -> Outputs:
        """Runs it here and now, with no queue and no dead letter."""
        engine = self._engine
        if engine.is_paused(pipeline):
            raise RefusedError(409, f"the pipeline {pipeline!r} is paused")
        outcome = await engine.call(pipeline, invocation(data), outputs=True)
        return self._outputs(outcome.record, outcome.outputs, unmasked)

    async def dry_run(self, pipeline: str, message: Message, *, unmasked: bool) -> DryRun:
        record, outputs, effects, has_code, between = await self._engine.dry_run(pipeline, message)
        secrets = self._engine.host.secrets.including(record.secrets)
        shown = [shown_effect(effect, secrets) for effect in effects]
        left = [cast(StepOutput, {**step.to_json(), **payload(item, secrets, whole=False)}) for step, item in between]
        return DryRun(**self._outputs(record, outputs, unmasked), effects=shown, stepOutputs=left, hasCode=has_code)

    def _outputs(self, record: RunRecord, items: list[Item], unmasked: bool) -> Outputs:
        secrets = self._engine.host.secrets.including(record.secrets)
        outputs = [item.data if unmasked else masked(item.data, secrets) for item in items]
        return Outputs(run=self._row(record), outputs=list(map(as_json, outputs)))

    def _settled_elsewhere(
        self, record: RunRecord, written: asyncio.Future[None], outcome: asyncio.Future[None]
    ) -> None:
        """Records the outcome of a run that is still queued here, which means that another replica ran it."""
        error, ledger = outcome.exception(), self._history.ledger(record.pipeline)
        sent = written.done() and not written.cancelled() and not written.exception()
        if sent and self._engine.is_enabled(record.pipeline) and record.id in ledger.queued:
            record = ledger.queued[record.id]
            record.status, record.finished_at = "failed" if error else "completed", clock.now()
            record.error = Failure(str(error), type(error).__name__) if error else None
            record.report("info", "ELSEWHERE", "it ran on another replica, which has its whole record", None)
            self._history.enqueue(record)

    def _running(self, pipeline: str | None = None) -> list[RunRecord]:
        """Shows every unsettled run as running, so that none looks over before its dead letter is stored."""
        return [replace(record, status="running", finished_at=None) for record in self._engine.running(pipeline)]

    async def _find(self, run_id: str) -> RunRecord:
        ledgers = await self._history.loaded()
        parts = self._running(), *(part for x in ledgers for part in (x.queued.values(), x.recent, x.failed))
        own = islice((record for records in parts for record in reversed(records) if record.id == run_id), 1)
        for record in await self._shared.with_others(list(own), None):
            if record.id == run_id:
                return record
        for entry in await self._history.kept.find([run_id], 1):
            if entry.run and entry.run.id == run_id:
                return entry.run
        raise RefusedError(404, f"there is no run {run_id!r} among those that this process keeps")

    def _row(self, record: RunRecord) -> Run:
        return cast(Run, masked_record(record, self._engine.host.secrets).to_json())

    def row_for_list(self, record: RunRecord) -> Run:
        keep_first_reports(record := replace(record), REPORTS_IN_A_LIST)
        return self._row(record)


def invocation(data: Any) -> Message:
    return Message(new_id(), _TRIGGER, Item(data), clock.now(), Envelope(invoked_by=_CALLER))


def _plain_fields(record: RunRecord) -> Any:
    """The fields that most searches read, which are much cheaper than a whole masked row."""
    return {"id": record.id, "pipeline": record.pipeline, "status": record.status}
