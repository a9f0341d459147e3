"""The formats that stream: each takes pieces of input, and gives the rows that they complete."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from foopipes.core.errors import FormatError, LimitError, TaskError
from foopipes.core.item import Item, Malformed, RowFormat, RowLayout
from foopipes.core.limits import MIB
from foopipes.formats.json import parse_utf8
from foopipes.formats.text import BYTE_ORDER_MARK, TextDecoder, undecodable

MAX_ROW_LENGTH = 32 * MIB

Rows = Iterator[Item | Malformed]

_PIECE = 64 * 1024
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


class RowReader(ABC):
    """Cuts input into lines, which keep their LF, CRLF or CR, and hands them to `_rows`."""

    _format: ClassVar[RowFormat]

    def __init__(self, item: Item, encoding: str | None, source: str | None) -> None:
        self._item = item
        self._source = source
        self._place = f"{source}, line " if source else "line "
        # Bytes that do not decode are kept, so that they cost their own row only.
        self._decoder = TextDecoder(encoding)
        self._lines_cut = 0
        self._unfinished: list[str] = []
        self._unfinished_length = 0
        self._held_return = ""

    @property
    def encoding(self) -> str:
        return self._decoder.encoding

    def resume_at(self, layout: RowLayout) -> None:
        """Continues at the line of a row that could not be read, so that the corrected row keeps its line number."""
        self._lines_cut = layout.line - 1

    def feed(self, chunk: bytes | str) -> Rows:
        for start in range(0, len(chunk), _PIECE):
            yield from self._take(chunk[start : start + _PIECE], last=False)

    def finish(self) -> Rows:
        return self._take(b"", last=True)

    @abstractmethod
    def _rows(self, lines: list[str], first: int, last: bool) -> Rows:
        """`first` is the number of the first of these lines, and `last` whether the input ends with them."""

    def _take(self, piece: bytes | str, *, last: bool) -> Rows:
        try:
            yield from self._read(piece, last)
        except TaskError as error:
            raise self._with_source(error) from None

    def _with_source(self, error: TaskError) -> TaskError:
        return type(error)(f"{self._source}: {error}") if self._source else error

    def _read(self, piece: bytes | str, last: bool) -> Rows:
        first = self._lines_cut + 1
        try:
            text = piece if isinstance(piece, str) else self._decoder.decode(piece, last)
        except UnicodeError:
            raise undecodable(self.encoding, first) from None
        lines = self._cut(text, last)
        if lines and first == 1:
            lines[0] = lines[0].removeprefix(BYTE_ORDER_MARK)
        self._lines_cut += len(lines)
        return self._rows(lines, first, last)

    def _cut(self, text: str, last: bool) -> list[str]:
        text = self._held_return + text
        # The next piece may start with the LF of a CRLF.
        self._held_return = "\r" if text.endswith("\r") and not last else ""
        lines = io.StringIO(text.removesuffix(self._held_return), newline="").readlines()
        rest = lines.pop() if lines and not last and lines[-1][-1] not in "\r\n" else ""
        if self._unfinished and (lines or last):
            lines[:1] = ["".join(self._unfinished + lines[:1])]
            self._unfinished, self._unfinished_length = [], 0
        if rest:
            self._unfinished.append(rest)
            self._unfinished_length += len(rest)
            if self._unfinished_length > MAX_ROW_LENGTH:
                raise LimitError(f"line {self._lines_cut + 1} is longer than the limit of {MAX_ROW_LENGTH // MIB} MiB")
        return lines

    def _row(self, data: Any, line: int) -> Item:
        return self._item.with_data(data, f"{self._place}{line}")

    def _layout(self, line: int) -> RowLayout:
        return RowLayout(self._format, self.encoding, str(self._source) if self._source else None, line)

    def _malformed(self, text: str, line: int, error: TaskError) -> Malformed:
        return Malformed(self._row(text.rstrip("\r\n"), line), self._with_source(error), self._layout(line))

    def _undecoded(self, text: str, line: int) -> Malformed | None:
        """The row as bytes, if some of it did not decode."""
        if text.isascii() or not _ESCAPED_BYTE.search(text):
            return None
        found = self._decoder.original(text.rstrip("\r\n"))
        return Malformed(
            self._row(found, line), self._with_source(undecodable(self.encoding, line)), self._layout(line)
        )


class LineReader(RowReader):
    _format = "lines"

    def _rows(self, lines: list[str], first: int, last: bool) -> Rows:
        for number, line in enumerate(lines, first):
            if text := line.rstrip("\r\n"):
                yield self._undecoded(text, number) or self._row(text, number)


class JsonLineReader(RowReader):
    _format = "jsonl"

    def _rows(self, lines: list[str], first: int, last: bool) -> Rows:
        for number, line in enumerate(lines, first):
            if line and not line.isspace():
                yield self._undecoded(line, number) or self._parse(line, number)

    def _parse(self, line: str, number: int) -> Item | Malformed:
        try:
            return self._row(parse_utf8(line.encode(), number), number)
        except (FormatError, LimitError) as error:
            return self._malformed(line, number, error)
