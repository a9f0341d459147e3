"""Who gets a message, and who is waiting to hear how it went."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

from msgspec.structs import replace

from foopipes.config.definitions import Project
from foopipes.core.broker import Subscription
from foopipes.core.errors import TaskError
from foopipes.core.limits import AWAIT_SECONDS
from foopipes.core.message import Message, Reply
from foopipes.core.queue import Queue, QueueService
from foopipes.core.topics import OWN_TOPICS, check_topic, topic_matches


class AwaitError(TaskError):
    pass


@dataclass
class _Wait:
    outcome: asyncio.Future[None]
    pipelines: set[str]
    errors: list[str] = field(default_factory=list)


def subscriptions(project: Project, local: Queue) -> dict[Queue, dict[str, Subscription]]:
    """Every pipeline also reads the data folder's queue, so that changing `queue` to a broker strands nothing."""
    services = {name: d.service for name, d in project.services.items() if isinstance(d.service, QueueService)}
    main = services["queue"].queue
    table: dict[Queue, dict[str, Subscription]] = {q: {} for q in (local, *(s.queue for s in services.values()))}
    for pipeline in project.enabled:
        for queue, taken in table.items():
            whens = [w for w in pipeline.triggers if isinstance(w.service, QueueService) and w.service.queue is queue]
            if whens or queue is local or (queue is main and queue.addressable):
                topics = tuple(dict.fromkeys(when.topic for when in whens if when.topic))
                existing = tuple(dict.fromkeys(when.existing_queue for when in whens if when.existing_queue))
                taken[pipeline.id] = Subscription(topics, existing, pipeline.is_ordered)
    return table


class Router:
    def __init__(self, on_awaited: Callable[[str], None]) -> None:
        self.awaited: Counter[str] = Counter()
        """By pipeline: how many of its messages this process is waiting for."""
        self._on_awaited = on_awaited
        self._waits: dict[str, _Wait] = {}

    def follow(self, project: Project, local: Queue) -> None:
        service = project.services["queue"].service
        assert isinstance(service, QueueService)
        self.service = service
        self.direct = service.queue if service.queue.addressable else local
        """Carries what is sent to a pipeline by its id."""
        whens = [(p.id, when.service.name, when.topic) for p in project.enabled for when in p.triggers if when.topic]
        self.listeners = {own: tuple(dict.fromkeys(id_ for id_, _, t in whens if t == own)) for own in OWN_TOPICS}
        """By the daemon's own topics."""

        @lru_cache(maxsize=4096)
        def subscribers(on: str, topic: str) -> tuple[str, ...]:
            check_topic(topic)
            return tuple(dict.fromkeys(id_ for id_, name, t in whens if name == on and topic_matches(t, topic)))

        self.subscribers = subscribers
        enabled = {pipeline.id for pipeline in project.enabled}
        for message_id, wait in list(self._waits.items()):
            for gone in wait.pipelines - enabled:
                self.hear(Reply(message_id, gone, "it was removed or disabled"))

    def publish(
        self, message: Message, service: QueueService | None = None, defer: float = 0, *, keep_unrouted: bool = True
    ) -> asyncio.Future[None]:
        service = service or self.service
        pipelines = self.subscribers(service.name, message.topic)
        return service.queue.publish(message, pipelines, service=service.name, defer=defer, keep_unrouted=keep_unrouted)

    def publish_and_wait(
        self, message: Message, service: QueueService | None = None, defer: float = 0
    ) -> asyncio.Future[None]:
        service = service or self.service
        pipelines = self.subscribers(service.name, message.topic)
        if not pipelines:
            raise AwaitError(f"no pipeline subscribes to the awaited topic {message.topic!r}")
        if waiting := [id_ for id_ in pipelines if id_ in message.envelope.waiting]:
            raise AwaitError(f"awaiting {message.topic!r} comes back round to {waiting[0]!r}, which is waiting for it")
        written = self.publish(self.asking_reply(message, service.queue), service, defer)
        outcome = self.expect(message, pipelines, written)
        late = AwaitError(f"the subscribers of {message.topic!r} did not finish within {AWAIT_SECONDS // 60} minutes")
        timer = asyncio.get_running_loop().call_later(AWAIT_SECONDS + defer, _fail, outcome, late)
        outcome.add_done_callback(lambda _: timer.cancel())
        return outcome

    @staticmethod
    def asking_reply(message: Message, queue: Queue) -> Message:
        return replace(message, envelope=replace(message.envelope, reply_to=queue.address))

    def expect(
        self, message: Message, pipelines: Sequence[str], written: asyncio.Future[None], *, urgent: bool = True
    ) -> asyncio.Future[None]:
        """Done when each of the pipelines has settled the message. An `urgent` one keeps them going during a stop."""
        hurried = pipelines if urgent else ()
        outcome = asyncio.get_running_loop().create_future()
        self._waits[message.id] = _Wait(outcome, set(pipelines))
        outcome.add_done_callback(partial(self._forget, message.id, hurried))
        written.add_done_callback(partial(_pass_failure, outcome))
        self.awaited.update(hurried)
        for pipeline in hurried:
            self._on_awaited(pipeline)
        return outcome

    def is_expecting(self, message_id: str) -> bool:
        return message_id in self._waits

    def hear(self, reply: Reply) -> None:
        wait = self._waits.get(reply.message_id)
        if wait is None or reply.pipeline not in wait.pipelines:
            return
        wait.pipelines.remove(reply.pipeline)
        if reply.error is not None:
            wait.errors.append(f"the awaited pipeline {reply.pipeline!r} failed: {reply.error}")
        if not wait.pipelines and wait.errors:
            _fail(wait.outcome, AwaitError(wait.errors[0]))
        elif not wait.pipelines and not wait.outcome.done():
            wait.outcome.set_result(None)

    def _forget(self, message_id: str, pipelines: Sequence[str], _outcome: asyncio.Future[None]) -> None:
        del self._waits[message_id]
        self.awaited.subtract(pipelines)


def _fail(outcome: asyncio.Future[None], error: BaseException) -> None:
    if not outcome.done():
        outcome.set_exception(error)


def _pass_failure(outcome: asyncio.Future[None], written: asyncio.Future[None]) -> None:
    error = AwaitError("the message was withdrawn") if written.cancelled() else written.exception()
    if error:
        _fail(outcome, error)
