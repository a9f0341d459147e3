"""A workbook in which text stays text and no number is rounded."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from tempfile import TemporaryDirectory
from typing import IO, Any

from foopipes.core.errors import FormatError, LimitError
from foopipes.core.numbers import Exact, to_decimal
from foopipes.formats.header import check_distinct
from foopipes.formats.json import dump_json

Row = Mapping[str, Any]
Part = tuple[str | None, Sequence[Row]]
"""A sheet's name, and some of its rows."""

_DEFAULT_SHEET = "Sheet1"
_MOST_ROWS = 1_048_576
_MOST_COLUMNS = 16_384
_LONGEST_TEXT = 32_767
_MOST_DIGITS = 15
_SHEET_NAME = re.compile(r"(?!')[^\[\]:*?/\\\x00-\x1f]{1,31}(?<!')")
_PLAIN_DECIMALS = re.compile(r"-?\d+\.(\d{0,14}0)")


class _AllDigits(float):
    """XlsxWriter formats a number to 16 digits, and a float may need 17."""

    def __format__(self, spec: str) -> str:
        return repr(float(self))


def check_rows(sheet: str | None, rows: Iterable[Row]) -> None:
    """Refuses what a workbook would cut short or mix up."""
    if sheet is not None and not _SHEET_NAME.fullmatch(sheet):
        raise FormatError(f"{sheet!r} cannot name a sheet: it takes 1 to 31 characters, and none of [ ] : * ? / \\")
    for row in rows:
        check_distinct(row)
        for name, value in row.items():
            text = dump_json(value).decode() if isinstance(value, dict | list) else value
            if len(name) > _LONGEST_TEXT or (isinstance(text, str) and len(text) > _LONGEST_TEXT):
                raise LimitError(f"{name[:80]!r} is longer than the limit of {_LONGEST_TEXT:,} characters for a cell")


def write_workbook(file: IO[bytes], parts: Callable[[], Iterable[Part]], folder: str | None = None) -> None:
    """Blocks. Calls `parts` twice; their rows must have passed `check_rows`. Buffers in `folder`, or else in memory."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    with TemporaryDirectory(dir=folder, prefix=".sheet-") if folder else nullcontext() as scratch:
        book = Workbook(file, {"constant_memory": True, "tmpdir": scratch} if scratch else {"in_memory": True})
        try:
            _fill(book, parts)
        finally:
            try:
                book.close()
            except FileCreateError as error:
                raise error.args[0] from None


def _fill(book: Any, parts: Callable[[], Iterable[Part]]) -> None:
    sheets: dict[str, _Sheet] = {}

    def sheet(name: str | None) -> _Sheet:
        name = name or _DEFAULT_SHEET
        # To a spreadsheet, names that differ only in letter case are the same.
        return sheets.get(name.lower()) or sheets.setdefault(name.lower(), _Sheet(book, name))

    for name, rows in parts():
        sheet(name).add_columns(rows)
    for name, rows in parts():
        sheet(name).add_rows(rows)


class _Sheet:
    def __init__(self, book: Any, name: str) -> None:
        self._sheet = book.add_worksheet(name)
        self._columns: dict[str, int] = {}
        self._last_row = 0
        # Without a format, a spreadsheet shows 19.90 as 19.9, and a long whole number as 1.23E+12.
        self._with_decimals = cache(lambda count: book.add_format({"num_format": f"0.{'0' * count}".rstrip(".")}))

    def add_columns(self, rows: Iterable[Row]) -> None:
        for name in (field.strip() for row in rows for field in row):
            if name not in self._columns:
                if (column := len(self._columns)) >= _MOST_COLUMNS:
                    raise LimitError(f"there are more fields than the limit of {_MOST_COLUMNS:,} columns for a sheet")
                self._columns[name] = column
                self._sheet.set_column(column, column, min(max(len(name) + 2, 18), 60))
                self._text(0, column, name)

    def add_rows(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._last_row += 1
            if self._last_row >= _MOST_ROWS:
                raise LimitError(f"there are more rows than the limit of {_MOST_ROWS - 1:,} for a sheet; write CSV")
            for name, value in row.items():
                self._cell(self._last_row, self._columns[name.strip()], value)

    def _cell(self, row: int, column: int, value: Any) -> None:
        if isinstance(value, str):
            self._text(row, column, value)
        elif isinstance(value, bool):
            self._sheet.write_boolean(row, column, value)
        elif isinstance(value, int) and abs(value) < 10**_MOST_DIGITS:
            self._sheet.write_number(row, column, value, self._with_decimals(0))
        elif isinstance(value, float) and math.isfinite(value) and to_decimal(value) == to_decimal(float(value)):
            zeros = _PLAIN_DECIMALS.fullmatch(value.text) if isinstance(value, Exact) else None
            self._sheet.write_number(row, column, _AllDigits(value), zeros and self._with_decimals(len(zeros[1])))
        elif isinstance(value, Exact):
            self._text(row, column, value.text)
        elif value is not None:
            self._text(row, column, dump_json(value).decode())

    def _text(self, row: int, column: int, text: str) -> None:
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter takes this for its own rich text markup. In pieces, it is escaped.
            self._sheet.write_rich_string(row, column, text[0], text[1], text[2:])
        elif text:
            self._sheet.write_string(row, column, text)
