"""The rows of a sheet in an Excel workbook."""

import io
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from foopipes.core.errors import FormatError, LimitError, TaskError
from foopipes.core.item import Item, Malformed
from foopipes.core.limits import MAX_BODY_BYTES, MIB
from foopipes.core.provenance import SourceRow
from foopipes.formats.header import Header
from foopipes.formats.options import SheetOptions
from foopipes.formats.rows import Rows
from foopipes.formats.signatures import OFFICE_SIGNATURE, binary_kind
from foopipes.formats.xlsx_writer import Part
from foopipes.formats.zip import SIGNATURE, Archive

_WORKER = Path(__file__).with_name("xlsx_worker.py")
_EVERY_SHEET = True
_BASE_MEMORY = 512 * MIB
_MEMORY_PER_BYTE = 8

Cells = Iterator[tuple[int, list[Any]]]
"""Each row that is not blank, with its number."""


def sheet_rows(item: Item, content: bytes, options: SheetOptions, source: str | None, limit: int) -> Rows:
    """It blocks while the workbook is read. Taking the rows then does not."""
    rows = (row for row in _cells(content, options.sheet, limit) if row[0] > options.skip_rows)
    return _items(item, rows, options, source)


def workbook_parts(content: bytes) -> Iterator[Part]:
    """Every sheet of a workbook that Foopipes wrote, for writing it again with more rows. It blocks."""
    sheet, header = None, None
    for number, cells in _cells(content, _EVERY_SHEET, MAX_BODY_BYTES):
        if not number:
            sheet, header = cells[0], None
            yield sheet, []
        elif header is None:
            header = _header(cells, number, SheetOptions())
        else:
            _check_formulas(cells, number)
            yield sheet, [header.fit(cells, number)]


def _cells(content: bytes, sheet: str | bool | None, limit: int) -> Cells:
    memory = _BASE_MEMORY + _MEMORY_PER_BYTE * _unpacked_size(content, limit)
    command = [sys.executable, "-P", str(_WORKER), msgspec.json.encode([memory, limit, sheet]).decode()]
    try:
        # In its own session, so that Ctrl-C stops the daemon in order and does not fail the run.
        done = subprocess.run(command, input=content, capture_output=True, start_new_session=True)
    except OSError as error:
        raise TaskError(f"cannot start the process that reads workbooks: {error.strerror}", transient=True) from None
    last_line = done.stdout[done.stdout.rfind(b"\n") + 1 :]
    if not (done.returncode or last_line):
        return map(msgspec.json.Decoder(tuple[int, list[Any]]).decode, io.BytesIO(done.stdout))
    if done.returncode not in (0, -signal.SIGABRT):
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit code {done.returncode}"
        raise TaskError(f"reading the workbook failed: {reason}", transient=done.returncode < 0)
    if not done.returncode and (reason := msgspec.json.decode(last_line)["error"]):
        raise FormatError(reason)
    raise LimitError(
        f"the sheet is larger than the limit of {memory // MIB} MiB of memory, or {limit // MIB} MiB of values; "
        "if it has few rows, delete the stray cell that lies far from them"
    )


def _unpacked_size(content: bytes, limit: int) -> int:
    if content.startswith(SIGNATURE):
        return Archive(content, limit=limit).size
    if content.startswith(OFFICE_SIGNATURE):
        return len(content)
    kind = binary_kind(content) or ("text; if it is CSV, use `format: csv`" if content else "empty")
    raise FormatError(f"the content is not an Excel workbook but {kind}")


def _items(item: Item, rows: Cells, options: SheetOptions, source: str | None) -> Rows:
    place, prefix = (f"{source}, row ", f"{source}: ") if source else ("row ", "")
    header = None
    for number, cells in rows:
        try:
            if header is None:
                header = _header(cells, number, options)
                if not options.columns or header.is_repeated_by(cells):
                    continue
            _check_formulas(cells, number)
            yield item.with_row(SourceRow(header.fit(cells, number)), f"{place}{number}")
        except FormatError as error:
            if header is None:
                raise FormatError(f"{prefix}{error}") from None
            yield Malformed(
                item.with_data(_as_found(header, cells), f"{place}{number}"), FormatError(prefix + str(error))
            )


def _header(cells: list[Any], number: int, options: SheetOptions) -> Header:
    if options.columns:
        return Header(options.columns, 0, unit="row")
    _check_formulas(cells, number)
    return Header([str(cell) for cell in cells], number, options.fields_read, unit="row")


def _check_formulas(cells: list[Any], number: int) -> None:
    if None in cells:
        raise FormatError(
            f"row {number} has a formula with no saved result in column {cells.index(None) + 1}; "
            "open the workbook in a spreadsheet and save it"
        )


def _as_found(header: Header, cells: list[Any]) -> dict[str, Any]:
    """A malformed row as an object with all its values, which a user can correct in the dead letter."""
    row: dict[str, Any] = {name: "" for name in header.names if name}
    for column, cell in enumerate(cells):
        if cell != "":
            row[(column < len(header.names) and header.names[column]) or f"column {column + 1}"] = cell
    return row
