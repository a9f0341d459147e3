"""All that the management API and the commands may ask of the running engine."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from foopipes.config.definitions import Project
from foopipes.core.backend import DeadLetters, SharedBackend
from foopipes.core.broker import Backlog
from foopipes.core.item import Item
from foopipes.core.message import Message, ReplayStep, Resume
from foopipes.core.queue import QueueService
from foopipes.core.record import Note, RunRecord, StepInfo
from foopipes.core.service import Host
from foopipes.core.task import Effect, Tap
from foopipes.core.trigger import Outcome


class Observer(Protocol):
    """Hears of every run, on the hot path. It changes nothing, and its methods must not raise."""

    def started(self, record: RunRecord) -> None: ...

    def finished(self, record: RunRecord) -> None: ...

    def handed_back(self, record: RunRecord, *, queued: bool) -> None:
        """With `queued`, the run will start again under the same id."""


class Rehearsal(NamedTuple):
    """What came of a dry run."""

    record: RunRecord
    outputs: list[Item]
    effects: list[Effect]
    has_code: bool
    between_steps: list[tuple[StepInfo, Item]]
    """The first few outputs of each step."""


class Control(Protocol):
    host: Host
    observers: list[Observer]
    note_listeners: list[Callable[[Note], None]]
    calls: Mapping[str, Mapping[str, int]]
    """By pipeline and status: how the calls that `pipeline` steps made of it have ended."""
    exit_code: asyncio.Future[int]
    """Set when something asks the daemon to stop."""

    @property
    def project(self) -> Project: ...

    @property
    def steps(self) -> Mapping[str, Sequence[StepInfo]]:
        """By the id of each enabled pipeline."""

    @property
    def is_open(self) -> bool:
        """Whether it takes messages from its queues."""

    @property
    def problems(self) -> dict[str, str]:
        """Why the daemon is not ready, by service."""

    @property
    def queue(self) -> QueueService: ...

    @property
    def shared_backend(self) -> SharedBackend | None:
        """The service `queue`'s, if replicas share their settings and history through it."""

    @property
    def dead_letters(self) -> list[DeadLetters]:
        """Every place where they are kept."""

    async def apply(self, project: Project) -> None:
        """Makes this the running project, disturbing only what differs. If it raises, nothing has changed."""

    def is_enabled(self, pipeline: str) -> bool: ...

    def is_consumed(self, backlog: str) -> bool:
        """By a pipeline or, if it holds what is deferred on a broker, by the daemon."""

    def pause(self, pipeline: str, paused: bool) -> None:
        """Its runs finish, and the rest of its messages wait in their queues. A reload does not undo it."""

    def is_paused(self, pipeline: str) -> bool: ...

    def running(self, pipeline: str | None = None) -> list[RunRecord]: ...

    def cancel(self, run_id: str, reason: str, *, queued: bool) -> bool:
        """False if it is over. A `queued` run fails when its turn comes, since its message cannot be taken out."""

    def taps(self, pipeline: str) -> list[Tap]:
        """Change the list in place: the pipeline's steps hold it."""

    def call(self, pipeline: str, message: Message, *, outputs: bool = False) -> asyncio.Future[Outcome]:
        """Runs a pipeline in this process, in its turn, with no queue and no dead letter."""

    async def dry_run(self, pipeline: str, message: Message) -> Rehearsal:
        """Runs a pipeline at once, and notes its writes in place of making them."""

    def subscribers(self, service: QueueService, topic: str) -> Sequence[str]: ...

    def queue_problem(self, service: QueueService) -> str | None:
        """Why a publish on it may have to wait now."""

    def publish(
        self, message: Message, service: QueueService, defer: float = 0, *, mandatory: bool = False, wait: bool = False
    ) -> asyncio.Future[None]:
        """Done once durable or, with `wait`, once every subscriber has finished."""

    def send(
        self, message: Message, pipeline: str, on_reply: Callable[[asyncio.Future[None]], None] | None = None
    ) -> asyncio.Future[None]:
        """Done once durable. If replicas share the queue, `on_reply` gets the outcome, wherever it ran."""

    def prepare_replay(self, message: Message, pipeline: str, addresses: Sequence[str], *, mended: bool) -> Message:
        """For an item that was set aside. Raises `TaskError` if it cannot go on. Any thread may call it."""

    def replay_steps(self, resume: Resume, pipeline: str) -> tuple[list[ReplayStep], str | None]:
        """The steps at which such an item can go on, and why one has to be chosen, if that is so."""

    async def backlogs(self) -> list[Backlog]: ...

    async def move(self, source: str, target: str | None) -> int | None:
        """Moves or drops a backlog that nothing consumes, and says how many. None if the target cannot read it."""
