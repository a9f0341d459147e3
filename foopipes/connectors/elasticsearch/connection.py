"""Requests to the server, and the waiting while it cannot take them."""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast
from urllib.parse import quote

import msgspec
from elastic_transport import AiohttpHttpNode, ApiResponseMeta, HttpHeaders, TransportError
from elasticsearch import AsyncElasticsearch

from foopipes.api import Supervisor, dump_json
from foopipes.connectors.elasticsearch.endpoint import Endpoint
from foopipes.connectors.elasticsearch.refusals import NotNow, Refused, classify, describe, too_large

T = TypeVar("T")

_FIRST_ANSWER_SECONDS = 0.3
_ANSWER_SECONDS = 30
_SLOWEST_BYTES_A_SECOND = 256 * 1024
_LONGEST_RETRY_AFTER = 60


class _Greeting(msgspec.Struct):
    version: dict[str, Any]


class _Failure(msgspec.Struct):
    error: dict[str, Any]


def path_of(index: str, action: str = "") -> str:
    return f"/{quote(index, safe='')}{action}"


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self._url = endpoint.url
        options: dict[str, Any] = {}
        if endpoint.url.startswith("https:"):
            options["ssl_context"] = context = ssl.create_default_context()
            if endpoint.ca_file:
                context.load_verify_locations(endpoint.ca_file)
        self._client = AsyncElasticsearch(endpoint.url, node_class=AiohttpHttpNode, **options)
        # The client would refuse OpenSearch, and its transport would retry with no pause. The node only sends.
        self._node = cast(AiohttpHttpNode, self._client.transport.node_pool.get())
        self._headers = {"accept": "application/json"}
        if endpoint.authorization:
            self._headers["authorization"] = endpoint.authorization
        self._answered = False
        self.supervisor = Supervisor(f"Elasticsearch at {self._url}")

    @property
    def problem(self) -> str | None:
        return self.supervisor.problem or (None if self._answered else f"Elasticsearch at {self._url}: no answer yet")

    async def open(self) -> None:
        # A server that is up has answered by then, so the daemon is ready as soon as it has started.
        await asyncio.wait([self.supervisor.spawn(self.retry_forever(self._greet))], timeout=_FIRST_ANSWER_SECONDS)

    async def close(self) -> None:
        await self.supervisor.close()
        await self._client.close()

    async def retry_forever(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeats `attempt` for as long as it raises `NotNow`, which is the `problem` meanwhile."""
        return await self.supervisor.retry_forever("", attempt)

    async def request(self, method: str, path: str, body: bytes | dict[str, Any] | None, answer: type[T]) -> T:
        """One attempt, which raises `NotNow` or `Refused`. Bytes are sent as lines of JSON."""
        kind = "application/x-ndjson" if isinstance(body, bytes) else "application/json"
        content = dump_json(body) if isinstance(body, dict) else body
        headers = HttpHeaders({**self._headers, "content-type": kind})
        seconds = _ANSWER_SECONDS + len(content or b"") / _SLOWEST_BYTES_A_SECOND
        try:
            meta, reply = await self._node.perform_request(method, path, content, headers, seconds)
        except TransportError as error:
            raise NotNow(str(error.message)) from None
        if meta.status >= 300:
            raise _refusal(meta, reply)
        try:
            decoded = msgspec.json.decode(reply, type=answer)
        except msgspec.DecodeError as error:
            raise NotNow(f"the answer is not one of Elasticsearch's: {error}") from None
        self._answered = True
        return decoded

    async def _greet(self) -> None:
        if self._answered:
            return
        try:
            await self.request("GET", "/", None, _Greeting)
        except Refused as error:
            raise NotNow(f"the url's path is not the server's root (HTTP {error.status})") from None
        except NotNow as error:
            if error.status != 403:  # Valid credentials may lack the right to this page, which the work does not need.
                raise
        self._answered = True


def _refusal(meta: ApiResponseMeta, reply: bytes) -> NotNow | Refused:
    status = meta.status
    if status == 413:
        return too_large(status)
    # Only the server's own verdict counts: a 404 from a proxy does not say that a document is missing.
    reason = f"HTTP {status}"
    with contextlib.suppress(msgspec.DecodeError):
        error = msgspec.json.decode(reply, type=_Failure).error
        if status < 500 and "type" in error and isinstance(verdict := classify(status, error), Refused):
            return verdict
        reason += f", {describe(error)}"
    if status == 401:
        reason = f"the credentials are refused ({reason})"
    retry_after = meta.headers.get("retry-after") or ""
    return NotNow(reason, status, min(int(retry_after), _LONGEST_RETRY_AFTER) if retry_after.isdecimal() else 0)
