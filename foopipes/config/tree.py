"""Builds nodes from a parser's events, within the limits on size and depth."""

import re

from msgspec import Struct

from foopipes.config.mistakes import COMMA, MENDED
from foopipes.config.nodes import Entry, Items, Node, Position, Problems, Scalar, Table, members
from foopipes.core.limits import MAX_CONFIG_BYTES, MAX_DEPTH, MIB

TOO_LARGE = f"the config is larger than the limit of {MAX_CONFIG_BYTES // MIB} MiB, with its aliases expanded"
TOO_DEEP = f"the config is nested deeper than the limit of {MAX_DEPTH} levels"

_NO_SPACE = re.compile(r"([A-Za-z_]\w*):(\S.*)", re.DOTALL)
_WORD_AND_COMMA = re.compile(r"\S+,")


class _Open(Struct):
    position: Position
    mapping: bool
    flow: bool
    anchor: str | None
    size_before: int
    children: list[Node] = []
    height: int = 1


class TreeBuilder:
    def __init__(self, problems: Problems) -> None:
        self.root: Node | None = None
        self._problems = problems
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._size = 0

    @property
    def is_inside(self) -> bool:
        return bool(self._open)

    def scalar(self, node: Scalar, anchor: str | None = None) -> None:
        size = len(node.raw) + 1
        self._grow(size, 0, node.position)
        self._add(node, size, 0, anchor)

    def alias(self, name: str, position: Position) -> None:
        if name not in self._anchors:
            self._problems.fail(position, f"no anchor &{name} stands above; quote a value that starts with *")
        node, size, height = self._anchors[name]
        self._grow(size, height, position)
        self._add(node, size, height, None)

    def begin(self, position: Position, *, mapping: bool, flow: bool = False, anchor: str | None = None) -> None:
        self._grow(1, 1, position)
        self._open.append(_Open(position, mapping, flow, anchor, self._size - 1))

    def end(self) -> None:
        closed = self._open.pop()
        node = self._table(closed) if closed.mapping else Items(closed.position, tuple(closed.children), closed.flow)
        self._add(node, self._size - closed.size_before, closed.height, closed.anchor)

    def _grow(self, size: int, height: int, position: Position) -> None:
        self._size += size
        if self._size > MAX_CONFIG_BYTES:
            self._problems.fail(position, TOO_LARGE)
        if len(self._open) + height > MAX_DEPTH:
            self._problems.fail(position, TOO_DEEP)

    def _add(self, node: Node, size: int, height: int, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = node, size, height
        if self._open:
            (parent := self._open[-1]).children.append(node)
            if height >= parent.height:
                parent.height = height + 1
        elif self.root is None:
            self.root = node
        else:
            self._problems.fail(node.position, "a second YAML document starts here; join files with `include`")

    def _table(self, closed: _Open) -> Table:
        own: dict[str, Entry] = {}
        merged: dict[str, Entry] = {}
        for key, value in zip(closed.children[::2], closed.children[1::2], strict=True):
            if not isinstance(key, Scalar):
                self._problems.error(key.position, "a key must be text; quote a value that starts with { or [")
            elif key.plain and key.raw == "<<":
                self._merge(value, merged)
            else:
                entry = self._spaced(key, value) if closed.flow and ":" in key.raw else Entry(key, value)
                if isinstance(value, Scalar) and value.plain and _WORD_AND_COMMA.fullmatch(value.raw):
                    self._problems.warn(value.position, f"the comma is read as part of {value.raw[:60]!r}: {COMMA}")
                if (first := own.setdefault(entry.key.raw, entry)) is not entry:
                    line = first.key.position.line
                    self._problems.error(key.position, f"duplicate key {entry.key.raw!r}, first given on line {line}")
        return Table(closed.position, {**merged, **own}, closed.flow)

    def _merge(self, source: Node, merged: dict[str, Entry]) -> None:
        for table in members(source):
            if isinstance(table, Table):
                for name, entry in table.entries.items():
                    merged.setdefault(name, entry)
            else:
                self._problems.error(table.position, "<< takes a mapping or a list of mappings")

    def _spaced(self, key: Scalar, value: Node) -> Entry:
        """YAML reads `{ function:name }` as one key with no value."""
        empty = isinstance(value, Scalar) and value.plain and not value.raw
        if not (empty and key.plain and (match := _NO_SPACE.fullmatch(key.raw))):
            return Entry(key, value)
        name, text = match.groups()
        if MENDED not in text:
            message = f"{key.raw!r} has no space after the colon; it is read as '{name}: {text}'"
            self._problems.warn(key.position, message)
        quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        position = Position(key.position.file, key.position.line, key.position.column + len(name) + 1)
        return Entry(Scalar(key.position, name, True), Scalar(position, text[1:-1] if quoted else text, not quoted))
