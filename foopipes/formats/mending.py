"""Reads a row that was set aside again, as a part of the input that it came from."""

from collections.abc import Iterator

from foopipes.core.errors import FormatError
from foopipes.core.item import Item, Malformed, RowLayout
from foopipes.formats.csv import CsvReader
from foopipes.formats.options import CsvOptions, ReadOptions
from foopipes.formats.rows import JsonLineReader, LineReader, RowReader
from foopipes.formats.text import BYTE_ORDER_MARK, decode_text


def read_again(item: Item, layout: RowLayout, now: ReadOptions) -> Iterator[Item]:
    """The rows in the item's text or bytes, one at least.

    `now` is what the step says today. Its `quote` and `escape` apply, and its `encoding` if the input's own fails.
    """
    reader, found = _reader(item, layout, now), False
    for rows in reader.feed(_text(item.data, layout, now.encoding)), reader.finish():
        for row in rows:
            if isinstance(row, Malformed):
                raise row.error
            found = True
            yield row
    if not found:
        raise FormatError("it holds no row; to leave the row out, drop the letter")


def _reader(item: Item, layout: RowLayout, now: ReadOptions) -> RowReader:
    reader: RowReader
    if layout.format == "csv":
        if not layout.columns:
            raise FormatError("the letter is from 0.1.0 and lacks the file's header, so give the row as an object")
        quote, escape = now.quote or layout.quote, now.escape or layout.escape
        options = CsvOptions(delimiter=layout.delimiter, quote=quote, escape=escape)
        reader = CsvReader(item, None, layout.source, options)
    else:
        reader = (JsonLineReader if layout.format == "jsonl" else LineReader)(item, None, layout.source)
    reader.resume_at(layout)
    return reader


def _text(data: str | bytes, layout: RowLayout, other_encoding: str | None) -> str:
    if isinstance(data, str):
        return data.removeprefix(BYTE_ORDER_MARK)
    try:
        return decode_text(data, layout.encoding, layout.line)
    except FormatError:
        if not other_encoding:
            raise
    return decode_text(data, other_encoding, layout.line)
