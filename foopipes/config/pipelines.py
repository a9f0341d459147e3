"""Reads the pipelines, and gives each its id."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from foopipes.config.arguments import ANY, Loaded, Reader
from foopipes.config.constants import note_bindings_in_code, take_constants_read
from foopipes.config.definitions import (
    DEFAULT_SEMAPHORE,
    LIGHT_SEMAPHORE,
    SECTIONS,
    PipelineDefinition,
    PipelineOptions,
    TriggerOptions,
    Uses,
    When,
    every_step,
)
from foopipes.config.fields_read import with_callees_fields
from foopipes.config.fingerprint import fingerprint
from foopipes.config.gathering import KINDS, Gathering, read_gathering
from foopipes.config.identity import identify
from foopipes.config.nodes import Entry, Node, ReportedError, Scalar, Table, members
from foopipes.config.scalars import as_written
from foopipes.config.services import Services
from foopipes.config.steps import ChainReader
from foopipes.config.traits import Candidate, Identities, KnownPipeline, traits_of
from foopipes.core.bound import Bound
from foopipes.core.errors import TaskError
from foopipes.core.queue import QueueService
from foopipes.core.registry import Registry
from foopipes.core.service import Service
from foopipes.core.store import Store
from foopipes.core.trigger import Trigger

_LONGEST_ID = 128


class _Head(Struct, frozen=True):
    """All of a pipeline but its steps, which need the id."""

    node: Table
    options: Loaded[PipelineOptions]
    triggers: tuple[When, ...]
    inputs: tuple[Any, ...]
    """The values of the variables and constants in it."""
    from_api: bool
    gathering: Gathering | None
    correlate: tuple[Bound[Any], ...]


class PipelineReader(Struct, frozen=True):
    reader: Reader
    services: Services
    registry: Registry
    folder: Path
    plugins: str
    """A fingerprint of their files, which any pipeline may depend on."""

    def read(
        self, from_files: Sequence[Node], from_api: Sequence[Node], known: Sequence[KnownPipeline]
    ) -> tuple[list[PipelineDefinition], Identities]:
        heads = []
        for number, node in enumerate((*from_files, *from_api)):
            with suppress(ReportedError):
                heads.append(self._head(self.reader.table(node, "a pipeline"), number >= len(from_files)))
        identities = identify([*_candidates(heads)], known)
        self._check_ids(heads, identities)
        pipelines = [self._pipeline(head, id_) for head, id_ in zip(heads, identities.ids, strict=True)]
        return with_callees_fields(pipelines), identities

    def _head(self, node: Table, from_api: bool) -> _Head:
        used = self.reader.environment.used
        used.clear()
        self.reader.namespaces.constants_read.clear()
        others = ("when", *SECTIONS, *KINDS)
        entries = {key: entry for key, entry in node.entries.items() if key not in others}
        try:
            options = self.reader.group(PipelineOptions, entries, node.position, "a pipeline", others)
        except ReportedError:  # its id and steps are still worth checking
            names: dict[str, Any] = {
                key: value.raw for key in ("id", "name") if isinstance(value := node.get(key), Scalar)
            }
            options = Loaded(PipelineOptions(**names), {}, node.position, {})
        if options.fixed.order_by is not None and "order_by" not in options.bound:
            self.reader.problems.error(
                options.where("order_by"), 'orderBy: it must be a binding, such as "#{customer}"'
            )
        if "order_by" in options.bound and options.bound["order_by"].reads:
            self.reader.problems.error(options.where("order_by"), "orderBy: it cannot read a store")
        triggers = []
        for entry in members(node.get("when")):
            with suppress(ReportedError):
                triggers.append(self._trigger(entry))
        self._check_overlaps(triggers)
        gathering = None
        with suppress(ReportedError):
            gathering = self._gathering(node, triggers)
        correlate = tuple(self._correlation_keys(node)) if "correlate" in options.given else ()
        inputs = (*used, *take_constants_read(self.reader.namespaces))
        return _Head(node, options, tuple(triggers), inputs, from_api, gathering, correlate)

    def _correlation_keys(self, pipeline: Table) -> Iterator[Bound[Any]]:
        """Each key is compiled by itself, so that a message which lacks one still gets the others."""
        for node in members(pipeline.get("correlate")):
            with suppress(ReportedError):
                if not isinstance(key := self.reader.value(node, ANY, "correlate"), Bound) or key.reads:
                    self.reader.problems.fail(
                        node.position, 'correlate: it must be a binding of the data, such as "#{id}"'
                    )
                yield key

    def _check_overlaps(self, triggers: Sequence[When]) -> None:
        for first, second in combinations(triggers, 2):
            service, one, other = first.service, first.topic, second.topic
            is_pair = service is second.service and one != other
            if is_pair and one and other and cast(QueueService, service).would_deliver_twice(one, other):
                message = f"a message that matches both {one!r} and {other!r} would run twice; keep one, or widen it"
                self.reader.problems.error(second.position, message)

    def _gathering(self, node: Table, triggers: Sequence[When]) -> Gathering | None:
        sources = [None if when.existing_queue else when.topic or when.service.name for when in triggers]
        if len(triggers) < len(members(node.get("when"))):  # one is wrong, and has been reported
            sources.append(None)
        queues = {when.service for when in triggers if isinstance(when.service, QueueService)}

        def matches(pattern: str, topic: str) -> bool:
            return pattern == topic or any(queue.matches(pattern, topic) for queue in queues)

        if gathering := read_gathering(self.reader, node, sources, matches):
            try:
                self.services.find("state", Store)
            except ValueError as error:
                self.reader.problems.fail(gathering.options.position, f"open groups are kept in `state`, but {error}")
        return gathering

    def _trigger(self, node: Node) -> When:
        fail, position = self.reader.problems.fail, node.position
        if isinstance(node, Scalar):
            try:
                self.services.find(name := self.reader.text(node, "when"), Service)
            except ValueError as error:
                fail(position, f"{error} (for a topic, write {{ queue: {name} }})")
            node = Table(position, {"service": Entry(node, node)})
        entries = self.reader.table(node, "a trigger").entries
        options = replace(self.reader, fixed=True).group(TriggerOptions, entries, position, "a trigger").fixed
        if options.topic and options.queue:
            fail(position, "'queue' and 'topic' mean the same; give one of them")
        topic = options.topic or options.queue
        if not (topic or options.existing_queue):
            if not isinstance(options.service, Trigger):
                named = f"{options.service.name!r} is not a trigger; " if options.service else ""
                if isinstance(options.service, QueueService) and options.service.is_stream:
                    fail(position, f"name a topic too, as in {{ service: {options.service.name}, topic: orders }}")
                fail(position, f"{named}name a trigger service, or a topic as in {{ queue: orders }}")
            if options.from_ or options.format:
                fail(position, f"`from` and `format` are for a topic, and {options.service.name!r} is a trigger")
            return When(options.service, None, None, position)
        try:
            service = self.services.find(options.service.name if options.service else "queue", QueueService)
            if topic:
                service.check_topic(topic, subscribing=True)
        except (ValueError, TaskError) as error:
            fail(position, str(error))
        if options.existing_queue and not service.has_other_clients:
            fail(position, f"existingQueue needs a broker, and {service.name!r} is none")
        if options.existing_queue and service.is_stream:
            fail(position, f"existingQueue is for RabbitMQ; on {service.name!r}, name a `topic`")
        if options.from_ and not service.is_stream:
            fail(position, f"`from` needs a broker that keeps earlier messages, and {service.name!r} is none")
        if options.format and not service.has_other_clients:
            fail(position, f"`format` is for what a broker's other clients send, and {service.name!r} has none")
        from_end = (options.from_ or service.starts_at) == "end"
        return When(service, topic, options.existing_queue, position, from_end, options.format)

    def _check_ids(self, heads: Sequence[_Head], identities: Identities) -> None:
        """Checks the ids that an empty data folder would give, so that the config also loads on a new machine."""
        firsts: dict[str, _Head] = {}
        for head, candidate in zip(heads, identities.candidates, strict=True):
            id_, where = candidate.first_id, head.options.where("id")
            if len(id_.encode()) > _LONGEST_ID or not id_.isprintable():
                self.reader.problems.error(where, f"an id is one line of {_LONGEST_ID} bytes at most")
            if (first := firsts.setdefault(id_, head)) is not head:
                hint = "" if candidate.written_id else "; give one of them an id"
                self.reader.problems.error(
                    where, f"duplicate pipeline id {id_!r}, first used at {first.node.position}{hint}"
                )

    def _pipeline(self, head: _Head, id_: str) -> PipelineDefinition:
        uses = Uses(services={when.service.name for when in head.triggers} | ({"state"} if head.gathering else set()))
        used = self.reader.environment.used
        used.clear()
        self.reader.namespaces.used.clear()

        def find_service(name: str, kind: type[Service]) -> Service:
            service = self.services.find(name, kind)
            uses.services.add(name)
            return service

        dotted = tuple(side for side in head.gathering.sides if "." in side) if head.gathering else ()
        namespaces = replace(self.reader.namespaces, fields_read=uses.fields_read, code=uses.code, dotted_fields=dotted)
        reader = replace(self.reader, namespaces=namespaces, find_service=find_service)
        chains = ChainReader(reader, self.registry, self.folder, id_, uses)
        sections = {name: chains.chain(head.node.get(name), name) for name in SECTIONS}
        uses.reads_event = "event" in self.reader.namespaces.used
        note_bindings_in_code(uses.files | uses.plugin_sources, self.reader.namespaces)
        constants = take_constants_read(self.reader.namespaces)
        serial = uses.sets_fixed_key or any(isinstance(w.service, Trigger) and w.service.serial for w in head.triggers)
        services = [self.services.fingerprint(name) for name in sorted({"queue", *uses.services})]
        semaphore = head.options.fixed.semaphore or (1 if serial else DEFAULT_SEMAPHORE)
        is_free = not (serial or head.options.fixed.semaphore or head.options.fixed.timeout or head.gathering)
        is_light = is_free and all(step.is_light for chain in sections.values() for step in every_step(chain))
        return PipelineDefinition(
            id=id_,
            options=head.options.fixed,
            order_by=head.options.bound.get("order_by"),
            semaphore=semaphore,
            most_runs=LIGHT_SEMAPHORE if is_light else semaphore,
            triggers=head.triggers,
            sections=sections,
            uses=uses,
            node=head.node,
            fingerprint=fingerprint(
                as_written(head.node), head.inputs, used, constants, services, self.plugins, files=uses.files
            ),
            from_api=head.from_api,
            gathering=head.gathering,
            correlate=head.correlate,
        )


def _candidates(heads: Sequence[_Head]) -> Iterator[Candidate]:
    """How an id is first made must never change: a data folder with no record of them relies on it."""
    traits = [
        traits_of([*map(_trigger_name, head.triggers)], head.options.fixed.name, [*map(head.node.get, SECTIONS)])
        for head in heads
    ]
    wanted = Counter(head.options.fixed.id or one.base_id for head, one in zip(heads, traits, strict=True))
    for head, one in zip(heads, traits, strict=True):
        written = head.options.fixed.id
        is_telling = wanted[one.base_id] == 1 and (head.triggers or one.name)
        yield Candidate(one, written, written or (one.base_id if is_telling else one.long_id), head.node.position)


def _trigger_name(when: When) -> str:
    if when.existing_queue:
        return f"{when.service.name}-existing-{when.existing_queue}"
    return f"{when.service.name}-{when.topic}" if when.topic else when.service.name
