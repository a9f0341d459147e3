"""`foopipes trace`."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from foopipes.cli.client import with_client
from foopipes.cli.options import json_option, project_options
from foopipes.cli.output import counted, print_json_list, printable, seconds_taken

_SHOWN_KEYS = 3
_STATES = {
    "waiting": "waits in the backlog of {pipeline}",
    "paused": "waits in the backlog of {pipeline}, which is paused",
    "deferred": "is deferred until {due}",
    "gathering": "waits in a batch or join of {pipeline}",
    "counted": "was counted in a window of {pipeline}",
    "published": "was published, and no pipeline here subscribes",
    "unknown": "was sent to {pipeline}, of whose run there is no record here",
}


@click.command()
@click.argument("key")
@json_option
@project_options
def trace(key: str, as_json: bool, config: Path, data_dir: Path | None) -> None:
    """Show what happened to KEY: a value of `correlate`, or the id of a trace, run or dead letter."""
    found = with_client(config, data_dir, lambda api: api.request("GET", "traces", query={"key": key}))
    if as_json:
        print_json_list(found["runs"])
    else:
        for line in _tree(found):
            click.echo(printable(line))
    if found["truncated"]:
        click.echo("these are only the newest runs", err=True)
    if not (found["runs"] or found["messages"]):
        hint = "its message may not have run yet, or its pipeline has no `correlate`"
        click.echo(f"no run is known for {printable(key)!r}: {hint}", err=True)
        sys.exit(0 if as_json else 1)


def _tree(found: Any) -> Iterator[str]:
    known = {run["id"] for run in found["runs"]}
    below: defaultdict[str | None, list[tuple[str, str | None]]] = defaultdict(list)

    def add(parent: str | None, text: str, id_: str | None = None) -> None:
        below[parent if parent in known else None].append((text, id_))

    for letter in found["letters"]:
        gone = "was replayed" if letter["replayed"] else "was dropped, or its replay is not on record"
        state = "waits for a replay" if letter["waits"] else gone
        add(letter["runId"], f"dead letter {letter['id'][:8]} {state}" + _first_line(letter["error"]))
    for run in found["runs"]:
        add(run["parentRunId"], _run_line(run), run["id"])
    for message in found["messages"]:
        add(message["runId"], f"message on {message['topic']} " + _STATES[message["state"]].format(**message))
    # A stack, since a pipeline that polls by publishing to itself makes a chain of any length.
    stack = [("", "", *entry) for entry in reversed(below[None])]
    while stack:
        start, indent, text, id_ = stack.pop()
        yield start + text
        for number, entry in enumerate(reversed(below[id_] if id_ else [])):
            branch, more = ("├─ ", "│  ") if number else ("└─ ", "   ")
            stack.append((indent + branch, (indent + more)[-120:], *entry))


def _run_line(run: Any) -> str:
    outcome = run["status"]
    if seconds := seconds_taken(run):
        outcome += f" in {seconds} s"
    if step := run.get("waitingAt"):
        outcome += f" at {step['task']} ({step['position']}) since {step['since']}"
    if run["failedItems"]:
        outcome += f", {counted(run['failedItems'], 'item')} set aside"
    if not run["error"] and (step := next((s for s in run["steps"] if s["in"] and not s["out"] + s["failed"]), None)):
        outcome += f", nothing left {step['task']} ({step['position']})" * bool(run["finishedAt"])
    if len(keys := run["correlation"]) > 1:
        outcome += f", shared by {', '.join(keys[:_SHOWN_KEYS])}" + " and more" * (len(keys) > _SHOWN_KEYS)
    reason = run["error"]["message"] if run["error"] else run.get("abortReason")
    return f"{run['startedAt'] or '-'}  {run['pipeline']}  {outcome}  [run {run['id'][-8:]}]{_first_line(reason)}"


def _first_line(text: str | None) -> str:
    return f": {text.splitlines()[0][:300]}" if text else ""
