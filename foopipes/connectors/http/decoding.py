"""Undoing a response's Content-Encoding, a bounded piece at a time."""

import asyncio
import zlib
from collections.abc import AsyncIterator

from foopipes.api import TaskError

_PIECE = 256 * 1024
_GZIP_START = 0x1F
_ZLIB_METHOD = 8


def decoded(chunks: AsyncIterator[bytes], content_encoding: str) -> AsyncIterator[bytes]:
    # Other names are passed over, as browsers do: servers put such as "utf-8" and "none" here.
    for coding in reversed(content_encoding.lower().replace(",", " ").split()):
        if coding in ("gzip", "x-gzip", "deflate", "br", "zstd", "compress"):
            chunks = _inflated(chunks, coding)
    return chunks


async def _inflated(chunks: AsyncIterator[bytes], coding: str) -> AsyncIterator[bytes]:
    inflater = None
    async for rest in chunks:
        while rest:
            if inflater is not None and inflater.eof and rest[0] != _GZIP_START:
                break  # padding after the last of the gzip members
            if inflater is None or inflater.eof:
                inflater = zlib.decompressobj(_window_bits(coding, rest[0]))
            try:
                while len(piece := inflater.decompress(rest, _PIECE)) == _PIECE and not inflater.eof:
                    rest = inflater.unconsumed_tail
                    yield piece
                    await asyncio.sleep(0)  # a small chunk can unpack for a long time
            except zlib.error as error:
                raise TaskError(f"the body is not valid {coding} data ({error})") from None
            rest = inflater.unused_data
            if piece:
                yield piece
    if inflater is not None and not inflater.eof:
        raise TaskError(f"the body was cut short: its {coding} data does not end", transient=True)


def _window_bits(coding: str, first_byte: int) -> int:
    if coding.endswith("gzip"):
        return 16 + zlib.MAX_WBITS
    if coding == "deflate":
        # Servers send it both with and without the zlib wrapper.
        return zlib.MAX_WBITS if first_byte & 0x0F == _ZLIB_METHOD else -zlib.MAX_WBITS
    raise TaskError(f"the body is compressed with {coding}, and only gzip and deflate can be read")
