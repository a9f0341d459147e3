"""The one HTTP server that all listeners share. It stays open across reloads."""

import asyncio
import errno
import logging
from http import HTTPStatus
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from foopipes.api import FoopipesError, Host, connectable_url
from foopipes.connectors.listener.answers import refused
from foopipes.connectors.listener.endpoint import Endpoint, Listener
from foopipes.connectors.listener.handshakes import answer_handshake, is_handshake
from foopipes.connectors.listener.intake import Budget, Share, read_body
from foopipes.connectors.listener.refusal import Refusal, unavailable
from foopipes.connectors.listener.routes import split_path

log = logging.getLogger(__name__)

# Also the time that a request's headers may take. Longer than the 60 s after which most proxies hang up themselves.
IDLE_SECONDS = 75
# Charged for any request, so that small ones cannot pile up without end either.
_REQUEST_BYTES = 32 * 1024
_BACKLOG = 1024
_CLOSING_SECONDS = 0.4


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp answers malformed HTTP with 400, and would also log a traceback for it."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


log.addFilter(_is_our_fault)


class WebhookServer:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._endpoints: list[Endpoint] = []
        self._budget = Budget()
        self._handlers: set[asyncio.Task[Any]] = set()
        self._opening = asyncio.Lock()
        self._socket: asyncio.Server | None = None
        self._closing = False
        self._http = web.Server(
            self._handle, logger=log, access_log=None, auto_decompress=False, keepalive_timeout=IDLE_SECONDS
        )

    async def add(self, endpoint: Endpoint) -> None:
        """It goes before any earlier endpoint that is just as specific, such as the one that it replaces."""
        others = [other for other in self._live() if other.listener is not endpoint.listener]
        self._endpoints = sorted([endpoint, *others], key=lambda e: (e.route.precedence, not e.methods))
        async with self._opening:
            self._socket = self._socket or await self._listen()

    def remove(self, listener: Listener) -> None:
        self._endpoints = [endpoint for endpoint in self._endpoints if endpoint.listener is not listener]

    async def close(self) -> None:
        self._closing = True
        if self._socket:
            self._socket.close()
        if self._handlers:
            await asyncio.wait(self._handlers, timeout=_CLOSING_SECONDS)
        for handler in self._handlers:
            handler.cancel()
        self._http.pre_shutdown()
        await self._http.shutdown(_CLOSING_SECONDS)

    def _live(self) -> list[Endpoint]:
        return [endpoint for endpoint in self._endpoints if not endpoint.stopping.is_set()]

    async def _listen(self) -> asyncio.Server:
        host, port = self._host.webhook_host, self._host.webhook_port
        try:
            socket = await asyncio.get_running_loop().create_server(self._http, host, port, backlog=_BACKLOG)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise FoopipesError(f"the webhook port {host}:{port} is in use; choose another with --port") from None
            raise FoopipesError(f"cannot open {host}:{port} for webhooks ({error}); check --host and --port") from None
        self._host.webhook_url = connectable_url(socket.sockets[0].getsockname())
        return socket

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        handler = asyncio.current_task()
        assert handler is not None
        self._handlers.add(handler)
        share = Share(self._budget)
        try:
            share.take(_REQUEST_BYTES)
            return await self._dispatch(request, share)
        except Refusal as refusal:
            log.debug("answered a webhook request with %d: %s", refusal.status, refusal)
            return refused(refusal)
        except asyncio.CancelledError:
            if not self._closing:
                raise
            return refused(unavailable("the server is stopping"))
        finally:
            share.release()
            self._handlers.discard(handler)

    async def _dispatch(self, request: web.BaseRequest, share: Share) -> web.Response:
        body = None
        while True:
            endpoint, route = self._find(request)
            if (handshake := endpoint.listener.handshake) and is_handshake(handshake, request):
                return answer_handshake(handshake, request, endpoint.listener.verify_token)
            endpoint.admit(request)
            if body is None:
                body = await read_body(request, endpoint.listener.max_body_size, share)
            item = await endpoint.unpack(request, route, body, share)
            # If a reload replaced the listener while the body arrived, the request is the new one's.
            if not endpoint.stopping.is_set():
                answering = endpoint.deliver(item)
                del body, item  # either may be hundreds of megabytes
                return await answering

    def _find(self, request: web.BaseRequest) -> tuple[Endpoint, dict[str, str]]:
        try:
            path = split_path(request.rel_url.raw_path)
        except UnicodeError:
            raise Refusal(HTTPStatus.BAD_REQUEST, "the path is not UTF-8 text") from None
        allowed: set[str] = set()
        for endpoint in self._endpoints:
            if (route := endpoint.route.match(path)) is not None and not endpoint.stopping.is_set():
                takes_method = not endpoint.methods or request.method in endpoint.methods
                if takes_method or is_handshake(endpoint.listener.handshake, request):
                    return endpoint, route
                allowed |= endpoint.methods
        if allowed:
            allow = ", ".join(sorted(allowed))
            raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, f"this route takes {allow}", {"Allow": allow})
        if self._endpoints and not self._live():
            raise unavailable("the server is stopping")
        raise Refusal(HTTPStatus.NOT_FOUND, "no listener has this route")
