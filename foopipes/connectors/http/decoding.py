"""Undoing a response's Content-Encoding, a bounded piece at a time."""

import asyncio
import sys
import zlib
from collections.abc import AsyncIterator

from foopipes.api import TaskError

_PIECE = 256 * 1024
_GZIP_START = 0x1F
_ZLIB_METHOD = 8


def decoded(chunks: AsyncIterator[bytes], content_encoding: str) -> AsyncIterator[bytes]:
    # Unknown codings are ignored, as in browsers, since servers send values such as "utf-8" and "none".
    for coding in reversed(content_encoding.lower().replace(",", " ").split()):
        if coding in ("gzip", "x-gzip", "deflate", "compress"):
            chunks = _inflated(chunks, coding)
        elif coding == "br":
            chunks = _from_brotli(chunks)
        elif coding == "zstd":
            chunks = _from_zstandard(chunks)
    return chunks


async def _from_brotli(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    import brotli  # type: ignore[import-untyped]

    decoder = None
    async for rest in chunks:
        decoder = decoder or brotli.Decompressor()
        try:
            # Output can be left over even when it would accept more input, so it is asked until it has none.
            while (piece := decoder.process(rest, output_buffer_limit=_PIECE)) or not decoder.can_accept_more_data():
                rest = b""
                yield piece
                await asyncio.sleep(0)
        except brotli.error as error:
            raise _invalid("br", error) from None
    if decoder is not None and not decoder.is_finished():
        raise _cut_short("br")


async def _from_zstandard(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    decoder = None
    async for rest in chunks:
        while rest or not (decoder is None or decoder.eof or decoder.needs_input):
            if decoder is None or decoder.eof:  # a body may be several frames
                decoder = zstd.ZstdDecompressor()
            try:
                piece = decoder.decompress(rest, _PIECE)
            except zstd.ZstdError as error:
                raise _invalid("zstd", error) from None
            rest = decoder.unused_data
            if piece:
                yield piece
            await asyncio.sleep(0)
    if decoder is not None and not decoder.eof:
        raise _cut_short("zstd")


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
                raise _invalid(coding, error) from None
            rest = inflater.unused_data
            if piece:
                yield piece
    if inflater is not None and not inflater.eof:
        raise _cut_short(coding)


def _invalid(coding: str, error: Exception) -> TaskError:
    return TaskError(f"the body is not valid {coding} data ({error})")


def _cut_short(coding: str) -> TaskError:
    return TaskError(f"the body was cut short: its {coding} data does not end", transient=True)


def _window_bits(coding: str, first_byte: int) -> int:
    if coding.endswith("gzip"):
        return 16 + zlib.MAX_WBITS
    if coding == "deflate":
        # Servers send it both with and without the zlib wrapper.
        return zlib.MAX_WBITS if first_byte & 0x0F == _ZLIB_METHOD else -zlib.MAX_WBITS
    raise TaskError(f"the body is compressed with {coding}, and only gzip, deflate, br and zstd can be read")
