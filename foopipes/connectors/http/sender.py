"""Takes a request to its final answer: who gets which credentials, when it may start, and where redirects lead."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from urllib.parse import urljoin

from msgspec.structs import replace

from foopipes.api import HttpRequest, HttpResponse, Secrets, TaskError
from foopipes.connectors.http import urls
from foopipes.connectors.http.gate import Gate
from foopipes.connectors.http.headers import DEFAULTS, Headers, gather
from foopipes.connectors.http.oauth import Tokens
from foopipes.connectors.http.transport import TimedExchanges

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 20


@dataclass
class Sender:
    home: urls.Origin | None
    """The only origin for the service's headers and tokens. With none, that is wherever a request begins."""
    headers: Headers
    tokens: Tokens | None
    gate: Gate
    secrets: Secrets

    async def send(self, request: HttpRequest, call: TimedExchanges, cleanup: AsyncExitStack) -> HttpResponse:
        target = urls.parse(request.url)
        first = urls.parse(request.first_url) if request.first_url else target
        own = gather(request.headers, request.user or first.user, self.secrets)
        method, body, redirects, renewed = request.method, request.body, 0, False
        while True:
            at_home = target.origin == (self.home or first.origin)
            headers = DEFAULTS | self.headers if at_home else DEFAULTS.copy()
            if target.user:
                headers |= gather({}, target.user, self.secrets)
            if target.origin == first.origin:
                headers |= own
            if body is not None:
                # It belongs to the body, so it follows the body to any origin.
                headers["content-type"] = _content_type(
                    request, own, self.headers if self.home in (None, first.origin) else {}
                )
            elif request.body is not None:
                headers = {key: header for key, header in headers.items() if not key.startswith("content-")}
            tokens = self.tokens if at_home and "authorization" not in headers else None
            hop = HttpRequest(method, target.url, dict(headers.values()), body, streamed=request.streamed)
            response, token = await self._exchange(hop, target.origin, tokens, call, cleanup)

            if response.status == 401 and tokens and not renewed:
                tokens.refused(token)
                renewed = True
            elif response.status in _REDIRECTS and response.headers.get("location"):
                redirects += 1
                target = self._next_target(response, redirects)
                if method != "HEAD" and (response.status == 303 or (response.status < 303 and method == "POST")):
                    method, body = "GET", None
            else:
                return response
            await cleanup.aclose()

    async def _exchange(
        self,
        hop: HttpRequest,
        origin: urls.Origin,
        tokens: Tokens | None,
        call: TimedExchanges,
        cleanup: AsyncExitStack,
    ) -> tuple[HttpResponse, str]:
        """The answer, and the token that was sent."""
        async with AsyncExitStack() as waiting:
            # A streamed body gives up its slot: the steps that take its rows may call the same host.
            await (waiting if hop.streamed else cleanup).enter_async_context(self.gate.slots(origin))
            # Before the turn, or those who waited for one token would all start together.
            token = await tokens.current() if tokens else ""
            waited = await self.gate.turn(origin)
            if tokens:
                token = await tokens.current() if waited else token
                hop = replace(hop, headers={**hop.headers, "Authorization": f"Bearer {token}"})
            response = await call.exchange(hop, cleanup)
            if response.status == 429:
                self.gate.pause(origin, response.retry_after)
        return response, token

    def _next_target(self, response: HttpResponse, redirects: int) -> urls.Target:
        request = response.request
        try:
            if redirects > _MOST_REDIRECTS:
                raise TaskError(f"there were more than {_MOST_REDIRECTS} redirects")
            return urls.parse(urljoin(request.url, response.headers["location"]))
        except (TaskError, ValueError) as error:
            message = f"{request.method} {request.url} answered {response.status}, which cannot be followed: {error}"
            raise TaskError(self.secrets.mask(message)) from None


def _content_type(request: HttpRequest, own: Headers, services: Headers) -> tuple[str, str]:
    natural = "Content-Type", request.content_type or "application/octet-stream"
    if natural[1].startswith("multipart/"):
        return natural  # only this one names the boundary
    # A service's default must not mislabel a step that asks for a form.
    default = natural if natural[1].endswith("form-urlencoded") else services.get("content-type", natural)
    return own.get("content-type", default)
