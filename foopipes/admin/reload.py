"""Keeps the engine on the newest config that is valid: the files, and the pipelines made through the API."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from foopipes.admin.pipeline_ids import PipelineIds
from foopipes.admin.stored import StoredPipeline, StoredPipelines
from foopipes.config.definitions import Project
from foopipes.config.loader import load_project
from foopipes.config.nodes import ConfigError
from foopipes.config.removals import signs_of_half_a_save
from foopipes.config.used_files import own_files_of
from foopipes.core import clock
from foopipes.core.errors import FoopipesError, OutageError
from foopipes.core.registry import Registry
from foopipes.core.store import Store
from foopipes.core.supervisor import Supervisor
from foopipes.core.watching import Watch
from foopipes.runtime.control import Control

log = logging.getLogger(__name__)

STILL_SECONDS = 5.0
"""How long the files must be still before an edit that takes something away goes live by itself."""

# An editor may empty a file and then write it, so a changed file is read only after this pause.
_DEBOUNCE_SECONDS = 0.1
_BROKER_SECONDS = 1.0
_WATCHING = "watch the config"
_CONFIRMING = "compare the ids of pipelines with those of the other replicas"
_WRITING_IDS = "write down the ids of the pipelines that have none"
_HOLDING = "the edit %s, so it waits until the files have been still for %g s; SIGHUP applies it now"
_LEFT_BEHIND = "%d messages are kept for %r, which was removed, renamed or disabled; see `foopipes queues`"


class _HeldEdit(NamedTuple):
    from_files: Project
    due: float
    """When it goes live, by the event loop's clock."""


