"""The task `file`."""

import asyncio
import copy
import logging
import re
from functools import partial
from typing import Any, Literal, Self

from foopipes.api import (
    BOUND,
    ArgumentError,
    Effect,
    FormatError,
    Item,
    Outputs,
    RunContext,
    Setup,
    Task,
    WriteFormat,
    WriteOptions,
    WriteTarget,
    dump_json,
    gzip,
    parse_json,
    table_rows,
    write_format,
    xlsx_writer,
)
from foopipes.tasks.files.export import Export
from foopipes.tasks.files.names import FileArguments, by_extension, check_sheet, checked
from foopipes.tasks.files.tables import TABLES, Style

log = logging.getLogger(__name__)

_WHOLE_DOCUMENTS = ("xml", "xlsx")
_NO_APPEND = "`append` cannot add to an {} file, which is one whole document; leave it out, or write CSV or JSON"
_DESTINATION = re.compile(r"(?:to|.*\.otherwise)\.\d+(\.else\.\d+)*")


class WriteFile(Task, WriteOptions, FileArguments, names="file", default="filename"):
    """Writes the data to a file, and passes the item on once the write is durable.

    The file is replaced in one step, so a reader never sees a part of it. With `append`, each item adds a line.
    In `to` or `otherwise`, a workbook or a CSV file without `append` holds all the rows of the run.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        to:
          - { file: "#{id}.json", path: orders }
          - { file: orders.csv, append: true }
    ```
    """

    append: bool = False
    """Add a line to the file, instead of replacing it."""
    format: Literal["auto", "text", "binary", WriteFormat] = "auto"
    """`auto` writes bytes as they are, an object or list as a written `.csv`, `.xlsx` or `.xml` says, and else JSON.
    `text` and `binary` also write a string as it is. `csv` and `xlsx` write an object as a row, and a list of objects
    as a row each, under one header."""
    compress: Literal["auto", "none", "gzip"] = "auto"
    """How the file is packed. `auto` is gzip for a written `.gz`, unless the data is packed already."""

    one_output = True

    @property
    def is_light(self) -> bool:
        return self.append is True and self._fixed_name is not None

    def prepare(self, setup: Setup) -> None:
        place = _DESTINATION.fullmatch(setup.address)
        self._is_destination = bool(place)
        # In `otherwise`, more steps may follow the end of an `else`.
        is_followed = place and place[1] and ".otherwise" in setup.address
        self._can_wait_for_commit = setup.is_last and setup.delivering and not is_followed
        self._fixed_name = None if BOUND in (self.path, self.filename) else checked(self._name())
        self._position = setup.position
        self._may_have_extension = not self._fixed_name or any(by_extension(self._fixed_name))
        if self.format != "auto":
            check_sheet(setup, self.format)
        if self.format in _WHOLE_DOCUMENTS and self.append is True:
            raise ArgumentError(_NO_APPEND.format(self.format), "append")
        if isinstance(self.sheet, str):
            try:
                xlsx_writer.check_rows(self.sheet, [])
            except FormatError as error:
                raise ArgumentError(str(error), "sheet") from None

    @property
    def has_write_target(self) -> bool:
        return self.append is not True

    def write_target(self, run: RunContext) -> WriteTarget | None:
        name = self._name()
        return None if self.append or self._may_be_table(name) else WriteTarget(self.service.identity(name), True)

    def effect(self, item: Item, run: RunContext) -> Effect:
        task = self._resolved(name := self._fixed_name or checked(self._name()), item.data)
        data = table_rows(item.data, task.format) if task.format == "xlsx" else task._content(item.data)
        action = "append to" if self.append else "add rows to" if task._gathers_rows(item) else "write"
        details = {"sheet": self.sheet, "compress": task.compress == "gzip" and "gzip"}
        return Effect(f"{action} {self.service.locate(name)}", data, details)

    def run(self, item: Item, run: RunContext) -> Outputs:
        name = self._fixed_name or checked(self._name())
        run.record.destination_address = str(self.service.locate(name))
        task = self._resolved(name, item.data) if self._may_have_extension else self
        return task._append(name, item.data) if self.append else task._write(name, item, run)

    def _resolved(self, name: str, data: Any) -> Self:
        """With what the name's extension says in place of `auto`."""
        format, is_packed = by_extension(name)
        if not (format or is_packed):
            return self
        task = copy.copy(self)
        if format and self.format == "auto" and isinstance(data, dict | list):
            task.format = format
        if is_packed and self.compress == "auto" and not (type(data) is bytes and gzip.is_gzip(data)):
            task.compress = "gzip"
        return task

    def _may_be_table(self, name: str) -> bool:
        return (by_extension(name)[0] if self.format == "auto" else self.format) in TABLES

    def _gathers_rows(self, item: Item) -> bool:
        return self._is_destination and (self.format == "xlsx" or (self.format == "csv" and bool(item.fanout_path)))

    def _write(self, name: str, item: Item, run: RunContext) -> Outputs:
        if self._gathers_rows(item):
            return self._export(name, item, run)
        if item.fanout_path and self._fixed_name and self._is_destination:
            self._warn_of_replacing(name, run)
        if self.compress == "gzip" or self._may_be_table(name):
            return self._replace(name, item, run)
        return self.service.replace(name, self._content(item.data))

    def _warn_of_replacing(self, name: str, run: RunContext) -> None:
        count = run.cache[WriteFile, self._position] = run.cache.get((WriteFile, self._position), 0) + 1
        if count == 2:
            message = f"each item replaces {name}, so only the last is kept; use `append: true`, or `collect` them"
            log.warning("%s: %s", self._position, message)
            run.report("warning", "Replaced", message, self._position)

    def _append(self, name: str, data: Any) -> Outputs:
        is_gzip = self.compress == "gzip"
        if self.format == "csv":
            rows, keep = table_rows(data, "csv"), self.formulas == "keep"
            return self.service.append_csv(name, rows, self.delimiter, keep_formulas=keep, gzip=is_gzip)
        if self.format in _WHOLE_DOCUMENTS:
            raise FormatError(_NO_APPEND.format(self.format))
        content = self._content(data)
        return self.service.append(name, content if content.endswith(b"\n") else content + b"\n", gzip=is_gzip)

    async def _replace(self, name: str, item: Item, run: RunContext) -> Item:
        content = (
            await asyncio.to_thread(self._content, item.data) if self.format == "xlsx" else self._content(item.data)
        )
        if self.compress == "gzip":
            content = await asyncio.to_thread(gzip.packed, content)
        write = partial(self.service.replace, name, content)
        is_ordered_here = self._is_destination and self._may_be_table(name)  # the others have a `write_target`
        await (run.write_in_order(self.service.identity(name), write) if is_ordered_here else write())
        return item

    def _export(self, name: str, item: Item, run: RunContext) -> Outputs:
        if not self._can_wait_for_commit:
            return self._export_now(name, item, run)
        self._add(run.before_commit(Export, item), name, item.data)
        return item

    async def _export_now(self, name: str, item: Item, run: RunContext) -> Item:
        """Whatever gets this step's output may read the file."""
        export = Export(run)
        try:
            self._add(export, name, item.data)
            await export.finish(last=False)
        finally:
            export.discard()
        return item

    def _add(self, export: Export, name: str, data: Any) -> None:
        style = Style(self.format, self.delimiter, self.formulas == "keep", self.compress == "gzip")
        export.add(self.service, name, style, self.sheet, table_rows(data, self.format))

    def _content(self, data: Any) -> bytes:
        if self.format == "csv" or self.format == "xml" or self.format == "xlsx":
            return write_format(data, self.format, self)
        if type(data) is bytes:
            return dump_json(parse_json(data)) if self.format == "json" else data
        if type(data) is str and self.format in ("text", "binary"):
            return data.encode()
        return dump_json(data)
