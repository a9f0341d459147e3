"""The service type `file`."""

import asyncio
import math
import os
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from msgspec import Struct

from foopipes.api import (
    Address,
    BoundName,
    ExpiringStore,
    Files,
    FolderName,
    Host,
    usual_name,
)
from foopipes.connectors.file import durable
from foopipes.connectors.file.documents import FolderDocuments
from foopipes.connectors.file.writer import Append, Change, Writer, explain

_CHUNK = 256 * 1024
_COARSEST_FILE_TIME = 2


class _Check(Struct, frozen=True):
    """Like a `partial`, but two for one file are equal, so that a batch of writes checks it once."""

    check: Callable[[str, str, bool], None]
    path: str
    written_folder: str
    has_written_extension: bool

    def __call__(self) -> None:
        self.check(self.path, self.written_folder, self.has_written_extension)


def _age(file: Path) -> float:
    """By its file system's own clock, which on a share may differ from this machine's. 0 if that cannot be told."""
    try:
        with TemporaryFile(dir=file.parent, prefix=".") as new:
            return os.fstat(new.fileno()).st_mtime - file.stat().st_mtime
    except OSError:
        return 0


class FileService(Files, ExpiringStore, names="file"):
    """A folder, for the tasks `file` and `readfile`, and as a store.

    As a store it keeps each document in `<path>/<index>/<dataType>/<key>`, as JSON or as its bytes. Characters that a
    file name cannot hold are escaped, so any key works. While the disk is full, writes wait.

    ```yaml
    services:
      archive: { type: file, path: archive }
    pipelines:
      - when: [{ queue: orders }]
        to: [{ store: archive, index: orders, key: "#{id}" }]
    ```
    """

    path: FolderName = ""
    """The folder. Default: the config's folder."""
    create_missing_folders: bool = True
    """Whether a write makes the folders that it needs. If not, it fails."""

    _writer: Writer

    async def open(self, host: Host) -> None:
        self._root = (host.folder / self.path).absolute()
        self._prefix = f"{self._root}/"
        self._writer = host.shared(Writer)
        self._host = host
        documents = FolderDocuments(
            self._root, self.create_missing_folders, self._writer, self._check_key, self._readable
        )
        await self.keep_in(documents, host)

    @property
    def problem(self) -> str | None:
        return self._writer.problem if hasattr(self, "_writer") else None

    def locate(self, name: str) -> str:
        return name if name.startswith("/") else self._prefix + name

    def location(self, address: Address) -> str:
        return self.identity(usual_name(address))

    def _readable(self, name: str) -> str:
        path = self.locate(name)
        if self._host.own_files:
            self._host.own_files.check_reading(path)
        return path

    def _writable(self, name: str) -> str:
        path = self.locate(name)
        if self._host.own_files:
            self._host.own_files.check_writing(path)
        return path

    def _check_name(self, name: str) -> _Check | None:
        if not (isinstance(name, BoundName) and (own_files := self._host.own_files)):
            return None
        path, folder = self.locate(name), self.locate(name.folder)
        return _Check(own_files.check_bound_writing, path, folder, name.has_written_extension)

    def _check_key(self, address: Address) -> _Check | None:
        self._writable(usual_name(address))
        own_files = self._host.own_files
        if own_files and (address.index, address.data_type, address.key) in own_files.written_keys:
            return None
        return self._check_name(BoundName(usual_name(address), ""))

    async def read(self, name: str) -> AsyncGenerator[bytes, None]:
        import aiofiles

        await self._writer.caught_up()
        path = self._readable(name)
        try:
            async with aiofiles.open(path, "rb", buffering=0) as file:
                # No further than its end now, or a pipeline that appends to the file that it reads would never stop.
                left = os.fstat(file.fileno()).st_size or math.inf
                while left and (chunk := await file.read(int(min(left, _CHUNK)))):
                    left -= len(chunk)
                    yield chunk
        except OSError as error:
            raise explain(error, f"read {path}") from None

    def check_replacing(self, name: str) -> None:
        path = self._writable(name)
        try:
            if check := self._check_name(name):
                check()
            durable.check_replaceable(Path(os.path.realpath(path)), create_folders=self.create_missing_folders)
        except OSError as error:
            raise explain(error, f"write {path}") from None

    async def was_written_within(self, name: str, seconds: float) -> bool:
        await self._writer.caught_up()
        return await asyncio.to_thread(_age, Path(self.locate(name))) <= seconds + _COARSEST_FILE_TIME

    def replace_from(self, name: str, content: IO[bytes]) -> asyncio.Future[None]:
        return self.replace(name, content)

    def replace(self, name: str, content: bytes | IO[bytes]) -> asyncio.Future[None]:
        path = self._writable(name)
        return self._writer.submit(
            Change(path, f"write {path}", partial(self._replace, path, content)), self._check_name(name)
        )

    def rewrite(self, name: str, edit: Callable[[bytes], bytes]) -> asyncio.Future[None]:
        path = self._writable(name)
        change = Change(object(), f"write {path}", partial(self._replace, path, edit))  # no later change outdates it
        return self._writer.submit(change, self._check_name(name))

    def _replace(self, path: str, content: durable.Content) -> Path:
        real = Path(os.path.realpath(path))
        durable.need_folder(real.parent, create=self.create_missing_folders)
        durable.replace(real, content)
        return real.parent

    def append(self, name: str, line: bytes, *, gzip: bool = False) -> asyncio.Future[None]:
        append = Append(self._writable(name), self.create_missing_folders, line, gzip)
        return self._writer.submit(append, self._check_name(name))

    def append_csv(
        self,
        name: str,
        rows: Sequence[Mapping[str, Any]],
        delimiter: str | None,
        *,
        keep_formulas: bool = False,
        gzip: bool = False,
    ) -> asyncio.Future[None]:
        append = Append(self._writable(name), self.create_missing_folders, rows, gzip, delimiter, keep_formulas)
        return self._writer.submit(append, self._check_name(name))