class Reloader:
    def __init__(self, engine: Control, registry: Registry) -> None:
        self.lock = asyncio.Lock()
        """Held during every change of the running config."""
        self.problems: list[str] = []
        """Why the last edit was refused."""
        self.loaded_at = self.files_read_at = clock.now()
        self.stored: Mapping[str, StoredPipeline] = {}
        self.broken: Mapping[str, str] = {}
        """Why each stored pipeline that does not load with the files is left out. It runs again once mended."""
        self.after_change: list[Callable[[], None]] = []
        self._engine = engine
        self._registry = registry
        self._watch: Watch | None = None
        self._asked = False
        self._held: _HeldEdit | None = None
        self._confirming: asyncio.Task[None] | None = None
        self._writing_ids: asyncio.Task[None] | None = None
        self._supervisor = Supervisor(longest_wait=0.5)

    async def start(self, from_files: Project) -> None:
        self._footprint = from_files.footprint
        self._ids = PipelineIds(self._engine.host)
        from_files = await self._identified(from_files, None)
        self.stored = await StoredPipelines(self._engine.host.data).read()
        project, self.broken = self._with_stored(from_files, self.stored, may_break=self.stored)
        for pipeline_id, reason in self.broken.items():
            log.error("the pipeline %r, made through the API, is left out: %s", pipeline_id, reason)
        await self._apply(project, self.stored, self.broken)

    async def close(self) -> None:
        await self._supervisor.close()

    @property
    def _store(self) -> StoredPipelines:
        return StoredPipelines(self._engine.shared_backend or self._engine.host.data)

    async def follow_stored(self) -> None:
        """Applies other replicas' changes to stored pipelines, leaving out any that do not load with our files."""
        while True:
            known = self.stored
            stored = await self._store.read()  # unlocked, so that a database outage does not block reloads
            async with self.lock:
                if self.stored is known:
                    if stored != known:
                        project, broken = await self._load(stored, may_break=stored)
                        await self._apply(project, stored, broken)
                    return

    async def save(self, pipeline: StoredPipeline) -> None:
        """Hold `lock`. Raises `ConfigError`."""
        stored = {**self.stored, pipeline.id: pipeline}
        project, broken = await self._load(stored, may_break=self.broken.keys() - {pipeline.id})
        await self._store_and_apply(pipeline.id, project, stored, broken)

    async def delete(self, pipeline_id: str) -> None:
        """Hold `lock`. Raises `ConfigError` if another pipeline calls it."""
        stored = {id_: pipeline for id_, pipeline in self.stored.items() if id_ != pipeline_id}
        project, broken = await self._load(stored, may_break=self.broken)
        await self._store_and_apply(pipeline_id, project, stored, broken)

    async def _store_and_apply(
        self, pipeline_id: str, project: Project, stored: Mapping[str, StoredPipeline], broken: Mapping[str, str]
    ) -> None:
        async def write(pipeline: StoredPipeline | None) -> None:
            await (self._store.put(pipeline) if pipeline else self._store.delete(pipeline_id))

        await write(stored.get(pipeline_id))
        try:
            await self._apply(project, stored, broken)
        except Exception:  # undo the write, or the refused change would take effect at the next start
            await write(self.stored.get(pipeline_id))
            raise

    def ask(self) -> None:
        """Reloads soon, even if no file looks changed."""
        self._asked = True
        if self._watch:
            self._watch.wake()

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Reloads on every change while the block runs."""
        began = asyncio.Event()

        async def follow() -> None:
            try:
                await self._follow_changes(began)
            finally:
                began.set()

        self._supervisor.keep_running(_WATCHING, follow)
        try:
            await began.wait()
            yield
        finally:
            await self._supervisor.close()

    async def _follow_changes(self, watching: asyncio.Event) -> None:
        while True:
            folders = self._footprint.folders()
            async with Watch(folders) as self._watch:
                watching.set()
                self._supervisor.recovered(_WATCHING)
                while folders == self._footprint.folders():
                    if self._asked or self._footprint.has_changed():
                        await self._footprint.until_stable(_DEBOUNCE_SECONDS)
                        await self.reload(hold_removals=not self._asked)
                    elif self._held is None:
                        await self._watch.wait()
                    elif (left := self._held.due - asyncio.get_running_loop().time()) > 0:
                        await self._watch.wait(left)
                    else:
                        await self._release_held()

    async def reload(self, *, hold_removals: bool = False) -> None:
        self._asked, self._held = False, None
        self._footprint = self._footprint.now()
        async with self._changing():
            # The files are loaded without the stored pipelines, as they will be at the next start.
            from_files = await asyncio.to_thread(self._read_files)
            if hold_removals and (sign := next(signs_of_half_a_save(self._engine.project, from_files), None)):
                self._footprint = self._footprint.joined(from_files.footprint)
                self._held = _HeldEdit(from_files, asyncio.get_running_loop().time() + STILL_SECONDS)
                log.info(_HOLDING, sign, STILL_SECONDS)
            else:
                await self._go_live(from_files)

    async def _release_held(self) -> None:
        """Applies the held edit as it was read. Reading again could catch the next save half done."""
        async with self._changing():
            if held := self._held:
                self._held = None
                await self._go_live(held.from_files)

    @asynccontextmanager
    async def _changing(self) -> AsyncIterator[None]:
        """Holds `lock`, and reports an edit that is refused."""
        async with self.lock:
            try:
                yield
            except Exception as error:
                if isinstance(error, ConfigError) and error.footprint:
                    self._footprint = self._footprint.joined(error.footprint)
                said = self._engine.host.secrets.mask(str(error))
                self.problems = said.splitlines()
                log.error("the config was not reloaded:\n%s", said, exc_info=not isinstance(error, FoopipesError))

    async def _go_live(self, from_files: Project) -> None:
        self._footprint = from_files.footprint
        from_files = await self._identified(from_files, self._engine.project)
        project, broken = await asyncio.to_thread(self._with_stored, from_files, self.stored, self.broken)
        await self._apply(project, self.stored, broken)
        self.problems, self.files_read_at = [], self.loaded_at
        for warning in project.warnings:
            log.warning("%s: %s", warning.position, warning.message)
        log.info("reloaded: %d pipelines", len(self._engine.steps))
        await self.report_left_behind()

    async def report_left_behind(self) -> None:
        with suppress(TimeoutError, FoopipesError):  # the broker is down, which is reported too
            async with asyncio.timeout(_BROKER_SECONDS):
                backlogs = await self._engine.backlogs()
                if await self._lacks_earlier_state():
                    log.warning(
                        "the data folder holds values of `state`, and the new one has none; see `foopipes migrate`"
                    )
            for backlog in backlogs:
                if not self._engine.is_consumed(backlog.pipeline) and (
                    count := backlog.waiting + backlog.deferred + backlog.groups
                ):
                    log.warning(_LEFT_BEHIND, count, backlog.pipeline)

    async def _lacks_earlier_state(self) -> bool:
        """Whether `state` is now an empty store on the shared backend, while the data folder still has values."""
        host, backend = self._engine.host, self._engine.shared_backend
        if not (backend and isinstance(host.state, Store) and host.state.backend is backend):
            return False
        here, there = [await anext(each.keys("", ""), None) for each in (host.data.documents("state"), host.state)]
        return here is not None and there is None

    async def _identified(self, project: Project, running: Project | None) -> Project:
        """Gives the pipelines their remembered ids. If any id changes, the result lacks the stored pipelines."""
        identities = await self._ids.decide(project, running)
        if self._ids.is_unwritten and (self._writing_ids is None or self._writing_ids.done()):
            self._writing_ids = self._supervisor.keep_running(_WRITING_IDS, self._write_ids)
        if identities.ids == project.identities.ids:
            return replace(project, identities=identities)
        namespaces = project.namespaces
        load = partial(load_project, previous=project, reread=False, variables=namespaces.env, known=identities.known)
        return await asyncio.to_thread(load, project.main, self._registry, namespaces.secrets)

    async def _write_ids(self) -> None:
        async with self.lock:
            await self._ids.write()

    async def _confirm_ids(self) -> None:
        """Checks the ids against the other replicas', after a start or reload that could not reach the broker."""
        if (broker := self._ids.unconfirmed) and broker.problem:
            raise OutageError(broker.problem)
        async with self.lock:
            running = self._engine.project
            try:
                confirmed = await self._identified(running, running)
            except ConfigError as error:
                log.error("stopping, since this config does not fit what the other replicas ran:\n%s", error)
                if not self._engine.exit_code.done():
                    self._engine.exit_code.set_result(2)
                return
            if self._ids.unconfirmed:
                raise OutageError("the broker does not answer")
            pairs = zip(running.identities.ids, confirmed.identities.ids, strict=False)
            if renamed := {old: new for old, new in pairs if old != new}:
                project, broken = await asyncio.to_thread(self._with_stored, confirmed, self.stored, self.broken)
                await self._apply(project, self.stored, broken)
            for old, new in renamed.items():
                log.warning("the pipeline %r now runs as %r, as it does on the other replicas", old, new)
                if not self._engine.is_enabled(old):
                    await self._engine.move(old, new)

    def _read_files(self) -> Project:
        previous = self._engine.project
        if not previous.main.is_file() or not previous.main.stat().st_size:
            raise FoopipesError(f"{previous.main.name} is missing or empty")
        namespaces = previous.namespaces
        return load_project(
            previous.main, self._registry, namespaces.secrets, previous=previous, variables=namespaces.env
        )

    async def _load(
        self, stored: Mapping[str, StoredPipeline], may_break: Collection[str]
    ) -> tuple[Project, dict[str, str]]:
        return await asyncio.to_thread(self._with_stored, self._engine.project, stored, may_break)

    def _with_stored(
        self, files: Project, stored: Mapping[str, StoredPipeline], may_break: Collection[str]
    ) -> tuple[Project, dict[str, str]]:
        """Adds the stored pipelines. The files are not read again, so that a half-made edit cannot fail a request.

        Those in `may_break` that do not load are left out, and returned with their errors. Any other error is raised.
        """
        broken: dict[str, str] = {}
        while True:
            joining = [pipeline for pipeline in stored.values() if pipeline.id not in broken]
            if not joining and not any(pipeline.from_api for pipeline in files.pipelines):
                return files, broken
            try:
                project = load_project(
                    files.main,
                    self._registry,
                    files.namespaces.secrets,
                    previous=files,
                    reread=False,
                    from_api=[pipeline.node() for pipeline in joining],
                    variables=files.namespaces.env,
                )
            except ConfigError as error:
                errors = [problem for problem in error.problems if not problem.warning]
                blamed = [p for p in joining if any(problem.position.file == p.file for problem in errors)] or joining
                if not (excused := [pipeline for pipeline in blamed if pipeline.id in may_break]):
                    raise
                for pipeline in excused:
                    own = [problem for problem in errors if problem.position.file == pipeline.file]
                    broken[pipeline.id] = "\n".join(map(str, own or errors))
            else:
                return project, broken

    async def _apply(self, project: Project, stored: Mapping[str, StoredPipeline], broken: Mapping[str, str]) -> None:
        host = self._engine.host
        before = host.own_files
        host.own_files = own_files_of(project, host.data.path)
        try:
            await self._engine.apply(project)
        except Exception:
            host.own_files = before
            raise
        for listener in self.after_change:
            listener()
        self.stored, self.broken, self.loaded_at = stored, broken, clock.now()
        if self._ids.unconfirmed and (self._confirming is None or self._confirming.done()):
            self._confirming = self._supervisor.keep_running(_CONFIRMING, self._confirm_ids)
