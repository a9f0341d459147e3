"""What happened to one business key, such as an order number: its runs, its dead letters, and what still waits."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from math import inf

from foopipes.admin.backlogs import backlog_rows
from foopipes.admin.dead import DeadLetterOffice
from foopipes.admin.history.kept import Entry, KeptRuns, label_of
from foopipes.admin.runs import Runs
from foopipes.admin.shapes import MessageState, QueueRow, RefusedError, Trace, TracedLetter, TracedMessage
from foopipes.core import clock
from foopipes.core.record import Note, RunRecord
from foopipes.runtime.control import Control

MOST_RUNS = 1000
_MOST_ENTRIES = 4 * MOST_RUNS
_ID_LENGTH = 32
_SHORT_ID_LENGTH = 8


class Traces:
    def __init__(self, engine: Control, runs: Runs, kept: KeptRuns, dead: DeadLetterOffice) -> None:
        self._engine, self._runs, self._kept, self._dead = engine, runs, kept, dead

    async def of(self, name: str) -> Trace:
        """Looks `name` up as a business key and, failing that, as the id of a trace, run, message or dead letter."""
        recent = await self._runs.records()
        entries = await self._kept.find([name := name.strip()], _MOST_ENTRIES)
        records = [record for record in recent if name in record.keys]
        if not records and not any(_is_under_key(entry, name) for entry in entries):
            trace_id = await self._trace_id(name, [*(entry.run for entry in entries if entry.run), *recent])
            entries = await self._kept.find([trace_id], _MOST_ENTRIES) if trace_id else []
            records = [record for record in recent if record.trace_id == trace_id]
        found = {entry.run.id: entry.run for entry in entries if entry.run} | {record.id: record for record in records}
        notes = [entry.note for entry in reversed(entries) if entry.note]
        if missing := {note.run_id for note in notes if note.run_id} - found.keys():
            found |= {record.id: record for record in recent if record.id in missing}
            older = await self._kept.find(missing - found.keys(), MOST_RUNS) if missing - found.keys() else []
            found |= {entry.run.id: entry.run for entry in older if entry.run and entry.run.id in missing}
        runs = sorted(found.values(), key=lambda run: (run.started_at or inf, run.id))
        return Trace(
            runs=list(map(self._runs.row_for_list, runs[-MOST_RUNS:])),
            letters=await self._letters(runs, notes),
            messages=await self._messages(runs, notes),
            truncated=len(runs) > MOST_RUNS or len(entries) == _MOST_ENTRIES,
        )

    async def _trace_id(self, name: str, records: list[RunRecord]) -> str | None:
        for record in records:
            is_short = len(name) == _SHORT_ID_LENGTH and record.id.endswith(name)
            if is_short or name in (record.id, record.trace_id, record.message_id):
                return record.trace_id
        if _SHORT_ID_LENGTH <= len(name) <= _ID_LENGTH and set(name) <= set("0123456789abcdef"):
            with suppress(RefusedError):
                lineage = (await self._dead.get(name)).message.envelope.lineage
                return lineage.trace_id if lineage else None
        return None

    async def _letters(self, runs: list[RunRecord], notes: list[Note]) -> list[TracedLetter]:
        """The runs' dead letters. Where the key belongs to one item of a run, its other items' are left out."""
        with_item = {note.run_id for note in notes if note.kind == "item"}
        owners = {note.id: note.run_id or "" for note in notes if note.kind == "letter"}
        for run in runs:
            own = run.dead_letters[-1:] * bool(run.error) if run.id in with_item else run.dead_letters
            owners |= dict.fromkeys(own, run.id)
        replayed = {note.id for note in notes if note.kind == "replayed"}
        errors = {note.id: note.text for note in notes if note.kind == "letter"}
        kept = await self._dead.errors_of(owners) if owners else {}
        return [
            TracedLetter(
                id=id_, runId=run, waits=id_ in kept, replayed=id_ in replayed, error=kept.get(id_) or errors.get(id_)
            )
            for id_, run in owners.items()
        ]

    async def _messages(self, runs: list[RunRecord], notes: list[Note]) -> list[TracedMessage]:
        """The messages that have no run yet, or that share one with others in a group."""
        if not (open_ := list(_without_runs(runs, notes, self._is_debounced))):
            return []
        queues = {row["pipeline"]: row for row in await backlog_rows(self._engine)}
        return [
            TracedMessage(
                runId=note.run_id,
                messageId=note.id,
                topic=note.text,
                pipeline=pipeline,
                state=_state(note, queues.get(pipeline or ""), pipeline),
                time=clock.iso(note.time),
                due=clock.iso(note.due) if note.due else None,
            )
            for note, pipeline in open_
        ]

    def _is_debounced(self, pipeline: str) -> bool:
        definition = self._engine.project.pipeline(pipeline)
        return bool(definition and definition.options.debounce)


def _is_under_key(entry: Entry, name: str) -> bool:
    return bool(entry.note or (entry.run and label_of(name) in entry.labels[: len(entry.run.keys)]))


def _without_runs(
    runs: list[RunRecord], notes: list[Note], is_debounced: Callable[[str], bool]
) -> Iterator[tuple[Note, str | None]]:
    """Yields each note whose message has not run. A gathered or debounced one has run once a later run has its key."""
    started = {(run.message_id, run.pipeline) for run in runs}
    last_start = {run.pipeline: run.started_at or 0 for run in runs}
    gathered = {(note.id, note.pipelines[0]): note for note in notes if note.kind in ("gathered", "counted")}
    sent = {(note.id, to): note for note in notes if note.kind == "sent" for to in note.pipelines or [None]}
    for (message, pipeline), note in (sent | gathered).items():
        is_shared = note.kind == "gathered" or (pipeline and is_debounced(pipeline))
        if (message, pipeline) not in started and not (is_shared and last_start.get(pipeline or "", 0) >= note.time):
            yield note, pipeline
    # A queued replay already has a record with no start time, which `inf` keeps from being listed twice.
    last_child = {(run.parent_run, run.pipeline): run.started_at or inf for run in runs}
    for note in notes:
        if note.kind == "replayed" and last_child.get((note.run_id, note.pipelines[0]), 0) < note.time:
            yield note, note.pipelines[0]


def _state(note: Note, queue: QueueRow | None, pipeline: str | None) -> MessageState:
    if note.kind == "counted":
        return "counted"
    if note.kind == "gathered":
        return "gathering" if queue and (queue["groups"] or queue["backlog"]) else "unknown"
    if note.due and note.due > clock.now():
        return "deferred"
    if pipeline is None:
        return "published"
    if not (queue and (queue["backlog"] or queue["deferred"] or queue.get("uncounted"))):
        return "unknown"
    return "paused" if queue["state"] == "paused" else "waiting"
