"""What came of a case, in the shape that `expect` describes it."""

from collections.abc import Sequence
from typing import Any

from foopipes.core.message import DeadLetter
from foopipes.core.record import RunRecord
from foopipes.migration import INTERNAL_INDEXES
from foopipes.testing.runner.values import as_text, parsed
from foopipes.testing.runner.world import World

_WORST_FIRST = ("failed", "running", "aborted", "completed")


def observe(world: World, records: Sequence[RunRecord], exit_code: int | None) -> dict[str, Any]:
    """The result has a key for each field of `Expect`."""
    happened = ("published", "requests", "answers", "commands", "statements", "rows", "tasks", "outputs", "logged")
    statuses = {record.status for record in records}
    return {
        **{kind: list(world.seen[kind]) for kind in happened},
        "status": next((status for status in _WORST_FIRST if status in statuses), "nothing ran"),
        "stored": [
            {"store": name, "index": at.index, "dataType": at.data_type, "key": at.key, "data": data}
            for (name, at), data in world.data.held.items()
            if at.index not in INTERNAL_INDEXES and name in world.project.services
        ],
        "files": [_file(name, bytes(world.files[name])) for name in world.written],
        "dead_letters": [_letter(letter) for letter in world.data.dead_letters.held.values()],
        "runs": [_run(record, world) for record in records],
        "exit_code": exit_code,
    }


def _file(name: str, content: bytes) -> dict[str, Any]:
    lines = [parsed(line) for line in content.splitlines()]
    return {"file": name, "text": as_text(content), "data": parsed(content), "lines": lines}


def _letter(letter: DeadLetter) -> dict[str, Any]:
    message, error = letter.message, letter.error
    failure = {"reason": letter.reason, "error": error.message, "task": error.task, "position": error.position}
    return {
        "pipeline": letter.pipeline,
        "topic": message.topic,
        **failure,
        "data": message.item.data,
        "run": letter.run_id,
    }


def _run(record: RunRecord, world: World) -> dict[str, Any]:
    public = record.to_json()
    return {
        **{key: public[key] for key in ("pipeline", "status", "failedItems", "infos", "warnings", "failures")},
        "error": record.error and record.error.message,
        "position": record.error and record.error.position,
        "retries": record.retries,
        "at": world.since_start(record.started_at or 0),
        "run": record.id,
    }
