"""A program that reads one sheet: the workbook on standard input, a line of JSON for each row on standard output.

calamine fills a grid out to the furthest cell, copies a shared text into every cell that uses it, and aborts when it
cannot get the memory. So it runs in a process of its own with a cap on memory, and imports nothing of Foopipes.

A row is `[number, cells]`, with null for a formula that has no result. Where `true` asks for every sheet, each starts
with `[0, [name]]`. A failure is a last line `{"error": reason}`,
with null as the reason if the sheet is too large.
"""

import datetime
import io
import posixpath
import re
import resource
import sys
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any
from xml.etree import ElementTree

import msgspec
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetMetadata,
    SheetTypeEnum,
    SheetVisibleEnum,
)

_LARGEST_INTEGER = 1e21
_CELL = rb'<(?:\w+:)?c(?=\s)(?=[^<>]*?\br="([A-Z]{1,3})(\d{1,7})")'
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")
# A formula whose result is text may well have an empty one.
_UNCALCULATED = re.compile(
    _CELL + rb'(?![^<>]*?\bt="str")[^<>]*+>\s*+<(?:\w+:)?f\b[^<>]*+>(?:[^<]*+</(?:\w+:)?f>)?\s*+'
    rb"(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v></|</(?:\w+:)?c>)"
)

_LONG_DIGITS = re.compile(rb"v>-?\d{16}")
_LONG_INTEGER = re.compile(_CELL + rb"[^<>]*+>\s*+<(?:\w+:)?v>(-?\d{16,308})<")

_Corrections = dict[int, list[tuple[int, Callable[[Any], Any]]]]
"""By row: a column, and what corrects the cell in it."""


class _Refusal(Exception):
    pass


