"""What is known about one run. It holds no payloads."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal

from msgspec import Struct, to_builtins
from msgspec.structs import astuple, replace

from foopipes.core import clock
from foopipes.core.ids import stable_id
from foopipes.core.limits import MAX_REPORTS
from foopipes.core.lineage import Lineage
from foopipes.core.message import Failure
from foopipes.core.secrets import Secrets, header_secrets, with_newest

Status = Literal["queued", "running", "completed", "aborted", "failed"]
Level = Literal["info", "warning", "failure"]

# A run counts in one flat list, which is much cheaper to make than an object for each step.
IN, OUT, SKIPPED, FAILED, SECONDS, COUNTERS = range(6)

_LONGEST_REPORT = 4000
_FREE_TEXT = ("trigger", "abort_reason", "position", "source_address", "destination_address", "file_name")


class StepInfo(Struct, frozen=True):
    pipeline: str
    address: str
    task: str
    position: str
    mark: str = ""
    """The same for as long as the step is written the same, wherever an edit moves it."""

    def to_json(self) -> dict[str, Any]:
        return {"pipeline": self.pipeline, "address": self.address, "task": self.task, "position": self.position}


class Tally(Struct, gc=False):
    """The counts of one pipeline's steps: `COUNTERS` numbers for each."""

    steps: Sequence[StepInfo]
    counts: list[float]

    def rows(self) -> Iterator[dict[str, Any]]:
        for n, step in enumerate(self.steps):
            taken, out, skipped, failed, seconds = self.counts[n * COUNTERS : (n + 1) * COUNTERS]
            counts = {"in": taken, "out": out, "skipped": skipped, "failed": failed, "seconds": round(seconds, 6)}
            yield {**step.to_json(), **counts}


class Note(Struct, frozen=True, omit_defaults=True, gc=False):
    """Something that happened to an item or a message with business keys, and that no record has room for."""

    kind: Literal["item", "sent", "letter", "replayed", "gathered", "counted"]
    keys: tuple[str, ...] = ()
    run_id: str | None = None
    id: str = ""
    """Of the message, or the dead letter."""
    text: str = ""
    """The message's topic, or the letter's error."""
    pipelines: tuple[str, ...] = ()
    time: float = 0
    due: float | None = None


