"""A config once it is checked, and the keys that pipelines, triggers and steps take."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge
from msgspec import Struct

from foopipes.binding import Name, Target
from foopipes.config.arguments import Loaded
from foopipes.config.changes import Footprint
from foopipes.config.gathering import Gathering
from foopipes.config.nodes import Position, Problem, Table
from foopipes.config.sources import Documents
from foopipes.config.traits import Identities
from foopipes.core.arguments import Arguments, Mark, Namespaces
from foopipes.core.bound import Bound
from foopipes.core.broker import BodyFormat, StartAt
from foopipes.core.code import Code
from foopipes.core.keys import KeyAccess
from foopipes.core.quantities import Duration, Period
from foopipes.core.queue import QueueService
from foopipes.core.service import Service
from foopipes.core.task import Task

SECTIONS = ("from", "do", "to", "then", "error", "finally")
DEFAULT_SEMAPHORE = 64
LIGHT_SEMAPHORE = 1024


class Chain(tuple["Step", ...]):
    """As an argument's type: a list of steps."""

    __slots__ = ()


class StepOptions(Arguments):
    """The keys that any step takes."""

    publish: Name | None = None
    """Also publishes each output to this topic, on the service `queue`."""
    await_: bool = False
    """Goes on only when every subscriber has finished what was published."""
    keep_result: bool = True
    """If false, the step's input goes on, once, in place of its outputs."""
    into: Target | None = None
    """Puts each output at this path in a copy of the input, or at `metadata:name`, and passes that on."""
    if_: Code | None = None
    """A Python expression. When it is false the step is skipped."""
    else_: Chain | None = None
    """Steps that run in this one's place when `if` is false."""
    retries: Annotated[int, Ge(0)] | None = None
    """Retries any failure this many times. Without it, transient failures are retried 5 times."""
    retry_interval: Duration | None = None
    """A fixed wait between attempts. Without it, the wait doubles from 1 s."""
    timeout: Period | None = None
    """For one attempt, counting the step's own time only."""
    parallel: Annotated[int, Ge(1)] = 1
    """How many of the step's outputs go through the rest of the chain at once."""
    fail_on_error: bool = True
    """If false, a failure becomes a warning on the run, and the input goes on with `metadata:error`."""
    empty: Annotated[bool | None, Mark.FIXED] = None
    """In `then`: runs the step only if no item left `do` (true), or only if one did (false)."""
    aborted: Annotated[bool | None, Mark.FIXED] = None
    """In `then`: runs the step only if the run was aborted (true), or only if it was not (false)."""


class PipelineOptions(Arguments):
    """The keys of a pipeline, beside `when` and its sections."""

    id: Annotated[Name | None, Mark.FIXED] = None
    """Names its queue, history and metrics. By default one is made from its triggers, and kept through edits."""
    name: Annotated[Name | None, Mark.FIXED] = None
    """Its id by default."""
    description: Annotated[str | None, Mark.CODE] = None
    """For people."""
    labels: Annotated[Sequence[str], Mark.FIXED] = ()
    """For searching."""
    disabled: Annotated[bool, Mark.FIXED] = False
    """A disabled pipeline subscribes to nothing and cannot be invoked. Its backlog is kept."""
    semaphore: Annotated[int | None, Ge(1), Mark.FIXED] = None
    """Runs at once in this process, calls too. By default 64, or as its triggers and steps need or allow."""
    order_by: Annotated[Any, Mark.KEY] = None
    """A binding. Runs with the same value go one at a time, in arrival order."""
    correlate: Annotated[Any, Mark.KEY] = None
    """A binding, or a list of them: the run's business key, by which `foopipes trace` finds it and what follows."""
    debounce: Annotated[Period | None, Mark.FIXED] = None
    """A burst of messages becomes one run, of the last, once they pause this long."""
    continue_on_error: Annotated[bool, Mark.FIXED] = False
    """If true, an item of a fan-out that fails becomes a dead letter, and the other items go on."""
    timeout: Annotated[Period | None, Mark.FIXED] = None
    """For the whole run."""


class TriggerOptions(Arguments):
    """An entry of `when`, where it is more than a service's name."""

    service: Service | None = None
    """A trigger, or the queue that `topic` is on. By default the service `queue`."""
    topic: Name | None = None
    """A topic to subscribe to. `*` matches one dot-separated word, and `#` any number; a broker has its own."""
    queue: Name | None = None
    """The same as `topic`."""
    existing_queue: Name | None = None
    """A RabbitMQ queue that someone else declared."""
    from_: StartAt | None = None
    """On Kafka, NATS, Redis and MQTT: whether a new subscriber begins at the oldest message, or after the newest."""
    format: BodyFormat | None = None
    """How to read what a broker's other clients send, whatever its content type."""


class When(Struct, frozen=True):
    service: Service
    topic: str | None
    existing_queue: str | None
    position: Position
    from_end: bool = False
    format: BodyFormat | None = None


