"""Finding the next page."""

import re
from typing import Annotated, Any
from urllib.parse import urljoin

from annotated_types import Ge

from foopipes.api import (
    ArgumentError,
    Arguments,
    HttpClient,
    HttpResponse,
    JsonPath,
    LimitError,
    Name,
    Selector,
    TaskError,
    as_text,
)

_FORMS = ({"link"}, {"next"}, {"cursor", "param"}, {"page", "items"})
_LINK_PART = re.compile(r'<([^<>]*)>|;\s*([^\s=;,]+)\s*=\s*(?:"((?:[^"\\]|\\.)*+)"|([^;,]*))')


class Paginate(Arguments):
    """One of `{ link: true }`, `{ next }`, `{ cursor, param }` and `{ page, items }`."""

    link: bool = False
    """Follows `rel="next"` in the Link header."""
    next: JsonPath | None = None
    """The path of the next page's URL in the body."""
    cursor: JsonPath | None = None
    """The path of the next page's cursor in the body."""
    param: Name | None = None
    """The query parameter that takes the cursor."""
    page: Name | None = None
    """The query parameter that takes the page number, counted from 1."""
    items: JsonPath | None = None
    """The path of a page's items. The first page with none is the end, and is not output."""
    max_pages: Annotated[int, Ge(1)] = 10_000
    """More pages than this fail the task."""

    def check(self, format: str) -> None:
        if {name for name in set().union(*_FORMS) if getattr(self, name)} not in _FORMS:
            forms = "{ link: true }, { next: path }, { cursor: path, param: name } or { page: name, items: path }"
            raise ArgumentError(f"paginate takes one of {forms}", "paginate")
        if not self.link and format not in ("auto", "json", "xml"):
            raise ArgumentError(f"this form of paginate reads a path, which the format {format} has not", "paginate")


class Pager:
    """One walk through the pages."""

    def __init__(self, paginate: Paginate, service: HttpClient, url: str) -> None:
        self._paginate = paginate
        self._service = service
        self._count = 0
        self.first = service.address(url, {paginate.page: "1"}) if paginate.page else url
        self._seen = {self.first}

    def accepts(self, response: HttpResponse, data: Any) -> bool:
        """False for the empty page that lies past the last one."""
        if self._paginate.items and not self._has_items(self._paginate.items, _document(response, data)):
            return False
        self._count += 1
        self._check_count(self._count)
        return True

    def following(self, response: HttpResponse, data: Any) -> str | None:
        paginate = self._paginate
        if paginate.page:
            return self._service.address(self.first, {paginate.page: str(self._count + 1)})
        path = paginate.cursor or paginate.next
        found = _one(path, _document(response, data)) if path else next_link(response.headers.get("link", ""))
        if not found:
            return None
        if paginate.param:
            url = self._service.address(self.first, {paginate.param: found})
        else:
            url = _resolved(response, found)
        if url in self._seen:
            what = "cursor" if paginate.param else "URL"
            raise TaskError(f"page {self._count} repeats an earlier {what}, so the pages would never end")
        self._seen.add(url)
        self._check_count(self._count + 1)
        return url

    def _check_count(self, pages: int) -> None:
        if pages > self._paginate.max_pages:
            raise LimitError(f"there are more pages than maxPages allows ({self._paginate.max_pages:,})")

    def _has_items(self, path: Selector, document: Any) -> bool:
        matches = list(path.find(document))
        if not path.singular:
            return any(match != [] for match in matches)
        if not matches and not self._count and document:
            raise TaskError(
                "the first page has nothing at the path in `items`; if an empty page leaves it out, end it with [*]"
            )
        return any(match not in (None, "", [], {}) for match in matches)


def next_link(header: str) -> str | None:
    target = None
    for url, name, quoted, plain in _LINK_PART.findall(header):
        if not name:
            target = url.strip()
        elif name.lower() == "rel" and "next" in (quoted or plain).lower().split():
            return target
    return None


def _document(response: HttpResponse, data: Any) -> Any:
    if type(data) is not bytes:
        return data
    if response.status >= 400:  # allowed, as the 404 that some servers give past the last page
        return None
    kind = response.media_type or "no Content-Type"
    raise TaskError(f"paginate cannot read a path in a page that came with {kind}: set `format` to json or xml")


def _one(path: Selector, document: Any) -> str | None:
    matches = [match for match in path.find(document) if match is not False and match not in (None, "", [], {})]
    if any(isinstance(match, bool | list | dict) or match != matches[0] for match in matches):
        raise TaskError("the path in paginate must lead to one text or number, and it leads to something else")
    return as_text(matches[0]) if matches else None


def _resolved(response: HttpResponse, url: str) -> str:
    try:
        return urljoin(response.request.url, url.strip())
    except ValueError as error:
        raise TaskError(f"the next page's URL is not valid: {error}") from None
