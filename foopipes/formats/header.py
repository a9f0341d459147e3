"""The header of a CSV file or a sheet."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from foopipes.core.errors import FormatError

TITLE_HINT = "if a title stands above the header, set `skipRows`"


class Header:
    """The names of the columns, and whether a row fits them. Names from `columns` have the line 0."""

    def __init__(self, cells: Sequence[str], line: int, fields_read: Collection[str] = (), unit: str = "line") -> None:
        self.line = line
        self.names = _respelled([cell.strip() for cell in cells], fields_read)
        self.widest = len(cells)
        self.rows_seen = False
        self.description = f"the header on {unit} {line}" if line else "`columns`"
        self._unit = unit
        self._all_named = all(self.names)
        for name, count in Counter(self.names).items():
            if name and count > 1:
                raise FormatError(f"{self.description} repeats the column name {name!r}; rename one, or {TITLE_HINT}")

    def is_repeated_by(self, cells: Sequence[Any]) -> bool:
        return [str(cell).strip().casefold() for cell in cells] == [name.casefold() for name in self.names]

    def fit(self, cells: list[Any], line: int) -> dict[str, Any]:
        names = self.names
        first_row, self.rows_seen = not self.rows_seen, True
        if len(cells) == len(names) and self._all_named:
            return dict(zip(names, cells, strict=False))
        spilled = any(map(has_content, cells[len(names) :]))
        if first_row and not spilled:
            # Some exports end every row with a delimiter. In one row alone, it means that values have shifted.
            self.widest = max(self.widest, len(cells))
        if spilled or len(cells) > self.widest:
            fix = "a value that holds the delimiter needs quotes" if self._unit == "line" else "name every column"
            raise FormatError(
                f"{self._unit} {line} has {len(cells)} values, but {self.description} has {len(names)}: "
                f"{fix}, or {TITLE_HINT}"
            )
        row = {}
        for column, (name, cell) in enumerate(zip(names, cells + [""] * len(names), strict=False), 1):
            # Data frames are saved with their index in a first column that has no name.
            if name or (cell != "" and column == 1):
                row[name] = cell
            elif has_content(cell):
                raise FormatError(
                    f"{self._unit} {line} has a value in column {column}, which has no name in {self.description}: "
                    f"name it, or {TITLE_HINT}"
                )
        return row


def check_distinct(fields: Collection[str]) -> None:
    """For writing. A header's names are stripped when it is read, so `a` and `a ` would be one column."""
    if len(set(map(str.strip, fields))) < len(fields):
        raise FormatError(f"two of the fields {list(fields)} differ only in spaces, so they would share a column")


def has_content(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _respelled(names: list[str], fields_read: Collection[str]) -> list[str]:
    """A name takes the letter case of a field that is read, unless that leaves a choice on either side."""
    spellings = defaultdict(list)
    for field in fields_read:
        spellings[field.casefold()].append(field)
    columns = Counter(name.casefold() for name in names)
    return [
        spellings[key][0] if len(spellings[key := name.casefold()]) == 1 == columns[key] else name for name in names
    ]
