"""What queues carry and keep."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field

from foopipes.core import clock
from foopipes.core.ids import digest, stable_id
from foopipes.core.item import Item, RowLayout
from foopipes.core.lineage import Lineage
from foopipes.core.provenance import ReadAs


class Failure(Struct, frozen=True):
    """What went wrong and where, with secrets masked: the content of `metadata:error`."""

    message: str
    type: str
    task: str | None = None
    position: str | None = None


class StepRef(Struct, frozen=True, omit_defaults=True):
    """A step of a pipeline, and the task that stood there."""

    pipeline: str
    address: str
    """Such as `do.2` or `do.2.else.0`."""
    task: str
    outline: str = ""
    """Fingerprints of the pipeline's steps, to find this one again after an edit. Letters from 0.1.0 have none."""
    targets: tuple[str, ...] | None = None
    """The `to` tasks that the item has yet to reach, if the others have had it."""
    first_address: str | None = None
    """What stands for the address in ids, if the item was replayed after its steps had moved."""
    arguments: dict[str, Any] | None = None
    """For a `pipeline` step whose `with` holds bindings: what that gave."""


class ReplayStep(Struct, frozen=True):
    """A step at which a set-aside item can be replayed. The address `to`, which has no task, is every `to` task."""

    pipeline: str
    address: str
    task: str | None
    position: str | None
    default: bool
    """The item goes on here unless another step is chosen."""


class ReaderInput(Struct, frozen=True, omit_defaults=True):
    """What the step that could not read a row was given."""

    json: Any | UnsetType = UNSET
    body: bytes | None = None


class DedupeKey(Struct, frozen=True, array_like=True):
    """One that a set-aside item had passed."""

    store: str
    key: str
    ttl: float
    item: str


class Cursor(Struct, frozen=True, array_like=True):
    """A store key that is set with `keep`, as a set-aside item's run saw it."""

    store: str
    key: str
    value: Any


class RunFacts(Struct, frozen=True):
    """What steps can read of their run. A `then` that is resumed reads those of the run that it follows."""

    id: str
    started_at: float
    failed_items: int


class Resume(Struct, frozen=True, omit_defaults=True):
    """Where a message goes on after a replay or a commit, when that is not the start of its pipeline."""

    section: Literal["then", "finally", "end"] | None = None
    """At `end`, only the settling remains."""
    steps: tuple[StepRef, ...] = ()
    """For an item that was set aside: the `pipeline` calls that led to the step that failed, then that step."""
    malformed: bool = False
    """The item is a row that the last of `steps` could not read, so it is parsed again and leaves that step."""
    layout: RowLayout | None = None
    reader_input: ReaderInput | None = None
    past_reader: bool = False
    """The operator chose the last of `steps`, which is not the one that read the row, and so takes it as its input."""
    event: Any = None
    attributes: dict[str, Any] = {}
    fanout_path: tuple[int, ...] = field(default=(), name="trail")
    origin: str | None = None
    """The item's `origin`, as its digest."""
    place: str | None = None
    provenance: tuple[dict[str, ReadAs], ...] = ()
    dedupe_keys: tuple[DedupeKey, ...] = ()
    cursors: tuple[Cursor, ...] = ()
    run: RunFacts | None = None
    empty: bool = False
    aborted: bool = False


class Envelope(Struct, frozen=True, omit_defaults=True):
    """What the runtime needs to know about a message. A queue stores it and hands it back unread."""

    trigger: str | None = None
    """The service that it came from, if it was not published to a topic."""
    reply_to: str | None = None
    """The `Backend.address` of a process that awaits the outcome."""
    ticket: str | None = None
    """Names that wait. The message's id cannot, since a second run publishes the same id again."""
    handled_by: tuple[str, ...] = ()
    """Subscribers that were given the message directly, and drop the copy that comes through their queue."""
    waiting: tuple[str, ...] = ()
    """The pipelines whose `await` this message holds up."""
    quiet: bool = False
    """It stems from a `pipeline.*` announcement, so its runs announce nothing."""
    caller_waits: bool = False
    """It is awaited on behalf of someone who wants an answer soon."""
    newest_only: bool = False
    """Of its trigger's messages to a pipeline, only the last one's dead letter is kept, until one succeeds."""
    run_id: str | None = None
    invoked_by: str | None = None
    replays: int = 0
    upstream_replays: int = 0
    """Of the messages that led to this one. A replay there gives this one a new count of crashes."""
    resume: Resume | None = None
    due: float | None = None
    """When a deferred message arrives, if a pipeline that gathers is to get it."""
    gathered: bool = False
    """It is a whole batch, window or join."""
    marker: bool = False
    """It only says that its queue has been read up to its time."""
    unreadable: str | None = None
    """Why its body could not be read when it was taken in from another broker."""
    lineage: Lineage | None = None


PLAIN = Envelope()


class Message(Struct, frozen=True):
    id: str
    topic: str
    item: Item
    """A queue keeps its `data`, `metadata`, `system_metadata` and `last_json`."""
    time: float
    envelope: Envelope = PLAIN
    headers: Mapping[str, Any] | None = None
    """For a broker that has headers. The subscriber finds them in `item.system_metadata["headers"]`."""


class Reply(Struct, frozen=True):
    """One subscriber's outcome for an awaited message."""

    ticket: str
    pipeline: str
    error: str | None = None
    waiting: bool = False
    """There is no outcome yet, because the run is waiting out an outage."""


Reason = Literal["failed", "item", "unrouted", "crashes", "late", "future"]


class DeadLetter(Struct, frozen=True):
    id: str
    """The same when a redelivered message fails in the same way, so that it is kept once."""
    pipeline: str | None
    reason: Reason
    error: Failure
    message: Message
    time: float
    service: str | None = None
    """For an unrouted message: the queue service that it was published on."""
    run_id: str | None = None

    @staticmethod
    def unrouted(message: Message, service: str) -> "DeadLetter":
        error = Failure(f"no pipeline subscribes to the topic {message.topic!r}", "UnroutedError")
        letter_id = stable_id(message.id, message.envelope.replays, digest(message.item.data))
        return DeadLetter(letter_id, None, "unrouted", error, message, clock.now(), service)
