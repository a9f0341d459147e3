"""A `FileServer` as a file service and a store."""

import asyncio
import posixpath
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from typing import IO, Any, ClassVar

from foopipes.core import clock
from foopipes.core.document_names import usual_name
from foopipes.core.documents import Address
from foopipes.core.errors import TaskError
from foopipes.core.expiry import ExpiringStore
from foopipes.core.files import Files
from foopipes.core.service import Host
from foopipes.remote.access import Access
from foopipes.remote.documents import RemoteDocuments
from foopipes.remote.server import FileServer
from foopipes.remote.writer import Append, Replace, Rewrite, Writer

_CLOCKS_DIFFER_SECONDS = 5


class RemoteFiles(Files, ExpiringStore):
    """A subclass says where it is, and makes a client. The rest is done for it."""

    role: ClassVar[str] = "a file service on another server, such as s3 or sftp"
    shows_uploads: ClassVar[bool] = False
    """Whether a file can be seen while someone is still writing it."""

    _access: Access | None = None

    @property
    @abstractmethod
    def origin(self) -> str:
        """Such as `s3://bucket`. It holds no secret."""

    @abstractmethod
    def path_of(self, name: str) -> str:
        """The path on the server of a name that starts at the service's folder."""

    @abstractmethod
    def client(self, host: Host) -> FileServer:
        """Makes the client, which must not connect yet."""

    @property
    def access(self) -> Access:
        assert self._access, "the service is not open"
        return self._access

    async def open(self, host: Host) -> None:
        self._access = Access(self.client(host), self.origin)
        self._writer = Writer(self._access)
        await self.keep_in(RemoteDocuments(self._access, self._writer, self.path_of), host)

    async def close(self) -> None:
        await super().close()
        if self._access:
            await self._writer.close()
            await self._access.close()

    @property
    def problem(self) -> str | None:
        return self._access.problem if self._access else None

    def locate(self, name: str) -> str:
        return f"{self.origin}/{self.path_of(name).removeprefix('/')}"

    def location(self, address: Address) -> str:
        return self.identity(usual_name(address))

    async def read(self, name: str) -> AsyncGenerator[bytes, None]:
        await self._writer.caught_up_with(path := self.path_of(name))
        if not (status := await self.access.status(path)):
            raise TaskError(f"cannot read {self.locate(name)}: there is no such file")
        async with aclosing(self.access.read(path, status)) as chunks:
            async for chunk in chunks:
                yield chunk

    def replace(self, name: str, content: bytes) -> asyncio.Future[None]:
        return self._writer.submit(self._file(name), Replace(content))

    def replace_from(self, name: str, content: IO[bytes]) -> asyncio.Future[None]:
        return self._writer.submit(self._file(name), Replace(content))

    async def was_written_within(self, name: str, seconds: float) -> bool:
        await self._writer.caught_up_with(path := self.path_of(name))
        status = await self.access.status(path)
        return not status or clock.now() - status.modified / 1e9 <= seconds + _CLOCKS_DIFFER_SECONDS

    def rewrite(self, name: str, edit: Callable[[bytes], bytes]) -> asyncio.Future[None]:
        return self._writer.submit(self._file(name), Rewrite(edit))

    def append(self, name: str, line: bytes, *, gzip: bool = False) -> asyncio.Future[None]:
        return self._writer.submit(self._file(name), Append(line, gzip))

    def append_csv(
        self,
        name: str,
        rows: Sequence[Mapping[str, Any]],
        delimiter: str | None,
        *,
        keep_formulas: bool = False,
        gzip: bool = False,
    ) -> asyncio.Future[None]:
        return self._writer.submit(self._file(name), Append(rows, gzip, delimiter, keep_formulas))

    def _file(self, name: str) -> str:
        if posixpath.basename(name) in ("", ".", ".."):
            raise TaskError(f"cannot write {self.locate(name)}: that names a folder")
        return self.path_of(name)
