"""The `http` service, and its task."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, TypeVar

from annotated_types import Ge

from foopipes.api import (
    EMPTY,
    ArgumentError,
    ClientCert,
    Host,
    HttpClient,
    HttpRequest,
    HttpResponse,
    Identity,
    Mark,
    Period,
    Query,
    Rate,
    RunContext,
    Size,
    TaskError,
    checked_headers,
    limits,
    optional_path,
)
from foopipes.connectors.http import urls
from foopipes.connectors.http.headers import Headers, build_headers
from foopipes.connectors.http.limiter import Limiter
from foopipes.connectors.http.outages import Breakers, GuardedRequest
from foopipes.connectors.http.sender import Sender
from foopipes.connectors.http.sign_in import SignIn
from foopipes.connectors.http.sign_in.login import Login, LoginRequests, OnResponse
from foopipes.connectors.http.sign_in.method import SignInMethod
from foopipes.connectors.http.sign_in.oauth import OAuth2, TokenRequests
from foopipes.connectors.http.task import Http as Http
from foopipes.connectors.http.transport import TimedExchanges, Transport

T = TypeVar("T")

_DEFAULT_MAX_WAIT = 24 * 3600.0
_WHOLE_ORIGIN = re.compile(r"\s*(https?://[^/?#]+)[/?#]", re.IGNORECASE)


class HttpService(HttpClient, names="http"):
    """Holds what the requests to one API share: its address, credentials and limits.

    Tasks that name no service use the one called `http`. Only `login` keeps cookies. `HTTP_PROXY`, `HTTPS_PROXY`,
    `ALL_PROXY` and `NO_PROXY` apply.

    ```yaml
    services:
      shop:
        type: http
        baseUrl: https://shop.example.com/api/v2
        headers: { Accept: application/json }
        rate: 10/s
    pipelines:
      - when: [{ queue: order }]
        do: [{ httpget: "orders/#{id}", service: shop }, log]
    ```
    """

    base_url: str | None = None
    """What a relative `url` goes on from. With it, the service's credentials and headers go to this origin only."""
    headers: Mapping[str, str | None] = EMPTY
    """Sent with every request. A task's header of the same name wins."""
    user: Annotated[str | None, Mark.SECRET] = None
    """`name:password`, for basic authentication."""
    oauth2: OAuth2 | None = None
    """Fetches a bearer token, and renews it when it expires or is refused."""
    login: Login | None = None
    """Signs in with a request, keeps its cookies or token for this service, and signs in again on a 401."""
    client_cert: ClientCert | None = None
    """A certificate for mutual TLS."""
    timeout: Period = 30.0
    """How long one request may wait for the server, in all."""
    max_wait: Period | None = None
    """How long a request waits for a server that is down. Default: 24h, or not at all if the config handles failure."""
    max_connections: Annotated[int, Ge(1)] = 32
    """Requests at once to one host."""
    rate: Rate | None = None
    """The most requests to start, such as `10/s`, evenly spaced across all tasks that use the service."""
    ca_certs: str | None = None
    """A PEM file of certificate authorities to trust beside the public ones."""
    max_body_size: Size = limits.MAX_BODY_BYTES
    """The largest response to hold whole, after decompression."""

    _transport: Transport | None = None
    _sign_in: SignIn | None = None
    _identity: Identity | None = None
    _base: urls.Target | None = None
    _ca_file: Path | None = None

    @property
    def sign_in(self) -> SignIn | None:
        """None before `open`, and with neither `oauth2` nor `login`."""
        return self._sign_in

    @property
    def key_files(self) -> Sequence[Path]:
        pems = [*(self.oauth2.pems if self.oauth2 else ()), *(self._identity.parts if self._identity else ())]
        return [pem.file for pem in pems if pem.file]

    def prepare(self, folder: Path) -> None:
        with _blaming("headers"):
            checked_headers(self.headers)
        with _blaming("base_url"):
            self._base = urls.parse(self.base_url) if self.base_url else None
        self._prepare_sign_in(folder)
        self._prepare_tls(folder)

    def _prepare_sign_in(self, folder: Path) -> None:
        if self.oauth2 and self.login:
            raise ArgumentError("oauth2 and login cannot be used together", "login")
        if self.oauth2:
            with _blaming("oauth2"):
                self.oauth2.prepare(folder, has_client_cert=self.client_cert is not None, in_test=self.in_test)
        if self.login:
            with _blaming("login"):
                self.login.check()
                self.address(self.login.url)
        bearer = "oauth2" if self.oauth2 else "login" if self.login and self.login.token else None
        if bearer and (self._user or "authorization" in map(str.lower, checked_headers(self.headers))):
            raise ArgumentError(f"{bearer} cannot be used together with a user or an Authorization header", bearer)

    def _prepare_tls(self, folder: Path) -> None:
        self._ca_file = optional_path(folder, self.ca_certs)
        self._identity = Identity(self.client_cert, folder, self._ca_file) if self.client_cert else None
        if self._ca_file and not self.in_test:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(self._ca_file)
            except OSError as error:
                raise ArgumentError(f"cannot read certificates from {self.ca_certs}: {error}", "ca_certs") from None
        if self._identity and not self.in_test:
            with _blaming("client_cert"):
                self._identity.check()

    @property
    def _user(self) -> str | None:
        return self.user or (self._base.user if self._base else None)

    async def open(self, host: Host) -> None:
        self._secrets = host.secrets
        self._breakers = host.shared(Breakers)
        self._connecting = asyncio.Lock()
        if self._identity:
            self._identity.mask(host.secrets)
        home = self._base.origin if self._base else None
        headers = build_headers(checked_headers(self.headers), self._user, host.secrets, passing=False)
        method = self._sign_in_method(home, headers)
        self._sign_in = SignIn(method, host, self.name) if method else None
        self._sender = Sender(home, headers, self._sign_in, Limiter(self.max_connections, self.rate), host.secrets)

    def _sign_in_method(self, home: urls.Origin | None, headers: Headers) -> SignInMethod | None:
        if self.oauth2:
            return TokenRequests(self.oauth2, self._request_token, self._secrets)
        if not self.login:
            return None
        url = self.address(self.login.url)
        # The login has a limiter of its own, since the requests that wait for it hold the service's connections.
        sender = Sender(home, headers, None, Limiter(1, None), self._secrets, login_origin=urls.parse(url).origin)
        return LoginRequests(self.login, url, self.headers, partial(self._send_login, sender), self._secrets)

    async def close(self) -> None:
        if self._sign_in:
            await self._sign_in.close()
        if self._transport:
            await self._transport.close()
            self._transport = None

    def connect(self) -> Transport:
        """Called at the first request. A subclass can answer with no network, under every other rule."""
        from foopipes.connectors.http.network import Network

        return Network(self._ca_file, self._identity)

    def address(self, url: str, query: Query = EMPTY) -> str:
        url = url.strip()
        if self.base_url:
            url = urls.under(self.base_url, url)
        urls.parse(url)
        return urls.with_query(url, query)

    def through_outages(
        self,
        request: HttpRequest,
        written: str,
        attempt: Callable[[], Awaitable[T]],
        run: RunContext,
        *,
        handles_failure: bool,
    ) -> Callable[[], Awaitable[T]]:
        origin = urls.parse(request.url).origin
        if origin != self._sender.home and origin != _origin_in(written):
            return attempt
        max_wait = None if run.has_waiting_caller else self.max_wait or (None if handles_failure else _DEFAULT_MAX_WAIT)
        return GuardedRequest(self._breakers.of(self.name, origin), request, attempt, run, max_wait).attempt

    @asynccontextmanager
    async def send(self, request: HttpRequest) -> AsyncIterator[HttpResponse]:
        exchanges = await self._timed_exchanges(request.timeout)
        async with AsyncExitStack() as cleanup:
            yield await self._sender.send(request, exchanges, cleanup)

    async def _request_token(self, request: HttpRequest, cleanup: AsyncExitStack) -> HttpResponse:
        return await (await self._timed_exchanges(None)).exchange(request, cleanup)

    async def _send_login(
        self, sender: Sender, request: HttpRequest, cleanup: AsyncExitStack, on_response: OnResponse
    ) -> HttpResponse:
        return await sender.send(request, await self._timed_exchanges(None), cleanup, on_response)

    async def _timed_exchanges(self, timeout: float | None) -> TimedExchanges:
        if self._transport is None or self._connecting.locked():
            async with self._connecting:
                if self._transport is None:
                    self._transport = self.connect()
                    # uvloop reads its clock once a turn, and would charge the slow import to the first timeouts.
                    await asyncio.sleep(0)
        return TimedExchanges(self._transport, timeout or self.timeout, self.max_body_size, self._secrets)


@lru_cache(maxsize=1024)
def _origin_in(start: str) -> urls.Origin | None:
    """The origin of a URL template, if `start`, its text before the first binding, spells all of it out."""
    return urls.parse(match[1]).origin if (match := _WHOLE_ORIGIN.match(start)) else None


@contextmanager
def _blaming(argument: str) -> Iterator[None]:
    """Turns a `TaskError` into a config error that points at the argument."""
    try:
        yield
    except TaskError as error:
        raise ArgumentError(str(error), argument) from None
