"""One request and its answer, with no policy but the time and the memory that they may take."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack
from typing import TypeVar

from msgspec.structs import replace

from foopipes.api import HttpError, HttpRequest, HttpResponse, LimitError, Secrets, TaskError, limits
from foopipes.connectors.http.decoding import decoded

T = TypeVar("T")


class Transport(ABC):
    """The network, or what stands in for it."""

    @abstractmethod
    async def exchange(self, request: HttpRequest, cleanup: AsyncExitStack) -> HttpResponse:
        """Sends the method, URL, headers and body as they are, and gives the answer as it came.

        This and reading the body raise a `TaskError` that gives only the cause, since the caller adds the URL.
        `cleanup` is closed when the answer is no longer needed.
        """

    @abstractmethod
    async def close(self) -> None: ...


class TimedExchanges:
    """Exchanges that share one timeout, which runs only while they wait for the server."""

    def __init__(self, transport: Transport, timeout: float, max_body_size: int, secrets: Secrets) -> None:
        self._transport = transport
        self._timeout = self._left = timeout
        self._max_body_size = max_body_size
        self._secrets = secrets

    async def exchange(self, request: HttpRequest, cleanup: AsyncExitStack) -> HttpResponse:
        response = await self._timed(request, self._transport.exchange(replace(request, timeout=self._left), cleanup))
        body = self._body(request, response)
        return HttpResponse(request, response.status, response.headers, body, response.cookies, self._max_body_size)

    async def _body(self, request: HttpRequest, response: HttpResponse) -> AsyncIterator[bytes]:
        coding = response.headers.get("content-encoding")
        chunks = decoded(response.chunks, coding) if coding else response.chunks
        announced = response.headers.get("content-length", "")
        size, expected = 0, int(announced) if announced.isdecimal() and not coding else 0
        while (chunk := await self._timed(request, anext(chunks, None))) is not None:
            size += len(chunk)
            if max(size, expected) > (most := self._max_body_size) and not request.streamed:
                shown = f"{most // limits.MIB} MiB" if most % limits.MIB == 0 else f"{most} bytes"
                raise LimitError(f"the body is larger than maxBodySize ({shown})")
            yield chunk

    async def _timed(self, request: HttpRequest, step: Awaitable[T]) -> T:
        loop = asyncio.get_running_loop()
        started = loop.time()
        try:
            async with asyncio.timeout_at(started + self._left):
                return await step
        except TimeoutError:
            failure = HttpError(self._about(request, f"timed out after {self._timeout:g} s"), transient=True)
            raise failure.because("timeout") from None
        except TaskError as error:
            error.args = (self._about(request, f"failed: {error}"),)
            raise
        finally:
            self._left -= loop.time() - started

    def _about(self, request: HttpRequest, what: str) -> str:
        return self._secrets.mask(f"{request.method} {request.url} {what}")
