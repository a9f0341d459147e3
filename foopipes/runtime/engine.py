"""Brings a project's services, pipelines and triggers to life, changes them on a reload, and stops them."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from foopipes.config.definitions import PipelineDefinition, Project
from foopipes.core import clock
from foopipes.core.backend import Backend
from foopipes.core.broker import Broker
from foopipes.core.errors import FoopipesError, UnavailableError
from foopipes.core.ids import new_id
from foopipes.core.item import Item
from foopipes.core.message import Message
from foopipes.core.queue import QueueService
from foopipes.core.service import Host, Service
from foopipes.core.task import Tap
from foopipes.core.topics import STARTED
from foopipes.core.trigger import Trigger
from foopipes.core.waiting import is_set_within
from foopipes.flow.guards import plan_guards
from foopipes.flow.pipeline import CompiledPipeline
from foopipes.flow.places import Places
from foopipes.runtime.crashes import CrashJournal
from foopipes.runtime.elections import elections
from foopipes.runtime.environment import Environment
from foopipes.runtime.gather.keeping import follow_config
from foopipes.runtime.relays import Relays
from foopipes.runtime.router import Subscriptions, subscriptions
from foopipes.runtime.triggers import RunningTrigger
from foopipes.runtime.worker import Worker

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, host: Host, journal: CrashJournal, *, grace: float, is_timed: bool = False) -> None:
        self.host = host
        self.grace = grace
        self.is_timed = is_timed
        self.workers: dict[str, Worker] = {}
        self.environment = Environment(host, journal, self.workers)
        self.router, self.gate = self.environment.router, self.environment.gate
        self.subscriptions: Subscriptions = {}
        self.relays = Relays(self.environment)
        self.taps: defaultdict[str, list[Tap]] = defaultdict(list)
        self._services: list[Service] = []
        self._versions: dict[str, tuple[object, ...]] = {}
        self._triggers: dict[str, RunningTrigger] = {}
        self._triggering = False
        self._once = False
        self._changing: asyncio.Task[None] | None = None
        self._regrouping: asyncio.Task[None] | None = None

    @property
    def project(self) -> Project:
        return self.environment.project

    @property
    def pipelines(self) -> dict[str, CompiledPipeline]:
        return self.environment.pipelines

    @property
    def problems(self) -> dict[str, str]:
        found = {s.name: self.router.problem(s) if isinstance(s, QueueService) else s.problem for s in self._services}
        found |= {name: running.fault for name, running in self._triggers.items() if running.fault}
        if self.host.data.problem not in found.values():
            found["the data folder"] = self.host.data.problem
        found["the engine"] = self.environment.supervisor.problem
        return {name: self.host.secrets.mask(problem) for name, problem in found.items() if problem}

    async def apply(self, project: Project) -> None:
        """Makes this the running project, disturbing only what differs. If it raises, nothing has changed."""
        services = [definition.service for definition in project.services.values()]
        if self._changing:
            await asyncio.wait([self._changing])
        added = [service for service in services if service not in self._services]
        config, guards = project.namespaces.config, plan_guards(project)
        pipelines = {
            d.id: CompiledPipeline(d, config, self.taps[d.id], guards[d.id], is_timed=self.is_timed)
            for d in project.enabled
        }
        await self._open(added)
        try:
            wanted = subscriptions(project, self.host.data.backend, guards)
            await self._subscribe(wanted)
        except BaseException:
            await _close(added)
            raise
        retired = [service for service in self._services if service not in services]
        self._give_places(project, pipelines)
        if self._regrouping:
            self._regrouping.cancel()
        self.environment.project, self.environment.pipelines = project, pipelines
        self.subscriptions, self._services = wanted, services
        self.host.state = project.services["state"].service
        self.router.follow(project)
        environment = self.environment
        environment.elections = elections(wanted, self.router, environment.supervisor, environment.elections)
        self._changing = asyncio.create_task(self._change_over(self._follow_with_workers(), retired))
        await asyncio.shield(self._changing)  # once begun it must end, or `stop` would miss what it was retiring

    async def _subscribe(self, wanted: Subscriptions) -> None:
        """On every broker or on none."""
        for broker, taken in wanted.items():
            broker.check(taken)
        tried = []
        try:
            for broker, taken in wanted.items():
                tried.append(broker)
                if isinstance(broker, Backend):
                    broker.on_reply = self.router.replies.hear
                await broker.subscribe(taken)
        except Exception:
            for broker in tried:
                if broker in self.subscriptions:
                    await broker.subscribe(self.subscriptions[broker])
            raise

    def _give_places(self, project: Project, pipelines: dict[str, CompiledPipeline]) -> None:
        """A worker counts its own runs, so only a pipeline that can be entered in another way needs them."""
        uses = [definition.uses for definition in project.enabled]
        called = {callee.id for one in uses for name, _ in one.calls if (callee := project.pipeline(name))}
        any_called = any(one.calls_bound_pipeline for one in uses)
        for id_, pipeline in pipelines.items():
            size = pipeline.definition.options.semaphore
            if size and (any_called or id_ in called or pipeline.guard.reaches_locks):
                before = self.pipelines[id_].places if id_ in self.pipelines else None
                pipeline.places = before or Places(size, self.environment.waits)
                pipeline.places.resize(size)

    async def _change_over(self, workers: list[asyncio.Task[None]], retired: list[Service]) -> None:
        try:
            await asyncio.gather(*workers, self._follow_with_triggers())
            if self.gate.open:
                self._follow_with_groups()
                await self.relays.follow(self.subscriptions, once=self._once)
        finally:
            if any(worker.lingering for worker in self.workers.values()):
                self.environment.supervisor.spawn(self._retire(retired))
            else:
                await self._retire(retired)

    async def _retire(self, services: list[Service]) -> None:
        try:
            if lingering := [job.outcome for w in self.workers.values() for job in w.lingering if job.outcome]:
                await asyncio.wait(lingering)
        finally:
            await self.router.close_all_but(self.subscriptions)
            await _close(services)

    async def begin(self, *, once: bool = False, triggers: bool = True) -> None:
        """Until this is called, only direct calls and awaited messages run. `once` is for running until idle."""
        self._once, self._triggering = once, triggers
        self.environment.is_daemon = not once
        await self._follow_with_triggers(strict=True)
        if once:
            self._stop_at_present(self.workers)
            self._pause_callers()
        self.gate.open = True
        self._follow_with_groups()
        await self.relays.follow(self.subscriptions, once=once)
        for pipeline in self.router.listeners[STARTED] if triggers else ():
            with suppress(UnavailableError):
                outcome = self.environment.call(pipeline, Message(new_id(), STARTED, Item({}), clock.now()))
                outcome.add_done_callback(asyncio.Future.exception)  # nobody waits, and the run has its record
        self.environment.wake_all()

    def request_exit(self, code: int) -> None:
        """Intake stops at once; the owner then calls `stop`."""
        self.environment.request_exit(code)

    async def until_idle(self) -> None:
        """Returns once the triggers have done what was due, and nothing is waiting, deferred or running."""
        await asyncio.gather(*(asyncio.shield(t.serving) for t in self._triggers.values() if t.serving))
        if self._regrouping:
            await asyncio.wait([self._regrouping])
        while True:
            self.gate.changed.clear()
            started = self.gate.started
            if self._is_quiet():
                await self.router.flush()
                empty = [await broker.is_empty(self._going_on(broker)) for broker in self.subscriptions]
                if all(empty) and self._is_quiet() and started == self.gate.started:
                    if fed := self.environment.feeding.take_fed():
                        self._stop_at_present(fed)
                    elif await self._has_no_due_group():
                        return
                    continue
            # Another replica may take what is left, and this one would never hear
            await is_set_within(self.gate.changed, 1)

    def _pause_callers(self) -> None:
        """Nobody will resume a paused pipeline before the end, so those that call it leave their backlogs too."""
        paused = self.environment.paused
        for definition in self.project.enabled if paused else ():
            if definition.id not in paused and any(each.id in paused for each in self.project.with_callees(definition)):
                log.warning("the pipeline %r calls one that is paused, so its messages wait", definition.id)
                paused.add(definition.id)

    def _going_on(self, broker: Broker) -> set[str]:
        """The backlogs there that this process is working off."""
        going = {id_ for id_, worker in self.workers.items() if not worker.paused and broker in worker.brokers}
        return going | self.relays.backlogs_on(broker)

    def _stop_at_present(self, pipelines: Collection[str]) -> None:
        for broker in self.subscriptions:
            broker.stop_at_present(pipelines)

    async def _has_no_due_group(self) -> bool:
        """If it has, they are being closed."""
        started = self.gate.started
        gatherers = {id_: worker.gatherer for id_, worker in self.workers.items() if worker.gatherer}
        for gatherer in gatherers.values():
            await gatherer.close_what_is_due()
        if started != self.gate.started:
            return False
        for id_, gatherer in gatherers.items():
            if gatherer.left_open:
                log.info("groups of %r that are not due yet stay open for a later run: %d", id_, gatherer.left_open)
        return True

    async def stop(self) -> None:
        self.request_exit(0)
        self._triggering = False
        for running in self._triggers.values():
            running.stopping.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(self.grace):
                while self.gate.running or any(worker.calls for worker in self.workers.values()):
                    self.gate.changed.clear()
                    await self.gate.changed.wait()
        if self._changing:
            await asyncio.wait([self._changing])
        await asyncio.gather(*(worker.close(0) for worker in self.workers.values()))
        await asyncio.gather(*(running.stop(0.5) for running in self._triggers.values()))
        await self.relays.stop()
        await self.environment.supervisor.close()
        await self.router.close_all_but(())
        await self.host.close()
        await _close(self._services)

    def _is_quiet(self) -> bool:
        return not self.gate.running and not any(worker.waiting for worker in self.workers.values())

    async def _open(self, services: list[Service]) -> None:
        for number, service in enumerate(services):
            try:
                await service.open(self.host)
            except BaseException as error:
                await _close(services[:number])
                if isinstance(error, FoopipesError | OSError):
                    raise FoopipesError(f"the service {service.name!r} cannot start: {error}") from None
                raise

    def _follow_with_groups(self) -> None:
        follow = partial(follow_config, self.environment)
        self._regrouping = self.environment.supervisor.keep_running("look for open groups", follow)

    def _follow_with_workers(self) -> list[asyncio.Task[None]]:
        changes = [self.workers.pop(id_).close(self.grace) for id_ in self.workers.keys() - self.pipelines.keys()]
        versions = {id_: self._version(pipeline.definition) for id_, pipeline in self.pipelines.items()}
        for id_, pipeline in self.pipelines.items():
            brokers = [b for b, taken in self.subscriptions.items() if id_ in taken and b not in self.router.relayed]
            if id_ not in self.workers:
                self.workers[id_] = Worker(self.environment, pipeline, brokers)
                self.workers[id_].wake()
            elif versions[id_] == self._versions[id_] and brokers == self.workers[id_].brokers:
                self.workers[id_].pipeline = pipeline  # the same steps, perhaps on other lines
            else:
                changes.append(self.workers[id_].replace(pipeline, brokers, self.grace))
        self._versions = versions
        return [asyncio.create_task(change) for change in changes]

    def _version(self, definition: PipelineDefinition) -> tuple[object, ...]:
        """Covers the pipelines that it calls, since a run may be stuck in one of those."""
        fingerprints = (pipeline.fingerprint for pipeline in self.project.with_callees(definition))
        return *fingerprints, self.environment.elections.get(definition.id)

    async def _follow_with_triggers(self, *, strict: bool = False) -> None:
        """A trigger starts before the one that it replaces stops, so that no route goes unanswered between them."""
        if not self._triggering:
            return
        wanted: dict[Trigger, dict[str, None]] = defaultdict(dict)
        for pipeline in self.project.enabled:
            for when in pipeline.triggers:
                if isinstance(when.service, Trigger):
                    wanted[when.service][pipeline.id] = None
        retired = [running for running in self._triggers.values() if running.trigger not in wanted]
        kept = {running.trigger: running for running in self._triggers.values()}
        self._triggers = {
            t.name: kept.get(t) or RunningTrigger(self.environment, t, (), once=self._once) for t in wanted
        }
        for running in self._triggers.values():
            running.subscribers = tuple(wanted[running.trigger])
        added = [running for running in self._triggers.values() if running.trigger not in kept]
        for running in added:
            try:
                await running.start()
            except Exception:  # after a reload, serving tries again and reports it
                if strict:
                    raise
        await asyncio.gather(*(running.stop(self.grace) for running in retired))
        for running in added:
            running.serve()


async def _close(services: Collection[Service]) -> None:
    async def close(service: Service) -> None:
        try:
            await service.close()
        except Exception:
            log.exception("the service %r failed to close", service.name)

    for are_triggers in (True, False):  # a trigger may use another service to the last
        await asyncio.gather(*(close(each) for each in services if isinstance(each, Trigger) == are_triggers))
