"""Whether a value is as expected, and how to show one that is not."""

import base64
import difflib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from foopipes.core.numbers import same_value
from foopipes.core.patterns import Regex
from foopipes.formats import dump_json
from foopipes.testing.runner.values import as_text, url_fits

_CONTEXT_LINES = 4
_MOST_LINES = 60
_LONGEST_LINE = 400


class Pattern(ABC):
    @abstractmethod
    def fits(self, found: Any) -> bool: ...

    @abstractmethod
    def beside(self, found: Any) -> tuple[Any, Any]:
        """The two sides of the diff, for a value that does not fit."""


@dataclass(frozen=True)
class Contains(Pattern):
    """A part of a text, some fields of an object, or some members of a list."""

    part: Any

    def fits(self, found: Any) -> bool:
        if isinstance(self.part, dict):
            return Fields(self.part).fits(found) and self.part.keys() <= found.keys()
        if isinstance(self.part, list):
            return isinstance(found, list) and len(pair_off(self.part, found)) == len(self.part)
        return isinstance(found, str) and isinstance(self.part, str) and self.part in found

    def beside(self, found: Any) -> tuple[Any, Any]:
        if isinstance(self.part, dict) and isinstance(found, dict):
            return _sides(self.part, {name: found[name] for name in self.part if name in found})
        return {"$contains": self.part}, found


@dataclass(frozen=True)
class Matches(Pattern):
    expression: Regex

    def fits(self, found: Any) -> bool:
        if found is None or isinstance(found, bytes):
            return False
        return bool(self.expression.search(found if isinstance(found, str) else dump_json(found).decode()))

    def beside(self, found: Any) -> tuple[Any, Any]:
        return {"$matches": self.expression.pattern}, found


@dataclass(frozen=True)
class Fields(Pattern):
    """Some fields of an object, where one that is absent counts as null."""

    wanted: Mapping[str, Any]

    def fits(self, found: Any) -> bool:
        return isinstance(found, dict) and all(fits(value, found.get(name)) for name, value in self.wanted.items())

    def beside(self, found: Any) -> tuple[Any, Any]:
        known = {name: found.get(name) for name in self.wanted} if isinstance(found, dict) else found
        return _sides(dict(self.wanted), known)


@dataclass(frozen=True)
class Url(Pattern):
    written: str

    def fits(self, found: Any) -> bool:
        return url_fits(self.written, found)

    def beside(self, found: Any) -> tuple[Any, Any]:
        return self.written, found


def fits(wanted: Any, found: Any) -> bool:
    wanted, found = as_text(wanted), as_text(found)
    if isinstance(wanted, Pattern):
        return wanted.fits(found)
    if isinstance(wanted, dict):
        return isinstance(found, dict) and wanted.keys() == found.keys() and Fields(wanted).fits(found)
    if isinstance(wanted, list):
        return isinstance(found, list) and len(wanted) == len(found) and all(map(fits, wanted, found))
    return same_value(wanted, found) and isinstance(wanted, bool) == isinstance(found, bool)


def pair_off(wanted: Sequence[Any], found: Sequence[Any]) -> dict[int, int]:
    """Maps indexes in `found` to indexes in `wanted`.

    It is a maximum bipartite matching, so a loose pattern never takes the value that a strict one needs.
    """
    candidates = [[place for place, value in enumerate(found) if fits(pattern, value)] for pattern in wanted]
    owners: dict[int, int] = {}

    def augment(number: int, tried: set[int]) -> bool:
        for place in sorted(candidates[number], key=lambda place: place in owners):
            if place not in tried:
                tried.add(place)
                if place not in owners or augment(owners[place], tried):
                    owners[place] = number
                    return True
        return False

    for number in range(len(wanted)):
        augment(number, set())
    return owners


def diff(wanted: Any, found: Any) -> list[str]:
    """Lines of YAML: `-` for what was expected, and `+` for what was found."""
    left, right = map(_yaml_lines, _sides(wanted, found))
    lines = list(difflib.unified_diff(left, right, n=_CONTEXT_LINES, lineterm=""))[3:]
    return _cut(["  ..." if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in lines])


def shown(value: Any, sign: str) -> list[str]:
    return _cut([f"{sign} {line}" for line in _yaml_lines(value)])


def _sides(wanted: Any, found: Any) -> tuple[Any, Any]:
    """The two are alike wherever they fit, so that a diff shows only what is wrong."""
    if fits(wanted, found):
        return (wanted.beside(found)[1] if isinstance(wanted, Fields) else found,) * 2
    if isinstance(wanted, Pattern):
        return wanted.beside(as_text(found))
    if isinstance(wanted, dict) and isinstance(found, dict):
        both = {name: _sides(value, found[name]) for name, value in wanted.items() if name in found}
        right = {name: sides[1] for name, sides in both.items()}
        left = wanted | {name: sides[0] for name, sides in both.items()}
        return left, right | {name: value for name, value in found.items() if name not in both}
    if isinstance(wanted, list) and isinstance(found, list):
        pairs = list(map(_sides, wanted, found))
        return [p[0] for p in pairs] + wanted[len(pairs) :], [p[1] for p in pairs] + found[len(pairs) :]
    return wanted, found


def _plain(value: Any) -> Any:
    value = as_text(value)
    if isinstance(value, Pattern):
        return _plain(value.beside(None)[0])
    if isinstance(value, bytes):
        return {"$base64": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {name: _plain(member) for name, member in value.items()}
    return [_plain(member) for member in value] if isinstance(value, list | tuple) else value


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def _yaml_lines(value: Any) -> list[str]:
    text = yaml.dump(_plain(value), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
    return text.removesuffix("\n...\n").splitlines()


def _cut(lines: list[str]) -> list[str]:
    kept = [line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..." for line in lines[:_MOST_LINES]]
    return kept if len(lines) <= _MOST_LINES else [*kept, f"  ... and {len(lines) - _MOST_LINES} more lines"]
