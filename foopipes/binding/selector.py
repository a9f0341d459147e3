"""Paths as arguments: what `select`, `where` and `foreach` read, and where `set` and `into` write."""

from typing import Any

from msgspec import Struct

from foopipes.binding.bound_path import BoundPath
from foopipes.binding.filters import as_text
from foopipes.binding.namespaces import ARGUMENTS, NAMESPACES, is_store, split_namespace
from foopipes.binding.path import parse_path
from foopipes.binding.source import Selector, compiled_per_item
from foopipes.binding.template import Template, parse_source
from foopipes.core.arguments import Namespaces, Written
from foopipes.core.bound import Bound
from foopipes.core.errors import ArgumentError, BindingError, TaskError
from foopipes.core.item import MISSING, Item
from foopipes.core.task import RunContext

_WHOLE = parse_path("$")


class Destination(Struct, frozen=True):
    """`namespace` is data, metadata, run or a store's name. For a store, `keys` is the one key."""

    namespace: str
    keys: tuple[str | int, ...]

    @property
    def is_store(self) -> bool:
        return self.namespace not in NAMESPACES

    def put(self, value: Any, item: Item, run: RunContext) -> Item:
        """Copies only what lies on the way to the value."""
        if self.namespace == "data":
            return item.with_json(self._placed(item.json, 0, value))
        name = str(self.keys[0])
        if self.namespace == "metadata":
            return item.with_metadata(name, self._placed(item.metadata.get(name), 1, value))
        run.attributes[name] = self._placed(run.attributes.get(name), 1, value)
        return item

    def get(self, item: Item, run: RunContext) -> Any:
        """What is there now, or None."""
        value = {"data": item.json, "metadata": dict(item.metadata), "run": run.attributes}[self.namespace]
        try:
            for key in self.keys:
                value = value[key]
        except (LookupError, TypeError):
            return None
        return None if value is MISSING else value

    def _placed(self, parent: Any, depth: int, value: Any) -> Any:
        if depth == len(self.keys):
            return value
        key = self.keys[depth]
        if parent is None or parent is MISSING:
            parent = {} if isinstance(key, str) else []
        if isinstance(key, str) and type(parent) is dict:
            return {**parent, key: self._placed(parent.get(key), depth + 1, value)}
        if isinstance(key, int) and type(parent) is list and -len(parent) <= key <= len(parent):
            copy = [*parent, None] if key == len(parent) else list(parent)
            copy[key] = self._placed(copy[key], depth + 1, value)
            return copy
        wanted = "an object" if isinstance(key, str) else "a list that long"
        raise TaskError(f"cannot set {key!r} in {as_text(parent)[:60]}, which is not {wanted}")


def compile_selector(written: Written, namespaces: Namespaces) -> Selector | Bound[Selector]:
    if whole := Template(written, namespaces).whole:

        def whole_path(item: Item, run: RunContext) -> str:
            if type(path := whole.value(item, run)) is not str:
                raise BindingError(f"{whole.written} is not a path; to select that value, write it without #{{}}")
            return path

        def of_data(path: str) -> Selector:
            return Selector(lambda item, _run: item.json, parse_path(path), None)

        return Bound(compiled_per_item(whole_path, of_data), whole.reads)
    source = parse_source(written, namespaces, f"the path {written.text}")
    if source.bound or source.reads:
        return Bound(source.selector_for, source.reads)
    return source.selector


def compile_subject(written: Written, namespaces: Namespaces) -> Selector | Bound[Selector]:
    """As a selector, except that exactly one binding stands for its value: `where: "#{status}"` tests the status."""
    template = Template(written, namespaces)
    if not template.whole:
        return compile_selector(written, namespaces)
    selector = Selector(template.whole.value, _WHOLE, "data")
    return Bound(lambda _item, _run: selector, template.reads)


def _store_destination(store: str, template: Template) -> Destination | Bound[Destination]:
    if not template.parts or "[" in template.skeleton():
        raise ArgumentError(f"a key with no [ in it must follow '{store}:'")
    if not template.bindings:
        return Destination(store, (template.skeleton(),))
    render = template.text()

    def evaluate(item: Item, run: RunContext) -> Destination:
        if not (key := render(item, run)):
            raise BindingError(f"the key in the store {store!r} is empty")
        return Destination(store, (key,))

    return Bound(evaluate, template.reads, template.key_template, store)


def compile_destination(written: Written, namespaces: Namespaces) -> Destination | Bound[Destination]:
    namespace, rest = split_namespace(written, namespaces)
    template = Template(rest, namespaces.for_key())
    if namespace and is_store(namespace, namespaces):
        return _store_destination(namespace, template)
    if namespace in ("event", "config", "env", ARGUMENTS):
        raise ArgumentError(f"the namespace {namespace!r} cannot be written to")

    def make(text: str) -> Destination:
        path = parse_path(text)
        if not path.singular:
            raise ArgumentError(f"{text!r} has a wildcard or filter, so it names no one place to write to")
        if namespace not in (None, "data") and not (path.keys and isinstance(path.keys[0].name, str)):
            raise ArgumentError(f"a name must follow '{namespace}:'")
        if template.bindings and [key.name for key in path.keys] == [""]:
            raise ArgumentError(f"{written.text} gives an empty key")
        return Destination(namespace or "data", tuple(key.name for key in path.keys))

    if not template.bindings:
        return make(template.skeleton())
    bound = BoundPath(template.skeleton(), template.bindings)
    make(bound.sample)
    return Bound(compiled_per_item(bound.render, make), template.reads)
