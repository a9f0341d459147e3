"""Where the server is and how to sign in, checked at load."""

import ssl
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from foopipes.api import ArgumentError

_DEFAULT_PORTS = {"http": 80, "https": 443}
# The URL is not repeated, since a malformed one may hide its password from the mask.
_BAD_URL = "the url must be like https://host:9200, with / ? and # in a password percent-encoded"


@dataclass(frozen=True)
class Endpoint:
    url: str
    """With a port, and without credentials."""
    ca_file: Path | None
    authorization: str | None = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    @classmethod
    def parse(cls, url: str, user: str | None, api_key: str | None, ca_file: Path | None) -> Self:
        """Raises `ArgumentError`. Empty credentials are none, so that `${NAME:-}` can leave them out."""
        plain_url, url_user = _split_credentials(url)
        if sum(map(bool, (url_user, user, api_key))) > 1:
            raise ArgumentError("give only one of user, apiKey and a user in the url", "user" if user else "api_key")
        if ca_file:
            _check_certificates(ca_file, plain_url)
        if user := user or url_user:
            _, colon, password = user.partition(":")
            if not colon:
                raise ArgumentError("the user must be written name:password", "user")
            return cls(plain_url, ca_file, f"Basic {_encode(user)}", (password, _encode(user)))
        if api_key := (api_key or "").strip():
            if not (api_key.isascii() and api_key.isprintable()):
                raise ArgumentError("the apiKey holds a line break or another character that no key has", "api_key")
            token = _encode(api_key) if ":" in api_key else api_key
            return cls(plain_url, ca_file, f"ApiKey {token}", (token,))
        return cls(plain_url, ca_file, None, ())


def _split_credentials(url: str) -> tuple[str, str | None]:
    try:
        parts = urlsplit(url.strip())
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        raise ArgumentError(_BAD_URL, "url") from None
    host = parts.hostname or ""
    is_one_host = host and " " not in host and "," not in host
    if parts.scheme not in _DEFAULT_PORTS or not is_one_host or parts.query or parts.fragment or "@" in parts.path:
        raise ArgumentError(_BAD_URL, "url")
    user = unquote(f"{parts.username}:{parts.password or ''}") if parts.username else None
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}:{port}{parts.path.rstrip('/')}", user


def _check_certificates(ca_file: Path, url: str) -> None:
    if not url.startswith("https:"):
        raise ArgumentError("caCerts needs an https url", "ca_certs")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(ca_file)
    except OSError as error:
        raise ArgumentError(f"cannot read PEM certificates from {ca_file}: {error.strerror}", "ca_certs") from None


def _encode(text: str) -> str:
    return b64encode(text.encode()).decode()
