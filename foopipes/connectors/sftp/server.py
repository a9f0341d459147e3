"""An SFTP server, through asyncssh."""

import asyncio
import logging
import posixpath
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

import asyncssh
from asyncssh import SFTPClient, SFTPClientFile
from asyncssh.constants import FILEXFER_TYPE_DIRECTORY, FILEXFER_TYPE_REGULAR, FILEXFER_TYPE_SYMLINK

from foopipes.api import (
    ChangedError,
    FileServer,
    FileStatus,
    OutageError,
    Pem,
    ServerUrl,
    TaskError,
    limits,
    new_id,
    stable_id,
    unescaped,
)

logging.getLogger("asyncssh").setLevel(logging.WARNING)

_CONNECT_SECONDS = 15
_OPERATION_SECONDS = 120
_KEEPALIVE_SECONDS = 5
_WRITTEN_AT_ONCE = 2 * limits.MIB
_MISSING = (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath)
_LOST = (asyncssh.SFTPConnectionLost, asyncssh.SFTPNoConnection)


def read_key(key: Pem, passphrase: str | None) -> asyncssh.SSHKey:
    try:
        return asyncssh.import_private_key(unescaped(key.read()).replace("\r\n", "\n"), passphrase)
    except ValueError as error:
        raise TaskError(f"cannot use the key: {error}; it must be a private key in OpenSSH's format or PEM") from None


