"""Route templates, such as `orders/{id}/{kind=new}`."""

import re
from collections.abc import Sequence
from enum import IntEnum
from urllib.parse import unquote

from msgspec import Struct

from foopipes.api import ArgumentError

_SLASH_OUTSIDE_BRACES = re.compile(r"/(?![^{}]*\})")
_ONE_PARAMETER = re.compile(r"([^{}]*)\{([^{}]*)\}([^{}]*)")
_PARAMETER = re.compile(r"(?P<rest>\*{1,2})?(?P<name>[\w-]+)(?:(?P<optional>\?)|=(?P<default>.*))?", re.DOTALL)


class _Kind(IntEnum):
    """From the most specific to the least."""

    LITERAL = 0
    FRAMED = 1
    REQUIRED = 2
    OPTIONAL = 3
    REST = 4


class _Segment(Struct, frozen=True):
    kind: _Kind
    name: str = ""
    default: str | None = None
    before: str = ""
    """In lower case: the text ahead of the parameter, or all of a literal."""
    after: str = ""

    def unframe(self, text: str) -> str:
        """What stands between `before` and `after`. Empty if the text does not fit."""
        start, end = len(self.before), len(text) - len(self.after)
        fits = start < end and text[:start].lower() == self.before and text[end:].lower() == self.after
        return text[start:end] if fits else ""


def split_path(raw_path: str) -> list[str]:
    """Decodes each segment by itself, so that `%2F` stays inside one. Raises `UnicodeError`."""
    inner = raw_path.removeprefix("/").removesuffix("/")
    segments = inner.split("/") if inner else []
    return [unquote(segment, errors="strict") for segment in segments] if "%" in inner else segments


class Route:
    def __init__(self, template: str) -> None:
        try:
            self._segments = _parse(template)
        except ValueError as error:
            raise ArgumentError(f"{template!r} is not a route: {error}", "path") from None
        self.precedence = tuple((s.kind, -len(s.before + s.after)) for s in self._segments)
        """Of two routes that match one path, the lesser is the more specific."""
        self.shape = tuple((s.kind, s.before, s.after) for s in self._segments)
        """Equal for routes that differ only in names and defaults."""

    def match(self, path: Sequence[str]) -> dict[str, str] | None:
        """The parameters' values. An optional one that has neither a value nor a default is left out."""
        values: dict[str, str] = {}
        for index, segment in enumerate(self._segments):
            if segment.kind is _Kind.REST:
                values[segment.name] = "/".join(path[index:]) or segment.default or ""
                return values
            if index >= len(path):
                if segment.kind is not _Kind.OPTIONAL:
                    return None
                if segment.default is not None:
                    values[segment.name] = segment.default
            elif segment.kind is _Kind.LITERAL:
                if path[index].lower() != segment.before:
                    return None
            elif value := segment.unframe(path[index]):
                values[segment.name] = value
            else:
                return None
        return values if len(path) <= len(self._segments) else None


def _parse(template: str) -> list[_Segment]:
    if "://" in template:
        raise ValueError("write only the path; the address comes from --host and --port")
    inner = template.removeprefix("~/").removeprefix("/").removesuffix("/")
    segments = [_parse_segment(text) for text in _SLASH_OUTSIDE_BRACES.split(inner)] if inner else []
    if any(segment.kind is _Kind.REST for segment in segments[:-1]):
        raise ValueError("a {*name} takes the rest of the path, so it must come last")
    names = [segment.name for segment in segments if segment.name]
    if len(set(names)) < len(names):
        raise ValueError("two of its parameters have the same name")
    return segments


def _parse_segment(text: str) -> _Segment:
    if not text:
        raise ValueError("it has two slashes in a row")
    if "{" not in text and "}" not in text:
        return _Segment(_Kind.LITERAL, before=_literal(text))
    if not (parts := _ONE_PARAMETER.fullmatch(text)):
        raise ValueError(f"{text!r} must hold one whole {{parameter}} at most")
    before, inside, after = parts.groups()
    if not (parameter := _PARAMETER.fullmatch(inside)):
        hint = "constraints are not supported; " if ":" in inside else ""
        raise ValueError(f"{hint}write {{{inside}}} as {{name}}, {{name?}}, {{name=default}} or {{*name}}")
    name, default = parameter["name"], parameter["default"]
    if before or after:
        if inside != name:
            raise ValueError(f"{{{inside}}} must have a segment to itself")
        return _Segment(_Kind.FRAMED, name, before=_literal(before), after=_literal(after))
    if parameter["rest"]:
        return _Segment(_Kind.REST, name, default)
    return _Segment(_Kind.REQUIRED if inside == name else _Kind.OPTIONAL, name, default)


def _literal(text: str) -> str:
    if "?" in text or "#" in text:
        raise ValueError("it holds no query and no binding; the query is in the data as `query`")
    if "*" in text:
        raise ValueError("write {name} for any one segment, or {*name} for the rest of the path")
    return unquote(text, errors="strict").lower()
