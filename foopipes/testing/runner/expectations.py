"""What a case may expect. An entry checks only the keys that it states, and a list names everything of its kind."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from foopipes.core.quantities import Duration
from foopipes.testing.runner.part import Part

Text = str | Mapping[str, Any]
"""Text, or a pattern for it."""
Status = Literal["completed", "aborted", "running", "failed"]
SOME_FIELDS = ("headers", "metadata", "arguments")
"""The mappings of which an entry states only a part."""


class Expected(Part):
    """Its values may be patterns."""


class Timed(Expected):
    at: Duration | None = None
    """When it happened, counted from the start of the case."""


class Published(Timed):
    """A message that a pipeline published."""

    topic: Text | None = None
    """Its topic."""
    data: Any = None
    """Its data."""
    metadata: Mapping[str, Any] | None = None
    """Some of what was `set`."""
    headers: Mapping[str, Text] | None = None
    """Some of its headers."""
    key: Text | None = None
    """Its key."""
    service: str | None = None
    """The queue that it was published on."""
    defer: Duration | None = None
    """How long it was deferred."""


class Stored(Expected):
    """A document or value that a store holds at the end."""

    store: str | None = None
    """The service."""
    index: Text | None = None
    """As tasks give it."""
    data_type: Text | None = None
    """As tasks give it."""
    key: Text | None = None
    """Its key."""
    data: Any = None
    """Its content."""


class Written(Expected):
    """A file that was written, as it is at the end."""

    file: Text | None = None
    """Its path from the config's folder."""
    data: Any = None
    """Its content: JSON if it parses, else text or bytes."""
    text: Text | None = None
    """Its content as text."""
    lines: Any = None
    """A list of its lines, each as JSON if it parses."""


class Request(Timed):
    """An HTTP request that was sent. Each retry is one."""

    method: Text | None = None
    """Such as POST."""
    url: Text | None = None
    """The whole URL. With no query, it fits any query."""
    query: Mapping[str, Text | Sequence[str]] | None = None
    """All of its query's parameters."""
    headers: Mapping[str, Text | None] | None = None
    """Some of its headers. Null stands for one that must be absent."""
    body: Any = None
    """JSON or a form, parsed; else text or bytes."""
    client_cert: bool | None = None
    """Whether the service's `clientCert` went with it."""


class Answer(Timed):
    """What the caller of a webhook was told."""

    status: int | None = None
    """Such as 202."""
    headers: Mapping[str, Text | None] | None = None
    """Some of its headers."""
    body: Any = None
    """JSON, parsed; else text or bytes."""


class CommandRun(Timed):
    """A program that was run."""

    command: Text | None = None
    """The program, as the config names it."""
    args: Sequence[Text] | None = None
    """Its arguments."""
    stdin: Any = None
    """JSON if it parses, else text or bytes."""
    env: Mapping[str, Text] | None = None
    """All the variables that the step added."""
    cwd: Text | None = None
    """Where it ran, from the config's folder."""


class StatementRun(Timed):
    """A statement that the task `sql` ran."""

    service: str | None = None
    """The database."""
    statement: Text | None = None
    """Its text, with `?` for each binding and single spaces."""
    parameters: Sequence[Any] | None = None
    """The values of its bindings."""


class RowWritten(Timed):
    """A row that `upsert` or `insert` wrote."""

    service: str | None = None
    """The database."""
    table: Text | None = None
    """As the step names it."""
    data: Any = None
    """Its fields."""


class TaskCall(Timed):
    """A call of a task that `given.tasks` stands in for."""

    task: str | None = None
    """The task's name."""
    arguments: Mapping[str, Any] | None = None
    """Some of its arguments, with their bindings filled in."""
    data: Any = None
    """Its input."""


class Dead(Expected):
    """A dead letter."""

    pipeline: str | None = None
    """The pipeline's id."""
    topic: Text | None = None
    """The message's topic."""
    reason: Literal["failed", "item", "unrouted"] | None = None
    """A failed run, an item that was set aside, or a message with no subscriber."""
    error: Text | None = None
    """A part of the error's message."""
    task: str | None = None
    """The task that failed."""
    data: Any = None
    """Its data."""


class Report(Expected):
    """An entry of a run's record."""

    code: Text | None = None
    """Its code."""
    message: Text | None = None
    """A part of its message."""


class Ran(Timed):
    """A run. `at` is when it started."""

    pipeline: str | None = None
    """The pipeline's id."""
    status: Status | None = None
    """Default: `failed` if `error` is stated, else `completed`."""
    error: Text | None = None
    """A part of the error's message."""
    retries: int | None = None
    """How many times its steps were tried again."""
    failed_items: int | None = None
    """How many items were set aside."""
    infos: Sequence[Report] | None = None
    """All of them, in order."""
    warnings: Sequence[Report] | None = None
    """All of them, in order."""
    failures: Sequence[Report] | None = None
    """All of them, in order."""


class Expect(Expected):
    """A list names everything of its kind, so `[]` means none. A kind that is left out is not checked."""

    status: Status | None = None
    """The worst status among the runs."""
    published: Sequence[Published] | None = None
    """The messages that pipelines published."""
    stored: Sequence[Stored] | None = None
    """What the stores hold at the end, apart from the keys of `dedupe`."""
    files: Sequence[Written] | None = None
    """The files that were written, or moved to a filewatcher's archive."""
    requests: Sequence[Request] | None = None
    """The HTTP requests that were sent."""
    answers: Sequence[Answer] | None = None
    """The answers to the `webhook` events, in their order."""
    commands: Sequence[CommandRun] | None = None
    """The programs that were run."""
    statements: Sequence[StatementRun] | None = None
    """The SQL statements that were run."""
    rows: Sequence[RowWritten] | None = None
    """The rows that `upsert` and `insert` wrote."""
    tasks: Sequence[TaskCall] | None = None
    """The calls of the tasks in `given.tasks`."""
    dead_letters: Sequence[Dead] | None = None
    """The dead letters."""
    runs: Sequence[Ran] | None = None
    """The runs. A pipeline that the task `pipeline` calls has none of its own."""
    outputs: Sequence[Any] | None = None
    """What left `do` in the `invoke` events, in order."""
    logged: Sequence[Text] | None = None
    """Text that the log must hold, among other lines."""
    exit_code: int | None = None
    """What the task `exit` asked for."""
    in_order: bool = False
    """Whether every list must also be in the order that things happened."""
