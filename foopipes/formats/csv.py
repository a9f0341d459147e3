"""CSV as spreadsheets and exports really save it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from foopipes.core.errors import FormatError, LimitError
from foopipes.core.item import Item, Malformed, RowLayout
from foopipes.core.limits import MIB
from foopipes.formats.rows import MAX_ROW_LENGTH, RowReader, Rows
from foopipes.formats.text import undecodable

_DELIMITERS = "\t;,"  # A tie goes to the one that a column's name is least likely to hold.
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*+\s*', re.IGNORECASE)
_BLANK_LINE = re.compile(r'(?:[\s,;]|"")*+')
_QUOTED = re.compile(r'"[^"]*"')
_ANY_DELIMITER = re.compile(r"[\t;,|]")
_TITLE_ROWS = 10
_TITLE_HINT = "if a title stands above the header, set `skipRows`"

_Record = tuple[list[str] | FormatError, str, int]
"""The cells, or what is wrong with them; the text; the line."""

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_LENGTH))


class Header:
    """What the header says, and whether a row fits it."""

    def __init__(self, cells: list[str], line: int, delimiter: str, line_end: str) -> None:
        self.line = line
        self.delimiter = delimiter
        self.line_end = line_end
        self.names = [cell.strip() for cell in cells]
        self.widest = len(cells)
        self.rows_seen = False
        self._all_named = all(self.names)
        for name, count in Counter(self.names).items():
            if name and count > 1:
                raise FormatError(
                    f"the header on line {line} repeats the column name {name!r}; rename one, or {_TITLE_HINT}"
                )

    def fit(self, cells: list[str], line: int) -> dict[str, str]:
        names = self.names
        first_row, self.rows_seen = not self.rows_seen, True
        if len(cells) == len(names) and self._all_named:
            return dict(zip(names, cells, strict=False))
        spilled = any(map(str.strip, cells[len(names) :]))
        if first_row and not spilled:
            # Some exports end every row with a delimiter. In one row alone, it means that values have shifted.
            self.widest = max(self.widest, len(cells))
        if spilled or len(cells) > self.widest:
            raise FormatError(
                f"line {line} has {len(cells)} values, but the header on line {self.line} has {len(names)}: "
                f"a value that holds the delimiter needs quotes, or {_TITLE_HINT}"
            )
        row = {}
        for column, (name, cell) in enumerate(zip(names, cells + [""] * len(names), strict=False), 1):
            # Data frames are saved with their index in a first column that has no name.
            if name or (cell and column == 1):
                row[name] = cell
            elif cell.strip():
                raise FormatError(
                    f"line {line} has a value in column {column}, which has no name in the header on line "
                    f"{self.line}: name it, or {_TITLE_HINT}"
                )
        return row


class CsvReader(RowReader):
    _format = "csv"

    def __init__(
        self, item: Item, encoding: str | None, source: str | None, delimiter: str | None, skip_rows: int
    ) -> None:
        super().__init__(item, encoding, source)
        self._delimiter = delimiter
        self._skip_rows = skip_rows
        self._guessed = False
        self._padded = False
        self.header: Header | None = None
        self._open_row: list[str] = []
        self._open_length = 0
        self._parse_again_at = 0
        self._mended_line: int | None = None

    def go_on_at(self, layout: RowLayout) -> None:
        super().go_on_at(layout)
        self._padded, self._mended_line = layout.padded, layout.line
        self.header = Header(list(layout.columns), layout.header_line, layout.delimiter, "\n")
        if layout.widest:
            self.header.widest, self.header.rows_seen = layout.widest, True

    def _layout(self, line: int) -> RowLayout:
        layout, header = super()._layout(line), self.header
        if header is None:
            return layout
        return replace(
            layout,
            columns=tuple(header.names),
            header_line=header.line,
            delimiter=header.delimiter,
            padded=self._padded,
            widest=header.widest if header.rows_seen else 0,
        )

    def _rows(self, lines: list[str], first: int, last: bool) -> Rows:
        if self._open_row:
            first -= len(self._open_row)
            self._open_row += lines
            self._open_length += sum(map(len, lines))
            if self._open_length < self._parse_again_at and not last:
                return
            lines, self._open_row = self._open_row, []
        if self.header is None:
            skipped = self._count_preamble(lines, first)
            lines, first = lines[skipped:], first + skipped
            if not lines:
                return
            self._choose_delimiter(lines)
        records = list(self._records(lines, first, last))
        if self.header is None:
            if not records:
                return
            self.header = self._read_header(*records.pop(0))
        if self._guessed:
            _check_guess(self.header, records)
        if first == self._mended_line:
            records = _check_mended(self.header, records)
        for cells, text, line in records:
            if isinstance(cells, FormatError):
                yield self._undecoded(text, line) or self._malformed(text, line, cells)
            elif "".join(cells).strip():
                yield self._undecoded(text, line) or self._fit(self.header, cells, text, line)

    def _count_preamble(self, lines: list[str], first: int) -> int:
        for count, line in enumerate(lines):
            if declared := _SEP_LINE.fullmatch(line):
                self._delimiter = self._delimiter or declared[1]
            elif first + count > self._skip_rows and not _BLANK_LINE.fullmatch(line):
                return count
        return len(lines)

    def _choose_delimiter(self, lines: list[str]) -> None:
        header = re.split("[\r\n]", _QUOTED.sub("x", "".join(lines)), maxsplit=1)[0]
        if self._guessed or not self._delimiter:
            self._guessed = True
            self._delimiter = max(_DELIMITERS, key=header.count) if set(header) & set(_DELIMITERS) else ","
        # `name, zip` is typed by someone who puts a space after every delimiter.
        self._padded = header.count(self._delimiter) == header.count(f"{self._delimiter} ") > 0

    def _records(self, lines: list[str], first: int, last: bool) -> Iterator[_Record]:
        reader = csv.reader(lines, delimiter=self._delimiter or ",", skipinitialspace=self._padded, strict=True)
        record: list[str] | FormatError
        while (start := reader.line_num) < len(lines):
            line = first + start
            try:
                record = next(reader)
            except csv.Error as error:
                if "end of data" not in str(error):
                    record = FormatError(f'line {line} has text after a closing quote; inside quotes, write " as ""')
                elif last:
                    record = FormatError(f"the quote that opens on line {line} is never closed")
                else:
                    self._keep_open(lines[start:], line)
                    return
            yield record, "".join(lines[start : reader.line_num]), line

    def _keep_open(self, lines: list[str], line: int) -> None:
        self._open_row, self._open_length = lines, sum(map(len, lines))
        if self._open_length > MAX_ROW_LENGTH:
            raise LimitError(
                f"the row on line {line} is longer than the limit of {MAX_ROW_LENGTH // MIB} MiB; "
                "a quote is probably never closed"
            )
        # Waiting for twice as much each time keeps the work on a very long row linear.
        self._parse_again_at = min(2 * self._open_length, MAX_ROW_LENGTH + 1)

    def _read_header(self, record: list[str] | FormatError, text: str, line: int) -> Header:
        if "\0" in text or self._undecoded(text, line):
            raise undecodable(self._encoding, line)
        if isinstance(record, FormatError):
            raise FormatError(f"{record}; if the delimiter is unusual set `delimiter`, or {_TITLE_HINT}")
        return Header(record, line, self._delimiter or ",", "\r\n" if text.endswith("\r\n") else "\n")

    def _fit(self, header: Header, cells: list[str], text: str, line: int) -> Item | Malformed:
        try:
            return self._row(header.fit(cells, line), line)
        except FormatError as error:
            return self._malformed(text, line, error)


def _check_guess(header: Header, records: list[_Record]) -> None:
    """A title has the wrong delimiter or none, and would make each row below it read as one value."""
    for cells, text, line in records:
        if line > header.line + _TITLE_ROWS:
            return
        if isinstance(cells, list) and len(cells) == 1 and (other := _ANY_DELIMITER.search(_QUOTED.sub("", text))):
            raise FormatError(
                f"line {line} looks separated by {other[0]!r}, but the header on line {header.line} was not read "
                f"that way: set `delimiter`, or {_TITLE_HINT}"
            )


def _check_mended(header: Header, records: list[_Record]) -> list[_Record]:
    """Whoever types a row may put the header above it, or use another delimiter, which would make it one value."""
    if records and isinstance(cells := records[0][0], list) and [cell.strip() for cell in cells] == header.names:
        records = records[1:]
    for cells, text, line in records[:1]:
        is_one_value = isinstance(cells, list) and len(cells) == 1 < len(header.names)
        if is_one_value and (other := _ANY_DELIMITER.search(_QUOTED.sub("", text))):
            raise FormatError(f"line {line} looks separated by {other[0]!r}, but the file has {header.delimiter!r}")
    return records


def read_header(chunks: Iterable[bytes], delimiter: str | None) -> Header | None:
    """Takes no more of `chunks` than it needs."""
    reader = CsvReader(Item(None), None, None, delimiter, 0)
    for chunk in chunks:
        next(reader.feed(chunk), None)
        if reader.header:
            return reader.header
    next(reader.finish(), None)
    return reader.header
