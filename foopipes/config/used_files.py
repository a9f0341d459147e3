"""Finds the files that a config runs on, other than those that it was loaded from."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from foopipes.binding.template import Template
from foopipes.config.definitions import Project
from foopipes.config.environment import Environment
from foopipes.config.nodes import Items, Node, Scalar, Table, members
from foopipes.core.errors import ArgumentError
from foopipes.core.own_files import OwnFiles

# A file's name may stand inside an argument, as in `--config=app.conf`, `@body.json` or `sh -c "./job.sh; exit"`.
_WORD = re.compile(r"""[^\s"'`;|&<>()=,:@]+""")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")
_BOUND = "\0"


def own_files_of(project: Project, data: Path) -> OwnFiles:
    finder = _Finder(project)
    steps = [table for pipeline in project.pipelines for table in _tables(pipeline.node)]
    services = {name: defined.service for name, defined in project.services.items()}
    certificates = [vars(service).get("ca_certs") for service in services.values()]
    watchers = {name: vars(service) for name, service in services.items() if "filewatcher" in service.names}
    return OwnFiles(
        project.folder,
        data,
        project.footprint.stamps,
        project.documents.includes,
        used=[
            *project.namespaces.secrets.files.copy(),
            *(project.folder / name for name in certificates if isinstance(name, str)),
            *(file for service in services.values() for file in service.key_files),
            *(file for step in steps for file in finder.program(step)),
        ],
        arguments=[file for step in steps for file in finder.arguments(step)],
        written_keys={key for step in steps if (key := finder.written_key(step))},
        watched={name: project.folder / w["path"] for name, w in watchers.items() if not w.get("service")},
        watched_remotely={name: (w["service"], w["path"]) for name, w in watchers.items() if w.get("service")},
    )


def _tables(node: Node) -> Iterator[Table]:
    if isinstance(node, Items):
        for item in node.items:
            yield from _tables(item)
    elif isinstance(node, Table):
        yield node
        for entry in node.entries.values():
            yield from _tables(entry.value)


class _Finder:
    """Reads steps as they were written. A loaded task no longer shows the written parts of a bound argument."""

    def __init__(self, project: Project) -> None:
        self._folder = project.folder
        self._namespaces = project.namespaces
        self._environment = Environment(project.namespaces.env, project.folder, project.namespaces.secrets)

    def program(self, step: Table) -> Iterator[Path]:
        if "/" in (name := self._text(_value(step, "command")).replace("\\", "/")) and _BOUND not in name:
            yield self._folder / name

    def arguments(self, step: Table) -> Iterator[Path]:
        if not _value(step, "command"):
            return
        env, cwd = step.get("env"), self._text(step.get("cwd")).replace("\\", "/")
        variables = [entry.value for entry in env.entries.values()] if isinstance(env, Table) else []
        for node in (*members(step.get("args")), *variables):
            for name in _possible_names(self._text(node)):
                yield self._folder / ("" if _BOUND in cwd else cwd) / name

    def written_key(self, step: Table) -> tuple[str, str, str] | None:
        """The index, data type and key of the document that the step changes."""
        if _value(step, "set") or self._text(step.get("task")).lower() == "set":
            store, _, key = self._text(_value(step, "set") or step.get("key")).partition(":")
            return ("", "", key) if store in self._namespaces.stores and _BOUND not in key else None
        if {"store", "delete"}.isdisjoint([*map(str.lower, step.entries), self._text(step.get("task")).lower()]):
            return None
        index, data_type, key = (self._text(step.get(name)) for name in ("index", "dataType", "key"))
        return None if _BOUND in index + data_type + key else (index, data_type, key)

    def _text(self, node: Node | None) -> str:
        """With a NUL for each value from a message."""
        if isinstance(node, Scalar):
            with suppress(ArgumentError):  # code, which only looks like a step's argument
                template = Template(self._environment.substitute(node.raw), self._namespaces)
                template.write_out_constants()
                return template.skeleton()
        return ""


def _possible_names(argument: str) -> set[str]:
    names = {argument, *argument.split(), *_WORD.findall(argument), *map("".join, _QUOTED.findall(argument))}
    return {name for whole in names for name in (whole, whole.partition("=")[2]) if name and _BOUND not in name}


def _value(step: Table, task: str) -> Node | None:
    """What follows a task's name, which may be in any letter case."""
    return next((step.get(key) for key in step.entries if key.lower() == task), None)
