"""The `sftp` service."""

import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar

from foopipes.api import ArgumentError, FileServer, Host, Mark, Pem, RemoteFiles, ServerUrl, TaskError, require_extra


class Sftp(RemoteFiles, names="sftp"):
    """A folder on an SFTP server, as a file service and a store. See [files elsewhere](remote-files.md).

    ```yaml
    services:
      partner:
        type: sftp
        url: "sftp://shop@files.example.com/exchange"
        password: "${SFTP_PASSWORD:-}"
        knownHosts: known_hosts
    pipelines:
      - when: [{ queue: orders }]
        to: [{ file: "#{id}.json", path: in, service: partner }]
    ```
    """

    shows_uploads: ClassVar[bool] = True

    url: str
    """`sftp://user@host:22/folder`. With no folder, or with `/~/folder`, names start at the user's home."""
    key: str | None = None
    """The private key to sign in with: a file, or its text."""
    passphrase: Annotated[str | None, Mark.SECRET] = None
    """Of the key."""
    password: Annotated[str | None, Mark.SECRET] = None
    """To sign in with."""
    known_hosts: str
    """The host's public key, as `ssh-keyscan` prints it: a file, or its text. No other host is spoken to."""

    def prepare(self, folder: Path) -> None:
        self._server = server = ServerUrl.parse(self.url, {"sftp": 22}, path=True)
        self._key = Pem("key", self.key, folder) if self.key else None
        is_text = any(kind in self.known_hosts for kind in (" ssh-", " ecdsa-"))
        self._hosts_file = None if is_text else folder / Path(self.known_hosts.replace("\\", "/")).expanduser()
        if not server.user:
            raise ArgumentError("the url needs a user, as in sftp://shop@host/folder", "url")
        if (self.key, self.password, server.password) == (None, None, None):
            raise ArgumentError("give a `key` or a `password`", "url")
        if not self.in_test:
            require_extra("sftp", "url")
            self._check_key()

    def _check_key(self) -> None:
        from foopipes.connectors.sftp.server import read_key

        try:
            if self._key:
                read_key(self._key, self.passphrase)
        except TaskError as error:
            raise ArgumentError(str(error), "key") from None

    @property
    def key_files(self) -> Sequence[Path]:
        return [file for file in (self._key and self._key.file, self._hosts_file) if file]

    @property
    def origin(self) -> str:
        return f"sftp://{self._server.user}@{self._server.shown}"

    def path_of(self, name: str) -> str:
        folder = self._server.path
        start = folder.removeprefix("/~").lstrip("/") if folder.split("/")[:2] == ["", "~"] else folder
        path = posixpath.normpath(posixpath.join(start, name))
        return "" if path == "." else path

    def client(self, host: Host) -> FileServer:
        from foopipes.connectors.sftp.server import SftpServer

        for secret in self._server.secrets:
            host.secrets.add(secret)
        if self._key:
            self._key.mask(host.secrets)
        password = self.password or self._server.password
        return SftpServer(self._server, self._hosts_file or self.known_hosts, self._key, self.passphrase, password)
