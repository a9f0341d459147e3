"""Finds the main file and its includes, and merges their top-level keys."""

import glob
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from foopipes.config.arguments import Reader
from foopipes.config.changes import Stamp, matching_files, stamp
from foopipes.config.document import read_document
from foopipes.config.mistakes import BACKSLASH, ESCAPED
from foopipes.config.nodes import Entry, Node, ReportedError, Table, describe, is_null, members
from foopipes.core.suggest import did_you_mean

TOP_LEVEL_KEYS = ("version", "plugins", "services", "pipelines", "config", "include", "override")
DEFAULT_SERVICES = {"queue": "sqlite", "state": "sqlite", "file": "file", "http": "http"}


class Documents(Struct):
    """The top-level keys of every file, merged."""

    plugins: list[Node] = []
    pipelines: list[Node] = []
    services: dict[str, Entry] = {}
    constants: dict[str, Entry] = {}
    includes: list[str] = []
    stamps: dict[Path, Stamp] = {}
    roots: dict[Path, Node] = {}
    """Of the files that are not empty."""
    complete: bool = True
    """False if a file could not be read, so that names which it defines would be reported as unknown."""


def read_documents(main: Path, reader: Reader) -> Documents:
    merger = _Merger(reader, main.parent, Documents())
    merger.read(main)
    return merger.into


class _Merger(Struct):
    reader: Reader
    folder: Path
    into: Documents
    seen: set[Path] = set()

    def read(self, file: Path) -> None:
        self.into.stamps[file] = stamp(file)
        if file.resolve() in self.seen:
            return
        self.seen.add(file.resolve())
        try:
            root = read_document(file, self.reader.problems)
            if root is not None and not is_null(root):
                self.into.roots[file] = root
                self._merge(self.reader.table(root, "a config"))
        except ReportedError:
            self.into.complete = False

    def _merge(self, root: Table) -> None:
        problems = self.reader.problems
        for key, entry in root.entries.items():
            if key == "addins":
                if members(root.get(key)):
                    problems.error(entry.key.position, "'addins' are C# and cannot run here; use Python `plugins`")
            elif key not in TOP_LEVEL_KEYS and not key.startswith("x-"):
                problems.error(entry.key.position, f"unknown top-level key {key!r}{did_you_mean(key, TOP_LEVEL_KEYS)}")
        with suppress(ReportedError):
            if (version := root.get("version")) and self.reader.text(version, "version") not in ("2", "2.0"):
                problems.error(version.position, f"version: only version 2 is supported, not {describe(version)}")
        self.into.plugins += members(root.get("plugins"))
        if isinstance(pipelines := root.get("pipelines"), Table):
            problems.error(pipelines.position, "'pipelines' must be a list: start each pipeline with '- '")
        else:
            self.into.pipelines += members(pipelines)
        self._merge_names(root, "services", self.into.services)
        self._merge_names(root, "config", self.into.constants)
        with suppress(ReportedError):
            if override := root.get("override"):
                self._override(self.reader.table(override, "'override'"))
        for node in members(root.get("include")):
            with suppress(ReportedError):
                self._include(node)

    def _entries_under(self, parent: Table, key: str) -> dict[str, Entry]:
        return self.reader.table(node, repr(key)).entries if (node := parent.get(key)) else {}

    def _merge_names(self, root: Table, key: str, merged: dict[str, Entry]) -> None:
        with suppress(ReportedError):
            for name, entry in self._entries_under(root, key).items():
                if key == "services" and name.startswith("x-"):
                    continue
                if (first := merged.setdefault(name, entry)) is not entry:
                    problem = f"{name!r} is already defined at {first.key.position}; to replace it, use `override`"
                    self.reader.problems.error(entry.key.position, problem)

    def _override(self, override: Table) -> None:
        """A name must exist, or a typo would leave the old value in force."""
        kinds = {"services": self.into.services, "config": self.into.constants}
        for key, section in override.entries.items():
            if (merged := kinds.get(key)) is None:
                self.reader.problems.fail(section.key.position, f"override: takes `services` and `config`, not {key!r}")
            for name, entry in self._entries_under(override, key).items():
                if name not in merged and not (key == "services" and name in DEFAULT_SERVICES):
                    problem = f"override: no earlier file has {name!r} under `{key}`{did_you_mean(name, merged)}"
                    self.reader.problems.error(entry.key.position, problem)
                merged[name] = entry

    def _include(self, node: Node) -> None:
        pattern = self.reader.text(node, "include").replace("\\", "/")
        if ESCAPED.search(pattern):
            self.reader.problems.fail(node.position, f"include: {BACKSLASH}")
        self.into.includes.append(pattern)
        if glob.has_magic(pattern):
            for file in matching_files(self.folder, pattern):
                self.read(file)
        elif stamp(self.folder / pattern):
            self.read(self.folder / pattern)
        else:
            self.reader.problems.fail(node.position, f"include: there is no file {pattern}")
