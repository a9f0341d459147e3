"""Turns a request into the item that its pipelines get."""

import asyncio
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from aiohttp import web

from foopipes.api import Item, TaskError, decode_text, limits, parse_json, parse_xml
from foopipes.connectors.listener.forms import parse_multipart, parse_urlencoded
from foopipes.connectors.listener.media import MediaType, media_type
from foopipes.connectors.listener.refusal import Refusal

_CREDENTIALS = ("authorization", "proxy-authorization", "cookie")


def read_headers(request: web.BaseRequest) -> dict[str, str]:
    """With names in lower case, repeated headers joined by commas, and no credentials."""
    given = request.headers
    headers = {name.lower(): value for name, value in given.items()}
    if len(headers) < len(given) or not "".join(headers.values()).isascii():
        headers = {name: ", ".join(map(_header_text, given.getall(name))) for name in headers}
    for name in _CREDENTIALS:
        if name in headers:
            del headers[name]
    return headers


def _header_text(value: str) -> str:
    """aiohttp keeps bytes that are not UTF-8 as surrogates, which JSON cannot hold. In HTTP they are Latin-1."""
    raw = value.encode(errors="surrogateescape")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


async def make_item(request: web.BaseRequest, route: dict[str, str], headers: dict[str, str], body: bytes) -> Item:
    url = request.rel_url
    try:
        query = parse_urlencoded(url.raw_query_string) if url.raw_query_string else {}
        media = media_type(headers.get("content-type", ""))
        content = await asyncio.to_thread(_parse, body, media) if len(body) > limits.MIB else _parse(body, media)
    except (TaskError, ValueError) as error:
        # The readers' advice is for a config's author; a caller has the header.
        reason = str(error).replace("`encoding`", "the Content-Type's charset")
        raise Refusal(HTTPStatus.BAD_REQUEST, reason) from None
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


def _parse(body: bytes, media: MediaType) -> Any:
    if not body:
        return None
    if media.is_json:
        return parse_json(body, media.charset)
    if media.is_xml:
        return parse_xml(body, media.charset)
    if media.name == "application/x-www-form-urlencoded":
        return parse_urlencoded(decode_text(body, media.charset), media.charset)
    if media.name == "multipart/form-data":
        return parse_multipart(body, media.boundary, media.charset)
    if media.name.startswith("text/"):
        return decode_text(body, media.charset)
    return body
