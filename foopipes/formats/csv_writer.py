"""CSV that reads back as it was written, and that a spreadsheet opens safely."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from foopipes.core.errors import FormatError
from foopipes.formats.csv import read_to_header
from foopipes.formats.header import check_distinct
from foopipes.formats.json import dump_json

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@]")
_NEGATIVE_NUMBER = re.compile(r"-[\d.,]*(?:(?<=\d)[eE][-+]?\d+)?")


class CsvWriter:
    """Makes the lines that follow `existing`, in its columns and style. With no header there, it makes one first."""

    def __init__(self, existing: Iterable[bytes] = (), delimiter: str | None = None) -> None:
        file = read_to_header(existing, delimiter)
        if file.encoding != "utf-8":
            raise FormatError(f"the file is {file.encoding} text, and rows are written in UTF-8")
        self._names = file.header.names if file.header else []
        self._delimiter, self._line_end = file.delimiter, file.line_end
        # A spreadsheet may split at any of the usual delimiters, which could lay a formula bare.
        self._needs_quotes = re.compile(f'^ |["\r\n,;\t|{re.escape(self._delimiter)}]').search
        self._column_of: dict[str, int] = {}

    def lines(self, rows: Sequence[Mapping[str, Any]], *, keep_formulas: bool = False) -> bytes:
        lines, as_text = [], _as_text if keep_formulas else _as_safe_text
        names = list(dict.fromkeys(name for row in rows for name in row))
        check_distinct(names)
        if names and not self._names:
            self._names = [as_text(name).strip() for name in names]
            lines.append(self._line(map(as_text, names)))
        column_of = {name: self._column(name) for name in names}
        if len(set(column_of.values())) < len(names):
            raise FormatError(f"two of the fields {names} would share a column of the file's header")
        for row in rows:
            values: list[Any] = [None] * len(self._names)
            for name, value in row.items():
                values[column_of[name]] = value
            lines.append(self._line(map(as_text, values)))
        return "".join(lines).encode()

    def _column(self, name: str) -> int:
        if name not in self._column_of:
            spellings = [
                spelling for spelling in (name.strip(), _as_safe_text(name).strip()) if spelling in self._names
            ]
            # Reading may have given the field another letter case than the file's.
            spellings = spellings or [each for each in self._names if each.casefold() == name.strip().casefold()]
            if not spellings:
                raise FormatError(
                    f"the field {name!r} is not in the file's header ({', '.join(self._names)}); "
                    "`select` the same fields for every row, or write to a new file"
                )
            self._column_of[name] = self._names.index(spellings[0])
        return self._column_of[name]

    def _line(self, texts: Iterable[str]) -> str:
        cells = ['"' + text.replace('"', '""') + '"' if self._needs_quotes(text) else text for text in texts]
        return self._delimiter.join(cells) + self._line_end


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else dump_json(value).decode()


def _as_safe_text(value: Any) -> str:
    if not isinstance(value, str):
        return _as_text(value)
    return f"'{value}" if _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value) else value
