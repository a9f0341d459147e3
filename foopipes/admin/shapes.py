"""What the API takes, gives and refuses. The OpenAPI document is made from these."""

from typing import Annotated, Any, Generic, Literal, NotRequired, TypedDict, TypeVar

from msgspec import UNSET, Meta, Struct

from foopipes.core.errors import FoopipesError
from foopipes.core.message import Reason, ReplayStep
from foopipes.core.record import Status

T = TypeVar("T")

Instant = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
Id = Annotated[str, Meta(min_length=1)]


class ListQuery(Struct, kw_only=True):
    page: Annotated[int, Meta(ge=0, description="From 0.")] = 0
    size: Annotated[int, Meta(ge=1, le=1000)] = 100
    ql: Annotated[str, Meta(description="An RSQL filter.")] = ""


class PipelineListQuery(ListQuery):
    pipeline: Annotated[str, Meta(description="Only this pipeline's, by its id or name.")] = ""


class PublishQuery(Struct, rename={"wait": "await"}):
    defer: Annotated[float, Meta(ge=0, le=10 * 366 * 86400, description="Seconds before it is delivered.")] = 0
    wait: Annotated[bool, Meta(description="Answer when every subscriber has finished.")] = False
    service: Annotated[str, Meta(description="The queue service to publish on.")] = "queue"
    mandatory: Annotated[bool, Meta(description="With no subscriber, answer 404 and keep nothing.")] = False


class CallQuery(Struct):
    unmasked: Annotated[bool, Meta(description="Give the outputs exactly, with any secrets in them.")] = False


class Selection(Struct, forbid_unknown_fields=True):
    """The dead letters that fit all of `ids`, `pipeline` and `ql`. With none of those, `all` must be true."""

    ids: list[Id] | None = None
    pipeline: Id | None = None
    ql: Id | None = None
    all: bool = False


FromStep = Annotated[
    Id | list[Id] | None,
    Meta(
        description="Where an item that was set aside goes on: an address such as `do.2`, `to.0`, or `to` for every "
        "`to` task. A step of a calling pipeline is `id:do.2`. A list may name one step of each pipeline, and the "
        "`to` tasks that follow it."
    ),
]


class ReplaySelection(Selection, rename="camel"):
    """The dead letters to replay: those that fit all of `ids`, `pipeline` and `ql`, or with none of those, `all`."""

    from_step: FromStep = None


class Edit(Struct, forbid_unknown_fields=True, rename="camel"):
    """New data for a replay. With `binary` it stands for bytes, and is text or `{base64}`."""

    data: Any = UNSET
    binary: bool = False
    from_step: FromStep = None


class Move(Struct, forbid_unknown_fields=True):
    to: Id


class Page(TypedDict, Generic[T]):
    items: list[T]
    page: int
    size: int
    total: int


class Problem(TypedDict):
    """RFC 9457."""

    type: str
    title: str
    status: int
    detail: str


class Health(TypedDict):
    status: str


class OutageRow(TypedDict):
    """An HTTP origin that is down. `waiting` requests wait for it, and the daemon stays ready."""

    service: str
    origin: str
    reason: str
    since: Instant
    waiting: int


class DaemonStatus(TypedDict):
    """`problems` says by service why it is not ready, and `reloadProblems` why the last edit was refused."""

    version: str
    ready: bool
    startedAt: Instant
    config: str
    loadedAt: Instant
    replicated: bool
    webhookUrl: str | None
    problems: dict[str, str]
    outages: list[OutageRow]
    reloadProblems: list[str]
    warnings: list[str]
    brokenPipelines: dict[str, str]


class PipelineFacts(TypedDict):
    """What an answer adds to a definition. A request may echo these, and they are ignored there."""

    version: int
    createdInstant: Instant
    createdBy: str
    modifiedInstant: Instant
    modifiedBy: str
    source: Literal["file", "api"]
    paused: bool
    problem: NotRequired[str]


class Pipeline(PipelineFacts):
    """A definition as it was written, with credentials masked. One with a `problem` does not load and does not run."""

    id: str
    name: str
    disabled: bool


class Definition(TypedDict):
    """A pipeline in the config language."""

    name: Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,127}$")]


class StepPlace(TypedDict):
    pipeline: str
    address: str
    task: str
    position: str


class StepLine(StepPlace):
    line: int | None


class Source(TypedDict):
    """`lines` start at `firstLine`. Unless `verbatim`, they are the running definition as JSON, and not the file's."""

    file: str
    verbatim: bool
    firstLine: int
    lines: list[str]
    steps: list[StepLine]


_Taken = TypedDict("_Taken", {"in": int})


class StepCounts(StepPlace, _Taken):
    out: int
    skipped: int
    failed: int
    seconds: float


class Report(TypedDict):
    code: str | None
    message: str
    position: str | None


class Error(TypedDict):
    message: str
    type: str
    task: str | None
    position: str | None


class Wait(StepPlace):
    since: Instant


