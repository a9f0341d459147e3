"""One walk through the pages. It ends only where the server says so, and fails where it cannot go on."""

import logging
import re
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import urljoin

from foopipes.api import Item, LimitError, RunContext, Selector, TaskError, as_text, dump_json
from foopipes.connectors.http import urls
from foopipes.connectors.http.paging import clues
from foopipes.connectors.http.paging.options import Paginate
from foopipes.connectors.http.paging.page import (
    NOTHING,
    find,
    has_start,
    is_true,
    next_link,
    reads_body,
    reported_errors,
)
from foopipes.connectors.http.responses import Answer

log = logging.getLogger(__name__)

_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,30}")
_THROTTLED = re.compile(r"throttl|rate.?limit", re.IGNORECASE)
_NOTICE = re.compile(r"message|msg|detail|reason|fault|exception", re.IGNORECASE)
_SHOWN_CHARACTERS = 300


class PageRequest(NamedTuple):
    """What differs between the requests for two pages."""

    url: str
    data: Any


class Pager:
    """For each page: `check` until an answer passes it, then `take`, then `next_request`."""

    def __init__(self, paginate: Paginate, written: PageRequest, run: RunContext, position: str) -> None:
        if paginate.body and not isinstance(written.data, dict | list | None):
            raise TaskError("`body` in paginate needs the request's data to be an object: build one with `select`")
        self._paginate = paginate
        self._written = written
        self._run = run
        self._position = position
        self._number = 1
        self._items: list[Any] | None = None
        """The current page's items, or None if `items` is not given."""
        self._first_content = self._last_content = b""
        self._held: list[Answer] = []
        self._errors_are_data = False
        self._page_fields: set[str] = set()
        """Those of the first page, if it is an object in which a path found something."""
        self._first_value = self._written_value()
        self._page_or_offset = self._start() if paginate.counter else 0
        self._is_from_zero = self._page_or_offset == 0
        self.first = self._request_with(self._page_or_offset) if paginate.counter else written
        self._seen = {_digest(self._first_value if paginate.body else self.first.url)}

    def check(self, page: Answer) -> None:
        """Fails an answer that reports errors in place of a page, which would otherwise pass for the last one."""
        paginate = self._paginate
        self._refuse_notice(page)
        if self._errors_are_data or not (errors := reported_errors(page)):
            return
        paths = [paginate.items] if paginate.items else paginate.paths
        absent = (None,) if self._number == 1 else NOTHING  # an error may come with an empty list
        if any(match not in absent for path in paths for match in find(page, path)) or (
            paginate.link and self._pointer(page)
        ):
            self._errors_are_data = not paginate.body  # in GraphQL they never are
        elif self._number > 1 or paginate.body or page.item.data.get("ok") is False:
            raise self._not_a_page(page, "an error", errors)

    def _refuse_notice(self, page: Answer) -> None:
        """One such as `{"message": "maintenance"}` has no items and no cursor, as a last page has."""
        data, items = page.item.data, self._paginate.items
        if page.response.status >= 300 or (items and not items.singular):
            return
        was_promised = items and self._number > 1 and not self._paginate.counter
        if data is None and page.response.status == 200 and was_promised:
            raise TaskError(f"the server answered 200 with no body in place of page {self._number}", transient=True)
        if not (isinstance(data, dict) and data):
            return
        if self._number == 1:
            is_page = any(find(page, path) for path in self._paginate.paths if reads_body(path) and path.keys)
            self._page_fields = set(data) if is_page else set()
        elif self._page_fields and self._page_fields.isdisjoint(data) and any(map(_NOTICE.search, data)):
            raise self._not_a_page(page, "a notice", as_text(data))

    def _not_a_page(self, page: Answer, what: str, said: str) -> TaskError:
        shown = self._run.host.secrets.mask(said)[:_SHOWN_CHARACTERS]
        return TaskError(
            f"the server answered {page.response.status} with {what} in place of page {self._number}: {shown}",
            transient=bool(_THROTTLED.search(said)),
            retry_after=page.response.retry_after,
        )

    def take(self, page: Answer) -> list[Answer]:
        """The pages to output now. One that repeats an earlier page is held back, and fails if the next repeats too."""
        paginate = self._paginate
        self._items = self._items_of(page, paginate.items) if paginate.items else None
        pages, self._held = self._held, []
        if self._items == []:
            return pages
        self._check_number()
        if paginate.counter and self._repeats(page):
            if pages:
                raise TaskError(
                    f"page {self._number} has the same items as an earlier one, so the pages would never end:"
                    f" the server ignores {self._counter_name}, or repeats its last page, which `while` can stop"
                )
            if self._says_more(page) is not False:
                self._held = [page]
                return []
        return [*pages, page]

    def next_request(self, page: Answer) -> PageRequest | None:
        more = self._says_more(page)
        if more is False:
            request = None
        else:
            request = self._next_by_counter(more) if self._paginate.counter else self._next_by_pointer(page, more)
        if request:
            self._number += 1
            # With `items` and no `while`, the next page may be the empty one that marks the end, so `take` checks it.
            if more or not self._paginate.items:
                self._check_number()
        elif page.response.status == 304 and self._number > 1:
            raise TaskError(f"page {self._number} answered 304, which does not say whether more pages follow")
        elif self._number == 1:
            self._check_only_page(page)
        return request

    def _next_by_counter(self, more: bool | None) -> PageRequest | None:
        if self._items == [] and not more:
            return None
        if self._paginate.offset and not self._items:
            raise TaskError(f"`while` says that more follows page {self._number}, but it has no items to count")
        self._page_or_offset += len(self._items or ()) if self._paginate.offset else 1
        return self._request_with(self._page_or_offset)

    def _next_by_pointer(self, page: Answer, more: bool | None) -> PageRequest | None:
        paginate = self._paginate
        what = "cursor" if paginate.cursor else "URL"
        if (found := self._pointer(page)) is None:
            if more:
                raise TaskError(f"`while` says that more follows page {self._number}, but it has no next {what}")
            return None
        request = self._request_with(found) if paginate.cursor else self._written._replace(url=_resolved(page, found))
        if (digest := _digest(found if paginate.body else request.url)) in self._seen:
            if self._items == [] and not more:  # a feed that has caught up gives the same cursor again
                return None
            raise TaskError(f"page {self._number} repeats an earlier {what}, so the pages would never end")
        self._seen.add(digest)
        return request

    def _pointer(self, page: Answer) -> Any:
        """The next page's cursor or URL, or None."""
        if not (path := self._paginate.cursor or self._paginate.next):
            return next_link(page.response.headers.get("link", "")) or None
        matches = [match for match in find(page, path) if match is not False and match not in NOTHING]
        # In a body it can be a list or an object, as Elasticsearch's `search_after` is.
        refused = bool if self._paginate.body else bool | list | dict
        if any(isinstance(match, refused) or match != matches[0] for match in matches):
            raise TaskError("the path in paginate must lead to one text or number, and it leads to something else")
        return matches[0] if matches else None

    def _says_more(self, page: Answer) -> bool | None:
        """None if there is neither `while` nor `totalPages`."""
        if total_pages := self._paginate.total_pages:
            total = as_text(next(iter(find(page, total_pages)), None)).strip()
            if _WHOLE_NUMBER.fullmatch(total):
                return self._page_or_offset + self._is_from_zero < int(total)
            if self._items == []:
                return False
            raise TaskError(f"page {self._number} has no whole number at the path in `totalPages`")
        return any(map(is_true, find(page, path))) if (path := self._paginate.while_) else None

    def _items_of(self, page: Answer, path: Selector) -> list[Any]:
        matches = find(page, path)
        if not matches and path.singular and self._number == 1 and page.item.data and page.response.status < 300:
            raise TaskError(
                "the first page has nothing at the path in `items`; if an empty page leaves it out, end it with [*]"
            )
        if not path.singular:
            return matches if any(match != [] for match in matches) else []
        if not matches or matches[0] in NOTHING:
            return []
        if isinstance(matches[0], list):
            return matches[0]
        if self._paginate.offset:
            raise TaskError(
                "the path in `items` must lead to a list, whose items `offset` counts;"
                " where one item comes by itself, as in XML, end the path with [*]"
            )
        return matches

    def _repeats(self, page: Answer) -> bool:
        if (content := self._items or page.item.data) is None:
            return False
        digest, earlier = _digest(content), (self._first_content, self._last_content)
        self._first_content, self._last_content = self._first_content or digest, digest
        return digest in earlier

    def _check_only_page(self, page: Answer) -> None:
        """A first page that leads nowhere is the only one, unless a path is wrong."""
        paginate = self._paginate
        if paginate.items and not self._items:
            self._check_path(page, "items", paginate.items, clues.lists(page))
        elif paginate.while_:
            self._check_path(page, "while", paginate.while_, clues.signs_of_more(page))
        else:
            self._check_path(page, paginate.way, paginate.cursor or paginate.next, clues.signs_of_more(page))

    def _check_path(self, page: Answer, argument: str, path: Selector | None, places: list[str]) -> None:
        if page.response.status >= 300 or (path and (find(page, path) or has_start(page, path))):
            return
        fault = f"the first page has nothing where `{argument}` looks"
        if path and (evidence := clues.evidence_against(path, page, places, is_flag=argument == "while")):
            raise TaskError(f"{fault}, {evidence}")
        if not places:
            return
        message = f"{fault}, so no more pages are read; see {places[0]}"
        log.warning("%s: %s", self._position, message)
        self._run.report("warning", "PAGING", message, self._position)

    def _check_number(self) -> None:
        if self._number > self._paginate.max_pages:
            raise LimitError(f"there are more pages than maxPages allows ({self._paginate.max_pages:,})")

    def _written_value(self) -> Any:
        """The cursor, page or offset in the request as it was written."""
        paginate = self._paginate
        if paginate.body:
            return paginate.body.get(Item(self._written.data), self._run)
        return urls.parameter(self._written.url, name) if (name := paginate.param or paginate.counter) else None

    def _start(self) -> int:
        if self._first_value in (None, ""):
            return 1 if self._paginate.page else 0
        if not _WHOLE_NUMBER.fullmatch(text := as_text(self._first_value).strip()):
            raise TaskError(f"paging cannot start at {text[:60]!r}: {self._counter_name} must be a whole number")
        return int(text)

    def _request_with(self, value: Any) -> PageRequest:
        paginate, (url, data) = self._paginate, self._written
        if paginate.body:
            value = str(value) if paginate.counter and isinstance(self._first_value, str) else value
            return PageRequest(url, paginate.body.put(value, Item(data), self._run).data)
        return PageRequest(urls.with_query(url, {str(paginate.param or paginate.counter): [as_text(value)]}), data)

    @property
    def _counter_name(self) -> str:
        body = self._paginate.body
        return f"{'.'.join(map(str, body.keys))} in the body" if body else f"the parameter {self._paginate.counter}"


def _digest(value: Any) -> bytes:
    return sha256(value if type(value) is bytes else dump_json(value)).digest()


def _resolved(page: Answer, url: Any) -> str:
    try:
        return urljoin(page.response.request.url, as_text(url).strip())
    except ValueError as error:
        raise TaskError(f"the next page's URL is not valid: {error}") from None
