"""`select` takes any key as a field, so a field that is named like an option would silently go missing."""

from collections.abc import Iterator, Mapping

from foopipes.binding.scan import Expression, scan
from foopipes.binding.template import reads_only_constants
from foopipes.config.nodes import Entry, Problem, Scalar, is_null
from foopipes.core.arguments import Written

SELECT_NAMES = ("select", "map")

_FOR_WAITING = ("timeout", "retries", "retryInterval")


def misread_fields(entries: Mapping[str, Entry], tokens: bool, *, waits: bool) -> Iterator[Problem]:
    """`tokens` is whether it has fields outside `fields`, and `waits` whether it reads a store or publishes."""
    path = entries["path"] if "path" in entries and not is_null(entries["path"].value) else None
    builds = tokens or not (path or "fields" in entries)
    effective = dict.fromkeys(_FOR_WAITING, waits) | {"parallel": path is not None}
    for key in effective.keys() & entries.keys():
        entry = entries[key]
        copies_data = "fields" not in entries and not reads_only_constants(_written(entry))
        if (builds and not effective[key]) or (copies_data and (builds or not effective[key])):
            remedy = "write the other fields under `fields`" if effective[key] else "leave it out: it does nothing here"
            message = (
                f"{key!r} is an option of the step, and so would not be in the output; "
                f"for a field, write fields: {{ {key}: ... }}, and for the option, {remedy}"
            )
            yield Problem(entry.key.position, message)
    # After the task's name it is plainly the path.
    if tokens and path and path.key.raw == "path":
        parts = scan(_written(path))
        if any(isinstance(part, Expression) for part in parts):
            message = (
                "'path' is the path to select, and so would not be in the output; "
                f'for a field, write fields: {{ path: ... }}, and for the path, select: "{_written(path).text}"'
            )
            yield Problem(path.key.position, message, warning=len(parts) > 1)


def _written(entry: Entry) -> Written:
    return Written(entry.value.raw if isinstance(entry.value, Scalar) else "")
