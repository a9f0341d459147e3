"""The contract of a service that starts runs."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar, Literal

from msgspec import Struct

from foopipes.core.backend import Lease
from foopipes.core.item import Item
from foopipes.core.record import RunRecord
from foopipes.core.service import Service


class Outcome(Struct, frozen=True):
    record: RunRecord
    outputs: list[Item]
    """What left `do`, if that was asked for."""


SuccessListener = Callable[[Any, str], Awaitable[None]]
"""Takes the data that was sent, and the id of the pipeline."""


class Outlet(ABC):
    """A trigger's way to the pipelines that name it in `when`. Each call raises `UnavailableError` once stopping.

    An `event` names what happened, such as a tick's time. The same event gets the same message id.
    """

    once: bool
    """The daemon runs until idle: do what is due now, and return."""
    stopping: asyncio.Event

    @property
    @abstractmethod
    def pipelines(self) -> Sequence[str]:
        """Their ids, which a reload may change."""

    @property
    @abstractmethod
    def problem(self) -> str | None:
        """Why `send` would have to wait now."""

    @abstractmethod
    def send(self, item: Item, *, event: str | None = None) -> asyncio.Future[None]:
        """Queues the item for every pipeline. Done once durable; a failed run becomes a dead letter."""

    @abstractmethod
    async def send_and_wait(self, item: Item, *, event: str | None = None) -> asyncio.Future[bool]:
        """As `send`, and returns once durable. The future tells later whether all its runs succeeded."""

    @abstractmethod
    def on_success(self, listener: SuccessListener) -> None:
        """Tells of each whole run in this process that succeeds for what was sent, even by a replay or after a restart.

        The message is acknowledged once the listener has returned. Call this in `start`.
        """

    @abstractmethod
    async def call(self, pipeline: str, item: Item, *, outputs: bool = False, event: str | None = None) -> Outcome:
        """Runs one pipeline in this process, in its turn, with no queue.

        Raises `UnavailableError` if the run is cut short by a stop or a reload, or the pipeline is paused.
        """

    @abstractmethod
    def lease(self) -> AbstractAsyncContextManager[Lease | None]:
        """This trigger's lease on the service `queue`. With `once`, None if another replica holds it."""


class Trigger(Service, ABC):
    role: ClassVar[str] = "a trigger"
    serial: ClassVar[bool] = False
    """Whether its pipelines default to one run at a time."""

    @property
    def has_callers(self) -> bool:
        """Whether someone waits for each run, and is refused while the pipeline is paused."""
        return False

    @property
    def failed_calls(self) -> Literal["answered", "kept", "newest"]:
        """Which failed `Outlet.call`s become dead letters: none, since the caller is told; all; or the newest."""
        return "answered"

    async def start(self, outlet: Outlet) -> None:
        """Opens its ports, or raises `FoopipesError`. The daemon is not ready before this returns.

        On a reload it is called before the trigger that it replaces stops and, if it raises, again after that.
        """

    @abstractmethod
    async def serve(self, outlet: Outlet) -> None:
        """Triggers until `outlet.stopping` is set. It is cancelled if it outlasts the grace period."""
