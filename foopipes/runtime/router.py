"""Who gets a message, and its way out to the broker."""

import asyncio
import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import cast

from msgspec.structs import replace

from foopipes.config.definitions import PipelineDefinition, Project
from foopipes.core import clock
from foopipes.core.backend import Backend, DeadLetters, SharedBackend
from foopipes.core.broker import Broker, Delivery, Outgoing, Subscription
from foopipes.core.codec import pack, unpack
from foopipes.core.errors import AwaitError, TaskError, UnroutedError
from foopipes.core.message import DeadLetter, Message
from foopipes.core.outbox import Outbox
from foopipes.core.queue import QueueService
from foopipes.core.store import Store
from foopipes.core.supervisor import Supervisor
from foopipes.core.topics import OWN_TOPICS
from foopipes.flow.dedupe import Dedupe
from foopipes.flow.guards import Guard
from foopipes.flow.run import Run
from foopipes.runtime.replies import Replies, asking_reply

log = logging.getLogger(__name__)

_CLOSING_SECONDS = 2
_MOST_LOGGED_TOPICS = 1000
_MEDIA_TYPES = {"json": "application/json", "text": "text/plain", "binary": "application/octet-stream"}

Subscriptions = dict[Broker, dict[str, Subscription]]


def deferred_queue(service: QueueService) -> str:
    """The backlog, in the backend, of what is deferred on a service that has no timers."""
    return f"deferred:{service.name}"


def _queue_services(project: Project) -> dict[str, QueueService]:
    return {name: d.service for name, d in project.services.items() if isinstance(d.service, QueueService)}


def _keeper(service: QueueService, local: Backend) -> Backend:
    return service.broker if service.durable and isinstance(service.broker, Backend) else local


def subscriptions(project: Project, local: Backend, guards: Mapping[str, Guard]) -> Subscriptions:
    """Every pipeline also reads the data folder's queue, so that changing `queue` to a broker strands nothing."""
    services = _queue_services(project)
    main = services["queue"].broker
    table: Subscriptions = {broker: {} for broker in (local, *(service.broker for service in services.values()))}
    for pipeline in project.enabled:
        lock = guards[pipeline.id].group or (pipeline.id if pipeline.has_one_consumer else None)
        for broker, taken in table.items():
            whens = [w for w in pipeline.triggers if isinstance(w.service, QueueService) and w.service.broker is broker]
            if whens or broker is local or (broker is main and isinstance(broker, Backend)):
                topics = tuple(dict.fromkeys(when.topic for when in whens if when.topic))
                existing = tuple(dict.fromkeys(when.existing_queue for when in whens if when.existing_queue))
                from_end = tuple(when.topic for when in whens if when.topic and when.from_end)
                its_lock = lock or _dedupe_lock(pipeline, project, broker)
                taken[pipeline.id] = Subscription(topics, existing, its_lock, from_end)
    for service in services.values():
        if not isinstance(service.broker, Backend):
            table[_keeper(services["queue"], local)][deferred_queue(service)] = Subscription()
    return table


def _dedupe_lock(pipeline: PipelineDefinition, project: Project, broker: Broker) -> str | None:
    """A duplicate waits only for a run in its own process, so one replica at a time must see all the copies."""
    for one in project.with_callees(pipeline) if isinstance(broker, SharedBackend) else ():
        for step in one.steps:
            if isinstance(task := step.task.fixed, Dedupe):
                return task.name if isinstance(task.name, str) else one.id
    return None


