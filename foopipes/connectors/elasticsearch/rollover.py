"""Keeps one document for each key, also where a name stands for several indices: a data stream or a rollover alias."""

import logging
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from foopipes.api import MISSING, TaskError
from foopipes.connectors.elasticsearch.backing import BackingIndex, Copy, backing_indices, find_copies
from foopipes.connectors.elasticsearch.bulk import BulkWriter, Conflict, Write
from foopipes.connectors.elasticsearch.connection import Connection, path_of
from foopipes.connectors.elasticsearch.refusals import NotNow, Refused

log = logging.getLogger(__name__)

# These two errors are known by their text, since many others have the same type.
_ONLY_CREATE = "are allowed in data streams"
_NO_WRITE_INDEX = "no write index is defined"
# This many indices before the write index may hold documents that a search does not see yet.
_RECENT_INDICES = 2


class _Bucket(Struct):
    key: str


class _Terms(Struct):
    buckets: list[_Bucket] = []


class _Holders(Struct):
    aggregations: dict[str, _Terms] = {}


class ReplacingWriter:
    """Learns from the server's answers what the name stands for, so a plain index costs no further request."""

    def __init__(self, connection: Connection, name: str, keywords: Sequence[str]) -> None:
        self._connection = connection
        self._name = name
        self._bulk = BulkWriter(connection, name, keywords)
        self._is_stream = False

    async def write(self, writes: list[Write]) -> None:
        """Returns once each write is durable or has its `failure`."""
        if not self._is_stream:
            await self._bulk.write(writes)
            if not any(write.failure or write.landed_in not in (None, self._name) for write in writes):
                return
            writes = await self._settle_first_attempt(writes)
        for batch in _rounds(writes):
            await self._write_to_stream([write for write in batch if write.source is not None])
            await self._remove_older_copies(batch)

    async def _settle_first_attempt(self, writes: list[Write]) -> list[Write]:
        """Returns the writes that a data stream refused."""
        for write in writes:
            if write.source is None and _NO_WRITE_INDEX in str(write.failure):
                write.failure = write.landed_in = None
        await self._remove_older_copies([write for write in writes if write.landed_in != self._name])
        refused = [write for write in writes if _ONLY_CREATE in str(write.failure)]
        for write in refused:
            write.failure = write.landed_in = None
            self._is_stream = True
        return refused

    async def _write_to_stream(self, writes: list[Write]) -> None:
        """A stream only creates. A document is replaced in its backing index, and only by naming its version."""
        unconditional = [write for write in writes if write.expects is None]
        for write in unconditional:
            write.expects = MISSING
        await self._bulk.write(writes)
        while taken := [write for write in unconditional if isinstance(write.failure, Conflict)]:
            await self._bulk.write(await self._redirect_to_copies(taken))

    async def _redirect_to_copies(self, writes: list[Write]) -> list[Write]:
        places = [(write.id, BackingIndex(write.landed_in or self._name, takes_writes=True)) for write in writes]
        found = await self._connection.retry_forever(lambda: find_copies(self._connection, places))
        copies = {copy.id: copy for copy in found}
        for write in writes:
            if copy := copies.get(write.id):
                write.failure, write.index, write.expects = copy.refusal, copy.index, copy.document.version
            else:
                write.failure, write.index, write.expects = None, None, MISSING
        return [write for write in writes if not write.failure]

    async def _remove_older_copies(self, writes: list[Write]) -> None:
        """A copy that cannot be removed fails a deletion. A new version still succeeds, since reads find it first."""
        if not (last := {write.id: write for write in writes if not write.failure}):
            return
        try:
            copies = await self._connection.retry_forever(lambda: self._older_copies(list(last.values())))
        except Refused as error:
            self._report_stale_copy(writes, "an older index", error)
            return
        removals = [Write(copy.id, None, copy.refusal, index=copy.index) for copy in copies]
        await self._bulk.write([removal for removal in removals if not removal.failure])
        for copy, removal in zip(copies, removals, strict=True):
            # Searches do not see into an index that cannot be read, so its copy is no duplicate of a new version.
            if removal.failure and (last[copy.id].source is None or not copy.refusal):
                same_key = [write for write in writes if write.id == copy.id]
                self._report_stale_copy(same_key, f"the index {copy.index.name!r}", removal.failure)

    def _report_stale_copy(self, writes: list[Write], place: str, cause: TaskError) -> None:
        problem = f"{place} behind {self._name!r} may still hold the document, and cannot be changed: {cause}"
        for write in writes:
            if write.source is None:
                write.failure = write.failure or TaskError(problem, transient=cause.transient)
        if stored := [write.id for write in writes if write.source is not None and not write.failure]:
            log.warning("a new version of %r is stored, but %s", stored[0], problem)

    async def _older_copies(self, writes: list[Write]) -> list[Copy]:
        try:
            indices = await backing_indices(self._connection, self._name)
            holders = await self._likely_holders(indices, [write.id for write in writes if write.source is not None])
        except NotNow as error:
            if error.status == 403:  # The credentials have just written, so they are right, and lack a privilege.
                raise Refused(str(error), error.status) from None
            raise
        ages = {index.name: age for age, index in enumerate(indices)}
        places = []
        for write in writes:
            if write.source is None:
                places += [(write.id, index) for index in indices if index.name != write.landed_in]
            else:  # A copy in a newer index is from another replica, after a rollover.
                age = ages.get(write.landed_in or "", len(indices))
                places += [(write.id, index) for index in holders if ages[index.name] > age]
        return await find_copies(self._connection, places)

    async def _likely_holders(self, indices: list[BackingIndex], ids: list[str]) -> list[BackingIndex]:
        """A stream may have hundreds of indices, which are too many to ask about each new document."""
        recent, old = indices[: 1 + _RECENT_INDICES], indices[1 + _RECENT_INDICES :]
        if not old or not ids:
            return recent
        by_index = {"terms": {"field": "_index", "size": len(indices)}}
        search = {"size": 0, "query": {"ids": {"values": ids}}, "aggs": {"holders": by_index}}
        path = path_of(self._name, "/_search?ignore_unavailable=true&allow_partial_search_results=false")
        answer = await self._connection.request("POST", path, search, _Holders)
        names = {bucket.key for terms in answer.aggregations.values() for bucket in terms.buckets}
        return recent + [index for index in old if index.name in names]


def _rounds(writes: list[Write]) -> list[list[Write]]:
    """Splits the writes so that each round has a key at most once. One write to a stream may take several requests."""
    rounds: dict[int, list[Write]] = {}
    counts: Counter[str] = Counter()
    for write in writes:
        rounds.setdefault(counts[write.id], []).append(write)
        counts[write.id] += 1
    return list(rounds.values())
