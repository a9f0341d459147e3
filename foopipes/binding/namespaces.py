"""What a path is followed from: the data, or the namespace written before it."""

import re
from collections.abc import Callable
from typing import Any

from foopipes.binding.path import Path
from foopipes.binding.scan import part_of
from foopipes.core import clock
from foopipes.core.arguments import Namespaces, Variable, Written
from foopipes.core.errors import ArgumentError
from foopipes.core.item import Item
from foopipes.core.suggest import did_you_mean
from foopipes.core.task import RunContext

NAMESPACES = ("data", "metadata", "event", "run", "config", "env")
ARGUMENTS = "with"
"""The namespace of a called pipeline's arguments. It is newer than the others, so a store of that name comes first."""

ValueReader = Callable[[Item, RunContext], Any]

_PREFIX = re.compile(r"\s*(\w[\w-]*):")
# Foopipes adds this metadata itself. The names are common in data, so a missing field must not fall back to it.
_ONLY_WITH_NAMESPACE = frozenset({"filename", "key", "traceId", "correlation"})


def split_namespace(written: Written, namespaces: Namespaces) -> tuple[str | None, Written]:
    if not (prefix := _PREFIX.match(written.text)):
        return None, written
    name, known = prefix[1], [*NAMESPACES, ARGUMENTS, *namespaces.stores]
    if name not in known:
        hint = did_you_mean(name, known)
        raise ArgumentError(f"{name!r} is not a namespace or a store (for a field, write $.{written.text}){hint}")
    namespaces.used.add(name)
    return name, part_of(written, prefix.end())


def is_store(namespace: str | None, namespaces: Namespaces) -> bool:
    return namespace in namespaces.stores and namespace not in NAMESPACES


def namespace_root(namespace: str | None, path: Path, namespaces: Namespaces) -> ValueReader:
    match namespace:
        case "metadata":
            return _metadata_root(path)
        case "event":
            return lambda _item, run: run.event
        case "run":
            return _run_root
        case "with":
            return arguments_root
        case "config":
            constants = namespaces.config if path.keys else dict(namespaces.config)  # or one could contain itself
            return lambda _item, _run: constants
        case "env":
            variables = dict(namespaces.env)
            for name in [str(path.keys[0].name)] if path.keys else variables:
                namespaces.secrets.add_variable(name, variables.get(name, ""))
            return lambda _item, _run: variables
    return lambda item, _run: item.json


def fallback_root(path: Path) -> ValueReader:
    """What a binding with no namespace reads where the data lacks its field."""
    if path.keys[0].name in _ONLY_WITH_NAMESPACE:
        return lambda item, _run: dict(item.metadata)
    return _metadata_root(path)


def _metadata_root(path: Path) -> ValueReader:
    if not path.keys or not isinstance(name := path.keys[0].name, str):
        return lambda item, run: run.metadata(item)
    return lambda item, run: {name: run.metadata_value(item, name)}


def arguments_root(_item: Item, run: RunContext) -> dict[str, Any]:
    return run.arguments or {}


def variable_root(variable: Variable, path: Path) -> ValueReader:
    """The name of an `each` stands as a field of the data, which `$` in a filter goes on reading."""
    name, current = variable.name, variable.current.get
    if path.may_read_root:
        return lambda item, _run: {**(item.json if type(item.json) is dict else {}), name: current()}
    return lambda _item, _run: {name: current()}


def _run_root(_item: Item, run: RunContext) -> dict[str, Any]:
    record, facts = run.record, run.facts
    reports = {f"{level}s": list(record.reports.get(level, ())) for level in ("warning", "failure")}
    return {"startedAt": clock.iso(facts.started_at), "failedItems": facts.failed_items, **reports, **run.attributes}
