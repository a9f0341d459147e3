"""A written `semaphore`, as runs from the queue and calls with `pipeline` share it."""

import asyncio
from functools import partial
from typing import Any

from foopipes.flow.waits import Firmness, Node, WaitGraph


class Places:
    """A holder that is waiting for the newcomer, as for what it awaits, lends it its place."""

    def __init__(self, size: int, waits: WaitGraph) -> None:
        self._size = size
        self._waits = waits
        self._taken: list[list[Node]] = []
        """For each place: its holder, after those who have lent it."""
        self._waiting: dict[Node, asyncio.Future[Any]] = {}

    def enter(self, node: Node) -> asyncio.Future[Any] | None:
        """None if a place was free. Either way, `leave` must follow."""
        if len(self._taken) < self._size and not self._waiting:
            self._taken.append([node])
            return None
        future = self._waiting[node] = asyncio.get_running_loop().create_future()
        future.add_done_callback(partial(self._borrow, node))
        self._waits.add(node, future, self._holders, Firmness.PLACE)
        return future

    def leave(self, node: Node) -> None:
        if future := self._waiting.pop(node, None):
            future.cancel()
        for place in self._taken:
            if node in place:
                place.remove(node)
                if place:
                    self._waits.check(place[-1])
                break
        self._taken = [place for place in self._taken if place]
        self._fill()

    def resize(self, size: int) -> None:
        self._size = size
        self._fill()

    def _fill(self) -> None:
        while len(self._taken) < self._size and (node := self._next()) is not None:
            self._waiting.pop(node).set_result(None)
            self._taken.append([node])
            self._waits.check(node)

    def _next(self) -> Node | None:
        return next((node for node, future in self._waiting.items() if not future.done()), None)

    def _holders(self) -> list[Node]:
        """A place that has just been promised to a borrower is the borrower's."""
        promised = {f.result(): node for node, f in self._waiting.items() if f.done() and not f.cancelled()}
        return [promised.get(place[-1], place[-1]) for place in self._taken]

    def _borrow(self, node: Node, future: asyncio.Future[Any]) -> None:
        if self._waiting.get(node) is future:
            del self._waiting[node]
            if not future.cancelled():
                if place := next((place for place in self._taken if future.result() in place), None):
                    place.append(node)
                else:
                    self._taken.append([node])
