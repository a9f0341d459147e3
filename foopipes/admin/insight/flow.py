"""A project as a graph, as far as that is known at load: a topic or pipeline named by a binding has no edge."""

from typing import Any

from foopipes.admin.shapes import Flow, FlowEdge, FlowNode
from foopipes.config.definitions import PipelineDefinition, Project
from foopipes.core.queue import QueueService
from foopipes.core.service import Service
from foopipes.core.store import Store
from foopipes.core.trigger import Trigger

_READERS = ("load", "enumkeys", "readfile")


def flow_of(project: Project) -> Flow:
    graph = _Graph(project)
    for pipeline in project.pipelines:
        graph.add(pipeline)
    graph.link_subscribers()
    return Flow(nodes=list(graph.nodes.values()), edges=list(graph.edges.values()))


def _has_wildcard(topic: str) -> bool:
    return not set(topic).isdisjoint("*#+>")


def _stores_used(pipeline: PipelineDefinition) -> tuple[set[str], set[str]]:
    """The names of the stores that the pipeline reads, and of those that it writes."""
    read: set[str] = set()
    written: set[str] = set()
    for step in pipeline.steps:
        task = step.task.fixed
        for access in step.accesses:
            (written if access.writing else read).update(filter(None, [access.family.store]))
        stores = {value.name for value in vars(task).values() if isinstance(value, Store)}
        if task.names[0] != "publish":
            (read if task.names[0] in _READERS else written).update(stores)
    return read, written


class _Graph:
    def __init__(self, project: Project) -> None:
        self.nodes: dict[str, FlowNode] = {}
        self.edges: dict[tuple[str, ...], FlowEdge] = {}
        self._project = project
        self._topics: dict[str, tuple[Service, str]] = {}

    def add(self, pipeline: PipelineDefinition) -> None:
        project, own, uses = self._project, self._pipeline(pipeline), pipeline.uses
        for when in pipeline.triggers:
            topics = [self._topic(when.service, name) for name in (when.topic, when.existing_queue) if name]
            for source in topics or [self._service(when.service)]:
                self._link(source, own, "triggers")
        for publication in uses.publications:
            topic = self._topic(publication.service, publication.topic)
            self._link(own, topic, "awaits" if publication.awaited else "publishes")
        for name, _ in uses.calls:
            if callee := project.pipeline(name):
                self._link(own, self._pipeline(callee), "calls")
        drawn = {one.service.name for one in pipeline.triggers} | {one.service.name for one in uses.publications}
        read, written = _stores_used(pipeline)
        for name in sorted((uses.services - drawn - {"queue"}) | read | written):
            service = project.services[name].service
            if name in read:
                self._link(self._service(service), own, "reads")
            is_only_a_queue = isinstance(service, QueueService) and not isinstance(service, Store)
            if name in written or not (name in read or is_only_a_queue):
                self._link(own, self._service(service), "uses")

    def link_subscribers(self) -> None:
        """Links each topic to the pipelines that subscribe to it through a wildcard."""
        whens = [(pipeline, when) for pipeline in self._project.pipelines for when in pipeline.triggers if when.topic]
        patterns = [(pipeline, when) for pipeline, when in whens if _has_wildcard(when.topic or "")]
        for id_, (queue, topic) in self._topics.items():
            for pipeline, when in () if _has_wildcard(topic) else patterns:
                if when.service is queue and isinstance(queue, QueueService) and queue.matches(when.topic or "", topic):
                    self._link(id_, self._pipeline(pipeline), "triggers")

    def _pipeline(self, pipeline: PipelineDefinition) -> str:
        id_, disabled = pipeline.id, pipeline.options.disabled
        return self._put(
            FlowNode(id=f"pipeline:{id_}", kind="pipeline", name=pipeline.name, pipeline=id_, disabled=disabled)
        )

    def _topic(self, queue: Service, topic: str) -> str:
        name = self._project.namespaces.secrets.mask(topic)
        self._topics[id_ := f"topic:{queue.name}:{name}"] = queue, topic
        return self._put(FlowNode(id=id_, kind="topic", name=name, service=queue.name))

    def _service(self, service: Service) -> str:
        kind: Any = "trigger" if isinstance(service, Trigger) else "store" if isinstance(service, Store) else "service"
        return self._put(FlowNode(id=f"service:{service.name}", kind=kind, name=service.name, type=service.names[0]))

    def _put(self, node: FlowNode) -> str:
        return self.nodes.setdefault(node["id"], node)["id"]

    def _link(self, source: str, target: str, kind: Any) -> None:
        self.edges[source, target, kind] = FlowEdge(source=source, target=target, kind=kind)
