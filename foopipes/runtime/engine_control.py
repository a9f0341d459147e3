"""The engine's side of `Control`."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence

from foopipes.config.definitions import Project
from foopipes.core.backend import Backend, DeadLetters, SharedBackend
from foopipes.core.broker import Backlog
from foopipes.core.message import Message, ReplayStep, Resume
from foopipes.core.queue import QueueService
from foopipes.core.record import RunRecord, StepInfo
from foopipes.core.task import Tap
from foopipes.core.trigger import Outcome
from foopipes.flow.replay import prepared, replay_steps
from foopipes.flow.run import Run
from foopipes.runtime.control import Control, Rehearsal
from foopipes.runtime.dry_run import dry_run
from foopipes.runtime.engine import Engine
from foopipes.runtime.gather.keeping import disband, open_groups
from foopipes.runtime.replies import asking_reply
from foopipes.runtime.router import deferred_queue


class EngineControl(Control):
    def __init__(self, engine: Engine) -> None:
        self._engine, self._environment, self._router = engine, engine.environment, engine.router
        self.host, self.observers, self.exit_code = (
            engine.host,
            self._environment.observers,
            self._environment.exit_code,
        )

        self.note_listeners, self.calls = self._environment.note_listeners, self._environment.calls

    @property
    def project(self) -> Project:
        return self._engine.project

    @property
    def steps(self) -> Mapping[str, Sequence[StepInfo]]:
        return {id_: pipeline.infos for id_, pipeline in self._engine.pipelines.items()}

    @property
    def is_open(self) -> bool:
        return self._engine.gate.open

    @property
    def problems(self) -> dict[str, str]:
        return self._engine.problems

    @property
    def queue(self) -> QueueService:
        return self._router.service

    @property
    def shared_backend(self) -> SharedBackend | None:
        return self._router.direct if isinstance(self._router.direct, SharedBackend) else None

    @property
    def dead_letters(self) -> list[DeadLetters]:
        places = [self._router.backend_for(broker).dead_letters for broker in self._engine.subscriptions]
        return list(dict.fromkeys(filter(None, [*places, self._router.shared_letters])))

    async def apply(self, project: Project) -> None:
        await self._engine.apply(project)

    def is_enabled(self, pipeline: str) -> bool:
        return pipeline in self._engine.pipelines

    def is_consumed(self, backlog: str) -> bool:
        return self.is_enabled(backlog) or backlog in map(deferred_queue, self._router.without_backend)

    def pause(self, pipeline: str, paused: bool) -> None:
        self._environment.set_paused(pipeline, paused)

    def is_paused(self, pipeline: str) -> bool:
        return pipeline in self._environment.paused and self.is_enabled(pipeline)

    def running(self, pipeline: str | None = None) -> list[RunRecord]:
        return [run.record for run in self._runs(pipeline)]

    def cancel(self, run_id: str, reason: str, *, queued: bool) -> bool:
        if queued:
            self._environment.cancelled[run_id] = reason
        return queued or any(run.record.id == run_id and run.interrupt(reason) for run in self._runs(None))

    def taps(self, pipeline: str) -> list[Tap]:
        return self._engine.taps[pipeline]

    def call(self, pipeline: str, message: Message, *, outputs: bool = False) -> asyncio.Future[Outcome]:
        return self._environment.call(pipeline, message, outputs=outputs)

    async def dry_run(self, pipeline: str, message: Message) -> Rehearsal:
        return await dry_run(self.host, self.project, self._router, pipeline, message)

    def subscribers(self, service: QueueService, topic: str) -> Sequence[str]:
        return self._router.subscribers(service.name, topic)

    def queue_problem(self, service: QueueService) -> str | None:
        return self._router.problem(service)

    def publish(
        self, message: Message, service: QueueService, defer: float = 0, *, mandatory: bool = False, wait: bool = False
    ) -> asyncio.Future[None]:
        if wait:
            return self._router.publish_and_wait(message, service, defer)[2]
        return self._router.publish(message, service, defer, mandatory=mandatory)

    def send(
        self, message: Message, pipeline: str, on_reply: Callable[[asyncio.Future[None]], None] | None = None
    ) -> asyncio.Future[None]:
        router, service = self._router, self._router.service
        backend = router.direct if service.durable else self.host.data.backend  # which every pipeline reads too
        if not (on_reply and service.replicated and backend is service.broker):
            return router.send(message, [pipeline], backend)
        written = router.send(message := asking_reply(message, backend), [pipeline], backend)
        router.replies.expect(message, [pipeline], written, urgent=False).add_done_callback(on_reply)
        return written

    def prepare_replay(self, message: Message, pipeline: str, addresses: Sequence[str], *, mended: bool) -> Message:
        return prepared(message, pipeline, dict(self._engine.pipelines), addresses, mended=mended)

    def replay_steps(self, resume: Resume, pipeline: str) -> tuple[list[ReplayStep], str | None]:
        return replay_steps(resume, self._engine.pipelines[pipeline], self._engine.pipelines)

    async def backlogs(self) -> list[Backlog]:
        queued = [backlog for broker in list(self._engine.subscriptions) for backlog in await broker.backlogs()]
        return queued + await open_groups(self._environment)

    async def move(self, source: str, target: str | None) -> int | None:
        holders = []
        for broker, taken in self._engine.subscriptions.items():
            if isinstance(broker, Backend) and any(backlog.pipeline == source for backlog in await broker.backlogs()):
                if target is not None and target not in taken:
                    return None
                holders.append(broker)
        has_groups = any(backlog.pipeline == source for backlog in await open_groups(self._environment))
        groups = await disband(self._environment, source, target) if has_groups else 0
        return groups + sum([await backend.move(source, target) for backend in holders])

    def _runs(self, pipeline: str | None) -> Iterator[Run]:
        workers = self._engine.workers
        for id_ in workers.keys() & {pipeline} if pipeline else workers:
            jobs = workers[id_].running | workers[id_].lingering
            yield from (job.run for job, task in jobs.items() if job.run and not task.done())
