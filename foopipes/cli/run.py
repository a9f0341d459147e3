"""`foopipes run` and `foopipes validate`."""

import asyncio
import gc
import logging
import signal
import sys
import time
from contextlib import closing, nullcontext
from pathlib import Path

import click
from msgspec.structs import replace

from foopipes import daemon
from foopipes.admin.history.kept import Retention
from foopipes.cli.logs import start_logging
from foopipes.cli.loop import run_loop
from foopipes.cli.options import config_argument, data_dir_option, data_folder, option, seconds_or_number
from foopipes.cli.progress import Totals, showing_progress
from foopipes.cli.watchdog import exiting_if_blocked
from foopipes.config.definitions import Project
from foopipes.config.nodes import ConfigError
from foopipes.core import admin_token, limits
from foopipes.core.errors import FoopipesError
from foopipes.core.lock import FolderLock
from foopipes.core.quantities import parse_size
from foopipes.core.secrets import Secrets

log = logging.getLogger(__name__)

_PORT = click.IntRange(0, 65535)
_LEVELS = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
# A command holds the lock for a moment, and a daemon that has just been killed may not have lost it yet.
_WAIT_FOR_LOCK = {"command": 30.0, "daemon": 0.5}


@click.command()
@config_argument
@data_dir_option
def validate(config: Path, data_dir: Path | None) -> None:
    """Check a config, without contacting any service."""
    project = _load(config, Secrets(), data_dir)
    if project.identities.doubts:
        raise ConfigError(project.identities.doubts)
    for warning in project.warnings:
        click.echo(warning, err=True)
    count = len(project.pipelines)
    click.echo(f"{project.main.name} is valid: {count} pipeline{'' if count == 1 else 's'}")


@click.command()
@config_argument
@data_dir_option
@option("--until-idle", is_flag=True, help="Exit once nothing is waiting, deferred or running; 1 if anything failed.")
@option("--host", default="127.0.0.1", help="Where webhooks listen.")
@option("--port", type=_PORT, default=5000, help="The webhook port; 0 takes a free one.")
@option("--admin-host", default="127.0.0.1", help="Where management listens.")
@option("--admin-port", type=_PORT, help="The management port.  [default: 5001; with --until-idle, a free one]")
@option("--grace", type=seconds_or_number, default="8s", metavar="DURATION", help="For runs to finish on a stop.")
@option("--history", type=seconds_or_number, default="30d", metavar="DURATION", help="To keep failed and keyed runs.")
@option("--history-size", type=parse_size, default="1GB", metavar="SIZE", help="Past this, the oldest of those go.")
@option("--log-level", type=_LEVELS, default="info")
@option("--log-format", type=click.Choice(["text", "json"], case_sensitive=False), default="text")
def run(
    config: Path,
    data_dir: Path | None,
    until_idle: bool,
    host: str,
    port: int,
    admin_host: str,
    admin_port: int | None,
    grace: float,
    history: float,
    history_size: int,
    log_level: str,
    log_format: str,
) -> None:
    """Run the daemon."""
    secrets = Secrets()
    start_logging(log_level, log_format, secrets)
    project = _load(config, secrets, data_dir)
    for warning in project.warnings:
        log.warning("%s: %s", warning.position, warning.message)
    admin_port = admin_port if admin_port is not None else 0 if until_idle else 5001
    settings = daemon.Settings("until-idle" if until_idle else "serve", host, port, admin_host, admin_port, grace)
    settings = replace(settings, retention=Retention(history, history_size))
    if token := admin_token.variables.get(admin_token.NAME):
        settings = replace(settings, token=token)
    with closing(FolderLock(data_folder(config, data_dir))) as lock:
        _acquire(lock)
        code = run_loop(_serve_unless_blocked(project, lock, settings))
    sys.exit(code)


def _load(config: Path, secrets: Secrets, data_dir: Path | None) -> Project:
    gc.disable()  # what is loaded lives for good
    try:
        return daemon.load(config, secrets, data_folder(config, data_dir))
    finally:
        gc.freeze()
        gc.enable()


def _acquire(lock: FolderLock) -> None:
    began = time.monotonic()
    while not lock.try_acquire("daemon"):
        owner, pid = lock.holder
        if time.monotonic() - began > _WAIT_FOR_LOCK.get(owner, 1):
            raise FoopipesError(f"the data folder {lock.folder} is in use by another Foopipes, process {pid}")
        time.sleep(0.02)


def _tune_interpreter() -> None:
    gc.freeze()  # what was started lives for good
    sys.setswitchinterval(0.0005)  # at 5 ms, a busy loop keeps the threads that write to disk waiting


async def _serve_unless_blocked(project: Project, lock: FolderLock, settings: daemon.Settings) -> int:
    with exiting_if_blocked(limits.BLOCKED_LOOP_SECONDS):
        return await _serve(project, lock, settings)


async def _serve(project: Project, lock: FolderLock, settings: daemon.Settings) -> int:
    loop, signalled = asyncio.get_running_loop(), asyncio.Event()
    for stop in signal.SIGTERM, signal.SIGINT:
        loop.add_signal_handler(stop, signalled.set)
    asked_early = asyncio.Event()
    loop.add_signal_handler(signal.SIGHUP, asked_early.set)
    totals = Totals() if settings.mode == "until-idle" else None
    async with daemon.running(project, lock, settings, totals) as running:
        loop.add_signal_handler(signal.SIGHUP, running.reloader.ask)
        if asked_early.is_set():
            running.reloader.ask()
        _tune_interpreter()
        listening = asyncio.create_task(signalled.wait())
        listening.add_done_callback(lambda _: running.engine.request_exit(0))
        async with showing_progress(running.engine, totals) if totals else nullcontext():
            code = await running.wait()
        if settings.mode == "serve":
            log.info("stopping")
    return code