def _choose(sheets: list[SheetMetadata], wanted: str | None) -> str:
    names = [sheet.name for sheet in sheets]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if wanted is None:
        found = visible or names
    else:
        found = [name for name in names if name == wanted]
        found += [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
        found += [name for number, name in enumerate(visible, 1) if str(number) == wanted]
    if not found:
        raise _Refusal(f"the workbook has no sheet {wanted or ''!r}; its sheets are {', '.join(map(repr, names))}")
    return found[0]


def _corrections(content: bytes, sheet: str) -> _Corrections:
    """What calamine does not tell: digits past a float's, that 1234 shows as 01234, and formulas with no result."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        xml, widths = archive.read(_part_of(archive, sheet)), _padded_styles(archive)
    except (zipfile.BadZipFile, ElementTree.ParseError, KeyError):  # such as xls and ods, which calamine reads too
        return {}
    corrections: _Corrections = defaultdict(list)
    if _LONG_DIGITS.search(xml):
        for cell in _LONG_INTEGER.finditer(xml):
            corrections[int(cell[2])].append((_column(cell[1]), partial(_in_full, int(cell[3]))))
    if widths:
        for cell in re.finditer(_CELL + rb'[^<>]*?\bs="(%b)"' % b"|".join(b"%d" % style for style in widths), xml):
            corrections[int(cell[2])].append((_column(cell[1]), partial(_padded, widths[int(cell[3])])))
    if _FORMULA.search(xml):
        for cell in _UNCALCULATED.finditer(xml):
            corrections[int(cell[2])].append((_column(cell[1]), lambda cell: None))
    return corrections


def _in_full(digits: int, cell: Any) -> Any:
    return cell if isinstance(cell, str) else digits


def _padded(width: int, cell: Any) -> Any:
    return str(cell).zfill(width + (cell < 0)) if type(cell) is int else cell


def _elements(archive: zipfile.ZipFile, part: str, path: str) -> list[dict[str, str]]:
    """Their attributes, without namespaces."""
    found = ElementTree.fromstring(archive.read(part)).iterfind(path) if part in archive.namelist() else ()
    return [{name.rpartition("}")[2]: value for name, value in element.items()} for element in found]


def _part_of(archive: zipfile.ZipFile, sheet: str) -> str:
    ids = {each["name"]: each["id"] for each in _elements(archive, "xl/workbook.xml", "{*}sheets/*")}
    targets = {each["Id"]: each["Target"] for each in _elements(archive, "xl/_rels/workbook.xml.rels", "*")}
    return posixpath.join("/xl", targets[ids[sheet]]).lstrip("/")


def _padded_styles(archive: zipfile.ZipFile) -> dict[int, int]:
    codes = {each["numFmtId"]: each["formatCode"] for each in _elements(archive, "xl/styles.xml", "{*}numFmts/*")}
    styles = (codes.get(each.get("numFmtId", ""), "") for each in _elements(archive, "xl/styles.xml", "{*}cellXfs/*"))
    return {style: len(code) for style, code in enumerate(styles) if re.fullmatch("0{2,255}", code)}


def _column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters))) - 1


def _value(cell: Any) -> Any:
    if type(cell) is float:
        # By way of its shortest spelling, a long id ends in zeros as it does in a spreadsheet, and not in noise.
        return int(Decimal(repr(cell))) if cell.is_integer() and abs(cell) < _LARGEST_INTEGER else cell
    if isinstance(cell, datetime.datetime | datetime.time):
        return cell.isoformat(timespec="milliseconds" if cell.microsecond else "seconds")
    if isinstance(cell, datetime.date):
        return cell.isoformat()
    if isinstance(cell, datetime.timedelta):
        minutes, milliseconds = divmod(round(abs(cell).total_seconds() * 1000), 60_000)
        parts = (minutes // 60, "H"), (minutes % 60, "M"), (_value(milliseconds / 1000), "S")
        return f"{'-' * (cell.days < 0)}PT{''.join(f'{count}{unit}' for count, unit in parts if count) or '0S'}"
    return cell.value if isinstance(cell, CellError) else cell


def _lines(content: bytes, wanted: str | bool | None) -> Iterator[tuple[int, list[Any]]]:
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if isinstance(wanted, bool):
        for sheet in sheets:
            yield 0, [sheet.name]
            yield from _rows(book, content, sheet.name)
    else:
        yield from _rows(book, content, _choose(sheets, wanted))


def _rows(book: CalamineWorkbook, content: bytes, name: str) -> Iterator[tuple[int, list[Any]]]:
    corrections = _corrections(content, name)
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    # The rows start at the sheet's top, but the cells at the first column that has a value.
    margin: list[Any] = [""] * sheet.start[1] if sheet.start else []
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True) if sheet.start else iter(())
    for number in range(1, max([sheet.end[0] + 1 if sheet.end else 0, *corrections]) + 1):
        row = next(rows, [])
        if row.count("") == len(row) and number not in corrections:
            continue
        cells = margin + [cell if type(cell) is str else _value(cell) for cell in row]
        for column, corrected in corrections.get(number, ()):
            cells += [""] * (column + 1 - len(cells))
            cells[column] = corrected(cells[column])
        while cells and isinstance(cells[-1], str) and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells


def main(memory: int, limit: int, sheet: str | bool | None) -> None:
    with suppress(ValueError, OSError):  # macOS has no such cap
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    write, encode = sys.stdout.buffer.write, msgspec.json.Encoder().encode
    try:
        for row in _lines(sys.stdin.buffer.read(), sheet):
            if (limit := limit - write(encode(row) + b"\n")) < 0:
                raise MemoryError
    except MemoryError:
        write(encode({"error": None}))
    except PasswordError:
        write(encode({"error": "the workbook is encrypted, and one with a password cannot be read"}))
    except _Refusal as error:
        write(encode({"error": str(error)}))
    except CalamineError as error:
        is_too_large = "limit exceeded" in str(error)
        write(encode({"error": None if is_too_large else f"it cannot be read as an Excel workbook ({error})"}))


if __name__ == "__main__":
    main(*msgspec.json.decode(sys.argv[1]))
