"""A URL that may name several hosts."""

from collections.abc import Mapping
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

from foopipes.core.errors import ArgumentError


class ServerUrl(NamedTuple):
    scheme: str
    hosts: tuple[tuple[str, int], ...]
    user: str | None
    password: str | None
    path: str
    query: str
    secrets: tuple[str, ...]

    @classmethod
    def parse(
        cls, url: str, schemes: Mapping[str, int], *, several: bool = False, path: bool = False, query: bool = False
    ) -> Self:
        """`schemes` have their default ports. No error repeats the URL, since it may hold a password."""
        forms = " or ".join(f"{scheme}://host:port" for scheme in schemes) + (",host:port" if several else "")
        wrong = ArgumentError(f"the url must be {forms}, with any of / ? # @ in a password percent-encoded", "url")
        scheme, _, rest = url.strip().partition("://")
        # Lists are often written with the scheme before each host.
        rest = rest.replace(", ", ",").replace(f",{scheme}://", ",")
        end = min((rest.index(mark) for mark in "/?#" if mark in rest), default=len(rest))
        sign_in, _, hosts = rest[:end].rpartition("@")
        try:
            tail, parts = urlsplit(f"//-{rest[end:]}"), [urlsplit(f"//{host}") for host in hosts.split(",")]
            port = schemes[scheme.lower()]
            found = tuple((part.hostname or "", port if part.port is None else part.port) for part in parts)
        except (ValueError, KeyError):
            raise wrong from None
        user, _, password = sign_in.partition(":")
        has_more = (tail.path.strip("/") and not path) or (tail.query and not query) or tail.fragment
        if has_more or "@" in rest[end:] or ("," in password and "@" in password) or (len(found) > 1 and not several):
            raise wrong
        if not all(host and port for host, port in found):
            raise wrong
        secrets = (password, unquote(password)) if password else ()
        signed = unquote(user) or None, unquote(password) or None
        return cls(scheme.lower(), found, *signed, unquote(tail.path), tail.query, secrets)

    @property
    def addresses(self) -> list[str]:
        return [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.hosts]

    @property
    def shown(self) -> str:
        return ",".join(self.addresses)
