"""Reads nodes as the arguments that a declaration asks for. What holds no binding is checked and converted now."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any, Generic, TypeGuard, TypeVar, Union, cast

from msgspec import Struct
from msgspec.structs import replace

from foopipes.binding import as_text
from foopipes.binding.each import Each, is_each
from foopipes.binding.filename import NAME_FORMS
from foopipes.binding.template import MUST_BE_CONSTANT, Template, check_defaults, compile_value
from foopipes.config.convert import ServiceLookup, converter, takes_text
from foopipes.config.environment import Environment
from foopipes.config.mistakes import BACKSLASH, ESCAPED, MENDED
from foopipes.config.nodes import (
    Entry,
    Items,
    Node,
    Position,
    Problems,
    ReportedError,
    Scalar,
    Table,
    describe,
    is_null,
)
from foopipes.config.scalars import as_written, resolve
from foopipes.config.shapes import Field, Shape, fields_of
from foopipes.core.arguments import BOUND, Arguments, Check, DefaultService, Form, Mark, Namespaces, Written
from foopipes.core.bound import Bound
from foopipes.core.code import Code
from foopipes.core.errors import ArgumentError, BindingError, FoopipesError
from foopipes.core.item import MISSING, Item
from foopipes.core.numbers import NUMBER_TYPES
from foopipes.core.suggest import did_you_mean
from foopipes.core.task import RunContext

A = TypeVar("A", bound=Arguments)

ANY = Shape(Any)
TEXT = Shape(str)
_FIELD_NAME = Shape(str, notes=(Mark.KEY,))
_MOST_LISTED_KEYS = 12


class Loaded(Struct, Generic[A]):
    """A group of arguments. In `fixed`, those that hold a binding are `BOUND`."""

    fixed: A
    bound: dict[str, Bound[Any]]
    position: Position
    given: dict[str, Position]

    def binder(self) -> Bound[A] | None:
        """Makes a copy with the bound values, for one item. None if `fixed` serves every item."""
        if not self.bound:
            return None
        fixed, kind = self.fixed.__dict__, type(self.fixed)
        evaluators = [(name, bound.evaluate) for name, bound in self.bound.items()]

        def evaluate(item: Item, run: RunContext) -> A:
            values = fixed.copy()
            for name, value_of in evaluators:
                values[name] = value_of(item, run)
            copy = object.__new__(kind)
            copy.__dict__ = values
            return copy

        return Bound(evaluate, _reads(self.bound.values()))

    def where(self, argument: str | None) -> Position:
        return self.given.get(argument or "", self.position)


def _reads(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(read for value in values if isinstance(value, Bound) for read in value.reads)


def _evaluator(value: Any) -> Callable[[Item, RunContext], Any]:
    return value.evaluate if isinstance(value, Bound) else lambda _item, _run: value


def _list_of(values: list[Any]) -> Any:
    if not any(isinstance(value, Bound) for value in values):
        return values
    evaluators = [_evaluator(value) for value in values]
    return Bound(lambda item, run: [value_of(item, run) for value_of in evaluators], _reads(values))


def _mapping_of(names: list[Any], values: list[Any]) -> Any:
    if not any(isinstance(part, Bound) for part in (*names, *values)):
        return dict(zip(names, values, strict=True))
    reads = _reads([*names, *values])
    if any(isinstance(name, Bound) for name in names):
        both = [(_evaluator(name), _evaluator(value)) for name, value in zip(names, values, strict=True)]
        return Bound(lambda item, run: {name_of(item, run): value_of(item, run) for name_of, value_of in both}, reads)
    pairs = [(name, _evaluator(value)) for name, value in zip(names, values, strict=True)]

    def evaluate(item: Item, run: RunContext) -> dict[str, Any]:
        mapping = {}
        for name, value_of in pairs:  # a comprehension costs a call and a closure
            mapping[name] = value_of(item, run)
        return mapping

    return Bound(evaluate, reads)


@cache
def _layout(declaration: type) -> tuple[dict[str, Field], Field | None, set[str]]:
    """Its fields by key, the one that gathers other keys, and the names of those that matter even if not given."""
    fields = fields_of(declaration).values()
    with_service = {field.name for field in fields if field.shape.note(DefaultService)}
    return (
        {key: field for field in fields if not field.gathers_rest for key in field.keys},
        next((field for field in fields if field.gathers_rest), None),
        {field.name for field in fields if field.default is MISSING} | with_service,
    )


class Reader(Struct, frozen=True):
    """Each method reports what is wrong to `problems`, and then raises `ReportedError`."""

    problems: Problems
    environment: Environment
    namespaces: Namespaces
    find_service: ServiceLookup
    fixed: bool = False
    """Whether values must be known at load."""
    secret: bool = False
    special: Mapping[type, Callable[[Node, str], Any]] = {}
    """Readers for the types that a higher module knows, such as a chain of steps."""

    def table(self, node: Node, what: str) -> Table:
        if not isinstance(node, Table):
            self.problems.fail(node.position, f"{what} must be a mapping, not {describe(node)}")
        return node

    def text(self, node: Node, key: str) -> str:
        return cast(str, replace(self, fixed=True).value(node, Shape(str, notes=(Mark.NOT_EMPTY,)), key))

    def group(
        self,
        declaration: type[A],
        entries: Mapping[str, Entry],
        position: Position,
        what: str,
        others: Iterable[str] = (),
    ) -> Loaded[A]:
        """`others` are valid keys that the caller has taken out, named here as suggestions for a typo."""
        fields = fields_of(declaration)
        by_key, rest, always_read = _layout(cast(type, declaration))
        nodes: dict[str, Node] = {}
        hints = []
        for key, entry in entries.items():
            if known := by_key.get(key):
                if nodes.setdefault(known.name, entry.value) is not entry.value:
                    hints.append(self._note(entry.key.position, f"{key!r} repeats {known.keys[0]!r}"))
            elif not rest and not key.startswith("x-"):
                hint = did_you_mean(key, [*by_key, *others])
                if not hint and 0 < len(fields) <= _MOST_LISTED_KEYS and not others:
                    hint = f"; it takes {', '.join(each.keys[0] for each in fields.values())}"
                hints.append(self._note(entry.key.position, f"{what} has no key {key!r}{hint}"))
        if rest:
            nodes[rest.name] = Table(position, {key: entry for key, entry in entries.items() if key not in by_key})
        values, failed = {}, bool(hints)
        for name in filter(always_read.union(nodes).__contains__, fields):
            declared = fields[name]
            try:
                if (value := self._field(declared, nodes.get(name))) is not MISSING:
                    values[name] = value
                elif declared.default is MISSING:
                    failed = True
                    if not any(hint.endswith(f"mean {declared.keys[0]!r}?") for hint in hints):
                        self.problems.error(position, f"{what} needs {declared.keys[0]!r}")
            except ReportedError:
                failed = True
        if failed:
            raise ReportedError
        bound = {name: value for name, value in values.items() if isinstance(value, Bound)}
        given = {name: node.position for name, node in nodes.items() if name in values}
        return Loaded(declaration(**{**values, **dict.fromkeys(bound, BOUND)}), bound, position, given)

    def _note(self, position: Position, message: str) -> str:
        self.problems.error(position, message)
        return message

    def _field(self, declared: Field, node: Node | None) -> Any:
        if node is not None and (declared.shape.base is Any or not is_null(node)):
            return self.value(node, declared.shape, declared.keys[0])
        if default := declared.shape.note(DefaultService):
            with suppress(ValueError):  # a config that gave this name to something else must name the service
                return self.find_service(default.name, declared.shape.base)
        return MISSING

    def value(self, node: Node, shape: Shape, key: str) -> Any:
        """A constant or a `Bound`."""
        if Mark.FIXED in shape.notes and not self.fixed:
            return replace(self, fixed=True).value(node, shape, key)
        if Mark.SECRET in shape.notes and not self.secret:
            return replace(self, secret=True).value(node, shape, key)
        if Mark.KEY in shape.notes and not self.namespaces.in_key and isinstance(node, Scalar) and "#{" in node.raw:
            return replace(self, namespaces=self.namespaces.for_key()).value(node, shape, key)
        if shape.notes and (check := shape.note(Check)):
            try:
                check.function(as_written(node))
            except ArgumentError as error:
                self.problems.fail(node.position, f"{key}: {error}")
        if shape.base in self.special:
            return self.special[shape.base](node, key)
        if _is_repeated(node):
            return self._repeated(node, shape, key)
        if shape.base is Union:
            shape = _alternative_for(node, shape)
        if isinstance(node, Scalar):
            try:
                return self._scalar(node, shape, key)
            except (ValueError, FoopipesError) as error:
                self.problems.fail(node.position, f"{key}: {error}")
        member = shape.members[0] if shape.members else ANY
        if isinstance(node, Items) and shape.base in (Any, Sequence):
            if any(map(_is_repeated, node.items)) and not _takes_list(member):
                return self._spliced(node, member, key)
            return _list_of(self._values([(item, member, key) for item in node.items]))
        if isinstance(node, Table) and shape.base in (Any, Mapping):
            entries = node.entries.values()
            keys = [Scalar(entry.key.position, entry.key.raw, plain=False) for entry in entries]  # always text
            names = self._values([(name, _FIELD_NAME, key) for name in keys], secret=False)
            return _mapping_of(names, self._values([(entry.value, member, entry.key.raw) for entry in entries]))
        if isinstance(node, Table) and shape.base is Sequence:
            return _list_of([self.value(node, member, key)])
        if isinstance(node, Table) and shape.is_a(Arguments) and not takes_text(shape):
            loaded: Loaded[Arguments] = self.group(shape.base, node.entries, node.position, repr(key))
            return loaded.binder() or loaded.fixed
        wanted = (
            "a mapping" if shape.base is Mapping or (not takes_text(shape) and shape.is_a(Arguments)) else "one value"
        )
        self.problems.fail(node.position, f"{key}: expected {wanted}, not {describe(node)}")

    def _repeated(self, node: Table, shape: Shape, key: str) -> Any:
        """The list that `#{each NAME in PATH}` makes of a mapping."""
        entry = next(entry for written, entry in node.entries.items() if is_each(written))
        shape = _alternative_for(Items(node.position, ()), shape) if shape.base is Union else shape
        try:
            if len(node.entries) > 1:
                raise ArgumentError(f"{entry.key.raw} must be the only key of its mapping, which becomes a list")
            if shape.base not in (Any, Sequence):
                raise ArgumentError(f"{entry.key.raw} makes a list, and none can stand here")
            each = Each(self.environment.substitute(entry.key.raw), self._namespaces_at(entry.key), at_load=self.fixed)
            reader, member = replace(self, namespaces=each.namespaces), shape.members[0] if shape.members else ANY
            if self.fixed:
                return each.map(lambda *_: reader.value(entry.value, member, key), Item(None), cast(RunContext, None))
        except FoopipesError as error:
            self.problems.fail(entry.key.position, f"{key}: {error}")
        return each.repeat(reader.value(entry.value, member, key))

    def _spliced(self, node: Items, member: Shape, key: str) -> Any:
        """Where a list cannot hold lists, as that of statements, `each` adds its members to it."""
        pieces = [item if _is_repeated(item) else Items(item.position, (item,)) for item in node.items]
        lists = _list_of(self._values([(piece, Shape(Sequence, (member,)), key) for piece in pieces]))
        if not isinstance(lists, Bound):
            return [*chain.from_iterable(lists)]
        return replace(lists, evaluate=lambda item, run: [*chain.from_iterable(lists.evaluate(item, run))])

    def _namespaces_at(self, node: Scalar) -> Namespaces:
        return replace(self.namespaces, position=str(node.position))

    def _values(self, wanted: list[tuple[Node, Shape, str]], secret: bool = True) -> list[Any]:
        """Reads all of them before it fails, so that every error is reported."""
        reader = self if secret or not self.secret else replace(self, secret=False)
        values = []
        for node, shape, key in wanted:
            with suppress(ReportedError):
                values.append(reader.value(node, shape, key))
        if len(values) < len(wanted):
            raise ReportedError
        return values

    def _scalar(self, node: Scalar, shape: Shape, key: str) -> Any:
        if MENDED in node.raw:
            raise ReportedError
        if shape.base is Code:
            if self.namespaces.code is not None:
                self.namespaces.code.append(node.raw)
            return Code(node.raw, node.position.file, node.position.line + node.block)
        if Mark.CODE in shape.notes:
            return node.raw
        if shape is ANY and not self.secret and "{" not in node.raw:  # aliases can make millions of these
            return as_written(node)
        if is_null(node):
            return converter(shape, self.find_service)(None)
        written = self.environment.substitute(node.raw)
        if has_binding := "#{" in written.text:
            check_defaults(written, self.namespaces)
        if form := shape.note(Form):
            if form.compile in NAME_FORMS and ESCAPED.search(node.raw):
                raise ArgumentError(BACKSLASH)
            return self._resolved_at_load(form.compile(written, self._namespaces_at(node)), written)
        value = self._resolved_at_load(
            compile_value(written, self._namespaces_at(node)) if has_binding else written.text, written
        )
        if isinstance(value, Bound) and shape.base is Any:
            return value
        convert = converter(shape, self.find_service)
        if isinstance(value, Bound):
            return self._converted(value, convert, key, node.raw)
        textual = takes_text(shape.members[0] if shape.base is Sequence else shape)
        return convert(resolve(value) if node.plain and type(value) is str and not textual else value)

    def _resolved_at_load(self, value: Any, written: Written) -> Any:
        """Evaluates the bindings of an argument that must be known at load, and registers a secret for masking."""
        if self.fixed and isinstance(value, Bound):
            if not Template(written, self.namespaces).is_constant:
                raise ArgumentError(MUST_BE_CONSTANT)
            value = value.evaluate(Item(None), cast(RunContext, None))
        if self.secret and isinstance(value, str):
            self.namespaces.secrets.add(value)
        return value

    def _converted(self, bound: Bound[Any], convert: Callable[[Any], Any], key: str, raw: str) -> Bound[Any]:
        value_of, secrets = bound.evaluate, self.namespaces.secrets if self.secret else None

        def evaluate(item: Item, run: RunContext) -> Any:
            value = value_of(item, run)
            if secrets and (type(value) is str or type(value) in NUMBER_TYPES):
                secrets.add(as_text(value), passing=True)
            try:
                return convert(value)
            except ValueError as error:
                raise BindingError(f"{raw} cannot be the {key}: {error}") from None

        return replace(bound, evaluate=evaluate)


def _is_repeated(node: Node) -> TypeGuard[Table]:
    return isinstance(node, Table) and any(map(is_each, node.entries))


def _takes_list(shape: Shape) -> bool:
    return any(map(_takes_list, shape.members)) if shape.base is Union else shape.base in (Any, Sequence)


def _alternative_for(node: Node, union: Shape) -> Shape:
    if isinstance(node, Items):
        fitting = [member for member in union.members if member.base is Sequence]
    elif isinstance(node, Table):
        fitting = [member for member in union.members if member.base is Mapping or member.is_a(Arguments)]
    else:
        fitting = [member for member in union.members if member.note(Form)]
    return fitting[0] if fitting else union
