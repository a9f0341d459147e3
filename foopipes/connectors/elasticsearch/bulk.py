"""Writes to one index as bulk requests, each write with an outcome of its own."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, field

from foopipes.api import MISSING, Missing, TaskError, dump_json, limits
from foopipes.connectors.elasticsearch.backing import BackingIndex, document_ref
from foopipes.connectors.elasticsearch.connection import Connection, path_of
from foopipes.connectors.elasticsearch.mappings import ensure_mappings
from foopipes.connectors.elasticsearch.refusals import NO_SUCH_INDEX, NotNow, Refused, classify

_MOST_BYTES = 5 * limits.MIB
# The server's timeout for a missing shard is shorter than the client's, so that no request outlives its retry.
_BULK = "/_bulk?timeout=20s&filter_path=items.*._index,items.*.status,items.*.error"


class Conflict(TaskError):
    """Someone else wrote the document after it was compared."""


class Write(Struct):
    id: str
    source: bytes | None
    """None deletes the document."""
    failure: TaskError | None = None
    expects: tuple[int, int] | Missing | None = None
    """For a compare-and-set: the sequence number and primary term of the document, or that there is none."""
    index: BackingIndex | None = None
    """Where to write, in place of where the server would."""
    landed_in: str | None = None
    """The index that the server chose."""

    def lines(self) -> bytes:
        target: dict[str, Any] = document_ref(self.id, self.index) if self.index else {"_id": self.id}
        if self.source is None:
            return b'{"delete":%b}\n' % dump_json(target)
        if self.expects is MISSING:
            return b'{"create":%b}\n%b\n' % (dump_json(target), self.source)
        if self.expects:
            target["if_seq_no"], target["if_primary_term"] = self.expects
        return b'{"index":%b}\n%b\n' % (dump_json(target), self.source)


class _Outcome(Struct):
    status: int
    error: dict[str, Any] | None = None
    index: str | None = field(name="_index", default=None)


class _Answer(Struct):
    items: list[dict[str, _Outcome]]


class BulkWriter:
    def __init__(self, connection: Connection, index: str, keywords: Sequence[str]) -> None:
        self._connection = connection
        self._index = index
        self._keywords = keywords
        self._path = path_of(index, _BULK)
        self._most_bytes = _MOST_BYTES

    async def write(self, writes: list[Write]) -> None:
        """Returns once each write is durable or has its `failure`."""
        pending = deque(writes)
        while pending:
            await self._connection.retry_forever(lambda: self._send_first(pending))

    async def _send_first(self, pending: deque[Write]) -> None:
        """Sends what fits in one request, and takes what that settles out of `pending`."""
        await self._map_index(pending)
        lines = self._first_lines(pending)
        if not lines:
            return
        body = b"".join(lines)
        try:
            answer = await self._connection.request("POST", self._path, body, _Answer)
        except Refused as error:
            # The request is too large, or one document spoils it. Halving isolates the writes that fail on their own.
            if len(lines) > 1:
                self._most_bytes = len(body) // 2
            else:
                pending.popleft().failure, self._most_bytes = error, _MOST_BYTES
            return
        if len(answer.items) != len(lines):
            raise NotNow(f"the answer to {len(lines)} writes tells of {len(answer.items)}")
        if len(lines) < len(pending):  # grow again, since the reason for halving may be gone
            self._most_bytes = min(_MOST_BYTES, self._most_bytes + self._most_bytes // 4 + 1)
        held, reason = _settle([pending.popleft() for _ in lines], answer)
        pending.extendleft(reversed(held))
        if reason and held:
            raise reason

    async def _map_index(self, pending: deque[Write]) -> None:
        """If the index cannot have its mappings, fails the documents and leaves the deletions."""
        if all(write.source is None for write in pending):
            return
        try:
            await ensure_mappings(self._connection, self._index, self._keywords)
        except TaskError as error:
            for _ in range(len(pending)):
                if (write := pending.popleft()).source is None:
                    pending.append(write)
                else:
                    write.failure = error

    def _first_lines(self, pending: deque[Write]) -> list[bytes]:
        taken: list[bytes] = []
        size = 0
        for write in pending:
            lines = write.lines()
            size += len(lines)
            if taken and size > self._most_bytes:
                break
            taken.append(lines)
        return taken


def _settle(sent: list[Write], answer: _Answer) -> tuple[list[Write], NotNow | None]:
    """Records each write's outcome. Returns the writes to send again, and why."""
    held: dict[tuple[str, BackingIndex | None], list[Write]] = {}
    reason = None
    for write, item in zip(sent, answer.items, strict=True):
        (outcome,) = item.values()
        write.landed_in = outcome.index
        retired = write.index is not None and not write.index.takes_writes
        if outcome.error is None or (write.source is None and outcome.error.get("type") == NO_SUCH_INDEX):
            # An earlier write to this id is overwritten now, and sending it again would undo this one.
            held.pop((write.id, write.index), None)
        elif write.expects and outcome.status == 409:
            write.failure = Conflict(write.id)
        elif isinstance(verdict := classify(outcome.status, outcome.error, retired=retired), NotNow):
            held.setdefault((write.id, write.index), []).append(write)
            reason = verdict
        else:
            write.failure = verdict
    return [write for writes in held.values() for write in writes], reason
