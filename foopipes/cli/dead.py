"""`foopipes dead`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

from foopipes.admin.masking.payloads import as_json as bytes_as_json
from foopipes.cli.client import Client, fetched, with_client
from foopipes.cli.data import read_body
from foopipes.cli.options import F, json_option, option, project_options, ql_option
from foopipes.cli.output import counted, print_json, print_json_list, print_table
from foopipes.core.errors import FoopipesError


@click.group()
def dead() -> None:
    """Look at, replay or drop dead letters. An ID may be the unique start of one."""


def _selection_options(command: F) -> F:
    """The selecting options ignore the environment, so that a stray variable cannot decide what is deleted."""
    parameters: list[Callable[[F], F]] = [
        project_options,
        click.option("--all", "every", is_flag=True, help="Every dead letter."),
        click.option("--ql", metavar="RSQL", help="Those that fit this filter."),
        click.option("--pipeline", help="Those of this pipeline."),
        click.argument("ids", nargs=-1, metavar="[ID]..."),
    ]
    for parameter in parameters:
        command = parameter(command)
    return command


def _selection(ids: tuple[str, ...], pipeline: str | None, ql: str | None, every: bool) -> dict[str, Any]:
    if not (ids or pipeline or ql or every):
        raise click.UsageError("give an ID, --pipeline, --ql or --all")
    if ids and every:
        raise click.UsageError("give an ID or --all, not both")
    return {"ids": ids or None, "pipeline": pipeline, "ql": ql, "all": every}


def _exported(selection: dict[str, Any], config: Path, data_dir: Path | None) -> Iterator[Any]:
    def export(api: Client) -> Iterator[Any]:
        with api.open("POST", "dead-letters:export", body=selection) as response:
            yield from api.lines(response)

    return fetched(config, data_dir, export)


@dead.command("list")
@option("--pipeline", help="Only this pipeline's.")
@ql_option
@click.option("--all", is_flag=True, expose_value=False, help="Every dead letter, as without it.")
@json_option
@project_options
def list_letters(pipeline: str | None, ql: str | None, as_json: bool, config: Path, data_dir: Path | None) -> None:
    """List dead letters, oldest first."""
    letters = _exported(_selection((), pipeline, ql, every=True), config, data_dir)
    if as_json:
        print_json_list(letters)
        return
    rows = ((x["id"], x["time"], x["pipeline"], x["topic"], x["reason"], x["error"]["message"]) for x in letters)
    print_table(("ID", "TIME", "PIPELINE", "TOPIC", "REASON", "ERROR"), rows, "no dead letters")


@dead.command()
@_selection_options
@json_option
def show(as_json: bool, config: Path, data_dir: Path | None, **chosen: Any) -> None:
    """Print dead letters whole, each as a JSON object."""
    for letter in _exported(_selection(**chosen), config, data_dir):
        print_json(letter, indent=-1 if as_json else 2)


@dead.command()
@_selection_options
@click.option("--data", metavar="DATA", help="New data for one letter: JSON, @file or -.")
@click.option("--binary", is_flag=True, help="Take the new data as bytes.")
@click.option(
    "--from-step",
    "addresses",
    metavar="ADDRESS",
    multiple=True,
    help="Where an item that was set aside goes on, such as do.2 (counted from 0), to.0, or to for every `to` task.",
)
def replay(
    data: str | None, binary: bool, addresses: tuple[str, ...], config: Path, data_dir: Path | None, **chosen: Any
) -> None:
    """Send dead letters to their pipelines again."""
    body = _selection(**chosen)
    path = ["dead-letters:replay"]
    if data is not None:
        if len(chosen["ids"]) != 1 or chosen["pipeline"] or chosen["ql"]:
            raise click.UsageError("--data takes exactly one ID, and no --pipeline or --ql")
        content = read_body(data, binary=binary)
        body = {"data": bytes_as_json(content) if binary else msgspec.Raw(content), "binary": binary}
        path = ["dead-letters", chosen["ids"][0], "replay"]
    elif binary:
        raise click.UsageError("--binary needs --data")
    if addresses:
        body["fromStep"] = addresses
    answer = with_client(config, data_dir, lambda api: api.request("POST", *path, body=body))
    click.echo(f"replayed {counted(answer['count'], 'dead letter')}")
    if kept := answer.get("kept"):
        reasons = "".join(f"\n{id_}: {reason}" for id_, reason in answer["refused"].items())
        raise FoopipesError(f"kept {counted(kept, 'dead letter')}:{reasons}")


@dead.command()
@_selection_options
def drop(config: Path, data_dir: Path | None, **chosen: Any) -> None:
    """Delete dead letters for good."""
    selection = _selection(**chosen)
    answer = with_client(config, data_dir, lambda api: api.request("POST", "dead-letters:drop", body=selection))
    click.echo(f"dropped {counted(answer['count'], 'dead letter')}")