class Publication(Struct, frozen=True):
    topic: str
    service: QueueService
    awaited: bool
    position: Position
    step: str
    """Its address."""


class Uses(Struct):
    """What a pipeline is known at load to depend on."""

    services: set[str] = set()
    publications: list[Publication] = []
    calls: list[tuple[str, Position]] = []
    files: set[Path] = set()
    plugin_sources: set[Path] = set()
    """The files that declare its tasks, but for those that are built in."""
    sets_fixed_key: bool = False
    awaits_bound_topic: bool = False
    calls_bound_pipeline: bool = False
    reads_event: bool = False
    fields_read: set[str] = set()
    code: list[str] = []
    needs_fields_read: bool = False
    once: dict[Hashable, str] = {}
    """What only one step may do, and where that step stands."""


class Step(Struct, frozen=True, dict=True):
    name: str
    """The task's name as it was written, in lower case."""
    address: str
    position: Position
    task: Loaded[Task]
    options: Loaded[StepOptions]
    accesses: list[KeyAccess] = []
    """The store keys that it reads and writes."""
    calls: list[str] = []
    """The pipelines that it runs, each of which may be `BOUND`."""
    written: dict[str, Any] = {}
    """Its arguments and its options but `else`, with nothing substituted."""

    @property
    def is_light(self) -> bool:
        options = self.options.fixed
        if options.await_ is not False or options.timeout:  # a larger batch takes longer
            return False
        return self.task.fixed.is_light and all(access.writing for access in self.accesses)

    @cached_property
    def nested_chains(self) -> dict[str, Chain]:
        """Those among the task's arguments, by Python name."""
        return {name: value for name, value in vars(self.task.fixed).items() if isinstance(value, Chain)}


def with_else_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps with their `else` steps, in written order."""
    for step in steps:
        yield step
        if step.options.fixed.else_:
            yield from with_else_steps(step.options.fixed.else_)


def every_step(steps: Sequence[Step]) -> Iterator[Step]:
    for step in with_else_steps(steps):
        yield step
        for chain in step.nested_chains.values():
            yield from every_step(chain)


class PipelineDefinition(Struct, frozen=True, dict=True):
    id: str
    options: PipelineOptions
    order_by: Bound[Any] | None
    semaphore: int
    most_runs: int
    """The limit on runs while little is in flight. It exceeds `semaphore` if none is set and every step is light."""
    triggers: tuple[When, ...]
    sections: dict[str, Chain]
    uses: Uses
    node: Table
    fingerprint: str
    """Differs whenever it could behave differently."""
    from_api: bool = False
    gathering: Gathering | None = None
    correlate: tuple[Bound[Any], ...] = ()

    @property
    def name(self) -> str:
        return self.options.name or self.id

    @property
    def steps(self) -> list[Step]:
        """Of all its sections, the nested ones too."""
        return [step for chain in self.sections.values() for step in every_step(chain)]

    @cached_property
    def is_ordered(self) -> bool:
        """Whether `orderBy` or `debounce` decides when a message starts."""
        return self.order_by is not None or self.options.debounce is not None

    @property
    def has_one_consumer(self) -> bool:
        """Ordering and gathering need every message in one process, so only one replica at a time may consume."""
        return self.is_ordered or self.gathering is not None

    def topics(self, service: Service) -> Iterator[str]:
        return (when.topic for when in self.triggers if when.topic and when.service is service)


class ServiceDefinition(Struct, frozen=True):
    service: Service
    position: Position | None
    """None for one that exists by default."""
    fingerprint: str


class Project(Struct, frozen=True):
    main: Path
    documents: Documents
    footprint: Footprint
    namespaces: Namespaces
    services: dict[str, ServiceDefinition]
    pipelines: tuple[PipelineDefinition, ...]
    warnings: tuple[Problem, ...]
    identities: Identities
    code: dict[Path, bytes]
    """The content of its scripts, modules and plugins."""

    @property
    def folder(self) -> Path:
        return self.main.parent

    @property
    def enabled(self) -> list[PipelineDefinition]:
        return [pipeline for pipeline in self.pipelines if not pipeline.options.disabled]

    def pipeline(self, id_or_name: str) -> PipelineDefinition | None:
        found = matching(self.pipelines, id_or_name)
        return found[0] if len(found) == 1 else None

    def with_callees(self, pipeline: PipelineDefinition) -> list[PipelineDefinition]:
        """It, and all that it calls by a written name, at any depth."""
        reached = [pipeline]
        for caller in reached:
            callees = (self.pipeline(name) for name, _ in caller.uses.calls)
            reached.extend(c for c in callees if c and all(c is not seen for seen in reached))
        return reached


def matching(pipelines: Sequence[PipelineDefinition], id_or_name: str) -> list[PipelineDefinition]:
    return [p for p in pipelines if p.id == id_or_name] or [p for p in pipelines if p.name == id_or_name]
