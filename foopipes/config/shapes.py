"""What a declaration's annotations say: the one reading that loading, the schema and the reference all share."""

import inspect
import re
import types
import typing
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, TypeVar, Union

from msgspec import Struct
from msgspec.structs import replace

from foopipes.core.arguments import Alias, Arguments, Mark
from foopipes.core.item import MISSING
from foopipes.core.service import Service

T = TypeVar("T")


class Shape(Struct, frozen=True):
    """A type, taken apart."""

    base: Any
    """A class, `Any`, or one of `Literal`, `Union`, `Sequence` and `Mapping`."""
    members: tuple["Shape", ...] = ()
    """The alternatives of a union, or the one shape of a sequence's or mapping's values."""
    choices: tuple[Any, ...] = ()
    notes: tuple[Any, ...] = ()
    """From `Annotated`."""
    optional: bool = False

    def note(self, kind: type[T]) -> T | None:
        for note in self.notes:
            if isinstance(note, kind):
                return note
        return None

    def is_a(self, kind: type) -> bool:
        return isinstance(self.base, type) and self.base is not Any and issubclass(self.base, kind)


class Field(Struct, frozen=True):
    name: str
    keys: tuple[str, ...]
    """How it is written: its own name first, then any aliases."""
    shape: Shape
    default: Any
    """`MISSING` if it has none."""

    @property
    def gathers_rest(self) -> bool:
        return Mark.REST in self.shape.notes


def shape_of(annotation: Any) -> Shape:
    origin, parameters = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        inner = shape_of(parameters[0])
        return replace(inner, notes=(*inner.notes, *parameters[1:]))
    if origin is Literal:
        return Shape(Literal, choices=parameters)
    if origin in (Union, types.UnionType):
        members = [shape_of(parameter) for parameter in parameters if parameter is not type(None)]
        optional = len(members) < len(parameters)
        if all(member.base is Literal for member in members):
            return Shape(Literal, choices=tuple(c for member in members for c in member.choices), optional=optional)
        return replace(members[0] if len(members) == 1 else Shape(Union, tuple(members)), optional=optional)
    if (origin or annotation) in (Sequence, list, tuple):
        return Shape(Sequence, (shape_of(parameters[0] if parameters else Any),))
    if (origin or annotation) in (Mapping, dict):
        return Shape(Mapping, (shape_of(parameters[1] if parameters else Any),))
    return Shape(origin or annotation)


def written_name(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name.rstrip("_"))


def fields_of(declaration: type) -> dict[str, Field]:
    """By Python name, a class's own before those that it inherits."""
    return _fields_of(declaration)


@cache
def _fields_of(declaration: type) -> dict[str, Field]:
    fields: dict[str, Field] = {}
    for owner in declaration.__mro__:
        for name, annotation in _public_annotations(owner).items():
            if name not in fields and ClassVar not in (annotation, typing.get_origin(annotation)):
                shape = shape_of(annotation)
                aliases = [note.name for note in shape.notes if isinstance(note, Alias)]
                fields[name] = Field(name, (written_name(name), *aliases), shape, getattr(declaration, name, MISSING))
    return fields


def _public_annotations(owner: type) -> dict[str, Any]:
    """Those of private attributes are left unevaluated: they may name a library that is not imported yet."""
    if not issubclass(owner, Arguments):
        return {}
    public = {name: value for name, value in inspect.get_annotations(owner).items() if not name.startswith("_")}
    holder = type(owner.__name__, (), {"__annotations__": public, "__module__": owner.__module__})
    return typing.get_type_hints(holder, include_extras=True)


def arguments_as_json(value: Any) -> Any:
    if isinstance(value, Service):
        return value.name
    if isinstance(value, Arguments):
        return {
            field.keys[0]: arguments_as_json(getattr(value, name, None))
            for name, field in fields_of(type(value)).items()
        }
    if isinstance(value, Mapping):
        return {name: arguments_as_json(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [arguments_as_json(member) for member in value]
    return value if value is None or isinstance(value, str | int | float | bytes) else str(value)
