"""What open groups look like in `state`. Changing it needs a new version."""

from typing import Any

from msgspec import Struct

from foopipes.core.lineage import Lineage

FORMAT_VERSION = 1


class Span(Struct, array_like=True):
    """A first-in, first-out list whose entries are kept in other documents, by number."""

    first: int = 0
    next: int = 0

    def __len__(self) -> int:
        return self.next - self.first


class Timeline(Span, array_like=True):
    """Groups whose deadlines come in order: those with one `wait`, or the windows with one end."""

    due: float = 0
    """The first entry's deadline: in seconds, or for windows the end in milliseconds."""


Deadline = tuple[float, str]
"""An entry of a timeline, with its group's key. The group may have closed since."""


class Member(Struct, array_like=True):
    """A message that waits in a group. In a window, only its values for `list` and `distinct`."""

    data: Any
    id: str = ""
    topic: str = ""
    time: float = 0
    due: float = 0
    size: int = 0
    metadata: dict[str, Any] = {}
    quiet: bool = False
    lineage: Lineage | None = None


class Group(Struct, omit_defaults=True):
    """It says all that closing it takes, since the config may have changed by then."""

    lines: dict[str, Span]
    """Its members: for a join, by topic."""
    size: int = 0
    due: float = 0
    first: Member | None = None
    """For a window: its first message, with the fields of `by`, `start` and `end` as its data."""
    functions: dict[str, str] = {}
    states: dict[str, Any] = {}


class Write(Struct, array_like=True):
    index: str
    key: str
    text: str | None
    """None deletes."""
    ttl: float | None = None


class Head(Struct):
    """One for each pipeline. Every change replaces it by compare-and-set."""

    v: int = FORMAT_VERSION
    revision: str = ""
    kind: str = ""
    open: int = 0
    counted: int = 0
    """How many messages have ever been gathered."""
    watermark: int | None = None
    """Windows that end by this millisecond are closed."""
    last_arrival: float = 0
    timelines: dict[str, Timeline] = {}
    unwritten: list[Write] = []
    """For a store with no transactions: what the next reader must write, since that may have been cut short."""
    unsent: list[tuple[str, str]] = []
    """Likewise, the messages that it must send: each a pipeline and a packed message."""
