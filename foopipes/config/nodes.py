"""A config as it was written, with the position of everything. It is a tree, so the garbage collector can skip it."""

from collections.abc import Iterable
from typing import NoReturn, TypeAlias

from msgspec import Struct

from foopipes.config.changes import Footprint
from foopipes.core.errors import ArgumentError


class Position(Struct, frozen=True, order=True, gc=False):
    file: str
    """As it is shown: relative to the working folder where that is shorter."""
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class Scalar(Struct, frozen=True, gc=False):
    position: Position
    raw: str
    """The text, before `${}` substitution."""
    plain: bool
    """Unquoted, so it may stand for a number, a boolean or null."""
    block: bool = False
    """Written after `|` or `>`, so its text starts on the next line."""


class Items(Struct, frozen=True, gc=False):
    position: Position
    items: tuple["Node", ...]
    flow: bool = False
    """Written in brackets."""


class Entry(Struct, frozen=True, gc=False):
    key: Scalar
    value: "Node"


class Table(Struct, frozen=True, gc=False):
    """A mapping, with `<<` merged in."""

    position: Position
    entries: dict[str, Entry]
    flow: bool = False
    """Written in braces."""

    def get(self, key: str) -> "Node | None":
        """None for an empty key too."""
        entry = self.entries.get(key)
        return None if entry is None or is_null(entry.value) else entry.value


Node: TypeAlias = Scalar | Items | Table


def is_null(node: Node) -> bool:
    return isinstance(node, Scalar) and node.plain and node.raw in ("", "~", "null", "Null", "NULL")


def members(node: Node | None) -> tuple[Node, ...]:
    """The entries of a list. One entry may be written without the list around it."""
    return () if node is None else node.items if isinstance(node, Items) else (node,)


def describe(node: Node) -> str:
    return "a mapping" if isinstance(node, Table) else "a list" if isinstance(node, Items) else repr(node.raw[:60])


def lines_of(node: Node) -> tuple[int, int]:
    """The first and last line that a node is written on, leaving out what aliases bring in from above."""
    first = node.position.line
    if isinstance(node, Scalar):
        return first, first + (len(node.raw.splitlines()) if node.block else 0)
    children = node.items if isinstance(node, Items) else [n for e in node.entries.values() for n in (e.key, e.value)]
    return first, max([first, *(lines_of(child)[1] for child in children)])


class Problem(Struct, frozen=True, order=True):
    position: Position
    message: str
    warning: bool = False

    def __str__(self) -> str:
        return f"{self.position}: {'warning: ' if self.warning else ''}{self.message}"


class ReportedError(Exception):
    """Gives up on one part of the config, whose fault is already among the problems."""


class ConfigError(ArgumentError):
    def __init__(self, problems: Iterable[Problem], footprint: Footprint | None = None) -> None:
        self.footprint = footprint
        """The files that were read, or looked for."""
        self.problems = sorted(problems)
        super().__init__("\n".join(map(str, self.problems)))


class Problems(Struct):
    """Gathers everything that is wrong, so that it can be told at once."""

    found: set[Problem] = set()

    def error(self, position: Position, message: str) -> None:
        self.found.add(Problem(position, message))

    def warn(self, position: Position, message: str) -> None:
        self.found.add(Problem(position, message, warning=True))

    def fail(self, position: Position, message: str) -> NoReturn:
        self.error(position, message)
        raise ReportedError

    @property
    def any_error(self) -> bool:
        return any(not problem.warning for problem in self.found)
