"""Tasks that parse bytes or a string."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, ClassVar

from annotated_types import Ge

from foopipes.api import (
    Delimiter,
    EncodingName,
    FormatError,
    Item,
    Outputs,
    ReadFormat,
    ReadOptions,
    RunContext,
    Task,
    dump_json,
    limits,
    parse_format,
)


class _Parse(Task):
    _format: ClassVar[ReadFormat]

    encoding: EncodingName = None
    """How bytes were saved, such as `windows-1252`. Default: UTF-8, or what an XML declaration says."""

    @property
    def one_output(self) -> bool:
        return self._format in ("json", "xml")

    def run(self, item: Item, run: RunContext) -> Outputs:
        data = item.data
        if isinstance(data, bytes | str):
            options = ReadOptions(**vars(self))
            if self._format == "xml" and len(data) > limits.MIB:  # It could take long enough to stall other pipelines.
                return asyncio.to_thread(parse_format, item, data, self._format, options)
            return parse_format(item, data, self._format, options)
        if isinstance(data, dict | list) or self._format == "json":
            return item
        raise FormatError(f"the data is {dump_json(data).decode()}, where bytes or a string are needed")


class ParseJson(_Parse, names="parsejson"):
    """Parses bytes or a string as JSON. Data that is already parsed passes on.

    ```yaml
    pipelines:
      - when: [{ queue: events }]
        do: [{ select: payload }, parsejson]
        to: [log]
    ```
    """

    _format = "json"


class ParseXml(_Parse, names="parsexml"):
    """Parses bytes or a string as XML. An object or a list passes on.

    The result is `{root: ...}`, with attributes as `@name`, text beside them as `#text`, and repeats as lists.

    ```yaml
    pipelines:
      - when: [{ queue: feeds }]
        do: [{ parsexml, arrays: [category] }, { select: "rss.channel.item[*]" }]
        to: [{ log: "#{title}" }]
    ```
    """

    _format = "xml"

    arrays: Sequence[str] = ()
    """The names of elements that are always a list, even when there is only one."""


class ParseCsv(_Parse, names="parsecsv"):
    """Parses bytes or a string as CSV, and outputs an object of texts for each row. An object or a list passes on.

    ```yaml
    pipelines:
      - when: [{ queue: uploads }]
        do: [{ parsecsv, skipRows: 1 }]
        to: [{ publish: order }]
    ```
    """

    _format = "csv"

    delimiter: Delimiter = None
    """One character, or `tab`. Default: comma, semicolon or tab, whichever the header uses."""
    skip_rows: Annotated[int, Ge(0)] = 0
    """How many lines stand above the header."""


class Lines(_Parse, names="lines"):
    """Outputs a string for each line of bytes or a string, leaving out empty lines. An object or a list passes on.

    ```yaml
    pipelines:
      - when: [{ queue: started }]
        from: [{ command: ls, stdout: true }, lines]
        to: [log]
    ```
    """

    _format = "lines"
