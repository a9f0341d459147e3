"""Who waits for whom, so that runs never wait for each other in a circle."""

import asyncio
from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum
from functools import partial
from typing import Any

from msgspec import Struct

Node = Hashable
"""A run, or a call of a pipeline within one."""


class Firmness(IntEnum):
    """In a deadlock, the wait that is least firm gives way."""

    PLACE = 0
    DUPLICATE = 1
    WRITE = 2
    READ = 3
    OUTCOME = 4
    """For a call or an `await`, which never gives way."""


class _Wait(Struct, eq=False):
    future: asyncio.Future[Any]
    blockers: Callable[[], Iterable[Node]]
    firmness: Firmness


class WaitGraph:
    def __init__(self) -> None:
        self._waits: dict[Node, dict[_Wait, None]] = {}
        self._yielding = 0

    def add(
        self, node: Node, future: asyncio.Future[Any], blockers: Callable[[], Iterable[Node]], firmness: Firmness
    ) -> None:
        """The wait lasts until the future is done. If it gives way, its result is the blocker that waits for `node`."""
        wait = _Wait(future, blockers, firmness)
        self._waits.setdefault(node, {})[wait] = None
        self._yielding += firmness < Firmness.OUTCOME
        future.add_done_callback(partial(self._remove, node, wait))
        self.check(node)

    def check(self, node: Node) -> None:
        """Ends every deadlock that the node is part of. Call it when the node has begun to block others."""
        while self._yielding and (cycle := self._cycle_through(node)):
            wait, blocker = min(cycle, key=lambda edge: edge[0].firmness)
            if wait.firmness is Firmness.OUTCOME:
                return
            wait.future.set_result(blocker)

    def _remove(self, node: Node, wait: _Wait, _future: object) -> None:
        self._yielding -= wait.firmness < Firmness.OUTCOME
        del self._waits[node][wait]
        if not self._waits[node]:
            del self._waits[node]

    def _cycle_through(self, start: Node) -> list[tuple[_Wait, Node]]:
        reached_by: dict[Node, tuple[Node, _Wait]] = {}
        frontier = [start]
        while frontier and start not in reached_by:
            node = frontier.pop()
            for wait in self._waits.get(node, ()):
                for blocker in () if wait.future.done() else wait.blockers():
                    if blocker not in reached_by:
                        reached_by[blocker] = node, wait
                        frontier.append(blocker)
        cycle: list[tuple[_Wait, Node]] = []
        node = start
        while start in reached_by and (node is not start or not cycle):
            waiter, wait = reached_by[node]
            cycle.append((wait, node))
            node = waiter
        return cycle
