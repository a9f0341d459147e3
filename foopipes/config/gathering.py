"""`batch`, `window` and `join`: how a pipeline gathers its messages into groups."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, tzinfo
from typing import Annotated, Any

from annotated_types import Ge, Le
from msgspec import Struct

from foopipes.binding.folds import Compute, GroupBy
from foopipes.binding.times import find_zone
from foopipes.config.arguments import ANY, Loaded, Reader
from foopipes.config.nodes import Node, Table
from foopipes.core.arguments import Arguments, Convert, Mark
from foopipes.core.bound import Bound
from foopipes.core.item import EMPTY
from foopipes.core.limits import MAX_GATHERED_ITEMS
from foopipes.core.quantities import Duration, Period
from foopipes.core.topics import topic_matches

Matcher = Callable[[str, str], bool]
"""Takes a pattern and a topic."""

_DEFAULT_LATE = 10.0
_SHORTEST_WINDOW = 0.001
_EXAMPLES = {
    "batch": "{ size: 100, wait: 5s }",
    "window": "{ size: 1m, compute: { n: count } }",
    "join": '{ by: { order: "#{id}", payment: "#{order}" }, within: 1h }',
}


class BatchOptions(Arguments):
    size: Annotated[int, Ge(1), Le(MAX_GATHERED_ITEMS), Mark.FIXED] = 1000
    """A batch runs once it has this many messages."""
    wait: Annotated[Period, Mark.FIXED] = 5.0
    """Or this long after its first."""
    by: Any = None
    """A binding. Each value has batches of its own."""


class WindowOptions(Arguments):
    size: Annotated[Period, Mark.FIXED]
    """Windows are this long, and aligned to the clock."""
    compute: Compute
    """The fields to work out: each `count`, or a function and its value."""
    by: GroupBy = EMPTY
    """Fields whose values each have windows of their own."""
    time: Any = None
    """A binding: when the message happened. By default, when it arrived."""
    late: Annotated[Duration | None, Mark.FIXED] = None
    """How long after its end a window stays open: 10s with `time`, and otherwise none."""
    zone: Annotated[tzinfo, Convert(find_zone, {"type": "string"}), Mark.FIXED] = UTC
    """Whose clock windows are aligned to. A `time` that names no zone is in it too."""

    @property
    def lateness(self) -> float:
        return self.late if self.late is not None else 0 if self.time is None else _DEFAULT_LATE


class JoinOptions(Arguments):
    by: Mapping[str, Any]
    """For each topic or trigger, the binding that gives its messages' key."""
    within: Annotated[Period, Mark.FIXED]
    """This long after the first message, it runs with null for those that are missing."""


class GatheringOptions(Arguments):
    """The keys of a pipeline that gather messages."""

    batch: BatchOptions | None = None
    """Runs with a list of messages."""
    window: WindowOptions | None = None
    """Runs with the counts and sums of a span of time."""
    join: JoinOptions | None = None
    """Runs with one message from each topic."""


KINDS: dict[str, type[Arguments]] = {"batch": BatchOptions, "window": WindowOptions, "join": JoinOptions}


class Gathering(Struct, frozen=True):
    kind: str
    options: Loaded[Any]
    sides: dict[str, Bound[Any]] = {}
    """A join's keys. Each is evaluated only for the messages of its own topic."""
    matches: Matcher = topic_matches


def side_of(sides: Mapping[str, Any], topic: str, matches: Matcher) -> str | None:
    return topic if topic in sides else next((side for side in sides if matches(side, topic)), None)


def read_gathering(
    reader: Reader, pipeline: Table, sources: Sequence[str | None], matches: Matcher
) -> Gathering | None:
    """`sources` are the topics and triggers of `when`, with None for a queue whose topics are not known."""
    fail = reader.problems.fail
    keys = [key for key in pipeline.entries if (key in KINDS or key == "debounce") and pipeline.get(key)]
    if len(keys) > 1:
        fail(pipeline.entries[keys[1]].key.position, f"a pipeline may have {keys[0]!r} or {keys[1]!r}, but not both")
    if not keys or (kind := keys[0]) not in KINDS:
        return None
    node = reader.table(pipeline.entries[kind].value, f"{kind!r}, as in {_EXAMPLES[kind]},")
    options: Loaded[Any] = reader.group(KINDS[kind], node.entries, node.position, repr(kind))
    for name in ("by", "time", "compute"):
        if name in options.bound and options.bound[name].reads:
            fail(options.where(name), f"{name}: it cannot read a store")
        if name in options.given and name not in options.bound and name != "compute":
            fail(
                options.where(name), f'{name}: it must be a binding, such as "#{{{"at" if name == "time" else "id"}}}"'
            )
    if kind == "window":
        _check_window(reader, options, node)
    sides = _sides(reader, node.entries["by"].value, sources, matches) if kind == "join" else {}
    return Gathering(kind, options, sides, matches)


def _check_window(reader: Reader, options: Loaded[WindowOptions], node: Table) -> None:
    if options.fixed.size < _SHORTEST_WINDOW:
        reader.problems.fail(options.where("size"), "size: a window lasts 1ms at least")
    names = {"start", "end"}
    for table in node.get("by"), node.get("compute"):
        for name, entry in table.entries.items() if isinstance(table, Table) else ():
            if name in names:
                reader.problems.fail(entry.key.position, f"a window already has a field {name!r}")
            names.add(name)


def _sides(reader: Reader, node: Node, sources: Sequence[str | None], matches: Matcher) -> dict[str, Bound[Any]]:
    fail = reader.problems.fail
    if not isinstance(node, Table) or len(node.entries) < 2:
        fail(
            node.position,
            'by: name two topics or more, each with its key, as in { order: "#{id}", payment: "#{order}" }',
        )
    sides = {}
    for entry in node.entries.values():
        side, key = reader.text(entry.key, "by"), reader.value(entry.value, ANY, "by")
        if not isinstance(key, Bound):
            fail(entry.value.position, f'{side}: it must be a binding, such as "#{{id}}"')
        if not any(one is None or matches(one, side) or matches(side, one) for one in sources):
            fail(entry.key.position, f"by: {side!r} is no topic or trigger in `when`")
        sides[side] = key
    for source in filter(None, sources):
        if not (side_of(sides, source, matches) or any(matches(source, side) for side in sides)):
            fail(node.position, f"by: it has no key for {source!r}, which is in `when`")
    return sides
