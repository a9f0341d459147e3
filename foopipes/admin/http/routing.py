"""One declaration for each operation: its annotations say how a request is read, and make the OpenAPI document."""

import io
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing, suppress
from typing import IO, Any, Generic, NewType, TypeVar

import msgspec
from aiohttp import web
from msgspec import Struct

from foopipes.admin.http import lines
from foopipes.admin.shapes import RefusedError
from foopipes.core.limits import MAX_CONFIG_BYTES, MIB
from foopipes.formats import dump_json, parse_json

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Awaitable[Any]])

BINARY = "application/octet-stream"


class Data(Struct, frozen=True):
    """A request body of any JSON, or of bytes."""

    value: Any


class Messages(Struct, frozen=True):
    """A request body of one message, or of many as JSON Lines."""

    values: Iterable[Any]


DefinitionBody = NewType("DefinitionBody", object)
"""A request body of JSON that is left for the config loader to check."""


class Located(Struct, Generic[T], frozen=True):
    """An answer with a `Location`."""

    body: T
    path: str


class Stream(Struct, Generic[T], frozen=True):
    """An answer in JSON Lines, written as its batches come."""

    batches: AsyncGenerator[list[T], None]
    close: Callable[[], None] = lambda: None


class Download(Struct, frozen=True):
    """An answer in bytes. The file is closed afterwards."""

    file: IO[bytes]


class Route(Struct, frozen=True):
    """Its function takes the parameters of the path by name, and perhaps `query` and `body`."""

    method: str
    path: str
    status: int
    refusals: Sequence[int]
    function: Callable[..., Awaitable[Any]]

    async def answer(self, owner: object, request: web.Request) -> web.StreamResponse:
        kinds, arguments = self.function.__annotations__, dict[str, Any](request.match_info)
        if "query" in kinds:
            arguments["query"] = _converted(dict(request.query), kinds["query"], strict=False)
        if "body" in kinds:
            arguments["body"] = await _body(request, kinds["body"])
        result = await self.function(owner, **arguments)
        if isinstance(result, Stream):
            return await _streamed(result, request)
        if isinstance(result, Download):
            return web.Response(body=result.file, content_type=BINARY)
        if isinstance(result, Located):
            return json_response(result.body, self.status, headers={"Location": result.path})
        return web.Response(status=self.status) if result is None else json_response(result, self.status)


class Routes(list[Route]):
    def __call__(self, method: str, path: str, status: int = 200, refusals: Sequence[int] = ()) -> Callable[[F], F]:
        def declare(function: F) -> F:
            self.append(Route(method, path, status, refusals, function))
            return function

        return declare


def json_response(value: Any, status: int = 200, content_type: str = "application/json", **more: Any) -> web.Response:
    return web.Response(body=dump_json(value), status=status, content_type=content_type, **more)


def _converted(value: Any, kind: Any, *, strict: bool = True) -> Any:
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        raise RefusedError(400, f"the {'body' if strict else 'query'} is wrong: {error}") from None


async def _body(request: web.Request, kind: Any) -> Any:
    content = await request.read()
    if kind is Messages and request.content_type == lines.MEDIA_TYPE:
        for _ in lines.json_lines(io.BytesIO(content)):  # a bad line must be found before the first is sent
            pass
        return Messages(value for _, value in lines.json_lines(io.BytesIO(content)))
    if kind is DefinitionBody and len(content) > MAX_CONFIG_BYTES:
        raise RefusedError(413, f"a pipeline may take {MAX_CONFIG_BYTES // MIB} MiB at most")
    is_data = kind is Data or kind is Messages
    # aiohttp gives the binary type to a request that names none.
    is_binary = "Content-Type" in request.headers and request.content_type == BINARY
    value = content if is_data and is_binary else parse_json(content) if content else {}
    if is_data:
        return Data(value) if kind is Data else Messages([value])
    return value if kind is DefinitionBody else _converted(value, kind)


async def _streamed(stream: Stream[Any], request: web.Request) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": lines.MEDIA_TYPE})
    try:
        async with aclosing(stream.batches) as batches:
            with suppress(ConnectionError):
                await response.prepare(request)
                async for batch in batches:
                    await response.write(b"\n".join(map(dump_json, batch)) + b"\n")
    except BaseException:
        # The status has gone out, so only a broken connection can tell the reader that the list is not whole.
        if request.transport:
            request.transport.abort()
        raise
    finally:
        stream.close()
    return response
