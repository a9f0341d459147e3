"""`foopipes publish` and `foopipes invoke`."""

from collections.abc import Iterable
from contextlib import nullcontext
from http import HTTPStatus
from pathlib import Path
from typing import Any

import click

from foopipes.admin.http import lines as json_lines
from foopipes.cli.client import Client, RefusalError, with_client
from foopipes.cli.data import checked_lines, read_body
from foopipes.cli.options import option, project_options
from foopipes.cli.output import as_json, counted, print_json, printable
from foopipes.core.errors import FoopipesError
from foopipes.core.quantities import parse_duration

binary_option = option("--binary", is_flag=True, help="Take DATA as bytes.")


def _media_type(binary: bool) -> str:
    return "application/octet-stream" if binary else "application/json"


@click.command()
@click.argument("topic")
@click.argument("data", default="{}")
@option("--lines", is_flag=True, help="Send each line of JSON Lines as a message.")
@binary_option
@option("--defer", type=parse_duration, metavar="DURATION", help="Deliver it only after this long.")
@option("--await", "wait", is_flag=True, help="Return when every subscriber has finished.")
@option("--queue-service", default="queue", metavar="NAME", help="The service to publish on.")
@project_options
def publish(
    topic: str,
    data: str,
    lines: bool,
    binary: bool,
    defer: float | None,
    wait: bool,
    queue_service: str,
    config: Path,
    data_dir: Path | None,
) -> None:
    """Publish DATA (JSON, @file or -) to TOPIC, and return once it is durable."""
    if lines and binary:
        raise click.UsageError("--lines and --binary cannot go together")
    query = {"defer": defer, "await": "true" if wait else None, "service": queue_service, "mandatory": "true"}
    options = {"query": query, "content_type": json_lines.MEDIA_TYPE if lines else _media_type(binary)}
    with checked_lines(data) if lines else nullcontext([read_body(data, binary=binary)]) as bodies:
        with_client(config, data_dir, lambda api: _send(api, topic, bodies, options))


def _send(api: Client, topic: str, bodies: Iterable[bytes], options: dict[str, Any]) -> None:
    """An awaited message that fails does not keep the others from being sent."""
    sent, failure = 0, None
    for body in bodies:
        try:
            api.request("POST", "topics", topic, body=body, **options)
        except FoopipesError as error:
            if not (isinstance(error, RefusalError) and error.status == HTTPStatus.FAILED_DEPENDENCY):
                raise FoopipesError(f"after {counted(sent, 'message')}: {error}") if sent else error from None
            failure = failure or error
        sent += body.count(b"\n")
    if failure:
        raise failure


@click.command()
@click.argument("pipeline")
@click.argument("data", default="{}")
@binary_option
@option("--dry-run", is_flag=True, help="Read as usual, and print each write in place of making it.")
@project_options
def invoke(pipeline: str, data: str, binary: bool, dry_run: bool, config: Path, data_dir: Path | None) -> None:
    """Run PIPELINE on DATA (JSON, @file or -), and print what left `do` as JSON Lines."""
    body, kind, query = read_body(data, binary=binary), _media_type(binary), {"unmasked": "true"}
    action = "dry-run" if dry_run else "call"
    answer = with_client(
        config,
        data_dir,
        lambda api: api.request("POST", "pipelines", pipeline, action, query=query, body=body, content_type=kind),
    )
    if dry_run:
        _print_effects(answer)
    if error := answer["run"]["error"]:
        where = f" ({error['task']} at {error['position']})" if error["position"] else ""
        raise FoopipesError(f"the run failed: {error['message']}{where}")
    for output in answer["outputs"]:
        print_json(output)
    if set_aside := answer["run"]["failedItems"]:
        raise FoopipesError(f"{counted(set_aside, 'item')} failed" + ("" if dry_run else "; see `foopipes dead list`"))


def _print_effects(answer: dict[str, Any]) -> None:
    """Prints to stderr, so that stdout holds only the outputs."""
    for effect in answer["effects"]:
        lines = [f"{name}: {as_json(value)}" for name, value in effect["details"].items()]
        if "data" in effect:
            lines += data.splitlines() if isinstance(data := effect["data"], str) else [as_json(data)]
        click.echo(printable("\n    ".join([f"would {effect['action']}", *lines])), err=True)
    code = "Scripts and modules did run, and only their writes through `context` were held back."
    click.echo(f"Dry run: {code if answer['hasCode'] else 'nothing was written.'}", err=True)
