"""Takes in a request's bytes, within limits of size, time and memory."""

import asyncio
import io
import zlib
from http import HTTPStatus

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from foopipes.api import limits
from foopipes.connectors.listener.refusal import Refusal, too_large, unavailable

PATIENCE_SECONDS = 30
SLOWEST_BYTES_A_SECOND = 4096

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
# Inflates to about 4 MiB at most.
_COMPRESSED_PIECE = 4096


class Budget:
    """The bytes that all requests together may still take."""

    def __init__(self) -> None:
        self.left = limits.MAX_BYTES_IN_FLIGHT


class Share:
    """What one request holds of the budget."""

    __slots__ = ("_budget", "_held")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._held = 0

    def take(self, size: int) -> None:
        if size > self._budget.left:
            raise unavailable("too many requests are in flight")
        self._budget.left -= size
        self._held += size

    def release(self) -> None:
        self._budget.left += self._held


async def read_body(request: web.BaseRequest, limit: int, share: Share) -> bytes:
    """The bytes as they were sent."""
    try:
        if request.content.is_eof():
            body = request.content.read_nowait()
            share.take(len(body))
            return body
        return await _read_arriving(request, limit, share)
    except TimeoutError:
        raise Refusal(HTTPStatus.REQUEST_TIMEOUT, "the body arrived too slowly") from None
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise Refusal(HTTPStatus.BAD_REQUEST, "the body is cut short or wrongly framed") from None


async def _read_arriving(request: web.BaseRequest, limit: int, share: Share) -> bytes:
    if (request.content_length or 0) > limit:
        raise too_large(limit)
    if request.headers.get("Expect", "").lower() == "100-continue" and request.version == HttpVersion11:
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = io.BytesIO()
    now = asyncio.get_running_loop().time
    began = now()
    async with asyncio.timeout(PATIENCE_SECONDS) as deadline:
        while piece := await request.content.readany():
            _append(body, piece, limit, share)
            deadline.reschedule(min(now(), began + body.tell() / SLOWEST_BYTES_A_SECOND) + PATIENCE_SECONDS)
    return body.getvalue()


async def decompress(raw: bytes, coding: str, limit: int, share: Share) -> bytes:
    coding = coding.lower()
    if coding in ("", "identity"):
        return raw
    if coding not in ("gzip", "x-gzip", "deflate"):
        reason = f"the Content-Encoding {coding!r} is not supported"
        raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, reason, {"Accept-Encoding": "gzip, deflate"})
    try:
        return await _inflate(raw, limit, share)
    except zlib.error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"the body is not whole, valid {coding} data") from None


async def _inflate(raw: bytes, limit: int, share: Share) -> bytes:
    body = io.BytesIO()
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    paused_at = 0
    for offset in range(0, len(raw), _COMPRESSED_PIECE):
        piece = raw[offset : offset + _COMPRESSED_PIECE]
        while piece:
            if inflater.eof:  # Gzip files may be joined end to end.
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            _append(body, inflater.decompress(piece), limit, share)
            piece = inflater.unused_data
        if offset + body.tell() > paused_at + limits.MIB:
            paused_at = offset + body.tell()
            await asyncio.sleep(0)
    if not inflater.eof:
        raise zlib.error
    return body.getvalue()


def _append(body: io.BytesIO, piece: bytes, limit: int, share: Share) -> None:
    if body.tell() + len(piece) > limit:
        raise too_large(limit)
    share.take(len(piece))
    body.write(piece)
