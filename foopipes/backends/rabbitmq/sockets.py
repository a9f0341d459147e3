"""Keeps the stream's two sockets connected. A resource alarm blocks one that publishes, so consuming has its own."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from foopipes.api import Supervisor
from foopipes.backends.rabbitmq.channel import ignore
from foopipes.backends.rabbitmq.endpoint import AmqpEndpoint
from foopipes.backends.rabbitmq.stream import AmqpSocket
from foopipes.backends.rabbitmq.wire import BrokerError

T = TypeVar("T")

log = logging.getLogger(__name__)

_CONNECT, _BLOCKED = "be used", "blocked"
_RETRY_SECONDS = 0.05


class Sockets:
    def __init__(self, endpoint: AmqpEndpoint) -> None:
        self.endpoint = endpoint
        self.supervisor = Supervisor(endpoint.title, longest_wait=2)
        self.bound = False
        """Whether the queues and bindings are in place."""
        self.on_topology_lost: Callable[[], None] = ignore
        """Called when the queues and bindings may be gone."""
        self._open: list[AmqpSocket] = []
        self._changed = asyncio.Event()
        self.supervisor.keep_running(_CONNECT, self._connect)

    @property
    def problem(self) -> str | None:
        return self.supervisor.problem or (None if self.connected else f"connecting to {self.endpoint.title}")

    @property
    def connected(self) -> bool:
        return bool(self._open) and not self._open[0].lost.done() and not self._open[1].lost.done()

    @property
    def down(self) -> bool:
        return self.supervisor.problem_of(_CONNECT) is not None

    @property
    def blocked(self) -> bool:
        return self.supervisor.problem_of(_BLOCKED) is not None

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def until(self, condition: Callable[[], object]) -> None:
        """The condition is looked at after each change in the connections, and each `notify`."""
        while not condition():
            await self._changed.wait()

    async def consuming(self) -> AmqpSocket:
        await self.until(lambda: self.connected)
        return self._open[0]

    async def publishing(self) -> AmqpSocket:
        await self.until(lambda: self.connected and not self.blocked)
        return self._open[1]

    async def retry_forever(self, what: str, attempt: Callable[[], Awaitable[T]]) -> T:
        """A refusal is a problem until an attempt succeeds. `what` ends the sentence "cannot ..."."""
        return await self.supervisor.retry_forever(what, lambda: through_reconnects(attempt))

    async def wait_on_shutdown(self, *work: asyncio.Future[Any]) -> None:
        if work and self.connected:
            await self._open[0].wait_on_shutdown(asyncio.gather(*work, return_exceptions=True))

    async def _connect(self) -> None:
        """It is down only once every node in a row has failed it."""
        failures = 0
        while True:
            before = self._open
            try:
                await self._connect_to_node()
            except BrokerError as error:
                self.endpoint.turn_to_next_node()
                failures = failures + 1 if self._open is before else 1
                if failures == len(self.endpoint.cluster.hosts):
                    raise
                if self._open is not before:
                    log.warning("%s: a node is lost, and the next is tried: %s", self.endpoint.title, error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _connect_to_node(self) -> None:
        pair = [AmqpSocket(self.endpoint, ignore), AmqpSocket(self.endpoint, self._on_blocked)]
        try:
            self._open = [await socket.open() for socket in pair]
            self.supervisor.recovered(_CONNECT)
            self.notify()
            lost, _ = await asyncio.wait([socket.lost for socket in pair], return_when=asyncio.FIRST_COMPLETED)
            self.on_topology_lost()
            raise BrokerError(lost.pop().result())
        except asyncio.CancelledError:
            if self.connected:
                await asyncio.gather(*(socket.close() for socket in pair[: 1 if self.blocked else 2]))
            raise
        finally:
            for socket in pair:
                socket.abort("the connection was closed")
            self._on_blocked(None)

    def _on_blocked(self, reason: str | None) -> None:
        if reason is None:
            self.supervisor.recovered(_BLOCKED)
        else:
            self.supervisor.report(_BLOCKED, f"it takes no messages, as it is {reason}")
        self.notify()


async def through_reconnects(attempt: Callable[[], Awaitable[T]]) -> T:
    """Starts again after a lost connection, which `Sockets` reports once for everyone."""
    while True:
        try:
            return await attempt()
        except BrokerError as error:
            if error.code:
                raise
        await asyncio.sleep(_RETRY_SECONDS)
