"""Lists, a page at a time."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from typing import TypeVar

from foopipes.admin.shapes import ListQuery, Page

T = TypeVar("T")
Row = TypeVar("Row")

_BETWEEN_YIELDS = 100


async def cooperatively(entries: Iterable[T]) -> AsyncIterator[T]:
    """Yields to the event loop now and then, so that runs go on during a long search."""
    for number, entry in enumerate(entries, 1):
        yield entry
        if not number % _BETWEEN_YIELDS:
            await asyncio.sleep(0)


async def page_of(
    entries: AsyncIterable[T], query: ListQuery, show: Callable[[T], Row], total: int | None = None
) -> Page[Row]:
    """Holds only the rows of the page. Where the `total` is known, it reads no further than those."""
    first, seen = query.page * query.size, 0
    rows: list[Row] = []
    async for entry in entries:
        seen += 1
        if first < seen <= first + query.size:
            rows.append(show(entry))
        if total is not None and len(rows) == query.size:
            seen = max(seen, total)
            break
    return Page(items=rows, page=query.page, size=query.size, total=seen)
