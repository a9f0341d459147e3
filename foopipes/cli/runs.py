"""`foopipes runs`."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import click

from foopipes.cli.client import fetched, with_client
from foopipes.cli.options import json_option, option, project_options, ql_option
from foopipes.cli.output import print_json, print_json_list, print_table, seconds_taken

_IN_A_TABLE = 50
_STEP_COLUMNS = ("position", "task", "in", "out", "skipped", "failed", "seconds")
_LEVELS = ("infos", "warnings", "failures")


@click.command()
@click.argument("run_id", metavar="[ID]", required=False)
@option("--pipeline", help="Only this pipeline's.")
@ql_option
@option("--limit", type=click.IntRange(1), help=f"At most this many.  [default: {_IN_A_TABLE}; with --json, all]")
@json_option
@project_options
def runs(
    run_id: str | None,
    pipeline: str | None,
    ql: str | None,
    limit: int | None,
    as_json: bool,
    config: Path,
    data_dir: Path | None,
) -> None:
    """List recent runs, newest first, or show the run ID."""
    if run_id is not None:
        run = with_client(config, data_dir, lambda api: api.request("GET", "runs", run_id))
        (print_json if as_json else _print_run)(run)
        return
    most = limit or (None if as_json else _IN_A_TABLE + 1)
    found = fetched(
        config, data_dir, lambda api: islice(_without_repeats(api.items("runs", pipeline=pipeline, ql=ql)), most)
    )
    if as_json:
        print_json_list(found)
        return
    rows = map(_row, islice(found, limit or _IN_A_TABLE))
    print_table(("ID", "STARTED", "PIPELINE", "STATUS", "SECONDS", "ERROR"), rows, "no runs")
    if next(found, None):
        click.echo(f"these are the newest {_IN_A_TABLE}; see --limit", err=True)


def _without_repeats(found: Iterable[Any]) -> Iterator[Any]:
    """A run can come twice, since new runs push the others onto the next page."""
    seen = set()
    for run in found:
        if run["id"] not in seen:
            seen.add(run["id"])
            yield run


def _row(run: dict[str, Any]) -> tuple[Any, ...]:
    error = run["error"]["message"] if run["error"] else ""
    return run["id"], run["startedAt"], run["pipeline"], run["status"], seconds_taken(run), error


def _print_run(run: dict[str, Any]) -> None:
    facts = {name: value for name, value in run.items() if value and not isinstance(value, list | dict)}
    facts |= {f"error.{name}": value for name, value in (run["error"] or {}).items() if value}
    print_table(("FIELD", "VALUE"), facts.items(), "", longest=None)
    steps = [[step[column] for column in _STEP_COLUMNS] for step in run["steps"]]
    reports = [(level[:-1], r["code"], r["position"], r["message"]) for level in _LEVELS for r in run[level]]
    tables: list[tuple[Any, Any]] = [(_STEP_COLUMNS, steps), (("level", "code", "position", "message"), reports)]
    for headings, rows in tables:
        if rows:
            click.echo()
            print_table([heading.upper() for heading in headings], rows, "", longest=None)
