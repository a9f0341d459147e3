"""What a value was where it was read: the text `[1]` is a list in a CSV cell, but a string in a JSON column."""

from collections.abc import Container, Mapping, Sequence
from itertools import cycle
from typing import Any, Literal

from msgspec import Struct

ReadAs = Literal["text", "json"]


class SourceRow(Struct, frozen=True):
    """A row of a file or a query, as it was read."""

    cells: Mapping[str, Any]
    json_fields: Sequence[str] = ()
    """Those that held a JSON value. JSON's null is one, and SQL's is not."""
    unset_json_fields: Sequence[str] = ()
    """The JSON columns that held SQL's null."""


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


def read_as(rows: Sequence[SourceRow], value: Any, field: str, beside: Container[str]) -> ReadAs | None:
    """How the value of a field was read, which may have been renamed since. `beside` are the other fields now."""
    for row in rows:
        if field in row.cells and row.cells[field] == value:
            return "json" if field in row.json_fields else "text" if type(value) is str else None
    if value is None:  # it has nothing to be known by, except that a field with such a null is gone
        has_json = any(row.cells[name] is None and name not in beside for row in rows for name in row.json_fields)
        has_sql = any(name not in beside for row in rows for name in row.unset_json_fields)
        return "json" if has_json and not has_sql else None
    if type(value) is not str:
        return None
    if any(row.cells[name] == value for row in rows for name in row.json_fields):
        return "json"
    return "text" if any(value in row.cells.values() for row in rows) else None


def describe_provenance(provenance: Provenance, data: Any) -> tuple[dict[str, ReadAs], ...]:
    """For a dead letter: how the fields of each row were read, or of all if alike. It holds none of the values."""
    described = tuple(
        {field: how for field, value in row.items() if (how := read_as(rows, value, field, row))}
        for number, row in enumerate(_rows_in(data) if provenance else ())
        for rows in [source_rows(provenance, data, number)]
    )
    if not any(described):
        return ()
    return described[:1] if all(fields == described[0] for fields in described) else described


def restore_provenance(described: Sequence[Mapping[str, ReadAs]], data: Any) -> Provenance:
    """The data may have been edited since, and a field that is still there counts as read the same way."""
    rows = _rows_in(data)
    if len(described) not in (1, len(rows)):
        return ()
    each = [(_source_row(row, fields),) for row, fields in zip(rows, cycle(described))]
    return Collected(data, each) if type(data) is list else each[0]


def _source_row(row: Mapping[str, Any], fields: Mapping[str, ReadAs]) -> SourceRow:
    cells = {field: row[field] for field in fields if field in row}
    return SourceRow(cells, [field for field in cells if fields[field] == "json"])


def _rows_in(data: Any) -> list[Mapping[str, Any]]:
    return [row if type(row) is dict else {} for row in (data if type(data) is list else [data])]
