"""A cookie jar for one chain of redirects, or one session."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from foopipes.api import HttpRequest, HttpResponse, Secrets

if TYPE_CHECKING:
    from http.cookiejar import CookieJar

# A shorter value is a setting such as `true` or `en-US`, and masking it by itself would garble other messages.
_SHORTEST_SECRET = 8


class Cookies:
    """Domain, path, `Secure` and expiry count as in a browser, with three differences.

    Another port is another server. A cookie with no path is for every path. One that came over plain HTTP may go back
    that way, as a server behind a proxy needs.
    """

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._jars: dict[int | None, CookieJar] = {}

    def take(self, response: HttpResponse) -> None:
        for line in response.cookies:
            self.set(response.request.url, line)

    def set(self, url: str, line: str) -> None:
        """`line` is a `Set-Cookie` header that `url` answered with."""
        from http.cookiejar import CookieJar, DefaultCookiePolicy
        from urllib.request import Request

        policy = DefaultCookiePolicy(strict_ns_domain=DefaultCookiePolicy.DomainStrictNonDomain)
        jar, request = self._jars.setdefault(_unusual_port(url), CookieJar(policy)), Request(url)
        for cookie in jar.make_cookies(_answer_with(line), request):
            cookie.path = cookie.path if cookie.path_specified else "/"
            cookie.secure = cookie.secure and request.type == "https"
            cookie.version = 0  # RFC 6265 has no versions, and Java servers still write one
            jar.set_cookie_if_ok(cookie, request)

    def attach(self, request: HttpRequest, *, replacing: bool) -> HttpRequest:
        """`replacing` says whether these win over cookies of the same names that the request already has."""
        if not self._jars or not (held := self.pairs_for(request.url)):
            return request
        header = next((name for name in request.headers if name.lower() == "cookie"), "Cookie")
        own = _pairs(request.headers.get(header, ""))
        merged = _merged(held, own) if replacing else _merged(own, held)
        return replace(request, headers={**request.headers, header: "; ".join(merged)})

    def pairs_for(self, url: str) -> list[str]:
        """Each `name=value` that belongs in a request to this URL. They are masked from now on."""
        from urllib.request import Request

        request = Request(url)
        if jar := self._jars.get(_unusual_port(url)):
            jar.add_cookie_header(request)
        pairs = _pairs(request.get_header("Cookie", ""))
        for pair in pairs:
            value = pair.partition("=")[2].strip('"')
            self._secrets.add(value if len(value) >= _SHORTEST_SECRET else pair, passing=True)
        return pairs


def _unusual_port(url: str) -> int | None:
    port = urlsplit(url).port
    return None if port in (80, 443) else port


def _pairs(header: str) -> list[str]:
    return [pair.strip() for pair in header.split(";") if pair.strip()]


def _merged(winning: Sequence[str], others: Sequence[str]) -> list[str]:
    taken = {pair.partition("=")[0] for pair in winning}
    return [*winning, *(pair for pair in others if pair.partition("=")[0] not in taken)]


def _answer_with(line: str) -> Any:
    """A stand-in for a urllib response with this `Set-Cookie` header, since `http.cookiejar` reads nothing else."""
    from email.message import Message
    from types import SimpleNamespace

    headers = Message()
    headers["Set-Cookie"] = line
    return SimpleNamespace(info=lambda: headers)
