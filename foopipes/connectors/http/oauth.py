"""OAuth 2 client credentials: one access token, shared by every caller of a service."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Annotated, Any
from urllib.parse import quote_plus, urlencode

from foopipes.api import (
    Arguments,
    FormatError,
    HttpRequest,
    HttpResponse,
    Mark,
    Secrets,
    TaskError,
    checked_headers,
    clock,
    parse_json,
    read_whole,
)
from foopipes.connectors.http import headers, urls

# A token is given up this many seconds before it expires, or a tenth of its life if that is less.
_MARGIN = 30.0
_FORM = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}


class OAuth2(Arguments):
    """The client credentials grant."""

    token_url: str
    """Where access tokens are fetched."""
    client_id: str
    """The client's id."""
    client_secret: Annotated[str, Mark.SECRET]
    """The client's secret."""
    scope: str | None = None
    """The scopes to ask for, with spaces between them."""


class Tokens:
    def __init__(
        self,
        grant: OAuth2,
        exchange: Callable[[HttpRequest, AsyncExitStack], Awaitable[HttpResponse]],
        secrets: Secrets,
    ) -> None:
        self._grant = grant
        self._exchange = exchange
        self._secrets = secrets
        self._token: str | None = None
        self._good_until = 0.0
        self._fetching: asyncio.Task[str | TaskError] | None = None
        self._secret_in_body = False
        secrets.add(grant.client_secret)

    async def current(self) -> str:
        if self._token and clock.now() < self._good_until:
            return self._token
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._renew())
        outcome = await asyncio.shield(self._fetching)
        if isinstance(outcome, TaskError):
            message = f"cannot get an OAuth 2 token: {outcome}"
            raise TaskError(message, transient=outcome.transient, retry_after=outcome.retry_after)
        return outcome

    def refused(self, token: str) -> None:
        """Late refusals of an old token leave the new one alone."""
        if token == self._token:
            self._token = None

    async def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()
            await asyncio.wait([self._fetching])

    async def _renew(self) -> str | TaskError:
        """Returns its failure, so that each caller can raise one of its own."""
        asked = clock.now()
        try:
            token, life = _read_grant(await self._fetch())
        except TaskError as error:
            return error
        self._secrets.add(token, passing=True)
        self._token, self._good_until = token, asked + life - min(_MARGIN, life / 10)
        return token

    async def _fetch(self) -> bytes:
        # RFC 6749 has every server take basic authentication, yet some take the secret only in the body.
        for in_body in self._secret_in_body, not self._secret_in_body:
            async with AsyncExitStack() as cleanup:
                response = await self._exchange(self._request(in_body), cleanup)
                if 200 <= response.status < 300:
                    self._secret_in_body = in_body
                    return await read_whole(response.chunks)
                failure = await response.failure(self._secrets)
            if response.status not in (400, 401, 403):
                break
        raise failure

    def _request(self, secret_in_body: bool) -> HttpRequest:
        grant = self._grant
        target = urls.parse(grant.token_url)
        form = {"grant_type": "client_credentials"} | ({"scope": grant.scope} if grant.scope else {})
        if secret_in_body:
            form |= {"client_id": grant.client_id, "client_secret": grant.client_secret}
        user = target.user if secret_in_body else f"{quote_plus(grant.client_id)}:{quote_plus(grant.client_secret)}"
        sent = headers.DEFAULTS | headers.gather(_FORM, user, self._secrets)
        return HttpRequest("POST", target.url, dict(sent.values()), urlencode(form).encode())


def _read_grant(body: bytes) -> tuple[str, float]:
    """The token, and the seconds that it lasts."""
    try:
        answer: Any = parse_json(body)
    except FormatError:
        raise TaskError("the answer of tokenUrl is not JSON") from None
    token = answer.get("access_token") if isinstance(answer, dict) else None
    if not token or not isinstance(token, str):
        raise TaskError("the answer of tokenUrl holds no access_token")
    checked_headers({"Authorization": token})
    try:
        return token, float(answer["expires_in"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return token, math.inf
