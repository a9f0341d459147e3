"""Wires the layers into a running process."""

import asyncio
import logging
import os
import secrets as random_tokens
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, field

from foopipes import backends, connectors, tasks
from foopipes.admin.history.kept import Retention
from foopipes.admin.history.shelves import Shelves
from foopipes.admin.reload import Reloader
from foopipes.admin.snapshot import remove_unfinished
from foopipes.backends.sqlite.folder import open_data_folder
from foopipes.config.definitions import Project
from foopipes.config.known_pipelines import read_known
from foopipes.config.loader import load_project
from foopipes.core import admin_token
from foopipes.core.lock import FolderLock
from foopipes.core.registry import Registry
from foopipes.core.secrets import Secrets
from foopipes.core.service import Host
from foopipes.flow import aggregate, call, collect, correlate, dedupe, foreach, validate, where
from foopipes.runtime.control import Control, Observer
from foopipes.runtime.crashes import CrashJournal
from foopipes.runtime.engine import Engine
from foopipes.runtime.engine_control import EngineControl

if TYPE_CHECKING:
    from foopipes.admin.spans import Spans

log = logging.getLogger(__name__)

Mode = Literal["serve", "until-idle", "command"]
"""For a `command`, nothing runs but what it invokes or awaits."""


class Settings(Struct, frozen=True):
    mode: Mode = "serve"
    host: str = "127.0.0.1"
    port: int = 0
    admin_host: str = "127.0.0.1"
    admin_port: int = 0
    grace: float = 8.0
    token: str = field(default_factory=lambda: random_tokens.token_urlsafe(32))
    retention: Retention = field(default_factory=Retention)


class Daemon(Struct, frozen=True):
    engine: Engine
    control: Control
    reloader: Reloader
    settings: Settings
    admin_url: str

    async def wait(self) -> int:
        """Returns when it is time to stop, with the exit code."""
        engine, exit_code = self.engine, self.control.exit_code
        if self.settings.mode != "until-idle":
            return await asyncio.shield(exit_code)
        idle = asyncio.create_task(engine.until_idle())
        either: list[asyncio.Future[Any]] = [idle, exit_code]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if idle.done():
            idle.result()
        idle.cancel()
        asked = exit_code.result() if exit_code.done() else 0
        return asked or int(engine.environment.any_failed)


@cache
def built_ins() -> Registry:
    registry = Registry()
    for package in tasks, backends, connectors:
        registry.add_package(package)
    for module in aggregate, call, collect, correlate, dedupe, foreach, validate, where:
        registry.add_module(module)
    return registry


def load(config: Path, secrets: Secrets, data_folder: Path | None = None) -> Project:
    """It only reads the data folder, which need not exist."""
    known = read_known(data_folder) if data_folder else None
    return load_project(config, built_ins(), secrets, variables=admin_token.variables, known=known)


def _spans(secrets: Secrets) -> "Spans | None":
    if not any(os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}ENDPOINT") for signal in ("", "TRACES_")):
        return None
    try:
        from foopipes.admin.spans import Spans
    except ImportError as error:
        log.warning("no spans are sent (%s): in Foopipes' source folder, run pip install '.[otel]'", error)
        return None
    if os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf") != "http/protobuf":
        log.warning(
            "spans are sent as http/protobuf, whatever OTEL_EXPORTER_OTLP_PROTOCOL says; its usual port is 4318"
        )
    return Spans(secrets)


@asynccontextmanager
async def running(
    project: Project, lock: FolderLock, settings: Settings, observer: Observer | None = None
) -> AsyncIterator[Daemon]:
    """The caller holds the lock. Leaving the block stops everything in order."""
    from foopipes.admin.http.server import AdminServer  # `validate` needs no web server

    secrets = project.namespaces.secrets
    secrets.add(settings.token)
    async with AsyncExitStack() as stack:
        data = await open_data_folder(lock.folder)
        stack.push_async_callback(data.close)
        remove_unfinished(lock.folder)
        await Shelves(data).import_files()
        journal = CrashJournal(lock.folder / "running")
        stack.callback(journal.close)
        host = Host(project.folder, data, secrets, settings.host, settings.port)
        if spans := _spans(secrets):
            stack.push_async_callback(spans.close)
        engine = Engine(host, journal, grace=settings.grace, is_timed=spans is not None)
        control = EngineControl(engine)
        control.observers += filter(None, (spans, observer))
        reloader = Reloader(control, built_ins())
        admin = AdminServer(control, reloader, settings.token, settings.retention)
        stack.push_async_callback(admin.close)
        stack.push_async_callback(engine.stop)
        stack.push_async_callback(reloader.close)
        await reloader.start(project)
        admin_url = await admin.open(settings.admin_host, settings.admin_port)
        if settings.mode != "command":
            await engine.begin(once=settings.mode == "until-idle")
            if settings.mode == "serve":
                await stack.enter_async_context(reloader.watching())
            contact = {"url": admin_url, "token": settings.token}

            def announce() -> None:
                lock.announce({**contact, "webhookUrl": host.webhook_url})

            reloader.after_change.append(announce)
            announce()
            stack.callback(lock.withdraw)
            await reloader.report_left_behind()
            webhooks = f", webhooks at {host.webhook_url}" if host.webhook_url else ""
            waiting = f"; still waiting for {', '.join(engine.problems)}" if engine.problems else ""
            log.info("ready: %d pipelines, management at %s%s%s", len(engine.pipelines), admin_url, webhooks, waiting)
        yield Daemon(engine, control, reloader, settings, admin_url)
