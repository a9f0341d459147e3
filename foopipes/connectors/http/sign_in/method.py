"""What the ways to sign in have in common."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, ClassVar, NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from foopipes.api import HttpRequest, HttpResponse, Secrets, clock
from foopipes.connectors.http.cookies import Cookies
from foopipes.connectors.http.urls import Origin

Exchange: TypeAlias = Callable[[HttpRequest, AsyncExitStack], Awaitable[HttpResponse]]

FORM = "application/x-www-form-urlencoded"


class Grant(Struct, frozen=True, rename="camel", omit_defaults=True):
    """What signing in gave."""

    token: str | None = None
    cookies: tuple[tuple[str, str], ...] = ()
    """Each is the URL that answered, and its `Set-Cookie` header."""
    good_until: float | None = None

    @property
    def is_good(self) -> bool:
        return self.good_until is None or clock.now() < self.good_until


class Credential:
    """A grant in use. A caller marks the one that it sent as refused, so a late 401 cannot discard a newer one."""

    def __init__(self, grant: Grant, secrets: Secrets, *, inherited: bool = False) -> None:
        self.grant = grant
        self.inherited = inherited
        """It came from `state` and may be stale, so its refusal does not use up a request's one renewal."""
        self.is_refused = False
        self.cookies = Cookies(secrets)
        for url, line in grant.cookies:
            self.cookies.set(url, line)

    def attach(self, request: HttpRequest) -> HttpRequest:
        if token := self.grant.token:
            return replace(request, headers={**request.headers, "Authorization": f"Bearer {token}"})
        return self.cookies.attach(request, replacing=False)

    def accepted(self, response: HttpResponse) -> None:
        """A server may renew a session's cookies in any answer."""
        if self.grant.cookies:
            self.cookies.take(response)


class Rotation(NamedTuple):
    token: str | None
    """The newest refresh token, or None while that is still the one in the config."""
    save: Callable[[str], Awaitable[object]]
    """Makes the refresh token that replaces it durable."""


class SignInMethod(ABC):
    """One way to sign in."""

    failure: ClassVar[str]
    """How the message of a failure starts."""
    settings: Any
    """JSON data that identifies the credential. Its hash is the key under which replicas share the grant."""
    series: Any = None
    """JSON data that identifies its series of refresh tokens, or None if it uses none."""
    gives_token = True
    origin: Origin | None = None
    """The only origin that gets the credential, if the service has no `baseUrl`."""

    @abstractmethod
    async def obtain(self, rotation: Rotation | None) -> Grant:
        """Raises `TaskError`. It is given a rotation if it has a `series`."""

    def is_refusal(self, response: HttpResponse) -> bool:
        return response.status == 401
