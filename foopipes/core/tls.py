"""Whom the client trusts, and the certificate that it presents."""

import logging
import ssl
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, NoReturn

from foopipes.core.arguments import Arguments, Mark
from foopipes.core.errors import TaskError
from foopipes.core.pem import Pem, unescaped
from foopipes.core.secrets import Secrets

log = logging.getLogger(__name__)


class ClientCert(Arguments):
    """A certificate for mutual TLS."""

    cert: Annotated[str, Mark.NOT_EMPTY]
    """The certificate and then any intermediate ones: a PEM file, or its text."""
    key: Annotated[str, Mark.NOT_EMPTY] | None = None
    """Its private key, likewise. Default: it is in `cert`."""


def client_context(ca_certs: Path | None) -> ssl.SSLContext:
    import certifi

    try:
        context = ssl.create_default_context()
        context.load_verify_locations(certifi.where())
        if ca_certs:
            context.load_verify_locations(ca_certs)
    except OSError as error:
        raise TaskError(f"cannot load the certificates in caCerts: {error}") from None
    return context


class Identity:
    """A client certificate. It follows its files, since certificates are renewed while a daemon runs."""

    def __init__(self, written: ClientCert, folder: Path, ca_certs: Path | None) -> None:
        parts = {"cert": written.cert, "key": written.key}
        self.parts = [Pem(f"clientCert.{name}", part, folder) for name, part in parts.items() if part]
        self._ca_certs = ca_certs
        self._context: ssl.SSLContext | None = None
        self._versions: list[object] = []

    def check(self) -> None:
        """Raises `TaskError`."""
        self._load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    def mask(self, secrets: Secrets) -> None:
        self.parts[-1].mask(secrets)

    def context(self) -> ssl.SSLContext:
        versions = [part.version() for part in self.parts]
        if self._context is None or versions != self._versions:
            self._versions = versions
            try:
                self._context = self._load_into(client_context(self._ca_certs))
            except TaskError as error:
                if self._context is None:
                    raise
                log.warning("the last client certificate stays in use: %s", error)  # one file may be ahead of the other
        return self._context

    def _load_into(self, context: ssl.SSLContext) -> ssl.SSLContext:
        texts = [unescaped(part.read()) for part in self.parts]
        try:
            # `ssl` loads a key only from a file. This one is private to the user, and gone at once.
            with NamedTemporaryFile("w", encoding="utf-8") as file:
                file.write("\n".join(texts))
                file.flush()
                context.load_cert_chain(file.name, password=_refuse_encrypted)
        except ssl.SSLError as error:
            if "MISMATCH" in str(error.reason) or error.reason == "NO_CERTIFICATE_ASSIGNED":
                raise TaskError("the key in clientCert does not belong to its certificate") from None
            raise TaskError(f"clientCert needs a certificate and its private key, as PEM ({error})") from None
        except OSError as error:
            raise TaskError(f"cannot load clientCert: {error}") from None
        return context


def _refuse_encrypted() -> NoReturn:
    """Without this, OpenSSL would ask for the passphrase on the terminal."""
    raise TaskError("the key in clientCert is encrypted; decrypt it with `openssl pkey`")
