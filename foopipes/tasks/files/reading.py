"""The task `readfile`."""

import hashlib
import posixpath
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Literal

from foopipes.api import (
    BOUND,
    ROW_FORMATS,
    BoundName,
    Files,
    FormatError,
    Item,
    LimitError,
    Malformed,
    ReadFormat,
    ReadOptions,
    RunContext,
    RunRecord,
    Setup,
    Task,
    WatchedVersion,
    read_format,
    remote_file,
    triggering_file,
    watched_version,
)
from foopipes.tasks.files.names import FileArguments, check_sheet, checked
from foopipes.tasks.files.tables import TABLES
from foopipes.tasks.files.watched import read_version


class ReadFile(Task, ReadOptions, FileArguments, names="readfile", default="filename"):
    """Outputs a file's content. The formats `csv`, `xlsx`, `jsonl` and `lines` have one output for each row.

    `readfile: "#{path}"` reads the file that a filewatcher triggered the run for, wherever its folder is. If that
    file has been replaced since, the step fails.

    ```yaml
    pipelines:
      - when: [{ queue: import }]
        from: [{ readfile: "#{name}", path: inbox, format: csv }]
        to: [{ publish: order }]
    ```
    """

    format: Literal["auto", ReadFormat] = "auto"
    """How to read it. `auto` is JSON for a name that ends with `.json`, else binary. All but `binary` unpack gzip."""

    @property
    def one_output(self) -> bool:
        return self.format not in (BOUND, *ROW_FORMATS)

    def prepare(self, setup: Setup) -> None:
        self._names_no_folder = not (setup.given("path") or setup.given("service"))
        check_sheet(setup, self.format)
        if self.format in (BOUND, *TABLES):
            self.prepare_reading(setup)

    async def run(self, item: Item, run: RunContext) -> Item | AsyncIterator[Item | Malformed]:
        (files, name, version), format = self._find(run), self.format
        if format == "auto":
            format = "json" if name.lower().endswith(".json") else "binary"
        address = files.locate(name)
        content = await read_version(files, name, version, run) if version else files.read(name)
        try:
            return await read_format(item, _recorded(content, address, run.record), format, self, source=name)
        except (FormatError, LimitError) as error:
            raise type(error)(f"{name}: {error}") from None

    def _find(self, run: RunContext) -> tuple[Files, str, WatchedVersion | None]:
        name = self._name()
        is_implied = self._names_no_folder and isinstance(name, BoundName)
        if remote := remote_file(run, name, None if is_implied else self.service):
            files, version = remote
            is_trigger = version.watcher == run.message.envelope.trigger
            return files, str(name if is_trigger else checked(name)), version
        name = self._local_name(name, run)
        return self.service, name, watched_version(run, self.service.locate(name))

    def _local_name(self, name: str, run: RunContext) -> str:
        """The file that triggered the run can be read wherever it is, and whatever folder the service `file` has."""
        if isinstance(name, BoundName) and (file := triggering_file(run)):

            def is_that_file(path: str) -> bool:
                return posixpath.normpath(run.host.folder / path) == posixpath.normpath(file)

            if is_that_file(self.service.locate(name)):
                return str(file if name.refusal else name)
            if self._names_no_folder and is_that_file(name):
                return str(file)
        return str(checked(name))


async def _recorded(content: AsyncGenerator[bytes, None], address: str, record: RunRecord) -> AsyncIterator[bytes]:
    record.source_address, record.file_name, record.file_hash = address, posixpath.basename(address), None
    digest = hashlib.sha256()
    async with aclosing(content) as chunks:
        async for chunk in chunks:
            digest.update(chunk)
            yield chunk
    if record.source_address == address:
        record.file_hash = digest.hexdigest()
