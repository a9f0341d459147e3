"""JSONPath with the additions of the config language. Names, indexes and wildcards are walked directly."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from foopipes.binding.letter_case import CaseMismatch, case_mismatch
from foopipes.binding.segments import NAME, QUOTED, Expand, Key
from foopipes.core.errors import ArgumentError
from foopipes.core.item import MISSING
from foopipes.core.limits import MAX_DEPTH

_DOT_NAME = re.compile(rf"\.({NAME})")
_DESCENT = re.compile(rf"\.\.(?:({NAME})|\*)")
_BRACKET_TOKEN = re.compile(rf"{QUOTED}|[\[\]'\"]", re.DOTALL)
_INDEX = re.compile(r"\[\s*(0|-?[1-9][0-9]{0,14})\s*\]")
_SIMPLE_QUOTED = re.compile(r"""\[\s*(?:'([^'\\]*)'|"([^"\\]*)")\s*\]""")
_EACH = re.compile(r"\[\s*\*\s*\]")
_NAME_IN_SEGMENT = re.compile(
    rf"""\.(?![0-9])({NAME})|[\[,]\s*(?:'([^'\\]*)'|"([^"\\]*)")\s*(?=[\],])|{QUOTED}""", re.DOTALL
)
_ROOT = re.compile(r"\$(?=$|[.\[\s])")


class Path:
    """`keys` is its leading run of names and indexes, which for a `singular` path is all of it."""

    def __init__(
        self, written: str, segments: list[Key | Expand], names: list[list[str]], *, may_read_root: bool
    ) -> None:
        self.written = written
        count = next((n for n, segment in enumerate(segments) if not isinstance(segment, Key)), len(segments))
        self.keys = tuple(segment for segment in segments[:count] if isinstance(segment, Key))
        self.singular = count == len(segments)
        self.start = _getter(self.keys)
        """The value that `keys` lead to, or `MISSING`."""
        self.field_names = _field_names(self.keys) if self.singular else None
        """If it is nothing but names that match as they are written."""
        self.may_read_root = may_read_root
        """Whether a filter may look, with `$`, outside what `keys` lead to."""
        self.names = names
        """For each segment, the names in it."""
        self._rest = segments[count:]
        self._segments = segments

    def find(self, root: Any) -> Iterable[Any]:
        """Every match, made as it is asked for."""
        start = self.start(root)
        if start is MISSING:
            return ()
        matches: Iterable[Any] = (start,)
        for segment in self._rest:
            matches = _follow(segment, matches, root)
        return matches

    def case_mismatch(self, root: Any) -> CaseMismatch | None:
        """For a path with no match: a name in it that the data has only in another letter case."""
        values = [root]
        for number, (segment, names) in enumerate(zip(self._segments, self.names, strict=True), 1):
            # A filter names the fields of members, and descent those at any depth.
            if names and (mismatch := case_mismatch(names, values, deep=not isinstance(segment, Key))):
                return mismatch
            if number == len(self._segments) or not (values := list(_follow(segment, values, root))):
                break
        return None


def _follow(segment: Key | Expand, values: Iterable[Any], root: Any) -> Iterator[Any]:
    if isinstance(segment, Key):
        return (found for value in values if (found := segment.get(value)) is not MISSING)
    return (found for value in values for found in segment(value, root))


def _field_names(keys: tuple[Key, ...]) -> list[str | int] | None:
    are_plain = all(type(key.name) is str and not key.any_case and key.name != "#text" for key in keys)
    return [key.name for key in keys] if are_plain else None


def _getter(keys: tuple[Key, ...]) -> Callable[[Any], Any]:
    if (names := _field_names(keys)) is not None:
        if len(names) == 1:
            [only] = names
            return lambda value: value.get(only, MISSING) if type(value) is dict else MISSING

        def by_name(value: Any) -> Any:
            for name in names:
                if type(value) is not dict:
                    return MISSING
                value = value.get(name, MISSING)
            return value

        return by_name

    def by_key(value: Any) -> Any:
        for key in keys:
            value = key.get(value)
        return value

    return by_key


def _each(value: Any, _root: Any) -> Iterable[Any]:
    """`[*]`. A lone value is a list of one, since XML cannot tell the two apart."""
    return value if type(value) is list else () if value is None else (value,)


def _members(value: Any, _root: Any) -> Iterable[Any]:
    return value.values() if type(value) is dict else value if type(value) is list else ()


def _bracket_end(text: str, start: int) -> int:
    depth = 0
    for token in _BRACKET_TOKEN.finditer(text, start):
        if token[0] in ("'", '"'):
            raise ArgumentError("a quote is not closed")
        depth += (token[0] == "[") - (token[0] == "]")
        if not depth:
            return token.end()
    raise ArgumentError("a [ is not closed")


def _general(segment: str) -> Key | Expand:
    from foopipes.binding.standard import compile_segment  # most configs never need the library

    return compile_segment(segment)


def _segment(text: str, at: int) -> tuple[Key | Expand, int]:
    if match := _DOT_NAME.match(text, at):
        return Key(match[1]), match.end()
    if text.startswith(".*", at):
        return _members, at + 2
    if match := _DESCENT.match(text, at):
        return _general(f"..['{match[1]}']" if match[1] else "..*"), match.end()
    if text.startswith("..[", at):
        end = _bracket_end(text, at + 2)
        return _general(text[at:end]), end
    at += text.startswith(".[", at)
    if not text.startswith("[", at):
        hint = "; write a name with spaces or signs as ['the name']" if text[at] != "." else ""
        raise ArgumentError(f"cannot read {text[at : at + 20]!r}{hint}")
    end = _bracket_end(text, at)
    bracket = text[at:end]
    if match := _INDEX.fullmatch(bracket):
        return Key(int(match[1])), end
    if match := _SIMPLE_QUOTED.fullmatch(bracket):
        return Key(match[1] if match[2] is None else match[2]), end
    return _each if _EACH.fullmatch(bracket) else _general(bracket), end


def _names_in(segment: Key | Expand, written: str) -> list[str]:
    if isinstance(segment, Key):
        return [segment.name] if isinstance(segment.name, str) else []
    return [name for groups in _NAME_IN_SEGMENT.findall(written) for name in groups if name]


@lru_cache(maxsize=256)
def parse_path(written: str) -> Path:
    """Raises `ArgumentError`."""
    text = written.strip()
    if not text:
        raise ArgumentError("the path is empty; write $ for the whole value")
    text = text[1:] if _ROOT.match(text) else text if text[0] in ".[" else f".{text}"
    segments: list[Key | Expand] = []
    names: list[list[str]] = []
    at, under_headers = 0, False
    try:
        while at < len(text):
            start = at
            while text[start].isspace():
                start += 1
            segment, at = _segment(text, start if text[start] in ".[" else at)
            if isinstance(segment, Key) and under_headers:
                segment = Key(segment.name, any_case=True)
            under_headers = segment.name == "headers" if isinstance(segment, Key) else text[start:at] == "..headers"
            segments.append(segment)
            names.append(_names_in(segment, text[start:at]))
            if len(segments) > MAX_DEPTH:
                raise ArgumentError(f"it has more than {MAX_DEPTH} levels")
    except ArgumentError as error:
        raise ArgumentError(f"bad path {written[:200]!r}: {error}") from None
    return Path(written, segments, names, may_read_root="$" in text)
