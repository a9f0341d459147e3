"""Turns a request into the item that its pipelines get."""

import asyncio
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import unquote

from aiohttp import web

from foopipes.api import (
    Item,
    LimitError,
    Malformed,
    ReadOptions,
    TaskError,
    decode_text,
    limits,
    parse_format,
    parse_json,
)
from foopipes.connectors.listener.forms import parse_multipart, parse_urlencoded
from foopipes.connectors.listener.media import BodyFormat, MediaType
from foopipes.connectors.listener.refusal import Refusal

_CREDENTIALS = ("authorization", "proxy-authorization", "cookie")


def read_headers(request: web.BaseRequest) -> dict[str, str]:
    """With names in lower case, and repeated headers joined by commas."""
    given = request.headers
    headers = {name.lower(): value for name, value in given.items()}
    if len(headers) < len(given) or not "".join(headers.values()).isascii():
        headers = {name: ", ".join(map(_header_text, given.getall(name))) for name in headers}
    return headers


def _header_text(value: str) -> str:
    """aiohttp keeps bytes that are not UTF-8 as surrogates, which JSON cannot hold. In HTTP they are Latin-1."""
    raw = value.encode(errors="surrogateescape")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


class Body(NamedTuple):
    content: bytes
    media: MediaType
    format: BodyFormat
    options: ReadOptions
    limit: int


async def make_item(request: web.BaseRequest, route: dict[str, str], headers: dict[str, str], body: Body) -> Item:
    """It takes the credentials out of `headers`."""
    for name in _CREDENTIALS:
        headers.pop(name, None)
    url = request.rel_url
    try:
        query = parse_urlencoded(url.raw_query_string) if url.raw_query_string else {}
        is_slow = len(body.content) > limits.MIB or body.format == "xlsx"
        content = await asyncio.to_thread(_parse, body) if is_slow else _parse(body)
    except (TaskError, ValueError) as error:
        # The readers' advice is for a config's author; a caller has the header.
        reason = str(error).replace("`encoding`", "the Content-Type's charset")
        is_too_large = isinstance(error, LimitError) and body.format == "xlsx"
        raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE if is_too_large else HTTPStatus.BAD_REQUEST, reason) from None
    fields = {
        "method": request.method,
        "path": unquote(url.raw_path),
        "route": route,
        "query": query,
        "headers": headers,
    }
    if type(content) is bytes:
        return Item(content, system_metadata={"route": route}, last_json=fields)
    fields["body"] = content
    return Item(fields, system_metadata={"route": route})


def _parse(body: Body) -> Any:
    content, charset = body.content, body.options.encoding or body.media.charset
    if not content:
        return None
    match body.format:
        case "json":
            return parse_json(content, charset)
        case "form":
            return parse_urlencoded(decode_text(content, charset), charset)
        case "multipart":
            return parse_multipart(content, body.media.boundary, charset)
        case "auto" | "binary":
            return content
    read = parse_format(Item(None), content, body.format, body.options, charset=charset, limit=body.limit)
    return read.data if isinstance(read, Item) else [_row(row) for row in read]


def _row(row: Item | Malformed) -> Any:
    if isinstance(row, Malformed):
        raise row.error
    return row.data
