"""The management API. Each docstring is the operation's summary in the OpenAPI document."""

from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, aclosing
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from foopipes.admin import messages, shapes
from foopipes.admin.backlogs import backlog_rows, move_backlog
from foopipes.admin.dead import DeadLetterOffice
from foopipes.admin.history.kept import Retention
from foopipes.admin.history.recorder import History
from foopipes.admin.http.routing import Data, DefinitionBody, Download, Located, Messages, Routes, Stream
from foopipes.admin.insight.flow import flow_of
from foopipes.admin.insight.source import source_of
from foopipes.admin.insight.stats import Statistics
from foopipes.admin.insight.taps import Tap
from foopipes.admin.listing.paging import cooperatively, page_of
from foopipes.admin.listing.rsql import Filter
from foopipes.admin.pauses import Pauses
from foopipes.admin.pipelines import Pipelines
from foopipes.admin.reach import broker_problem, failing_on_outage
from foopipes.admin.reload import Reloader
from foopipes.admin.replicas import Replicas
from foopipes.admin.runs import Runs, invocation
from foopipes.admin.shapes import (
    Count,
    Letter,
    ListQuery,
    Page,
    Pipeline,
    PipelineListQuery,
    Run,
    Selection,
)
from foopipes.admin.snapshot import snapshot
from foopipes.admin.traces import Traces
from foopipes.core import clock
from foopipes.core.message import DeadLetter
from foopipes.runtime.control import Control

PREFIX = "/api/v1"

route = Routes()