class RunRecord(Struct, omit_defaults=True, gc=False):
    """Thousands are kept, and none is part of a cycle, so the garbage collector need not look at them."""

    id: str
    pipeline: str
    trigger: str
    status: Status
    started_at: float | None = None
    invoked_by: str | None = None
    message_id: str | None = None
    tallies: list[Tally] = []
    """The pipeline's own, then one for each pipeline that it called."""
    finished_at: float | None = None
    error: Failure | None = None
    abort_reason: str | None = None
    failed_items: int = 0
    retries: int = 0
    reports: dict[Level, list[dict[str, Any]]] = {}
    omitted_reports: int = 0
    position: str | None = None
    """The place in the input, where the user's code has set one."""
    source_address: str | None = None
    destination_address: str | None = None
    file_name: str | None = None
    file_hash: str | None = None
    content_type: str | None = None
    """Of a webhook's answer, where the user's code has set one."""
    secrets: tuple[str, ...] = ()
    """Those that came with its message or a response. They are never shown or saved."""
    trace: str | None = None
    """Its trace id, if that is not the one that its message's id gives."""
    parent_run: str | None = None
    keys: tuple[str, ...] = ()
    has_keyed_items: bool = False
    dead_letters: tuple[str, ...] = ()
    span: str | None = None
    """As `Lineage.span`: its own or, if it has none, the one that its message came with."""
    waiting: dict[int, tuple[StepInfo, float]] = {}
    """The steps that it waits in now, innermost last, each with the time that it began."""
    reached: dict[str, tuple[float, float]] | None = None
    """While spans are recorded: when the first item and the last came to each step."""

    @property
    def trace_id(self) -> str:
        if self.trace is None:
            self.trace = stable_id(self.message_id or self.id)
        return self.trace

    @property
    def traceparent(self) -> str | None:
        return self.span and f"00-{self.trace_id}-{self.span}"

    def inherit(self, lineage: Lineage) -> None:
        self.trace, self.parent_run, self.keys, self.span = astuple(lineage)

    def onward(self, keys: tuple[str, ...] | None = None) -> Lineage:
        """For what it sends. `keys` take the place of its own."""
        return Lineage(self.trace_id, self.id, self.keys if keys is None else keys, self.span)

    def note_letter(self, letter_id: str) -> None:
        """Past the limit, the newest takes the place of the last."""
        if letter_id not in self.dead_letters[-1:]:
            self.dead_letters = (*self.dead_letters[: MAX_REPORTS - 1], letter_id)

    def learn_secrets(self, response_headers: Mapping[str, str]) -> None:
        if learned := header_secrets(response_headers):
            self.secrets = with_newest(self.secrets, learned)

    def report(self, level: Level, code: str | None, message: str, position: str | None) -> None:
        reports = self.reports.setdefault(level, [])
        if len(reports) < MAX_REPORTS:
            reports.append({"code": code, "message": message[:_LONGEST_REPORT], "position": position})
        else:
            self.omitted_reports += 1

    def to_json(self) -> dict[str, Any]:
        """The public form. Mask it before it is shown."""
        where_known = {
            "abortReason": self.abort_reason,
            "omittedReports": self.omitted_reports or None,
            "sourceAddress": self.source_address,
            "destinationAddress": self.destination_address,
            "fileName": self.file_name,
            "fileHash": self.file_hash,
            "waitingAt": next(
                ({**s.to_json(), "since": clock.iso(t)} for s, t in reversed(self.waiting.values())), None
            ),
        }
        return {
            "id": self.id,
            "pipeline": self.pipeline,
            "trigger": self.trigger,
            "invokedBy": self.invoked_by,
            "messageId": self.message_id,
            "parentRunId": self.parent_run,
            "traceId": self.trace_id,
            "correlation": list(self.keys),
            "deadLetters": list(self.dead_letters),
            "status": self.status,
            "startedAt": None if self.started_at is None else clock.iso(self.started_at),
            "finishedAt": None if self.finished_at is None else clock.iso(self.finished_at),
            "steps": [row for tally in self.tallies for row in tally.rows()],
            "failedItems": self.failed_items,
            "infos": list(self.reports.get("info", ())),
            "warnings": list(self.reports.get("warning", ())),
            "failures": list(self.reports.get("failure", ())),
            "error": to_builtins(self.error),
            **{name: value for name, value in where_known.items() if value is not None},
        }


def masked_record(record: RunRecord, secrets: Secrets) -> RunRecord:
    """Ids, names and times are left alone: a secret that happened to be part of one would make it useless."""
    return _masked(record, partial(_mask, secrets.including(record.secrets)))


def masked_records(records: Iterable[RunRecord], secrets: Secrets) -> list[RunRecord]:
    """The runs of one pipeline repeat most of their texts."""
    mask = cache(partial(_mask, secrets))
    return [masked_record(record, secrets) if record.secrets else _masked(record, mask) for record in records]


def _mask(secrets: Secrets, text: str) -> str:
    return secrets.mask(text).encode(errors="replace").decode()


def _masked(record: RunRecord, mask: Callable[[str], str]) -> RunRecord:
    record = replace(record, secrets=())
    for name in _FREE_TEXT:
        if text := getattr(record, name):
            setattr(record, name, mask(text))
    if record.keys:
        record.keys = tuple(map(mask, record.keys))
    if error := record.error:
        record.error = replace(error, message=mask(error.message), position=error.position and mask(error.position))
    if record.reports:
        record.reports = {
            level: [{key: mask(v) if isinstance(v, str) else v for key, v in report.items()} for report in reports]
            for level, reports in record.reports.items()
        }
    return record
