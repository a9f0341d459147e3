"""CSV as spreadsheets and exports really save it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from foopipes.core.errors import FormatError, LimitError
from foopipes.core.item import Item, Malformed, RowLayout
from foopipes.core.limits import MIB
from foopipes.core.provenance import SourceRow
from foopipes.formats.csv_dialect import Quoting
from foopipes.formats.header import TITLE_HINT, Header
from foopipes.formats.options import CsvOptions
from foopipes.formats.rows import MAX_ROW_LENGTH, RowReader, Rows
from foopipes.formats.text import undecodable

_DELIMITERS = "\t;,"  # A tie goes to the one that a column's name is least likely to hold.
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*+\s*', re.IGNORECASE)
_BLANK_LINE = re.compile(r'(?:[\s,;]|"")*+')
_ANY_DELIMITER = re.compile(r"[\t;,|]")
_TITLE_ROWS = 10
_QUOTE_HINT = "if quotes are plain text in this file, set `quote: none`"

_Record = tuple[list[str] | FormatError, str, int, int]
"""The cells, or what is wrong with them; the text; its first line; how many lines it has."""


class CsvReader(RowReader):
    _format = "csv"

    def __init__(self, item: Item, encoding: str | None, source: str | None, options: CsvOptions) -> None:
        super().__init__(item, encoding, source)
        self._options = options
        self._quoting = Quoting(options.quote, options.escape)
        self._declared_delimiter = options.delimiter
        self.delimiter = options.delimiter or ","
        self.line_end = "\n"
        self._guessed = False
        self._padded = False
        self.header: Header | None = None
        self._open_row: list[str] = []
        self._open_length = 0
        self._parse_again_at = 0
        self._mended_line: int | None = None

    def resume_at(self, layout: RowLayout) -> None:
        super().resume_at(layout)
        self._padded, self._mended_line = layout.padded, layout.line
        self.header = Header(layout.columns, layout.header_line)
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
            delimiter=self.delimiter,
            quote=self._options.quote,
            escape=self._options.escape,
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
            self.header = self._take_header(records)
        if self._guessed:
            self._check_guess(self.header, records)
        if first == self._mended_line:
            self._check_mended(self.header, records)
        for cells, text, line, line_count in records:
            if isinstance(cells, FormatError):
                yield self._undecoded(text, line) or self._malformed(text, line, cells)
            elif "".join(cells).strip():
                yield self._undecoded(text, line) or self._fit(self.header, cells, text, line, line_count)

    def _count_preamble(self, lines: list[str], first: int) -> int:
        for count, line in enumerate(lines):
            if declared := _SEP_LINE.fullmatch(line):
                self.delimiter = self._declared_delimiter = self._declared_delimiter or declared[1]
            elif first + count > self._options.skip_rows and not _BLANK_LINE.fullmatch(line):
                return count
        return len(lines)

    def _choose_delimiter(self, lines: list[str]) -> None:
        header = re.split("[\r\n]", self._quoting.masked("".join(lines)), maxsplit=1)[0]
        if not self._declared_delimiter:
            self._guessed = True
            used, needed = [each for each in _DELIMITERS if each in header], len(self._options.columns) - 1
            self.delimiter = max(used, key=lambda each: (header.count(each) == needed, header.count(each)), default=",")
        # `name, zip` is typed by someone who puts a space after every delimiter.
        self._padded = header.count(self.delimiter) == header.count(f"{self.delimiter} ") > 0

    def _records(self, lines: list[str], first: int, last: bool) -> Iterator[_Record]:
        reader = self._quoting.reader(lines, self.delimiter, padded=self._padded, last=last)
        record: list[str] | FormatError
        while (start := reader.line_num) < len(lines):
            line = first + start
            try:
                record = next(reader)
            except csv.Error as error:
                if "end of data" not in str(error):
                    record = FormatError(
                        f"line {line} has text after a closing quote; a quote inside quotes must be doubled, "
                        f"or follow the `escape` character; {_QUOTE_HINT}"
                    )
                elif last:
                    record = FormatError(f"the quote that opens on line {line} is never closed; {_QUOTE_HINT}")
                else:
                    self._keep_open(lines[start:], line)
                    return
            yield record, "".join(lines[start : reader.line_num]), line, reader.line_num - start

    def _keep_open(self, lines: list[str], line: int) -> None:
        self._open_row, self._open_length = lines, sum(map(len, lines))
        if self._open_length > MAX_ROW_LENGTH:
            raise LimitError(
                f"the row on line {line} is longer than the limit of {MAX_ROW_LENGTH // MIB} MiB; "
                "a quote is probably never closed"
            )
        # Waiting for twice as much each time keeps the work on a very long row linear.
        self._parse_again_at = min(2 * self._open_length, MAX_ROW_LENGTH + 1)

    def _take_header(self, records: list[_Record]) -> Header:
        cells, text, line, _ = records[0]
        if "\0" in text:
            raise undecodable(self.encoding, line)
        if self._options.columns:
            header = Header(self._options.columns, 0)
            if isinstance(cells, list) and header.is_repeated_by(cells):
                del records[0]
            return header
        if self._undecoded(text, line):
            raise undecodable(self.encoding, line)
        if isinstance(cells, FormatError):
            raise FormatError(f"{cells}; if the delimiter is unusual set `delimiter`, or {TITLE_HINT}")
        del records[0]
        self.line_end = "\r\n" if text.endswith("\r\n") else "\n"
        return Header(cells, line, self._options.fields_read)

    def _fit(self, header: Header, cells: list[str], text: str, line: int, line_count: int) -> Item | Malformed:
        try:
            if line_count > 1 and not self._options.quote:
                self._check_runaway_quote(header, text, line)
            return self._item.with_row(SourceRow(header.fit(cells, line)), f"{self._place}{line}")
        except FormatError as error:
            return self._malformed(text, line, error)

    def _check_runaway_quote(self, header: Header, text: str, line: int) -> None:
        """Two stray quotes, as in `"Heroes` and a later `12"`, would make one value of all the rows between them."""
        widths, lines = {len(header.names), header.widest} - {1}, io.StringIO(text, newline="").readlines()
        opening, *between, closing = (each.count(self.delimiter) + 1 in widths for each in lines)
        # The two ends of a real value share the row's own delimiters, so one comma in its words could make them fit.
        is_prose = self.delimiter != "\t" and not self._padded and f"{self.delimiter} " in text
        taken_in = sum(between) + (opening and closing) * (1 if is_prose else 2)
        if taken_in > 1:
            raise FormatError(
                f"the quote that opens on line {line} takes in the lines up to {line + len(between) + 1}, which look "
                f"like whole rows: {_QUOTE_HINT}, or if they are one value, `quote: '\"'`"
            )

    def _other_delimiter(self, cells: list[str] | FormatError, text: str) -> str | None:
        """For a row that was read as a single value: a usual delimiter that stands in it outside quotes."""
        found = isinstance(cells, list) and len(cells) == 1 and _ANY_DELIMITER.search(self._quoting.masked(text))
        return found[0] if found else None

    def _check_guess(self, header: Header, records: list[_Record]) -> None:
        """A title has the wrong delimiter or none, and would make each row below it read as one value."""
        for cells, text, line, _ in records:
            if line > (header.line or self._options.skip_rows) + _TITLE_ROWS:
                return
            if other := self._other_delimiter(cells, text):
                start = header.description if header.line else "the file"
                raise FormatError(
                    f"line {line} looks separated by {other!r}, but {start} was not read that way: "
                    f"set `delimiter`, or {TITLE_HINT}"
                )

    def _check_mended(self, header: Header, records: list[_Record]) -> None:
        """For a dead letter's row that a user has retyped: skips a repeated header, and refuses another delimiter."""
        if records and isinstance(cells := records[0][0], list) and header.is_repeated_by(cells):
            del records[0]
        for cells, text, line, _ in records[:1]:
            if len(header.names) > 1 and (other := self._other_delimiter(cells, text)):
                raise FormatError(f"line {line} looks separated by {other!r}, but the file has {self.delimiter!r}")


def read_to_header(chunks: Iterable[bytes], delimiter: str | None) -> CsvReader:
    """Takes no more of `chunks` than it needs."""
    reader = CsvReader(Item(None), None, None, CsvOptions(delimiter=delimiter))
    for chunk in chunks:
        next(reader.feed(chunk), None)
        if reader.header:
            return reader
    next(reader.finish(), None)
    return reader
