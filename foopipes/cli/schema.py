"""`foopipes schema`."""

import json
from pathlib import Path

import click

from foopipes import daemon
from foopipes.cli.options import PATH, option
from foopipes.cli.partial_config import bare_reader, optional_main_file
from foopipes.config.nodes import ConfigError
from foopipes.config.plugins import load_plugins
from foopipes.config.reference import filters_page, services_page, tasks_page
from foopipes.config.schema import config_schema
from foopipes.config.sources import read_documents
from foopipes.core.errors import ArgumentError
from foopipes.core.registry import Registry


@click.command()
@option("--config", type=PATH, help="The config whose plugins to add.  [default: the one in this folder, if any]")
@option(
    "--markdown",
    type=click.Choice(["tasks", "services", "filters", "plugins"]),
    is_flag=False,
    flag_value="plugins",
    help="Print a reference page instead: of all tasks, services or filters or, by default, of what the plugins add.",
)
def schema(config: Path | None, markdown: str | None) -> None:
    """Print the JSON Schema of a config, for an editor."""
    registry = _registry(config)
    match markdown:
        case "tasks":
            click.echo(tasks_page(registry.tasks.values()))
        case "services":
            click.echo(services_page(registry.services.values()))
        case "filters":
            click.echo(filters_page())
        case "plugins":
            click.echo(_plugins_page(registry))
        case _:
            click.echo(json.dumps(config_schema(registry), indent=2))


def _plugins_page(registry: Registry) -> str:
    built_in = daemon.built_ins()
    tasks = [task for name, task in registry.tasks.items() if name not in built_in.tasks]
    services = [service for name, service in registry.services.items() if name not in built_in.services]
    if not (tasks or services):
        raise ArgumentError("no config here has `plugins`; for what is built in, give --markdown tasks or services")
    return "\n\n".join(([tasks_page(tasks)] if tasks else []) + ([services_page(services)] if services else []))


def _registry(config: Path | None) -> Registry:
    """Only the plugins are loaded: a config that is half written is the one that needs a schema most."""
    registry = daemon.built_ins().copy()
    if (main := optional_main_file(config)) is None:
        return registry
    reader = bare_reader(main.parent, registry, {})
    documents = read_documents(main, reader)
    if documents.complete:
        reader.problems.found.clear()
        load_plugins(documents.plugins, reader, registry, main.parent)
    if reader.problems.any_error:
        raise ConfigError(reader.problems.found)
    return registry
