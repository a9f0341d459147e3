"""The management listener: authentication, and errors as RFC 9457 problems."""

import asyncio
import hmac
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from foopipes.admin.history.kept import Retention
from foopipes.admin.http.operations import PREFIX, Operations, route
from foopipes.admin.http.pages import console_file
from foopipes.admin.http.routing import json_response
from foopipes.admin.reload import Reloader
from foopipes.admin.shapes import Health, Problem, RefusedError
from foopipes.core.errors import FoopipesError, FormatError, LimitError, UnavailableError
from foopipes.core.limits import MAX_BODY_BYTES, MIB
from foopipes.core.listening import connectable_url
from foopipes.runtime.control import Control

log = logging.getLogger(__name__)
# aiohttp answers malformed HTTP itself, and would log the offending line, which may hold the token.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_CLOSING_SECONDS = 0.2
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Server": "Foopipes",
}


class AdminServer:
    def __init__(self, engine: Control, reloader: Reloader, token: str, retention: Retention) -> None:
        self._engine = engine
        self._token = token.strip().encode(errors="surrogateescape")
        self._operations = Operations(engine, reloader, retention)
        self._handlers: set[asyncio.Task[Any]] = set()
        app = web.Application(middlewares=[self._guard], client_max_size=MAX_BODY_BYTES)
        app.on_response_prepare.append(_add_headers)
        self._public = [
            app.router.add_get("/healthz", self._health).resource,
            app.router.add_get("/readyz", self._readiness).resource,
            app.router.add_get("/metrics", self._metrics).resource,
            app.router.add_get("/", console_file).resource,
            app.router.add_get("/console/{name:.+}", console_file).resource,
        ]
        for one in route:
            path = PREFIX + one.path.replace("}", ":[^/]+}")  # an id or a topic may hold braces
            app.router.add_route(one.method, path, partial(one.answer, self._operations))
        self._runner = web.AppRunner(app, logger=log, access_log=None, shutdown_timeout=_CLOSING_SECONDS)

    async def open(self, host: str, port: int) -> str:
        await self._operations.open()
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, host, port).start()
        except OSError as error:
            raise FoopipesError(f"cannot listen on {host}:{port}: {error.strerror}; see --admin-port") from None
        return connectable_url(self._runner.addresses[0])

    async def close(self) -> None:
        if self._handlers:
            for unfinished in (await asyncio.wait(self._handlers, timeout=_CLOSING_SECONDS))[1]:
                unfinished.cancel()  # now, while the connection is open for its 503
        if self._runner.server:
            await self._runner.cleanup()
        await self._operations.close()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task
        self._handlers.add(task)
        try:
            if request.match_info.route.resource not in self._public:
                if not self._has_token(request):
                    return _problem(401, "a bearer token is needed", {"WWW-Authenticate": "Bearer"})
                if request.method != "GET" and self._engine.exit_code.done():
                    raise UnavailableError("the daemon is stopping")
                self._operations.pipelines.learn_credentials()
            return await handler(request)
        except FoopipesError as error:
            return _problem(_status_of(error), self._engine.host.secrets.mask(str(error)))
        except web.HTTPMethodNotAllowed as error:
            return _problem(405, f"this path takes {error.headers['Allow']}", {"Allow": error.headers["Allow"]})
        except web.HTTPRequestEntityTooLarge:
            return _problem(413, f"the body is larger than the limit of {MAX_BODY_BYTES // MIB} MiB")
        except web.HTTPNotFound:
            return _problem(404, f"there is no such path; {PREFIX}/openapi.json lists them")
        except (ConnectionError, web.RequestPayloadError, HttpProcessingError):
            return _problem(400, "the body could not be read")
        except asyncio.CancelledError:
            if not self._engine.exit_code.done():
                raise
            return _problem(503, "the daemon stopped before this was finished")
        except Exception:
            log.exception("the management API failed")
            return _problem(500, "Foopipes itself failed; its log has the details")
        finally:
            self._handlers.discard(task)

    def _has_token(self, request: web.Request) -> bool:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(
            given.strip().encode(errors="surrogateescape"), self._token
        )

    async def _health(self, _request: web.Request) -> web.Response:
        return json_response(Health(status="ok"))

    async def _readiness(self, _request: web.Request) -> web.Response:
        ready = self._operations.is_ready
        return json_response(Health(status="ready" if ready else "not ready"), 200 if ready else 503)

    async def _metrics(self, _request: web.Request) -> web.Response:
        from foopipes.admin.http.metrics import Scrape

        operations = self._operations
        depths, status = await operations.statistics.queue_depths(), await operations.get_status()
        text = Scrape(status, operations.statistics.stats(depths), depths, operations.history).text()
        return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _status_of(error: FoopipesError) -> int:
    if isinstance(error, RefusedError):
        return error.status
    return 503 if isinstance(error, UnavailableError) else 400 if isinstance(error, FormatError | LimitError) else 422


def _problem(status: int, detail: str, headers: dict[str, str] | None = None) -> web.Response:
    detail = detail.encode(errors="replace").decode()
    problem = Problem(type="about:blank", title=HTTPStatus(status).phrase, status=status, detail=detail)
    return json_response(problem, status, "application/problem+json", headers=headers)