class SftpServer(FileServer):
    def __init__(
        self, url: ServerUrl, known_hosts: Path | str, key: Pem | None, passphrase: str | None, password: str | None
    ) -> None:
        self._url, self._known_hosts = url, known_hosts
        self._key, self._passphrase, self._password = key, passphrase, password
        self._connection: tuple[asyncssh.SSHClientConnection, SFTPClient] | None = None
        self._connecting = asyncio.Lock()
        self._writer_id = new_id()

    async def check(self) -> None:
        with suppress(TaskError):
            async with self._session("look at", ".") as (sftp, _):
                await sftp.realpath(".")

    async def status(self, path: str) -> FileStatus | None:
        async with self._session("read", path) as (sftp, _):
            with suppress(*_MISSING):
                return _status(await sftp.stat(path))
        return None

    async def read(self, path: str, status: FileStatus, start: int, size: int) -> bytes:
        async with self._session("read", path) as (sftp, _):
            with suppress(*_MISSING):
                async with sftp.open(path, "rb") as file:
                    content = b""
                    while more := cast(bytes, await file.read(size - len(content), start + len(content))):
                        if len(content := content + more) == size:
                            break
                    if _status(await file.stat()) == status:
                        return content
        raise ChangedError(f"{path} was changed while it was being read", transient=True)

    async def write(self, path: str, content: IO[bytes]) -> None:
        folder, name = posixpath.split(path)
        draft = posixpath.join(folder, f".{stable_id(name, self._writer_id)}.tmp")
        async with self._session("write", path) as (sftp, deadline):
            try:
                async with await _open(sftp, draft, "wb") as file:
                    while chunk := await asyncio.to_thread(content.read, _WRITTEN_AT_ONCE):
                        await file.write(chunk)
                        deadline.reschedule(asyncio.get_running_loop().time() + _OPERATION_SECONDS)
                    await _sync(file)
                await _rename_over(sftp, draft, path)
            except (asyncssh.SFTPError, ValueError):
                with suppress(asyncssh.SFTPError):
                    await sftp.remove(draft)
                raise

    async def append(self, path: str, status: FileStatus | None, pieces: Sequence[bytes]) -> None:
        async with self._session("write", path) as (sftp, _):
            try:
                # Only one replica may make the file, or each would write a header.
                flags = (
                    asyncssh.FXF_WRITE | asyncssh.FXF_APPEND | (0 if status else asyncssh.FXF_CREAT | asyncssh.FXF_EXCL)
                )
                file = await _open(sftp, path, flags)
            except asyncssh.SFTPError:
                if await sftp.isfile(path) != bool(status):
                    raise ChangedError(f"{path} was made or removed meanwhile") from None
                raise
            async with file:
                offset = status.size if status else 0  # some servers ignore the append flag
                for piece in pieces:
                    offset += await file.write(piece, offset)
                await _sync(file)

    async def delete(self, path: str) -> None:
        async with self._session("delete", path) as (sftp, _):
            with suppress(*_MISSING):
                await sftp.remove(path)

    async def move(self, path: str, status: FileStatus, target: str) -> None:
        async with self._session("move", path) as (sftp, _):
            await sftp.makedirs(posixpath.dirname(target) or ".", exist_ok=True)
            await sftp.rename(path, target)

    async def entries(self, folder: str) -> AsyncIterator[tuple[str, FileStatus | None]]:
        found: dict[str, Any] = {}
        listed = None
        async with self._session("list", folder) as (sftp, _):
            with suppress(*_MISSING):
                listed = await sftp.readdir((folder or ".").encode())
            for entry in listed or ():
                with suppress(*_MISSING):
                    name, attributes = entry.filename.decode(errors="surrogateescape"), entry.attrs
                    if attributes.type == FILEXFER_TYPE_SYMLINK:
                        attributes = await sftp.stat(posixpath.join(folder.encode(), entry.filename))
                        if attributes.type == FILEXFER_TYPE_DIRECTORY:
                            continue
                    found[name] = attributes
        if listed is None:
            raise FileNotFoundError(folder)
        for name, attributes in found.items():
            is_inside = name not in ("", ".", "..") and "/" not in name
            if is_inside and attributes.type in (FILEXFER_TYPE_REGULAR, FILEXFER_TYPE_DIRECTORY):
                yield name, _status(attributes)

    async def close(self) -> None:
        if self._connection:
            self._connection[0].abort()
            self._connection = None

    @asynccontextmanager
    async def _session(self, action: str, path: str) -> AsyncIterator[tuple[SFTPClient, asyncio.Timeout]]:
        connection, sftp = await self._connected()
        try:
            async with asyncio.timeout(_OPERATION_SECONDS) as deadline:
                yield sftp, deadline
        except (asyncssh.Error, OSError) as error:
            if isinstance(error, asyncssh.SFTPError) and not isinstance(error, _LOST) and not connection.is_closed():
                # SFTP reports a full disk as a plain "Failure", like much else, so that is retried.
                is_vague = isinstance(error, asyncssh.SFTPFailure)
                raise TaskError(f"cannot {action} {path} on {self._url.shown}: {error}", transient=is_vague) from None
            connection.abort()
            raise OutageError(str(error) or "it did not answer in time") from None

    async def _connected(self) -> tuple[asyncssh.SSHClientConnection, SFTPClient]:
        async with self._connecting:
            if self._connection and not self._connection[0].is_closed():
                return self._connection
            connection = None
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    connection = await asyncssh.connect(*self._url.hosts[0], **await asyncio.to_thread(self._options))
                    self._connection = connection, await connection.start_sftp_client()
                    return self._connection
            except BaseException as error:
                if connection:
                    connection.abort()
                if isinstance(error, asyncssh.HostKeyNotVerifiable):
                    host, port = self._url.hosts[0]
                    raise OutageError(
                        "its host key is not in knownHosts, so nothing is sent; check what "
                        f"`ssh-keyscan -p {port} {host}` prints with the server's owner, and add it"
                    ) from None
                if isinstance(error, asyncssh.Error | OSError | ValueError | TaskError):
                    raise OutageError(str(error) or f"it did not answer within {_CONNECT_SECONDS} s") from None
                raise

    def _options(self) -> dict[str, Any]:
        """Read for each connection. The user's own SSH config, keys and agent are left out."""
        hosts = self._known_hosts
        text = hosts.read_text("utf-8-sig") if isinstance(hosts, Path) else unescaped(hosts)
        return {
            "username": self._url.user,
            "password": self._password,
            "client_keys": [read_key(self._key, self._passphrase)] if self._key else None,
            "known_hosts": asyncssh.import_known_hosts(text),
            "x509_trusted_certs": None,
            "config": None,
            "agent_path": None,
            "gss_host": None,
            "keepalive_interval": _KEEPALIVE_SECONDS,
        }


def _status(attributes: asyncssh.SFTPAttrs) -> FileStatus | None:
    is_folder = attributes.type == FILEXFER_TYPE_DIRECTORY
    return None if is_folder else FileStatus(attributes.size or 0, (attributes.mtime or 0) * 10**9)


async def _open(sftp: SFTPClient, path: str, mode: str | int) -> SFTPClientFile:
    with suppress(*_MISSING):
        return await sftp.open(path, mode, encoding=None)
    await sftp.makedirs(posixpath.dirname(path) or ".", exist_ok=True)
    return await sftp.open(path, mode, encoding=None)


async def _sync(file: SFTPClientFile) -> None:
    with suppress(asyncssh.SFTPOpUnsupported):  # it is OpenSSH's extension
        await file.fsync()


async def _rename_over(sftp: SFTPClient, draft: str, path: str) -> None:
    try:
        await sftp.posix_rename(draft, path)
    except asyncssh.SFTPOpUnsupported:  # a plain rename fails if the name is taken
        with suppress(*_MISSING):
            await sftp.remove(path)
        await sftp.rename(draft, path)
