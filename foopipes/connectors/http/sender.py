"""Takes a request to its final answer: who gets which credentials, when it may start, and where redirects lead."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from urllib.parse import urljoin

from msgspec import Struct

from foopipes.api import HttpRequest, HttpResponse, Secrets, TaskError
from foopipes.connectors.http import urls
from foopipes.connectors.http.cookies import Cookies
from foopipes.connectors.http.headers import DEFAULTS, Headers, build_headers
from foopipes.connectors.http.limiter import Limiter
from foopipes.connectors.http.sign_in import SignIn
from foopipes.connectors.http.sign_in.method import Credential
from foopipes.connectors.http.transport import TimedExchanges

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 20


class Sender(Struct):
    home: urls.Origin | None
    """The only origin for the service's headers and credentials. With none, that is wherever a request begins."""
    headers: Headers
    sign_in: SignIn | None
    limiter: Limiter
    secrets: Secrets
    login_origin: urls.Origin | None = None
    """Gets the client certificate, as `home` does."""

    async def send(
        self,
        request: HttpRequest,
        exchanges: TimedExchanges,
        cleanup: AsyncExitStack,
        on_response: Callable[[HttpResponse], None] | None = None,
    ) -> HttpResponse:
        """`on_response` is called with every answer, redirects included."""
        target = urls.parse(request.url)
        first = urls.parse(request.first_url) if request.first_url else target
        own = build_headers(request.headers, request.user or first.user, self.secrets)
        method, body, redirects, renewed = request.method, request.body, 0, False
        cookies: Cookies | None = None
        while True:
            at_home = target.origin == (self.home or first.origin)
            headers = DEFAULTS | self.headers if at_home else DEFAULTS.copy()
            if target.user:
                headers |= build_headers({}, target.user, self.secrets)
            if target.origin == first.origin:
                headers |= own
            if body is not None:
                # It belongs to the body, so it follows the body to any origin.
                headers["content-type"] = _content_type(
                    request, own, self.headers if self.home in (None, first.origin) else {}
                )
            elif request.body is not None:
                headers = {key: header for key, header in headers.items() if not key.startswith("content-")}
            hop = HttpRequest(
                method,
                target.url,
                dict(headers.values()),
                body,
                streamed=request.streamed,
                with_client_cert=at_home or target.origin == self.login_origin,
            )
            if cookies:
                hop = cookies.attach(hop, replacing=True)
            sign_in = self._sign_in_for(target.origin, headers) if at_home else None
            response, credential = await self._exchange(hop, target.origin, sign_in, exchanges, cleanup)
            if on_response:
                on_response(response)

            is_refused = sign_in and sign_in.method.is_refusal(response)
            if credential and not is_refused:
                credential.accepted(response)
            if credential and is_refused and not renewed:
                credential.is_refused, renewed = True, not credential.inherited
                cookies = None  # they belong to the old session
            elif response.status not in _REDIRECTS or response.status in request.unfollowed:
                return response
            elif is_refused:
                turned_away = f"{method} {target.url} leads to the login page just after signing in"
                raise TaskError(self.secrets.mask(f"{turned_away}; check the fields of `login`"))
            elif response.headers.get("location"):
                redirects += 1
                target = self._next_target(response, redirects)
                cookies = cookies or Cookies(self.secrets)
                cookies.take(response)
                if method != "HEAD" and (response.status == 303 or (response.status < 303 and method == "POST")):
                    method, body = "GET", None
            else:
                return response
            await cleanup.aclose()

    def _sign_in_for(self, origin: urls.Origin, headers: Headers) -> SignIn | None:
        if self.sign_in is None:
            return None
        method = self.sign_in.method
        is_overridden = method.gives_token and "authorization" in headers
        return None if is_overridden or origin != (self.home or method.origin or origin) else self.sign_in

    async def _exchange(
        self,
        hop: HttpRequest,
        origin: urls.Origin,
        sign_in: SignIn | None,
        exchanges: TimedExchanges,
        cleanup: AsyncExitStack,
    ) -> tuple[HttpResponse, Credential | None]:
        """The answer, and the credential that was sent."""
        async with AsyncExitStack() as waiting:
            # A streamed body gives up its slot: the steps that take its rows may call the same host.
            await (waiting if hop.streamed else cleanup).enter_async_context(self.limiter.slots(origin))
            # Sign in before waiting for a turn, or all the requests that waited for one token would start together.
            credential = await sign_in.current() if sign_in else None
            if await self.limiter.wait_for_turn(origin) and sign_in:
                credential = await sign_in.current()  # it may have expired during the wait
            response = await exchanges.exchange(credential.attach(hop) if credential else hop, cleanup)
            if response.is_rate_limit:
                self.limiter.pause(origin, response.retry_after)
        return response, credential

    def _next_target(self, response: HttpResponse, redirects: int) -> urls.Target:
        request = response.request
        try:
            if redirects > _MOST_REDIRECTS:
                raise TaskError(f"there were more than {_MOST_REDIRECTS} redirects")
            return urls.parse(urljoin(request.url, response.headers["location"]))
        except (TaskError, ValueError) as error:
            message = f"{request.method} {request.url} answered {response.status}, which cannot be followed: {error}"
            raise TaskError(self.secrets.mask(message)) from None


def _content_type(request: HttpRequest, own: Headers, of_service: Headers) -> tuple[str, str]:
    natural = "Content-Type", request.content_type or "application/octet-stream"
    if natural[1].startswith("multipart/"):
        return natural  # only this one names the boundary
    # A service's default must not mislabel a step that asks for a form.
    default = natural if natural[1].endswith("form-urlencoded") else of_service.get("content-type", natural)
    return own.get("content-type", default)
