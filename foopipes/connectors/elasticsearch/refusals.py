"""Tells the server's refusals apart: those that waiting can mend, and those that it cannot."""

import re
from typing import Any

from foopipes.api import OutageError, TaskError

NO_SUCH_INDEX = "index_not_found_exception"

_TRANSIENT_STATUSES = {401, 403, 408, 429, 502, 503, 504}
# These come with a status that also stands for permanent faults, or with none.
_TRANSIENT_TYPES = {
    "circuit_breaking_exception",
    "cluster_block_exception",
    "es_rejected_execution_exception",
    "illegal_index_shard_state_exception",
    "index_closed_exception",
    "no_shard_available_action_exception",
    "node_closed_exception",
    "node_disconnected_exception",
    "node_not_connected_exception",
    "rejected_execution_exception",
    "security_exception",
}
# An index that has been rolled over is often closed or made read-only for good.
_PERMANENT_WHEN_RETIRED = {"cluster_block_exception", "index_closed_exception", "security_exception"}
_MOST_REASON_CHARACTERS = 1000
_INDEXING_MEMORY = re.compile(r"operation_bytes=(\d+), max_\w+_bytes=(\d+)")


class NotNow(OutageError):
    """The server cannot do this now. It never reaches a task: `Connection.retry_forever` waits and tries again."""

    def __init__(self, reason: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(reason, retry_after)
        self.status = status


class Refused(TaskError):
    """The server's verdict on what was sent. `kind` is its name for the error."""

    def __init__(self, reason: str, status: int | None, kind: str = "") -> None:
        super().__init__(f"Elasticsearch refused it: {reason}", transient=status == 500)
        self.status = status
        self.kind = kind


def classify(status: int | None, error: dict[str, Any], *, retired: bool = False) -> NotNow | Refused:
    """`retired` is for an index behind an alias or data stream that no longer takes its writes."""
    # This is a 429 too, but a request larger than all the server's indexing memory will never find room.
    if (sizes := _INDEXING_MEMORY.search(error.get("reason") or "")) and int(sizes[1]) > int(sizes[2]):
        return too_large(status)
    is_permanent = retired and status != 429 and error.get("type") in _PERMANENT_WHEN_RETIRED  # 429: the disk is full
    if not is_permanent and (status in _TRANSIENT_STATUSES or error.get("type") in _TRANSIENT_TYPES):
        return NotNow(describe(error), status)
    return Refused(describe(error), status, error.get("type", ""))


def too_large(status: int | None) -> Refused:
    return Refused(f"the document is larger than the server takes in one request (HTTP {status})", status)


def describe(error: dict[str, Any]) -> str:
    text = f"{error.get('type')}: {error.get('reason')}"
    if cause := error.get("caused_by", {}).get("reason"):
        text += f" ({cause})"
    return text[:_MOST_REASON_CHARACTERS]
