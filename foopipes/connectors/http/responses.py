"""A response as the items that a task outputs."""

import re
from collections.abc import AsyncIterator
from typing import Literal, NamedTuple

from foopipes.api import (
    FormatError,
    HttpResponse,
    Item,
    LimitError,
    Malformed,
    ReadFormat,
    ReadOptions,
    RunContext,
    read_format,
)

Rows = AsyncIterator[Item | Malformed]

# An SVG image is XML too, but whoever fetches one wants the file.
_PARSED_TYPE = re.compile(r"(?!image/)[^/]+/(?:.+\+|x-)?(json|xml)")


class Answer(NamedTuple):
    response: HttpResponse
    item: Item
    """Has `metadata:response`. Its data is the body, or null if the body is empty or is read as `rows`."""
    rows: Rows | None = None


async def read_answer(
    response: HttpResponse, item: Item, run: RunContext, format: Literal["auto", ReadFormat], options: ReadOptions
) -> Answer:
    status, url = response.status, response.request.url
    run.record.learn_secrets(response.headers)
    item = item.with_system_metadata("response", {"status": status, "headers": dict(response.headers), "url": url})
    shown = run.host.secrets.mask(url)
    try:
        chunks = response.chunks
        if not response.request.streamed:
            if (start := await anext(chunks, None)) is None:
                return Answer(response, item.with_data(None))
            chunks = _prepended(start, chunks)
        read = await read_format(
            item,
            chunks,
            _format_of(response) if format == "auto" else format,
            options,
            charset=response.charset,
            source=shown,
            limit=response.most_bytes,
        )
    except (FormatError, LimitError) as error:
        raise type(error)(f"{response.request.method} {shown} answered {status}: {error}") from None
    return Answer(response, read) if isinstance(read, Item) else Answer(response, item.with_data(None), read)


def _format_of(response: HttpResponse) -> ReadFormat:
    match = _PARSED_TYPE.fullmatch(response.media_type)
    return "binary" if not match else "json" if match[1] == "json" else "xml"


async def _prepended(start: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield start
    async for chunk in rest:
        yield chunk
