"""Turns a JSON value into an argument of a given shape: at load for what is written, later for what is bound."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal, Union

from foopipes.binding import as_text
from foopipes.config.shapes import Shape, fields_of
from foopipes.core.arguments import Alias, Arguments, Check, Convert, DefaultService, Form, Mark
from foopipes.core.item import MISSING
from foopipes.core.service import Service
from foopipes.core.suggest import did_you_mean

Converter = Callable[[Any], Any]
"""Raises `ValueError`."""
ServiceLookup = Callable[[str, type[Service]], Service]

_OWN_NOTES = (Mark, Alias, Check, Convert, DefaultService, Form)
_WANTED = {int: "a whole number", float: "a number", bool: "true or false"}


def takes_text(shape: Shape) -> bool:
    """Whether a scalar is handed over as it was written, rather than as the number or boolean that it spells."""
    return shape.base is str or shape.is_a(Service) or shape.note(Convert) is not None


def converter(shape: Shape, find_service: ServiceLookup) -> Converter:
    convert = _converter(shape, find_service)
    if Mark.NOT_EMPTY in shape.notes:

        def not_empty(value: Any) -> Any:
            if value is None or value == "":
                raise ValueError("it is null" if value is None else "it is empty")
            return convert(value)

        return not_empty
    if shape.base is Any:
        return convert

    def unless_null(value: Any) -> Any:
        if value is not None:
            return convert(value)
        if shape.optional:
            return None
        raise ValueError("it is null")

    return unless_null


def _converter(shape: Shape, find_service: ServiceLookup) -> Converter:
    if custom := shape.note(Convert):
        return custom.function
    if shape.base is Any:
        return lambda value: value
    bounds = tuple([note for note in shape.notes if not isinstance(note, _OWN_NOTES)])
    if shape.base is str and not bounds:
        return as_text
    if shape.base is Literal:
        return _choice(shape.choices)
    if shape.is_a(Service):
        return lambda name: find_service(as_text(name), shape.base)
    if shape.is_a(Arguments):
        return _group(shape.base, find_service)
    members = [converter(member, find_service) for member in shape.members]
    if shape.base is Sequence:
        return lambda value: [members[0](member) for member in (value if type(value) is list else [value])]
    if shape.base is Mapping:
        return lambda value: {name: members[0](member) for name, member in _object(value).items()}
    if shape.base is Union:
        return _first_that_fits(shape.members, members)
    return _validated(shape.base, bounds)


def _object(value: Any) -> dict[str, Any]:
    if type(value) is not dict:
        raise ValueError(f"expected a mapping, not {as_text(value)[:60]!r}")
    return value


def _choice(choices: tuple[Any, ...]) -> Converter:
    by_lower = {as_text(choice).lower(): choice for choice in choices}

    def choose(value: Any) -> Any:
        text = as_text(value)
        if text.lower() not in by_lower:
            names = [as_text(choice) for choice in choices]
            raise ValueError(f"{text[:60]!r} is not one of {', '.join(names)}{did_you_mean(text, names)}")
        return by_lower[text.lower()]

    return choose


def _group(declaration: type[Arguments], find_service: ServiceLookup) -> Converter:
    fields = {key: field for field in fields_of(declaration).values() for key in field.keys}

    def build(value: Any) -> Arguments:
        given = _object(value)
        if unknown := given.keys() - fields.keys():
            raise ValueError(f"unknown key {min(unknown)!r}")
        values = {fields[key].name: converter(fields[key].shape, find_service)(given[key]) for key in given}
        if absent := [key for key, field in fields.items() if field.default is MISSING and field.name not in values]:
            raise ValueError(f"{absent[0]!r} is required")
        return declaration(**values)

    return build


def _first_that_fits(shapes: Sequence[Shape], converters: Sequence[Converter]) -> Converter:
    def convert(value: Any) -> Any:
        structure = Sequence if type(value) is list else Mapping if type(value) is dict else None
        faults = []
        for _, attempt in sorted(zip(shapes, converters, strict=True), key=lambda pair: pair[0].base is not structure):
            try:
                return attempt(value)
            except ValueError as error:
                faults.append(str(error))
        raise ValueError(", and ".join(faults))

    return convert


@cache
def _adapter(base: Any, bounds: tuple[Any, ...]) -> Any:
    from pydantic import ConfigDict, TypeAdapter  # a tenth of a second, which most configs never spend

    annotation: Any = Annotated[(base, *bounds)] if bounds else base
    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False) if base is float else None)


def _plainly_within(value: Any, bounds: tuple[Any, ...]) -> bool:
    return all(type(bound).__name__ == "Ge" and value >= bound.ge for bound in bounds)


def _validated(base: Any, bounds: tuple[Any, ...]) -> Converter:
    def validate(value: Any) -> Any:
        if type(value) is base and _plainly_within(value, bounds):
            return value
        shown = as_text(value)[:60]
        if type(value) is bool and base in (int, float):
            raise ValueError(f"expected {_WANTED[base]}, not {shown}")
        try:
            return _adapter(base, bounds).validate_python(as_text(value) if base is str else value)
        except ValueError as error:
            fault = error.errors()[0]  # type: ignore[attr-defined]
            if base in _WANTED and fault["type"].startswith(base.__name__):
                raise ValueError(f"expected {_WANTED[base]}, not {shown!r}") from None
            raise ValueError(f"{fault['msg'].replace('Input', 'it')}, not {shown}") from None

    return validate
