"""Taking URLs apart and putting them together, without touching what is already encoded."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, unquote_plus, urlencode, urlsplit

from foopipes.api import Query, TaskError, is_credential_header

_PORTS = {"http": 80, "https": 443}
_ABSOLUTE = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://([^/?#]*)([^#]*)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_NOT_IN_HOST = re.compile(r"[\s\\%]")


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host and "[" not in self.host else self.host
        return f"{self.scheme}://{host}" + ("" if self.port == _PORTS[self.scheme] else f":{self.port}")


class Target(NamedTuple):
    url: str
    """With neither credentials nor a fragment."""
    origin: Origin
    user: str | None
    """The `name:password` that stood before the host."""


def parse(url: str) -> Target:
    match = _ABSOLUTE.match(url)
    if not match or (scheme := match[1].lower()) not in _PORTS:
        raise TaskError(f"{url[:200]!r} is not an http or https URL")
    userinfo, _, authority = match[2].rpartition("@")
    bare = f"{scheme}://{authority}{match[3]}"
    if _CONTROL.search(url):
        raise TaskError(f"the URL {bare[:200]!r} holds a line break or another control character")
    return Target(bare, _origin(scheme, authority), unquote(userinfo) or None)


@lru_cache(maxsize=256)
def _origin(scheme: str, authority: str) -> Origin:
    try:
        parts = urlsplit(f"//{authority}")
        if parts.hostname and not _NOT_IN_HOST.search(authority):
            return Origin(scheme, parts.hostname, _PORTS[scheme] if parts.port is None else parts.port)
    except ValueError:
        pass
    # The text is not shown: a password with a slash in it ends up here.
    raise TaskError("the URL has no valid host and port (in a password, write / ? # as %2F %3F %23)")


def under(base: str, url: str) -> str:
    """A relative URL goes on from the path of `base`, whether or not it starts with a slash."""
    if _ABSOLUTE.match(url):
        return url
    root, _, base_query = base.partition("#")[0].partition("?")
    path, _, query = url.partition("#")[0].partition("?")
    joined = f"{root.rstrip('/')}/{path.lstrip('/')}" if path else root
    return _with_parameters(joined, base_query, query)


def with_query(url: str, query: Query) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    if not given:
        return url
    start, _, written = url.partition("#")[0].partition("?")
    return _with_parameters(start, written, urlencode(given, doseq=True, quote_via=quote))


def parameter(url: str, name: str) -> str | None:
    return dict(parse_qsl(url.partition("#")[0].partition("?")[2])).get(name)


def credentials_in(url: str) -> list[str]:
    """The values of parameters that are named as credentials are, such as `api_key`."""
    parameters = (each.partition("=") for each in url.partition("?")[2].split("&"))
    return [value for name, _, value in parameters if name == "key" or is_credential_header(name.replace("_", "-"))]


def _with_parameters(start: str, old: str, new: str) -> str:
    replaced = {_name(parameter) for parameter in new.split("&")}
    kept = [parameter for parameter in old.split("&") if _name(parameter) not in replaced]
    query = "&".join(filter(None, [*kept, new]))
    return f"{start}?{query}" if query else start


def _name(parameter: str) -> str:
    return unquote_plus(parameter.partition("=")[0])
