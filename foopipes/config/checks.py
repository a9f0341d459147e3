"""The checks that need every pipeline at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations

from foopipes.config.circles import unconditional_publications
from foopipes.config.definitions import PipelineDefinition, Publication, ServiceDefinition, matching
from foopipes.config.nodes import Position, Problems
from foopipes.core.errors import TaskError
from foopipes.core.queue import QueueService
from foopipes.core.store import Store
from foopipes.core.suggest import did_you_mean
from foopipes.core.topics import OWN_TOPICS

_Index = dict[str, list[PipelineDefinition]]

_END_A_CIRCLE = "add an `if`, `where` or `dedupe`"


def check_project(
    pipelines: Sequence[PipelineDefinition], services: Mapping[str, ServiceDefinition], problems: Problems
) -> None:
    enabled = [pipeline for pipeline in pipelines if not pipeline.options.disabled]
    by_name = _index(pipelines, lambda pipeline: (pipeline.id, pipeline.name))
    by_topic = _index(
        enabled, lambda p: ("#" if set("*#+>") & set(w.topic) else w.topic for w in p.triggers if w.topic)
    )
    waits = {p.id: [*_calls(p, by_name, problems), *_awaits(p, by_topic, problems)] for p in enabled}
    for position, cycle in _cycles(waits):
        problems.error(position, f"this makes a cycle of awaits or pipeline calls: {cycle}")
    if not problems.any_error:  # a step that was left out as wrong may be the one that ends it
        for position, cycle in _cycles({p.id: list(_always_triggered(p, by_topic)) for p in enabled}):
            problems.warn(position, f"this makes a circle of publishes that nothing can end: {cycle}; {_END_A_CIRCLE}")
    _check_clashes({name for pipeline in enabled for name in pipeline.uses.services}, services, problems)
    _check_replicated_state(enabled, services, problems)


def subscribers(publication: Publication, pipelines: Sequence[PipelineDefinition]) -> list[PipelineDefinition]:
    topic, service = publication.topic, publication.service
    return [p for p in pipelines if any(service.matches(pattern, topic) for pattern in p.topics(service))]


def _index(pipelines: Sequence[PipelineDefinition], keys: Callable[[PipelineDefinition], Iterable[str]]) -> _Index:
    """Groups the pipelines by key, so that a call or a publish is not compared with every pipeline."""
    index: _Index = {}
    for pipeline in pipelines:
        for key in set(keys(pipeline)):
            index.setdefault(key, []).append(pipeline)
    return index


def _calls(caller: PipelineDefinition, by_name: _Index, problems: Problems) -> Iterator[tuple[str, Position]]:
    for name, position in caller.uses.calls:
        found = matching(by_name.get(name, ()), name)
        if not found:
            problems.error(position, f"unknown pipeline {name!r}{did_you_mean(name, by_name)}")
        elif len(found) > 1:
            problems.error(position, f"several pipelines are named {name!r}; call one by its id")
        elif found[0].options.disabled:
            problems.error(position, f"the pipeline {name!r} is disabled")
        elif gathering := found[0].gathering:
            problems.error(position, f"a call would pass by the `{gathering.kind}` of {name!r}; publish to its topic")
        else:
            yield found[0].id, position


def _awaits(publisher: PipelineDefinition, by_topic: _Index, problems: Problems) -> Iterator[tuple[str, Position]]:
    for publication in publisher.uses.publications:
        try:
            publication.service.check_topic(publication.topic)
        except TaskError as error:
            problems.error(publication.position, str(error))
            continue
        if publication.service.is_stream:  # others read it too
            if publication.awaited:
                name = publication.service.name
                problems.error(publication.position, f"`await` needs replies, and {name!r} only carries messages")
            continue
        found = _indexed_subscribers(publication, by_topic)
        if not found and publication.topic not in OWN_TOPICS:
            enabled = chain.from_iterable(by_topic.values())
            hint = did_you_mean(publication.topic, (t for p in enabled for t in p.topics(publication.service)))
            problems.warn(publication.position, f"no pipeline subscribes to the topic {publication.topic!r}{hint}")
        if publication.awaited:
            yield from ((subscriber.id, publication.position) for subscriber in found)


def _always_triggered(publisher: PipelineDefinition, by_topic: _Index) -> Iterator[tuple[str, Position]]:
    for publication in unconditional_publications(publisher):
        yield from ((subscriber.id, publication.position) for subscriber in _indexed_subscribers(publication, by_topic))


def _indexed_subscribers(publication: Publication, by_topic: _Index) -> list[PipelineDefinition]:
    """`by_topic` has every wildcard under `#`."""
    return subscribers(publication, [*by_topic.get(publication.topic, ()), *by_topic.get("#", ())])


def _cycles(edges: Mapping[str, list[tuple[str, Position]]]) -> Iterator[tuple[Position, str]]:
    """Finds cycles depth first, and gives each with the position of the step that closes it."""
    finished: set[str] = set()
    for first in edges:
        path = {first: iter(edges[first])}
        while path:
            current = next(reversed(path))
            target, position = next(path[current], (None, None))
            if target is None or position is None:
                finished.add(path.popitem()[0])
            elif target in path:
                yield position, " -> ".join([*list(path)[list(path).index(target) :], target])
            elif target not in finished:
                path[target] = iter(edges[target])


def _check_clashes(used: set[str], services: Mapping[str, ServiceDefinition], problems: Problems) -> None:
    for earlier, later in combinations((definition for name, definition in services.items() if name in used), 2):
        if later.position and (reason := later.service.clash(earlier.service)):
            problems.error(later.position, reason)


def _check_replicated_state(
    pipelines: Sequence[PipelineDefinition], services: Mapping[str, ServiceDefinition], problems: Problems
) -> None:
    queue, state = services.get("queue"), services.get("state")
    if not (queue and queue.position and isinstance(queue.service, QueueService) and queue.service.replicated):
        return
    if state and isinstance(state.service, Store) and not state.service.shared:
        message = "each replica has its own `state`; to share cursors and dedupe keys, make it a shared store"
        problems.warn(state.position or queue.position, message)
        for gathering in (pipeline.gathering for pipeline in pipelines if pipeline.gathering):
            message = (
                f"one replica at a time gathers, and no other can go on with an open {gathering.kind}; share `state`"
            )
            problems.warn(gathering.options.position, message)
