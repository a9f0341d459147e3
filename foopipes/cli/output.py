"""Results on stdout. A message's text is only ever text: it cannot steer the terminal or pass for markup."""

import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

import click
import msgspec

from foopipes.core.json import encode_json

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_ROWS_AT_ONCE = 500


def printable(text: str) -> str:
    return _CONTROL.sub(lambda sign: f"\\u{ord(sign[0]):04x}", text)


def as_json(value: Any, indent: int = -1) -> str:
    return printable(msgspec.json.format(encode_json(value), indent=indent).decode())


def print_json(value: Any, indent: int = -1) -> None:
    click.echo(as_json(value, indent).encode())


def print_json_list(rows: Iterable[Any]) -> None:
    """Streams a JSON array, so that only one row is in memory at a time."""
    write, before = sys.stdout.buffer.write, b"["
    for row in rows:
        write(before + as_json(row).encode())
        before = b",\n"
    write(b"[]\n" if before == b"[" else b"]\n")
    sys.stdout.buffer.flush()


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[Any]], when_empty: str, longest: int | None = 300
) -> None:
    """Streams, and never wraps or cuts a cell to fit the terminal, so that an id can always be copied whole."""
    from rich.cells import cell_len, set_cell_size
    from rich.console import Console
    from rich.text import Text

    console, remaining = Console(), iter(rows)
    widths: list[int] = []
    while batch := [[_cell(value, longest) for value in row] for row in islice(remaining, _ROWS_AT_ONCE)]:
        needed = [max(map(cell_len, column)) for column in zip(headings, *batch, strict=True)]
        is_first, widths = not widths, list(map(max, needed, widths or needed))
        lines = ["  ".join([*map(set_cell_size, row[:-1], widths), row[-1]]).rstrip() for row in (headings, *batch)]
        if is_first:
            console.print(Text(lines[0], "bold"), soft_wrap=True)
        click.echo("\n".join(lines[1:]))
    if not widths:
        click.echo(when_empty, err=True)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def seconds_taken(run: dict[str, Any]) -> str | None:
    """None unless the run has both started and finished."""
    if not (run["startedAt"] and run["finishedAt"]):
        return None
    taken = datetime.fromisoformat(run["finishedAt"]) - datetime.fromisoformat(run["startedAt"])
    return f"{taken.total_seconds():.3f}"


def _cell(value: Any, longest: int | None) -> str:
    text = "-" if value is None else str(value)
    return printable(" ".join(text[:longest].split())) + ("…" if longest and len(text) > longest else "")