class Run(TypedDict):
    id: str
    pipeline: str
    trigger: str
    invokedBy: str | None
    messageId: str | None
    parentRunId: str | None
    traceId: str
    correlation: list[str]
    deadLetters: list[str]
    status: Status
    startedAt: Instant | None
    finishedAt: Instant | None
    steps: list[StepCounts]
    failedItems: int
    infos: list[Report]
    warnings: list[Report]
    failures: list[Report]
    error: Error | None
    abortReason: NotRequired[str]
    omittedReports: NotRequired[int]
    sourceAddress: NotRequired[str]
    destinationAddress: NotRequired[str]
    fileName: NotRequired[str]
    fileHash: NotRequired[str]
    waitingAt: NotRequired[Wait]


class StepQuery(Struct):
    position: Annotated[str, Meta(description="Of a step, as the run had it.")] = ""


class StepNow(TypedDict):
    """Null if an edit has taken the step away."""

    step: StepPlace | None


class TraceQuery(Struct):
    key: Annotated[str, Meta(description="A value of `correlate`, or the id of a trace, run or dead letter.")] = ""


class TracedLetter(TypedDict):
    """A replay is on record only for a letter with a business key."""

    id: str
    runId: str
    waits: bool
    replayed: bool
    error: str | None


MessageState = Literal["waiting", "paused", "deferred", "gathering", "counted", "published", "unknown"]


class TracedMessage(TypedDict):
    """One that the run `runId` sent, and that has no run of its own."""

    runId: str | None
    messageId: str
    topic: str
    pipeline: str | None
    state: MessageState
    time: Instant
    due: Instant | None


class Trace(TypedDict):
    """Runs are oldest first. If `truncated`, the oldest are left out."""

    runs: list[Run]
    letters: list[TracedLetter]
    messages: list[TracedMessage]
    truncated: bool


class Effect(TypedDict):
    """What a dry run left undone, with secrets masked."""

    action: str
    details: dict[str, Any]
    data: NotRequired[Any]


class Outputs(TypedDict):
    """What left `do`. Bytes are given as text, or as `{base64}`."""

    run: Run
    outputs: list[Any]


class Payload(TypedDict):
    """`binary` data is shown as text, or as `{base64}`. If `truncated`, only the start is here."""

    data: Any
    metadata: dict[str, Any]
    binary: bool
    truncated: bool


class StepOutput(Payload, StepPlace):
    """One of the first ten that left a step."""


class DryRun(Outputs):
    """With `hasCode`, the run had scripts or modules, which did run."""

    effects: list[Effect]
    stepOutputs: list[StepOutput]
    hasCode: bool


class Letter(Payload):
    """An item that was set aside has its `place` in the input, and a row that could not be read its file's `header`."""

    id: str
    pipeline: str | None
    topic: str
    reason: Reason
    error: Error
    time: Instant
    runId: str | None
    replays: int
    traceId: str | None
    correlation: list[str]
    place: NotRequired[str]
    header: NotRequired[list[str]]


class ReplaySteps(TypedDict):
    """`steps` is empty unless the letter is an item that was set aside. With a `problem`, one has to be chosen."""

    steps: list[ReplayStep]
    problem: str | None


class Tapped(Payload, StepPlace):
    """One output of a step. `dropped` counts those that were left out just before it."""

    runId: str
    time: Instant
    dropped: int


class Count(TypedDict):
    count: int


class ReplayedOne(Count):
    """`runId` is null where the run cannot be known beforehand, as for a letter that goes back to its topic."""

    runId: str | None


class Replayed(Count):
    """`refused` says by id why a letter is kept, for the first hundred."""

    kept: int
    refused: dict[str, str]


class Waiting(TypedDict):
    """`backlog` counts unsettled messages, `groups` open batches, windows or joins, and `oldestAge` is in seconds."""

    backlog: int
    deferred: int
    groups: int
    oldestAge: float | None


class QueueRow(Waiting):
    """If `uncounted`, a broker may hold more: it is down, or it is a stream and the pipeline is disabled."""

    pipeline: str
    state: Literal["active", "paused", "disabled", "removed"]
    uncounted: NotRequired[bool]


class PipelineStats(TypedDict):
    """Counts since this process started. `queue` and `deadLetters` are null while a broker cannot tell."""

    id: str
    name: str
    paused: bool
    running: int
    runs: dict[str, int]
    calls: dict[str, int]
    answersWebhooks: bool
    seconds: float
    retries: int
    failedItems: int
    steps: list[StepCounts]
    queue: Waiting | None
    deadLetters: int | None


class Stats(TypedDict):
    time: Instant
    pipelines: list[PipelineStats]
    leftBehind: list[QueueRow]
    unrouted: int | None
    deadLetters: int | None


class FlowNode(TypedDict):
    """`type` is a service's type, and `service` the queue that a topic is on. A pipeline's `pipeline` is its id."""

    id: str
    kind: Literal["trigger", "topic", "pipeline", "store", "service"]
    name: str
    type: NotRequired[str]
    service: NotRequired[str]
    pipeline: NotRequired[str]
    disabled: NotRequired[bool]


class FlowEdge(TypedDict):
    source: str
    target: str
    kind: Literal["triggers", "publishes", "awaits", "calls", "uses", "reads"]


class Flow(TypedDict):
    nodes: list[FlowNode]
    edges: list[FlowEdge]


class RefusedError(FoopipesError):
    """Why an operation was refused, with the HTTP status that says so."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