class Router:
    def __init__(self, local: Backend, replies: Replies) -> None:
        self.replies = replies
        self._local = local
        self._unrouted: set[str] = set()
        self._outboxes: dict[Broker, tuple[Outbox, Supervisor]] = {}

    def follow(self, project: Project) -> None:
        services = _queue_services(project)
        self.service = service = services["queue"]
        self.direct = service.broker if isinstance(service.broker, Backend) else self._local
        """Carries what is sent to a pipeline by its id."""
        self.has_peers = service.replicated and self.direct is not self._local
        """Whether other replicas may share that backend."""
        self.keeper = _keeper(service, self._local)
        """Remembers for the brokers that are no backends."""
        state = project.services["state"].service
        database = state.backend if isinstance(state, Store) else None
        self.shared_letters = database.dead_letters if isinstance(database, SharedBackend) else None
        """Those of a `state` that replicas share."""
        self.without_backend = [each for each in services.values() if not isinstance(each.broker, Backend)]
        self.relayed = {each.broker for each in self.without_backend if each.is_relayed}
        self.shared = [each for each in services.values() if each.replicated and each.broker not in self.relayed]
        """Those from which other replicas' workers read too."""
        whens = [(p.id, when.service.name, when.topic) for p in project.enabled for when in p.triggers if when.topic]
        self.listeners = {own: tuple(dict.fromkeys(id_ for id_, _, t in whens if t == own)) for own in OWN_TOPICS}
        """By the daemon's own topics."""

        @lru_cache(maxsize=4096)
        def subscribers(on: str, topic: str) -> tuple[str, ...]:
            services[on].check_topic(topic)
            matches = services[on].matches
            return tuple(dict.fromkeys(id_ for id_, name, t in whens if name == on and matches(t, topic)))

        self.subscribers = subscribers
        self._formats = {p.id: found for p in project.enabled if (found := [w for w in p.triggers if w.format])}
        self._gathering = {pipeline.id for pipeline in project.enabled if pipeline.gathering}
        self.replies.give_up_on_all_but({pipeline.id for pipeline in project.enabled})

    def backend_for(self, broker: Broker) -> Backend:
        return broker if isinstance(broker, Backend) else self.keeper

    def as_subscribed(self, delivery: Delivery, pipeline: str, broker: Broker) -> Delivery:
        """With the content type that the pipeline's `when` asks for."""
        for when in self._formats.get(pipeline, ()) if delivery.foreign else ():
            service = cast(QueueService, when.service)
            if service.broker is broker and (not when.topic or service.matches(when.topic, delivery.packet.topic)):
                assert delivery.foreign and when.format
                parameters = delivery.foreign.content_type.partition(";")[2]
                delivery.foreign = replace(delivery.foreign, content_type=f"{_MEDIA_TYPES[when.format]};{parameters}")
                break
        return delivery

    def letters_of(self, backend: Backend) -> DeadLetters:
        """A broker has to be read through to find one, so a shared database is the better place."""
        is_broker = backend is self.direct and self.service.replicated and not isinstance(backend, SharedBackend)
        return self.shared_letters if is_broker and self.shared_letters else backend.dead_letters

    def problem(self, service: QueueService) -> str | None:
        """Why a publish on it may have to wait now."""
        _, supervisor = self._outboxes.get(service.broker, (None, None))
        return service.problem or (supervisor.problem if supervisor else None)

    def publish(
        self, message: Message, service: QueueService | None = None, defer: float = 0, *, mandatory: bool = False
    ) -> asyncio.Future[None]:
        """Done once durable. If nobody gets the message it becomes a dead letter or, if `mandatory`, an error."""
        service = service or self.service
        broker, pipelines = service.broker, self.subscribers(service.name, message.topic)
        if not isinstance(broker, Backend):
            if defer:
                return self._outbox(self.keeper).submit(Outgoing(pack(message), [deferred_queue(service)], None, defer))
            mandatory = True
        elif not defer and pipelines and message.topic in OWN_TOPICS:  # a broker would match it to wildcards
            return self.send(message, pipelines, broker)
        if defer and not self._gathering.isdisjoint(pipelines):
            message = replace(message, envelope=replace(message.envelope, due=clock.now() + defer))
        outgoing = Outgoing(pack(message), pipelines, service.name, defer, mandatory)
        if defer and mandatory and not pipelines:
            raise outgoing.unrouted()
        return self._outbox(broker).submit(outgoing)

    def publish_due(self, deferred: Delivery, service: QueueService) -> asyncio.Future[None]:
        if deferred.problem:
            (failed := asyncio.get_running_loop().create_future()).set_exception(TaskError(deferred.problem))
            return failed
        return self._outbox(service.broker).submit(Outgoing(deferred.packet, (), service.name, mandatory=True))

    def send(self, message: Message, pipelines: Sequence[str], backend: Backend | None = None) -> asyncio.Future[None]:
        """To these pipelines alone, whatever the topic. Done once durable."""
        return self._outbox(backend or self.direct).submit(Outgoing(pack(message), pipelines))

    def publish_and_wait(
        self,
        message: Message,
        service: QueueService | None = None,
        defer: float = 0,
        run: Run | None = None,
        handled_by: tuple[str, ...] = (),
    ) -> tuple[Message, asyncio.Future[None], asyncio.Future[None]]:
        """Gives the message as it was sent, when that is durable, and when every subscriber has finished."""
        service = service or self.service
        pipelines = self.subscribers(service.name, message.topic)
        if not pipelines:
            raise AwaitError(f"no pipeline subscribes to the awaited topic {message.topic!r}")
        if waiting := [id_ for id_ in pipelines if id_ in message.envelope.waiting]:
            raise AwaitError(f"awaiting {message.topic!r} comes back round to {waiting[0]!r}, which is waiting for it")
        if not isinstance(service.broker, Backend):
            lack = "only carries messages" if service.is_stream else "has `declare: false`"
            raise TaskError(f"`await` needs queues of its own, and the service {service.name!r} {lack}")
        message = asking_reply(message, self.backend_for(service.broker), handled_by)
        written = self.publish(message, service, defer)
        outcome = self.replies.expect(message, pipelines, written, run=run)
        self.replies.limit(message, defer)
        return message, written, outcome

    async def flush(self) -> None:
        for outbox, _ in list(self._outboxes.values()):
            await outbox.flush()

    async def close_all_but(self, brokers: Collection[Broker]) -> None:
        for broker in self._outboxes.keys() - brokers:
            outbox, supervisor = self._outboxes.pop(broker)
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if supervisor.problem else _CLOSING_SECONDS):
                    await outbox.flush()
            await supervisor.close()

    def _outbox(self, broker: Broker) -> Outbox:
        if broker not in self._outboxes:
            supervisor = Supervisor(longest_wait=2)
            self._outboxes[broker] = Outbox(partial(self._write, broker), supervisor), supervisor
        return self._outboxes[broker][0]

    async def _write(self, broker: Broker, batch: Sequence[Outgoing]) -> Sequence[Exception | None]:
        async def keep(outgoing: Outgoing, outcome: Exception | None) -> Exception | None:
            if outgoing.mandatory or not isinstance(outcome, UnroutedError):
                return outcome
            if (topic := outgoing.packet.topic) not in self._unrouted and len(self._unrouted) < _MOST_LOGGED_TOPICS:
                self._unrouted.add(topic)
                log.warning("no pipeline subscribes to the topic %r, so its messages are kept as dead letters", topic)
            try:
                letter = DeadLetter.unrouted(unpack(outgoing.packet), outgoing.service or self.service.name)
                await self.letters_of(self.backend_for(broker)).add(letter)
            except Exception as error:
                return error
            return None

        outcomes = await broker.write(batch)
        return await asyncio.gather(*map(keep, batch, outcomes)) if any(outcomes) else outcomes
