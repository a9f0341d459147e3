"""What a test file holds. What it may expect is in `expectations`."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge

from foopipes.core.arguments import Convert
from foopipes.core.item import EMPTY
from foopipes.core.quantities import Duration
from foopipes.testing.runner.expectations import Expect
from foopipes.testing.runner.part import Part


def _parse_time(written: str) -> float:
    try:
        time = datetime.fromisoformat(written)
    except ValueError:
        raise ValueError(f"{written!r} is not a time such as 2026-01-01T09:30:00Z") from None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


Time = Annotated[float, Convert(_parse_time, {"title": "time", "type": "string"})]
Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"]


class Canned(Part):
    """Answers that fit the same call are given in turn, and the last of them repeats."""

    times: Annotated[int, Ge(1)] = 1
    """How many calls get this answer before the next one that fits takes over."""
    delay: Duration = 0.0
    """How long the answer takes."""


class HttpAnswer(Canned):
    """What a server answers."""

    url: str
    """The whole URL. With no query, it fits any query."""
    method: Method | None = None
    """Default: any."""
    status: Annotated[int, Ge(100)] = 200
    """The answer's status."""
    headers: Mapping[str, Sequence[str]] = EMPTY
    """The answer's headers. A list repeats one."""
    body: Any = None
    """Text or bytes as they are, and anything else as JSON."""
    error: str | None = None
    """Fails the connection with this cause, such as `connection refused`, in place of an answer."""


class CommandAnswer(Canned):
    """What a program does."""

    command: str
    """The program, as the config names it."""
    args: Sequence[str] | None = None
    """Default: any."""
    stdout: Any = None
    """Text or bytes as they are, and anything else as JSON."""
    stderr: str = ""
    """What it says of a failure."""
    code: int = 0
    """Its exit code."""


class SqlAnswer(Canned):
    """What a database answers."""

    statement: str | None = None
    """A part of the statement's text, with `?` for each binding."""
    table: str | None = None
    """In place of `statement`: the table of an `upsert` or `insert`, which otherwise needs no answer."""
    rows: Sequence[Mapping[str, Any]] | None = None
    """Its result set. Default: it has none."""
    error: str | None = None
    """Refuses it with this message."""


class TaskAnswer(Canned):
    """Stands in for a task, such as one of a plugin that would contact a server."""

    task: str
    """The task's name."""
    outputs: Sequence[Any] | None = None
    """What it outputs. Default: its input."""
    error: str | None = None
    """Fails the step with this message."""
    transient: bool = False
    """Whether that failure is retried by default."""


class Document(Part):
    """A document in a store, or with no `index` a value of `set`."""

    store: str = "state"
    """The service."""
    index: str = ""
    """As tasks give it."""
    data_type: str = ""
    """As tasks give it."""
    key: str
    """The document's key."""
    data: Any
    """Its content."""


class Given(Part):
    """The world that a case starts in."""

    http: Sequence[HttpAnswer] = ()
    """A request that none of these fits fails the case, and so does an answer that is never used."""
    commands: Sequence[CommandAnswer] = ()
    """The same for the task `command`. No program is started."""
    sql: Sequence[SqlAnswer] = ()
    """The same for the task `sql`. No database is contacted."""
    tasks: Sequence[TaskAnswer] = ()
    """The same for any other task that must not really run."""
    stored: Sequence[Document] = ()
    """What the stores hold."""
    files: Mapping[str, Any] = EMPTY
    """Files by their path from the config's folder. They hide those on disk."""


class Event(Part):
    """A trigger, or time passing."""

    kinds: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "topic": ("data", "metadata", "headers", "key", "service"),
        "webhook": ("method", "headers", "body", "sign_with"),
        "tick": (),
        "drop": ("content",),
        "line": ("service",),
        "trigger": ("data",),
        "invoke": ("data",),
        "wait": (),
    }
    """The key that says what happens, and the keys that go with it."""

    topic: str | None = None
    """Publishes `data` to this topic."""
    webhook: str | None = None
    """Sends a request to this path, which may have a query."""
    tick: str | None = None
    """Makes this scheduler tick."""
    drop: str | None = None
    """Puts a file with `content` at this path, in a folder that a filewatcher watches."""
    line: str | None = None
    """Adds this line to the file that a `tail` follows."""
    trigger: str | None = None
    """Makes any other trigger service, such as a `udplistener`, send `data`."""
    invoke: str | None = None
    """Runs this pipeline on `data`."""
    wait: Duration | None = None
    """Lets this much time pass."""
    data: Any = None
    """Default: `{}`."""
    metadata: Mapping[str, Any] = EMPTY
    """With `topic`: what the publisher had `set`."""
    headers: Mapping[str, str] = EMPTY
    """Of the request, or of the message."""
    key: str | None = None
    """With `topic`: the message's key."""
    service: str | None = None
    """With `topic`: the queue, by default `queue`. With `line`: the tail, if there are several."""
    method: Method = "POST"
    """Of the request."""
    body: Any = None
    """Of the request: text or bytes as they are, and anything else as JSON."""
    sign_with: str | None = None
    """Signs the request with this secret, in the way that its listener checks."""
    content: Any = None
    """Of the dropped file: text or bytes as they are, and anything else as JSON."""

    @property
    def kind(self) -> str:
        return next(kind for kind in self.kinds if self.states(kind))


class Case(Part):
    """One test. It starts from nothing: no other case leaves anything behind."""

    name: str
    """What it shows."""
    env: Mapping[str, str] = EMPTY
    """Variables to add to the file's."""
    now: Time | None = None
    """When it starts. Default: as the file says."""
    given: Given = Given()
    """Canned answers, and what stores and files hold."""
    when: Sequence[Event]
    """What happens, in order. The clock moves only in a `wait`."""
    finish: bool = True
    """Whether time passes after the last event, until nothing is running, deferred or waiting."""
    expect: Expect
    """What must have come of it."""


class CaseFile(Part):
    """Tests for the config in the same folder."""

    env: Mapping[str, str] = EMPTY
    """The environment of every case. The config sees no other variables."""
    now: Time = _parse_time("2026-01-01")
    """When every case starts. Default: 2026-01-01T00:00:00Z."""
    open: Sequence[str] = ()
    """Services of a plugin that contact nothing, and are really opened."""
    cases: Sequence[Case]
    """The tests."""
