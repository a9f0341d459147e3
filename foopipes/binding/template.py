"""Compiles text with `#{}` bindings to a function of the item. A binding's parts may hold bindings in turn."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from msgspec.structs import replace

from foopipes.binding.bound_path import UNKNOWN, BoundPath
from foopipes.binding.expression import BoundExpression
from foopipes.binding.filtering import FilterChain
from foopipes.binding.filters import as_text
from foopipes.binding.letter_case import CaseWarning
from foopipes.binding.namespaces import ValueReader, is_store, namespace_root, split_namespace, variable_root
from foopipes.binding.path import Path, parse_path
from foopipes.binding.scan import (
    EACH,
    WrittenBinding,
    WrittenExpression,
    WrittenPath,
    find_outside_bindings,
    part_of,
    scan,
)
from foopipes.binding.source import PathSource, Selector, compiled_per_item
from foopipes.core.arguments import Namespaces, Written
from foopipes.core.bound import Bound, StoreRead
from foopipes.core.errors import ArgumentError, BindingError
from foopipes.core.item import MISSING, Item
from foopipes.core.keys import KeyTemplate
from foopipes.core.numbers import canonical
from foopipes.core.suggest import did_you_mean
from foopipes.core.task import RUN_METADATA, RunContext

MUST_BE_CONSTANT = "it must be known at load, so it can bind only `config:` and `env:`"

_BARE_NAME = re.compile(r"""\$?(?:\.?(\w+)|\[['"](\w+)['"]\])""")
_FIRST_NAME = re.compile(r"\s*(\w+)\s*(?:$|[.\[])")
_EMPTY_VALUES: tuple[Any, ...] = (MISSING, None, "", [], {})


class Binding:
    """One `#{}`."""

    written: str
    value: ValueReader
    reads: tuple[StoreRead, ...]
    is_constant: bool
    """Whether it has the same value for every item."""
    is_setting: bool
    """Whether that value comes from the operator, through `config:` or `env:`."""
    raw: bool
    gives_json_text: bool
    """Whether it ends with the filter `json`, or is a call of `json.dumps`."""
    field: str = ""
    """The name that its path ends with."""
    _optional: bool

    def text(self, item: Item, run: RunContext) -> str:
        value = self.value(item, run)
        if value is not None:
            return as_text(value)
        if self._optional:
            return ""
        raise BindingError(f"{self.written} is null, and so cannot be written as text")


class _PathBinding(Binding):
    def __init__(self, written: WrittenPath, namespaces: Namespaces) -> None:
        self.written = written.text
        source = parse_source(written.source, namespaces, written.text)
        default = None if written.default is None else Template(written.default, namespaces)
        self.is_constant = self.is_setting = source.is_constant and (not default or default.is_constant)
        self.raw = "raw" in written.filters
        self.gives_json_text = written.filters[-1:] == ("json",)
        self.field = str(keys[-1].name) if (keys := source.selector.path.keys) else ""
        self.reads = (*source.reads, *(default.reads if default else ()))
        self._optional = written.optional or is_store(source.selector.namespace, namespaces)
        self._source, self._singular = source, source.selector.singular
        self._lookup = _in_key(source.value_reader(), namespaces)
        self._default = default.value() if default else None
        self._filters = FilterChain(written, singular=self._singular, optional=self._optional, in_key=namespaces.in_key)
        is_as_found = not (source.bound or namespaces.in_key)
        self._unfiltered = source.selector.field_or(self._plain) if is_as_found else self._plain
        self.value = self._or_default if default else self._filtered if written.filters else self._unfiltered
        if source.selector.namespace == "config" and not (self._optional or default):
            _check_constant_exists(source, namespaces)

    def _plain(self, item: Item, run: RunContext) -> Any:
        value = self._lookup(item, run)
        if value is not MISSING and (self._singular or value):
            return value
        selector = self._source.selector_for(item, run)
        if self._optional or not self._singular:
            selector.warn_of_letter_case(item, run)
            return None if value is MISSING else value
        missing = f"the field {selector.path.written} is missing" if self._source.bound else "the field is missing"
        if type(item.data) is bytes and item.last_json is MISSING:
            missing += ", as the data is bytes that are not JSON"
        cause = selector.case_mismatch(item, run) or missing + selector.fields_there(item)
        raise BindingError(f"{self.written} has no value: {cause}")

    def _filtered(self, item: Item, run: RunContext) -> Any:
        return self._filters.apply(self._unfiltered(item, run))

    def _or_default(self, item: Item, run: RunContext) -> Any:
        assert self._default
        value = self._lookup(item, run)
        if value not in _EMPTY_VALUES:
            if (value := self._filters.apply(value)) not in _EMPTY_VALUES:
                return value
        elif value is MISSING or not self._singular:
            self._source.selector_for(item, run).warn_of_letter_case(item, run)
        return self._filters.typed(self._default(item, run))


class _ExpressionBinding(Binding):
    def __init__(self, written: WrittenExpression, namespaces: Namespaces) -> None:
        self.written, self._optional = written.text, written.optional
        parts = [part if isinstance(part, str) else compile_binding(part, namespaces) for part in written.code]
        inner = [part for part in parts if isinstance(part, Binding)]
        self._expression = BoundExpression(
            written.text, [p if isinstance(p, str) else p.value for p in parts], namespaces
        )
        self._warning = CaseWarning(written.text, namespaces.position)
        self.is_constant = self._expression.is_constant and all(binding.is_constant for binding in inner)
        self.is_setting = self.is_constant and (self._expression.reads_config or any(b.is_setting for b in inner))
        self.raw = self._expression.outer_call == "raw"
        self.gives_json_text = self._expression.outer_call == "json.dumps"
        self.reads = tuple(read for binding in inner for read in binding.reads)
        self.value = _in_key(self._present, namespaces)

    def _present(self, item: Item, run: RunContext) -> Any:
        if (value := self._expression.evaluate(item, run)) is not None:
            return value
        mismatch = self._expression.case_mismatch(item, deep=not self._optional)
        if not self._optional:
            raise BindingError(f"{self.written} has no value: {mismatch or 'it is None, which only #{=? } allows'}")
        if mismatch:
            self._warning.give(mismatch, item, run)
        return None


def compile_binding(written: WrittenBinding, namespaces: Namespaces) -> Binding:
    try:
        if isinstance(written, WrittenPath):
            return _PathBinding(written, namespaces)
        return _ExpressionBinding(written, namespaces)
    except ArgumentError as error:
        if EACH.match(written.text) and isinstance(written, WrittenPath) and written.source.text.startswith("each "):
            raise ArgumentError(f"{written.text[:200]} works only as the one key of a mapping") from None
        if str(error).startswith("in #{"):  # the innermost binding is the one to name
            raise
        raise ArgumentError(f"in {written.text[:200]}: {error}") from None


def _in_key(read: ValueReader, namespaces: Namespaces) -> ValueReader:
    """In a key, equal numbers are spelled alike."""
    return (lambda item, run: canonical(read(item, run))) if namespaces.in_key else read


def _check_constant_exists(source: PathSource, namespaces: Namespaces) -> None:
    value: Any = namespaces.config
    for key in source.selector.path.keys:
        if source.bound and (key.name == 0 or UNKNOWN in str(key.name)):  # where the sample has a binding
            return
        if (value := key.get(owner := value)) is MISSING:
            hint = did_you_mean(str(key.name), owner) if isinstance(owner, dict) else ""
            raise ArgumentError(f"it names no constant in `config`{hint}")


class Template:
    def __init__(self, written: Written, namespaces: Namespaces) -> None:
        self.parts = [part if isinstance(part, str) else compile_binding(part, namespaces) for part in scan(written)]
        self.bindings = [part for part in self.parts if isinstance(part, Binding)]
        self.reads: tuple[StoreRead, ...] = tuple(read for binding in self.bindings for read in binding.reads)
        self.is_constant = all(binding.is_constant for binding in self.bindings)

    @property
    def whole(self) -> Binding | None:
        """The binding, if there is nothing else."""
        return self.bindings[0] if self.bindings and len(self.parts) == 1 else None

    @property
    def key_template(self) -> KeyTemplate:
        texts = [part if isinstance(part, str) else part.written for part in self.parts]
        first = self.parts.index(self.bindings[0]) if self.bindings else len(texts)
        return KeyTemplate("".join(texts[:first]), "".join(texts[first:]))

    def write_out_constants(self) -> None:
        """Makes `config:` and `env:` count as written text: they come from the operator, never from a message."""
        for number, part in enumerate(self.parts):
            if isinstance(part, Binding) and part.is_setting:
                with suppress(BindingError):  # it fails the task instead
                    self.parts[number] = part.text(Item(None), cast(RunContext, None))
                    self.bindings.remove(part)

    def skeleton(self) -> str:
        """The written text with a NUL for each binding, for forms that treat a value by where it stands."""
        if any("\0" in part for part in self.parts if isinstance(part, str)):
            raise ArgumentError("a NUL character cannot be used here")
        return "".join(part if isinstance(part, str) else "\0" for part in self.parts)

    def text(self) -> Callable[[Item, RunContext], str]:
        parts = self.parts
        if whole := self.whole:
            return whole.text
        return lambda item, run: "".join([part if isinstance(part, str) else part.text(item, run) for part in parts])

    def value(self) -> ValueReader:
        return self.whole.value if self.whole else self.text()


def compile_value(written: Written, namespaces: Namespaces) -> str | Bound[Any]:
    """An argument that is exactly one binding keeps the value's type."""
    template = Template(written, namespaces)
    if not template.bindings:
        return "".join(map(str, template.parts))
    return Bound(template.value(), template.reads, template.key_template)


def parse_source(written: Written, namespaces: Namespaces, shown: str) -> PathSource:
    """`[namespace:]path`. `shown` names it in warnings."""
    namespace, rest = split_namespace(written, namespaces)
    if namespace and is_store(namespace, namespaces):
        return _store_source(namespace, rest, namespaces)
    first = None if namespace else _FIRST_NAME.match(rest.text)
    variable = namespaces.variables.get(first[1]) if first else None
    of_data = namespace in (None, "data", "event")
    warning = CaseWarning(shown, namespaces.position) if of_data else None
    for name in namespaces.dotted_fields if of_data and not variable else ():
        if re.match(rf"\s*(?:\$\.)?{re.escape(name)}\s*(?:$|[.\[])", rest.text):
            raise ArgumentError(f"the join's topic {name!r} is one field, so write it as $['{name}']")

    def selector(path: Path) -> Selector:
        root = variable_root(variable, path) if variable else namespace_root(namespace, path, namespaces)
        return Selector(root, path, "data" if variable else namespace, warning)

    is_constant = variable.is_constant if variable else namespace in ("config", "env")
    source = _source(rest if rest.text or not namespace else Written("$"), namespaces, selector, is_constant)
    path = source.selector.path
    if of_data:
        namespaces.reads_fields(n for names in path.names[bool(variable) :] for n in names if UNKNOWN not in n)
    elif namespace == "config":
        name = str(path.keys[0].name) if path.keys and not path.may_read_root else UNKNOWN
        namespaces.reads_constants(None if UNKNOWN in name else [name])
    return source


def _source(
    written: Written, namespaces: Namespaces, selector: Callable[[Path], Selector], constant: bool
) -> PathSource:
    if "#{" not in written.text or not (template := Template(written, namespaces.for_key())).bindings:
        return PathSource(selector(parse_path(written.text)), is_constant=constant)
    path = BoundPath(template.skeleton(), template.bindings)
    bound = compiled_per_item(path.render, lambda text: selector(parse_path(text)))
    return PathSource(selector(parse_path(path.sample)), bound, template.reads, constant and template.is_constant)


def _store_source(store: str, written: Written, namespaces: Namespaces) -> PathSource:
    """The key runs to the first `[`, where a path into its value may start. `a.b` is that key, or else `b` in `a`."""
    key_end = find_outside_bindings(written, "[")
    key = Template(part_of(written, 0, key_end), namespaces.for_key())
    if not key.parts:
        raise ArgumentError(f"a key must follow '{store}:'")
    render = key.text()
    reads = (*key.reads, StoreRead(store, lambda item, run: (render(item, run),), key.key_template))
    outer, _, inner = "".join(map(str, key.parts)).partition(".")
    fields = inner.split(".") if outer and inner and not key.bindings else []

    def stored(item: Item, run: RunContext) -> Any:
        value = run.fetched[store, render(item, run)]
        if value is None and fields:
            value = run.fetched[store, outer]
            for name in fields:
                value = value.get(name) if type(value) is dict else None
        return value

    if fields:
        reads += (StoreRead(store, lambda _item, _run: (outer,), KeyTemplate(outer)),)
    into_value = part_of(written, key_end) if key_end < len(written.text) else Written("$")
    source = _source(into_value, namespaces, lambda path: Selector(stored, path, store), constant=False)
    return replace(source, reads=(*reads, *source.reads))


def check_defaults(written: Written, namespaces: Namespaces) -> None:
    """Refuses a default or `?` that a missing field would never reach, since the metadata answers first."""
    if "?" not in written.text and ":-" not in written.text:
        return
    for binding in scan(written):
        if isinstance(binding, WrittenExpression):
            for part in binding.code:
                if not isinstance(part, str):
                    check_defaults(Written(part.text), namespaces)
        elif isinstance(binding, WrittenPath):
            match = _BARE_NAME.fullmatch(binding.source.text)
            name = (match[1] or match[2]) if match and binding.source.text not in namespaces.variables else None
            if name in RUN_METADATA and (binding.optional or binding.default):
                field = binding.text.replace(binding.source.text, f"data:{name}", 1)
                raise ArgumentError(
                    f"where the data has no {name!r}, {binding.text} gives the metadata's, which is always there; "
                    f"write {field} for the field, or #{{metadata:{name}}}"
                )
            for inner in filter(None, (binding.source, binding.default)):
                check_defaults(inner, namespaces)
