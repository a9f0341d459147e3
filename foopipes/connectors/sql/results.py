"""A result set as JSON values. It waits on disk, so that later steps never keep a connection or a lock."""

import base64
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from tempfile import SpooledTemporaryFile
from typing import Any

from foopipes.api import SourceRow, TaskError, decode_json, dump_json, from_decimal, limits

Conversion = Callable[[Any], Any]

_MOST_ROWS = 2000
_FIRST_ROWS = 32


class Rows:
    """It holds the last result set that it was given."""

    def __init__(self, folder: str | None) -> None:
        self.names: Sequence[str] = ()
        """Empty until there is a result set."""
        self.wanted = _FIRST_ROWS
        """How many rows make about a mebibyte."""
        self.as_json: dict[str, Conversion] = {}
        """How to decode each column that holds JSON. It waits as text, in which JSON's null is not SQL's."""
        self._file = SpooledTemporaryFile(limits.MIB, dir=folder)  # noqa: SIM115
        self._conversions: list[tuple[int, Conversion]] = []

    def start(self, names: Sequence[str], conversions: Sequence[Conversion | None]) -> None:
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise TaskError(f"two columns of the result are named {repeated[0]!r}; give one another name with `as`")
        self.names, self.as_json = names, {}
        self._conversions = [(number, convert) for number, convert in enumerate(conversions) if convert]
        self._file.seek(0)
        self._file.truncate()

    def add(self, rows: Sequence[Sequence[Any]]) -> None:
        values = list(map(list, rows))
        for number, convert in self._conversions:
            try:
                for row in values:
                    if row[number] is not None:
                        row[number] = convert(row[number])
            except (ValueError, OverflowError) as error:
                raise _unreadable(self.names[number], error) from None
        line = dump_json(values) + b"\n"
        self.wanted = max(1, min(_MOST_ROWS, len(values) * limits.MIB // len(line)))
        try:
            self._file.write(line)
        except OSError as error:
            raise TaskError(f"the rows cannot wait in the data folder: {error.strerror}", transient=True) from None

    def __iter__(self) -> Iterator[SourceRow]:
        """Once only."""
        names = self.names
        with self._file as file:
            file.seek(0)
            for line in file:
                for values in decode_json(line):
                    row = dict(zip(names, values, strict=False))
                    yield self._with_json(row) if self.as_json else SourceRow(row)

    def _with_json(self, row: dict[str, Any]) -> SourceRow:
        json_fields = [name for name in self.as_json if row[name] is not None]
        for name in json_fields:
            try:
                row[name] = self.as_json[name](row[name])
            except (ValueError, RecursionError) as error:
                raise _unreadable(name, error) from None
        return SourceRow(row, json_fields, [name for name in self.as_json if name not in json_fields])

    def close(self) -> None:
        self._file.close()


def _unreadable(column: str, error: Exception) -> TaskError:
    return TaskError(f"a value in the column {column!r} cannot be read: {error}")


def json_or_text(value: Any) -> Any:
    try:
        return decode_json(value) if type(value) is str else value
    except ValueError:
        return value


def to_json_value(value: Any) -> Any:
    """Any value that a driver gives."""
    convert = _BY_TYPE.get(type(value))
    return convert(value) if convert else value if type(value) in (str, int, bool, type(None)) else str(value)


def instant_text(moment: datetime) -> str:
    """One with no zone is in UTC."""
    moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    digits = "microseconds" if moment.microsecond % 1000 else "milliseconds" if moment.microsecond else "seconds"
    return f"{moment.isoformat(timespec=digits)}Z"


_BY_TYPE: Mapping[type, Conversion] = {
    float: lambda value: value if math.isfinite(value) else str(Decimal(value)),
    Decimal: lambda value: from_decimal(value) if value.is_finite() else str(value),
    datetime: instant_text,
    date: date.isoformat,
    time: time.isoformat,
    bytes: lambda value: {"base64": base64.b64encode(value).decode()},
    list: lambda value: [to_json_value(member) for member in value],
}
