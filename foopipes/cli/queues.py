"""`foopipes queues`."""

from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from foopipes.cli.client import with_client
from foopipes.cli.options import json_option, project_options
from foopipes.cli.output import counted, print_json_list, print_table


@click.group(invoke_without_command=True)
@json_option
@project_options
@click.pass_context
def queues(context: click.Context, as_json: bool, config: Path, data_dir: Path | None) -> None:
    """List each pipeline's backlog, or move or purge one that was left behind."""
    if context.invoked_subcommand:
        return
    found = with_client(config, data_dir, lambda api: list(api.items("queues")))
    if as_json:
        print_json_list(found)
        return
    rows = [(q["pipeline"], q["state"], _backlog(q), q["deferred"], q["groups"], _age(q["oldestAge"])) for q in found]
    print_table(("PIPELINE", "STATE", "BACKLOG", "DEFERRED", "GROUPS", "OLDEST"), rows, "no pipelines")


@queues.command()
@click.argument("source")
@click.argument("target")
@project_options
def move(source: str, target: str, **_project: Any) -> None:
    """Give the backlog of SOURCE, which was removed, renamed or disabled, to the pipeline TARGET."""
    click.echo(f"moved {_change(source, 'move', {'to': target})}")


@queues.command()
@click.argument("pipeline")
@project_options
def purge(pipeline: str, **_project: Any) -> None:
    """Delete the backlog of PIPELINE, which was removed, renamed or disabled, for good."""
    click.echo(f"purged {_change(pipeline, 'purge', None)}")


def _change(pipeline: str, action: str, body: object) -> str:
    config, data_dir = _given("config"), _given("data_dir")
    answer = with_client(config, data_dir, lambda api: api.request("POST", "queues", pipeline, action, body=body))
    return counted(answer["count"], "message")


def _given(name: str) -> Any:
    """An option may stand before the subcommand's name or after it."""
    context = click.get_current_context()
    assert context.parent
    typed_here = context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
    return (context if typed_here else context.parent).params[name]


def _backlog(row: Any) -> str:
    return f"{row['backlog']}{'+' if row.get('uncounted') else ''}"


def _age(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(seconds=round(seconds))