class Operations:
    def __init__(self, engine: Control, reloader: Reloader, retention: Retention) -> None:
        self.history = History(engine, retention)
        self.pipelines = Pipelines(engine, reloader)
        self._engine = engine
        self._reloader = reloader
        self._pauses = Pauses(engine)
        self._replicas = Replicas(engine, reloader, self._pauses)
        self._runs = Runs(engine, self.history, self._replicas.history)
        self._dead = DeadLetterOffice(engine)
        self.statistics = Statistics(engine, self.history, self._dead)
        self._traces = Traces(engine, self._runs, self.history.kept, self._dead)
        self._started_at = clock.now()
        engine.observers.append(self.history)

    async def open(self) -> None:
        self.pipelines.learn_credentials()
        await self._pauses.restore()
        await self._replicas.open()
        await self.history.open()

    async def close(self) -> None:
        self.statistics.close()
        await self.history.close()

    @property
    def is_ready(self) -> bool:
        return self._engine.is_open and not self._engine.problems

    @route("GET", "/status")
    async def get_status(self) -> shapes.DaemonStatus:
        """Whether the daemon is ready, why not, and why the last edit was refused."""
        engine, reloader, mask = self._engine, self._reloader, self._engine.host.secrets.mask
        return {
            "version": _version(),
            "ready": self.is_ready,
            "startedAt": clock.iso(self._started_at),
            "config": str(engine.project.main),
            "loadedAt": clock.iso(reloader.loaded_at),
            "replicated": engine.queue.replicated,
            "webhookUrl": engine.host.webhook_url,
            "problems": engine.problems,
            "outages": [
                engine.host.secrets.mask_value({**outage.to_json(), "waiting": outage.waiting()})
                for outage in engine.host.outages
            ],
            "reloadProblems": list(map(mask, reloader.problems)),
            "warnings": [mask(str(warning)) for warning in engine.project.warnings],
            "brokenPipelines": {id_: mask(reason) for id_, reason in reloader.broken.items()},
        }

    @route("GET", "/flow")
    async def get_flow(self) -> shapes.Flow:
        """Triggers, topics, pipelines and stores, as a graph."""
        return flow_of(self._engine.project)

    @route("GET", "/stats")
    async def get_stats(self) -> shapes.Stats:
        """Cumulative counts for each pipeline and step, with backlogs and dead letters."""
        return self.statistics.stats(await self.statistics.queue_depths())

    @route("GET", "/pipelines")
    async def list_pipelines(self, query: ListQuery) -> Page[Pipeline]:
        """The pipelines, those from the files first."""
        return await self.pipelines.page(query)

    @route("POST", "/pipelines", 201, (409,))
    async def create_pipeline(self, body: DefinitionBody) -> Located[Pipeline]:
        """Checks and stores a pipeline, and makes it live."""
        listed = await self.pipelines.create(body)
        return Located(self.pipelines.row(listed), f"{PREFIX}/pipelines/{listed.id}")

    @route("GET", "/pipelines/{id}")
    async def get_pipeline(self, id: str) -> Pipeline:
        """A pipeline, by its id or name."""
        return self.pipelines.row(self.pipelines.find(id))

    @route("PUT", "/pipelines/{id}")
    async def replace_pipeline(self, id: str, body: DefinitionBody) -> Pipeline:
        """Replaces a pipeline that was made through the API. The body must have its id."""
        return self.pipelines.row(await self.pipelines.replace(id, body))

    @route("DELETE", "/pipelines/{id}", 204)
    async def delete_pipeline(self, id: str) -> None:
        """Deletes a pipeline that was made through the API. Its backlog is kept."""
        await self._pauses.set(await self.pipelines.delete(id), False)

    @route("GET", "/pipelines/{id}/source")
    async def get_source(self, id: str) -> shapes.Source:
        """A pipeline's config lines, and the line of each step."""
        listed = self.pipelines.find(id)
        return source_of(listed, self.pipelines.shown(listed.written), self._engine.project)

    @route("GET", "/pipelines/{id}/tap")
    async def tap_pipeline(self, id: str) -> Stream[shapes.Tapped]:
        """Streams what leaves each step, until the daemon stops. An empty line is a heartbeat."""
        tap = Tap(self._engine, self.pipelines.running_id(id))
        return Stream(tap.batches(), tap.close)

    @route("POST", "/pipelines/{id}/invocation", 202)
    async def invoke_pipeline(self, id: str, body: Data) -> Located[Run]:
        """Queues a run on the body, durably."""
        run = await self._runs.invoke(self.pipelines.running_id(id), body.value)
        return Located(run, f"{PREFIX}/runs/{run['id']}")

    @route("POST", "/pipelines/{id}/call")
    async def call_pipeline(self, id: str, query: shapes.CallQuery, body: Data) -> shapes.Outputs:
        """Runs a pipeline on the body, and answers when the run is over. A failure leaves no dead letter."""
        return await self._runs.call(self.pipelines.running_id(id), body.value, unmasked=query.unmasked)

    @route("POST", "/pipelines/{id}/dry-run")
    async def dry_run_pipeline(self, id: str, query: shapes.CallQuery, body: Data) -> shapes.DryRun:
        """Runs a pipeline on the body, and answers with the writes that it would have made. Nothing is saved."""
        return await self._runs.dry_run(self.pipelines.running_id(id), invocation(body.value), unmasked=query.unmasked)

    @route("POST", "/pipelines/{id}/pause")
    async def pause_pipeline(self, id: str) -> Pipeline:
        """Stops intake. Runs under way finish, and the backlog waits."""
        await self._pauses.set(self.pipelines.running_id(id), True)
        return await self.get_pipeline(id)

    @route("POST", "/pipelines/{id}/resume")
    async def resume_pipeline(self, id: str) -> Pipeline:
        """Starts intake again."""
        await self._pauses.set(self.pipelines.find(id).id, False)
        return await self.get_pipeline(id)

    @route("GET", "/runs")
    async def list_runs(self, query: PipelineListQuery) -> Page[Run]:
        """Queued, running and recent runs, newest first, each with its first reports."""
        return await self._runs.page(self.pipelines.id_for(query.pipeline), query)

    @route("GET", "/runs/{id}")
    async def get_run(self, id: str) -> Run:
        """A run's whole record."""
        return await self._runs.get(id)

    @route("GET", "/runs/{id}/step")
    async def find_step(self, id: str, query: shapes.StepQuery) -> shapes.StepNow:
        """Where one of a run's steps stands in the config now."""
        return await self._runs.step_now(id, query.position)

    @route("GET", "/traces")
    async def get_trace(self, query: shapes.TraceQuery) -> shapes.Trace:
        """The runs of one business key or trace, their dead letters, and what still waits."""
        async with self._needing_brokers():
            return await self._traces.of(query.key)

    @route("GET", "/backup", 200, (507,))
    async def get_backup(self) -> Download:
        """The data folder's database, as it is at one moment."""
        return Download(await snapshot(self._engine.host.data))

    @route("POST", "/runs/{id}/cancel", 202)
    async def cancel_run(self, id: str) -> Run:
        """Fails a run. Its `error` and `finally` still run, and its message becomes a dead letter."""
        return await self._runs.cancel(id)

    @route("POST", "/topics/{topic}", 202, (424,))
    async def publish(self, topic: str, query: shapes.PublishQuery, body: Messages) -> Count:
        """Publishes the body, or each of its JSON Lines, durably."""
        return Count(count=await messages.publish(self._engine, topic, body.values, query))

    @route("GET", "/queues")
    async def list_queues(self, query: ListQuery) -> Page[shapes.QueueRow]:
        """The backlog of each pipeline, those that were removed too."""
        wanted = Filter(query.ql, shapes.QueueRow.__annotations__).matches if query.ql else None
        async with self._needing_brokers():
            rows = await backlog_rows(self._engine)
        return await page_of(cooperatively(filter(wanted, rows)), query, lambda row: row)

    @route("POST", "/queues/{id}/move")
    async def move_queue(self, id: str, body: shapes.Move) -> Count:
        """Gives the backlog of a removed or disabled pipeline to another."""
        return await self._move(id, self.pipelines.running_id(body.to))

    @route("POST", "/queues/{id}/purge")
    async def purge_queue(self, id: str) -> Count:
        """Deletes the backlog of a removed or disabled pipeline."""
        return await self._move(id, None)

    @route("GET", "/dead-letters")
    async def list_dead_letters(self, query: PipelineListQuery) -> Page[Letter]:
        """Dead letters, oldest first, each with the start of its data."""
        async with self._needing_brokers():
            return await self._dead.page(self.pipelines.id_for(query.pipeline), query)

    @route("GET", "/dead-letters/{id}")
    async def get_dead_letter(self, id: str) -> Letter:
        """A whole dead letter, by its id or a unique start of that."""
        async with self._needing_brokers():
            return self._dead.row(await self._dead.get(id))

    @route("GET", "/dead-letters/{id}/steps")
    async def get_replay_steps(self, id: str) -> shapes.ReplaySteps:
        """The steps at which an item that was set aside can be replayed, and the one where it would go on."""
        async with self._needing_brokers():
            return self._dead.steps(await self._dead.get(id))

    @route("DELETE", "/dead-letters/{id}", 204)
    async def drop_dead_letter(self, id: str) -> None:
        """Deletes a dead letter."""
        await self.drop_dead_letters(Selection([id]))

    @route("POST", "/dead-letters/{id}/replay", 202)
    async def replay_dead_letter(self, id: str, body: shapes.Edit) -> shapes.ReplayedOne:
        """Sends a dead letter to its pipeline again, perhaps with new data or from another step."""
        async with self._needing_brokers():
            return await self._dead.replay_one(id, body, self._runs)

    @route("POST", "/dead-letters/{id}/dry-run")
    async def dry_run_dead_letter(self, id: str, body: shapes.Edit) -> shapes.DryRun:
        """Tries a replay, and answers with the writes that it would have made. Nothing is saved."""
        async with self._needing_brokers():
            return await self._dead.dry_run(id, body, self._runs)

    @route("POST", "/dead-letters:replay", 202, (404, 409))
    async def replay_dead_letters(self, body: shapes.ReplaySelection) -> shapes.Replayed:
        """Replays many dead letters. Those that cannot be replayed are kept."""
        async with self._needing_brokers():
            return await self._dead.replay(self._with_pipeline_id(body), shapes.Edit(from_step=body.from_step))

    @route("POST", "/dead-letters:drop", 200, (404, 409))
    async def drop_dead_letters(self, body: Selection) -> Count:
        """Deletes many dead letters."""
        async with self._needing_brokers():
            return Count(count=await self._dead.drop(self._with_pipeline_id(body)))

    @route("POST", "/dead-letters:export", 200, (404, 409))
    async def export_dead_letters(self, body: Selection) -> Stream[Letter]:
        """Streams many whole dead letters."""
        async with self._needing_brokers():
            return Stream(self._exported(await self._dead.select(self._with_pipeline_id(body))))

    @route("GET", "/openapi.json")
    async def get_openapi(self) -> dict[str, Any]:
        """This document."""
        from foopipes.admin.http.openapi import document

        return document(route, PREFIX, _version())

    def _needing_brokers(self) -> AbstractAsyncContextManager[None]:
        return failing_on_outage(partial(broker_problem, self._engine))

    def _with_pipeline_id(self, selection: Selection) -> Selection:
        return replace(selection, pipeline=self.pipelines.id_for(selection.pipeline))

    async def _exported(self, letters: AsyncGenerator[DeadLetter, None]) -> AsyncGenerator[list[Letter], None]:
        async with self._needing_brokers(), aclosing(letters):
            async for letter in letters:
                yield [self._dead.row(letter)]

    async def _move(self, source: str, target: str | None) -> Count:
        source = self.pipelines.id_for(source) or source
        async with self._needing_brokers(), self._reloader.lock:
            count = await move_backlog(self._engine, source, target)
        await self.history.forget_queued(source)
        return Count(count=count)


@cache
def _version() -> str:
    from importlib.metadata import version

    return version("foopipes")
