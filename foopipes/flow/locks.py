"""Locks on the store keys that runs read and write back."""

import asyncio
import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import Struct, field

from foopipes.core.keys import KeyFamily
from foopipes.flow.waits import Firmness, Node, WaitGraph

_order = itertools.count()


class _Request(Struct, eq=False):
    lineage: Sequence[Node]
    families: Sequence[KeyFamily]
    overtakes: bool
    """It has locks already, so those who wait may be waiting for it."""
    held: bool = False
    granted: asyncio.Future[Any] | None = None
    order: int = field(default_factory=_order.__next__)

    @property
    def key(self) -> KeyFamily | None:
        return self.families[0] if len(self.families) == 1 and self.families[0].is_one_key else None

    def waits_for(self, other: "_Request") -> bool:
        ahead = other.held or (other.order < self.order and not self.overtakes)
        return ahead and other.lineage[0] not in self.lineage


class KeyLocks:
    """First come, first served. A `lineage` is a run, and then those that await it, whose locks it shares."""

    def __init__(self, waits: WaitGraph) -> None:
        self._waits = waits
        self._lines: dict[KeyFamily | None, list[_Request]] = {}
        """By key. Requests for more than one key are under None."""
        self._by_owner: dict[Node, dict[Sequence[KeyFamily], _Request]] = {}

    def has_any(self, lineage: Sequence[Node]) -> bool:
        return any(owner in self._by_owner for owner in lineage)

    def is_free(self, lineage: Sequence[Node], key: KeyFamily) -> bool:
        return not any(self._blockers(_Request(lineage, (key,), overtakes=True)))

    def acquire(
        self, lineage: Sequence[Node], families: tuple[KeyFamily, ...], waiter: Node, firmness: Firmness
    ) -> asyncio.Future[Any] | None:
        """All the families at once. None if it has them now, else a future whose result is None once it has."""
        overtakes = self.has_any(lineage)
        own = self._by_owner.setdefault(lineage[0], {})
        if (request := own.get(families)) is None:
            request = own[families] = _Request(lineage, families, overtakes)
            request.held = not any(self._blockers(request))
            self._lines.setdefault(request.key, []).append(request)
        if request.held:
            return None
        loop = asyncio.get_running_loop()
        request.granted = request.granted or loop.create_future()
        waiting = loop.create_future()
        request.granted.add_done_callback(lambda _: None if waiting.done() else waiting.set_result(None))
        self._waits.add(waiter, waiting, partial(self._blockers, request), firmness)
        return waiting

    def release(self, owner: Node) -> None:
        for request in self._by_owner.pop(owner).values() if owner in self._by_owner else ():
            line = self._lines[request.key]
            line.remove(request)
            if not line:
                del self._lines[request.key]
            self._grant(request.key)

    def _grant(self, freed: KeyFamily | None) -> None:
        for key in list(self._lines) if freed is None else (freed, None):
            for number, request in enumerate(self._lines.get(key, ())):
                if request.held or (key and number and not request.overtakes) or any(self._blockers(request)):
                    continue
                request.held = True
                if request.granted:
                    request.granted.set_result(None)
                self._waits.check(request.lineage[0])

    def _blockers(self, request: _Request) -> Iterator[Node]:
        if request.held:
            return
        key = request.key
        for line in self._lines if key is None else (key, None):
            for other in self._lines.get(line, ()):
                if request.waits_for(other) and (
                    (key and line) or any(a.overlaps(b) for a in request.families for b in other.families)
                ):
                    yield other.lineage[0]
