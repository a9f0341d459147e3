"""The headers of a request, and the credentials among them."""

from base64 import b64encode
from collections.abc import Mapping
from typing import TypeAlias

from foopipes.api import Secrets, is_credential_header

Headers: TypeAlias = dict[str, tuple[str, str]]
"""Maps a name in lower case to the name as written and the value, so that `|` overrides in any letter case."""

DEFAULTS: Headers = {
    "user-agent": ("User-Agent", "foopipes"),
    "accept": ("Accept", "*/*"),
    "accept-encoding": ("Accept-Encoding", "gzip"),
}

# Copied from another request, these would cut the body short or leave the server waiting.
_FRAMING = ("content-length", "transfer-encoding")


def build_headers(written: Mapping[str, str], user: str | None, secrets: Secrets, *, passing: bool = True) -> Headers:
    """The headers with `user` as basic authentication. Every credential among them is masked from now on."""
    headers: Headers = {}
    if user:
        name, _, password = user.partition(":")
        # Some services take an API key as the name, with no password.
        secrets.add(password or name, passing=passing)
        written = {"Authorization": f"Basic {b64encode(f'{name}:{password}'.encode()).decode()}", **written}
    for name, value in written.items():
        if (key := name.lower()) not in _FRAMING:
            headers[key] = name, value
        if is_credential_header(name):
            secrets.add(value.split(" ", 1)[-1] if key.endswith("authorization") else value, passing=passing)
    return headers
