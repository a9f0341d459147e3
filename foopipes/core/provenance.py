"""What a value was where it was read: the text `[1]` is a list in a CSV cell, but a string in a JSON column."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

ReadAs = Literal["text", "json"]


class SourceRow(Struct, frozen=True):
    """A row of a file or a query, as it was read."""

    cells: Mapping[str, Any]
    json_fields: Sequence[str] = ()
    """Those that held a JSON value. JSON's null is one, and SQL's is not."""


class Collected(Struct, frozen=True):
    """A list of items' data, and the provenance of each member."""

    members: Any
    provenances: Sequence["Provenance"]


Provenance = tuple[SourceRow, ...] | Collected


def source_rows(provenance: Provenance, data: Any, member: int = 0) -> tuple[SourceRow, ...]:
    """Of the data, or of one member if it is a list."""
    if not isinstance(provenance, Collected):
        return provenance
    # A list that was made from the collected one may be in another order.
    return source_rows(provenance.provenances[member], data[member]) if provenance.members is data else ()


def combined(outer: Provenance, inner: Provenance) -> Provenance:
    """Of data that has had other data put into it."""
    if outer is inner or isinstance(outer, Collected) or isinstance(inner, Collected):
        return inner
    return (*outer, *(row for row in inner if row not in outer))


def read_as(rows: Sequence[SourceRow], value: Any, field: str = "") -> ReadAs | None:
    """Text is found by its value, so that its field may have been renamed. Null can only be found by its field."""
    for row in rows:
        if field in row.cells and row.cells[field] == value:
            return "json" if field in row.json_fields else "text" if type(value) is str else None
    if type(value) is not str:
        return None
    if any(row.cells[name] == value for row in rows for name in row.json_fields):
        return "json"
    return "text" if any(value in row.cells.values() for row in rows) else None


def describe_provenance(provenance: Provenance, data: Any) -> tuple[dict[str, ReadAs], ...]:
    """For a dead letter: how the fields of each row in the data were read. It holds none of the values."""
    described = tuple(
        {field: how for field, value in row.items() if (how := read_as(rows, value, field))}
        for number, row in enumerate(_rows_in(data) if provenance else ())
        for rows in [source_rows(provenance, data, number)]
    )
    return described if any(described) else ()


def restore_provenance(described: Sequence[Mapping[str, ReadAs]], data: Any) -> Provenance:
    """The data may have been edited since, and a field that is still there counts as read the same way."""
    if not described or len(rows := _rows_in(data)) != len(described):
        return ()
    each = [(_source_row(row, fields),) for row, fields in zip(rows, described, strict=True)]
    return Collected(data, each) if type(data) is list else each[0]


def _source_row(row: Mapping[str, Any], fields: Mapping[str, ReadAs]) -> SourceRow:
    cells = {field: row[field] for field in fields if field in row}
    return SourceRow(cells, [field for field in cells if fields[field] == "json"])


def _rows_in(data: Any) -> list[Mapping[str, Any]]:
    return [row if type(row) is dict else {} for row in (data if type(data) is list else [data])]
