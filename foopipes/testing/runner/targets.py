"""Finds the pipelines, triggers and services that a case names, and reports at load those that the config lacks."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import cast

from foopipes.config.definitions import Project
from foopipes.config.nodes import Problems
from foopipes.connectors.filewatcher import FileWatcher
from foopipes.connectors.filewatcher.pattern import Pattern
from foopipes.connectors.listener import HttpListener
from foopipes.connectors.scheduler import Scheduler
from foopipes.connectors.tail import Tail
from foopipes.core.queue import QueueService
from foopipes.core.registry import Registry
from foopipes.core.service import Service
from foopipes.core.store import Store
from foopipes.core.suggest import did_you_mean
from foopipes.core.trigger import Trigger
from foopipes.testing.runner.format import Case, CaseFile, Event
from foopipes.testing.runner.part import Part


def triggers(project: Project) -> dict[Trigger, list[str]]:
    """The triggers that some pipeline names in `when`, each with the ids of those pipelines."""
    found: dict[Trigger, list[str]] = {}
    for pipeline in project.enabled:
        for service in dict.fromkeys(when.service for when in pipeline.triggers):
            if isinstance(service, Trigger):
                found.setdefault(service, []).append(pipeline.id)
    return found


def subscribers(project: Project, event: Event) -> list[str]:
    """The pipelines that take a `topic` event. The name of an `existingQueue` counts as a topic."""
    topic, service = str(event.topic), event.service or "queue"
    whens = [(p.id, when) for p in project.enabled for when in p.triggers if when.service.name == service]
    matches = cast(QueueService, project.services[service].service).matches
    taking = (id_ for id_, w in whens if w.existing_queue == topic or (w.topic and matches(w.topic, topic)))
    return list(dict.fromkeys(taking))


def watchers(project: Project, dropped: str) -> dict[FileWatcher, str]:
    """The filewatchers that take the dropped file, each with the file's name within its folder."""
    found = {}
    for watcher in triggers(project):
        if isinstance(watcher, FileWatcher):
            prefix = service_prefix(watcher)
            name = Path(os.path.relpath(project.folder / dropped.removeprefix(prefix), project.folder / watcher.path))
            if (
                dropped.startswith(prefix)
                and ".." not in name.parts
                and Pattern(watcher.pattern).takes_file(name.parts)
            ):
                found[watcher] = name.as_posix()
    return found


def service_prefix(watcher: FileWatcher) -> str:
    """A test names a file on a file server as `service:path`."""
    return f"{watcher.service.name}:" if watcher.service else ""


def _watched_by(watcher: FileWatcher) -> str:
    return f"{service_prefix(watcher)}{watcher.path}/{watcher.pattern}"


def tails(project: Project, event: Event) -> list[Trigger]:
    return [tail for tail in triggers(project) if isinstance(tail, Tail) and event.service in (None, tail.name)]


class NameChecker:
    def __init__(self, project: Project, registry: Registry, problems: Problems) -> None:
        self._project = project
        self._registry = registry
        self._problems = problems

    def check(self, file: CaseFile, case: Case) -> None:
        pipelines, expect = [pipeline.id for pipeline in self._project.enabled], case.expect
        for name in file.open:
            self._check_known(file, "open", self._services(Service), "service", name)
        for document in (*case.given.stored, *(expect.stored or ())):
            self._check_known(document, "store", self._services(Store), "store")
        for answer in case.given.tasks:
            self._check_known(answer, "task", self._registry.tasks, "task", answer.task.lower())
        for entry in (*(expect.runs or ()), *(expect.dead_letters or ())):
            self._check_known(entry, "pipeline", pipelines, "pipeline")
        for event in case.when:
            self._check_event(event)

    def _check_event(self, event: Event) -> None:
        project, used = self._project, triggers(self._project)
        problem = None
        if event.topic is not None and self._check_known(event, "service", self._services(QueueService), "queue"):
            if not subscribers(project, event):
                topics = {w.topic: w.service.name for each in project.enabled for w in each.triggers if w.topic}
                other = topics.get(event.topic)
                hint = f" on that service; write `service: {other}`" if other else did_you_mean(event.topic, topics)
                problem = f"no pipeline subscribes to the topic {event.topic!r}{hint}"
        elif event.webhook is not None and not any(isinstance(trigger, HttpListener) for trigger in used):
            problem = "no pipeline has an httplistener in its `when`"
        elif event.drop is not None and not watchers(project, event.drop):
            watched = ", ".join(_watched_by(w) for w in used if isinstance(w, FileWatcher)) or "nothing"
            problem = f"no filewatcher takes {event.drop}; the config watches {watched}"
        elif event.line is not None and len(tails(project, event)) != 1:
            known = ", ".join(tail.name for tail in used if isinstance(tail, Tail)) or "none"
            problem = f"`line` needs one tail, which `service` may name; the config's pipelines have {known}"
        if problem:
            self._problems.error(event.where(event.kind), problem)
        self._check_known(
            event, "tick", [t.name for t in used if isinstance(t, Scheduler)], "scheduler that a pipeline uses"
        )
        self._check_known(event, "trigger", [trigger.name for trigger in used], "trigger that a pipeline uses")
        invocable = [name for p in project.enabled for name in (p.id, p.name) if project.pipeline(name)]
        self._check_known(event, "invoke", invocable, "pipeline")

    def _services(self, kind: type) -> list[str]:
        return [name for name, defined in self._project.services.items() if isinstance(defined.service, kind)]

    def _check_known(self, part: Part, key: str, known: Iterable[str], what: str, name: str | None = None) -> bool:
        name = name or getattr(part, key)
        if name is None or name in known:
            return True
        self._problems.error(part.where(key), f"{name!r} is no {what}{did_you_mean(name, known)}")
        return False
