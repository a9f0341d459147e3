"""One listener at work: whom it lets in, and how a request reaches its pipelines."""

import asyncio
import hmac
import logging
from collections.abc import Sequence
from functools import partial
from http import HTTPStatus
from typing import Any, Protocol, cast

from aiohttp import web

from foopipes.api import FoopipesError, Item, LimitError, Outcome, Outlet, ReadOptions, UnavailableError, gzip
from foopipes.connectors.listener.answers import answer
from foopipes.connectors.listener.handshakes import Handshake, answer_slack_check
from foopipes.connectors.listener.intake import Share, decompress
from foopipes.connectors.listener.items import Body, make_item, read_headers
from foopipes.connectors.listener.media import BodyFormat, media_type
from foopipes.connectors.listener.refusal import Refusal, too_large, unavailable
from foopipes.connectors.listener.routes import Route
from foopipes.connectors.listener.signatures import Signature, SignatureCheck

log = logging.getLogger(__name__)

DURABLE_WITHIN_SECONDS = 10


class Listener(Protocol):
    """What an endpoint reads of its service."""

    max_body_size: int
    token: str | None
    signature: Signature | None
    handshake: Handshake | None
    verify_token: str | None
    format: BodyFormat
    content_type: str | None

    @property
    def name(self) -> str: ...

    @property
    def methods(self) -> Sequence[str]: ...

    @property
    def response_body(self) -> Any: ...


class Endpoint:
    def __init__(
        self, listener: Listener, route: Route, check_signature: SignatureCheck | None, outlet: Outlet
    ) -> None:
        self.listener = listener
        self.route = route
        self.methods = frozenset(method.upper() for method in listener.methods)
        self.stopping = outlet.stopping
        self._token = listener.token.strip().encode() if listener.token else None
        self._check_signature = check_signature
        self._is_for_slack = bool(listener.signature and listener.signature.scheme == "slack")
        self._outlet = outlet

    def admit(self, request: web.BaseRequest) -> None:
        """Checks the token, which needs no body."""
        if self._token is None:
            return
        scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
        matches = hmac.compare_digest(offered.strip().encode(errors="surrogateescape"), self._token)
        if not matches or scheme.lower() != "bearer":
            reason = "the bearer token is missing or wrong"
            raise Refusal(HTTPStatus.UNAUTHORIZED, reason, {"WWW-Authenticate": "Bearer"})

    async def unpack(self, request: web.BaseRequest, route: dict[str, str], body: bytes, share: Share) -> Item:
        limit = self.listener.max_body_size
        if len(body) > limit:
            raise too_large(limit)
        headers = read_headers(request)
        if self._check_signature:
            self._check_signature(headers, body)
        if body and "content-encoding" in headers:
            body = await decompress(body, headers["content-encoding"], limit, share)
        media = media_type(headers.get("content-type", ""))
        format = media.format if self.listener.format == "auto" else self.listener.format
        if format != "binary" and gzip.is_gzip(body):  # a packed file, sent with no Content-Encoding
            body = await decompress(body, "gzip", limit, share)
        options = cast(ReadOptions, self.listener)
        return await make_item(request, route, headers, Body(body, media, format, options, limit))

    async def deliver(self, item: Item) -> web.Response:
        if self._is_for_slack and (checked := answer_slack_check(item.data)) is not None:
            return checked
        try:
            if self.listener.response_body == "none":
                written = self._enqueue(item)
                del item  # the queue has its own copy
                return await _accepted(written)
            form = self.listener.response_body
            make = partial(answer, await self._call(item), form, self.listener.content_type)
            return await asyncio.to_thread(make) if form == "xlsx" else make()
        except LimitError as error:
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, str(error)) from None
        except FoopipesError as error:
            level = logging.DEBUG if isinstance(error, UnavailableError) else logging.WARNING
            log.log(level, "the listener %r could not take a request: %s", self.listener.name, error)
            raise unavailable("the request cannot be taken now") from None

    def _enqueue(self, item: Item) -> asyncio.Future[None]:
        if self._outlet.problem:
            raise unavailable("the queue cannot take the request now")
        return self._outlet.send(item)

    async def _call(self, item: Item) -> list[Outcome]:
        pipelines = self._outlet.pipelines
        if len(pipelines) == 1:
            return [await self._outlet.call(pipelines[0], item, outputs=True)]
        return await asyncio.gather(*(self._outlet.call(pipeline, item, outputs=True) for pipeline in pipelines))


async def _accepted(written: asyncio.Future[None]) -> web.Response:
    try:
        async with asyncio.timeout(DURABLE_WITHIN_SECONDS):
            await written
    except TimeoutError:
        raise unavailable(f"the request was not safely queued within {DURABLE_WITHIN_SECONDS} seconds") from None
    return web.Response(status=HTTPStatus.ACCEPTED)
