"""The broker as the rest of the service sees it: always there, though using it may have to wait."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

from yarl import URL

from foopipes.api import backoff
from foopipes.backends.rabbitmq.channel import NOT_FOUND, BrokerError, Channel, ignore
from foopipes.backends.rabbitmq.connection import Connection
from foopipes.backends.rabbitmq.layout import Layout

log = logging.getLogger(__name__)

T = TypeVar("T")
Role = Literal["reading", "publishing"]
"""A resource alarm blocks a connection that publishes, so all else has another."""

_ROLES: tuple[Role, ...] = ("reading", "publishing")
_BLOCKED = "blocked"
_HEARTBEAT_SECONDS = 10
_DELETION_SECONDS = 0.5


class Broker:
    """Keeps the connections up, and knows why work is waiting."""

    def __init__(self, url: str, ca_file: Path | None, layout: Layout) -> None:
        self.layout = layout
        self.bound = asyncio.Event()
        """Set while the queues and bindings are in place."""
        self.on_doubt: Callable[[], None] = ignore
        """Called when they may be gone."""
        self._url = URL(url)
        options = {"heartbeat": str(_HEARTBEAT_SECONDS), "name": f"foopipes {layout.group}", **self._url.query}
        self._url = self._url.with_query(options | ({"cafile": str(ca_file)} if ca_file else {}))
        self._title = f"RabbitMQ at {self._url.host_port_subcomponent}"
        self._connections: dict[Role, Connection] = {}
        self._problems: dict[str, str] = {}
        self._logged: set[str] = set()
        self._failures: Counter[str] = Counter()
        self._changed = asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()
        for role in _ROLES:
            self.spawn(self._stay_connected(role))

    @property
    def problem(self) -> str | None:
        return next(iter(self._problems.values()), None if self.connected else f"connecting to {self._title}")

    @property
    def connected(self) -> bool:
        return len(self._connections) == len(_ROLES)

    @property
    def down(self) -> bool:
        return any(role in self._problems for role in _ROLES)

    @property
    def blocked(self) -> bool:
        return _BLOCKED in self._problems

    def fails(self, what: str) -> bool:
        return what in self._problems

    def report(self, what: str, problem: str) -> None:
        self._problems[what] = problem = f"{self._title} {problem}"
        if problem not in self._logged:
            self._logged.add(problem)
            log.warning("%s; work waits until that is mended", problem)
        self.notify()

    def works(self, what: str) -> None:
        self._failures.pop(what, None)
        if self._problems.pop(what, None) and not self._problems:
            self._logged.clear()
            log.info("%s works again", self._title)
        self.notify()

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def until(self, condition: Callable[[], object]) -> None:
        """The condition is looked at after each change in the problems, and each `notify`."""
        while not condition():
            await self._changed.wait()

    async def connection(self, role: Role = "reading") -> Connection:
        await self.until(lambda: role in self._connections)
        return self._connections[role]

    @asynccontextmanager
    async def channel(self, role: Role = "reading") -> AsyncIterator[Channel]:
        async with (await self.connection(role)).channel(confirms=role == "publishing") as channel:
            yield channel

    async def persist(self, what: str, job: Callable[[], Awaitable[T]]) -> T:
        """Does the job again until the broker lets it finish. `what` ends the sentence "it refuses to ..."."""
        try:
            while True:
                try:
                    return await job()
                except BrokerError as error:
                    await self._recover(what, error)
        finally:
            self.works(what)

    async def _recover(self, what: str, error: BrokerError) -> None:
        # One refusal is no problem yet: an overdue acknowledgement or a deleted queue is mended by starting again.
        failures = self._failures[what]
        if error.code:
            self._failures[what] += 1
            if failures:
                self.report(what, f"refuses to {what}: {error}")
        await asyncio.sleep(backoff(failures, first=0.02, longest=3))

    async def outlast_deletion(self, queue: str) -> None:
        """Before declaring a queue that was found missing.

        If it is back within moments, RabbitMQ 3.10 does not cancel its consumers, and they get nothing.
        """
        if queue.startswith(f"{self.layout.group}."):
            await asyncio.sleep(_DELETION_SECONDS)

    async def inspect(self, queue: str) -> tuple[int, int] | None:
        """How many messages are ready in it and how many consumers it has, or None if there is no such queue."""

        async def ask() -> tuple[int, int] | None:
            try:
                async with self.channel() as channel:
                    return await channel.inspect(queue)
            except BrokerError as error:
                if error.code != NOT_FOUND:
                    raise
                return None

        return await self.persist(f"count the queue {queue!r}", ask)

    async def ready_in(self, queue: str) -> int:
        return (await self.inspect(queue) or (0, 0))[0]

    async def briefly(self, role: Role, goodbye: asyncio.Future[Any]) -> None:
        if role in self._connections and not (role == "publishing" and self.blocked):
            await self._connections[role].briefly(goodbye)

    def spawn(self, job: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that lasts until `close` at most."""
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    async def _stay_connected(self, role: Role) -> None:
        attempt = 0
        while True:
            connection = Connection(self._url, self._on_blocked)
            try:
                await connection.open()
                attempt = 0
                await self._use(role, connection)
            except BrokerError as error:
                self.report(role, f"cannot be used: {error}")
            await asyncio.sleep(backoff(attempt, first=0.1, longest=2))
            attempt += 1

    async def _use(self, role: Role, connection: Connection) -> None:
        self._connections[role] = connection
        self.works(role)
        try:
            reason = await asyncio.shield(connection.lost)
        except asyncio.CancelledError:
            await connection.close(politely=not (role == "publishing" and self.blocked))
            raise
        finally:
            del self._connections[role]
        self.report(role, f"cannot be used: {reason}")
        if role == "publishing":
            self.works(_BLOCKED)
        else:
            self.on_doubt()

    def _on_blocked(self, reason: str | None) -> None:
        if reason is None:
            self.works(_BLOCKED)
        else:
            self.report(_BLOCKED, f"takes no messages: it is {reason}")
