"""A wrong path finds nothing, just as a right one does on the last page. These clues tell the two apart."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, cast

from foopipes.api import Selector
from foopipes.connectors.http.paging.page import is_true, next_link, reads_body
from foopipes.connectors.http.responses import Answer

_NEXT_PAGE = re.compile(
    r"^(?!.*(sync|prev|start|self|nextjs)).*(next|cursor|continuation|marker|locator|more(_?\w+)?$|\.after$)", re.I
)
_HAS_MORE = re.compile(r"has_?(more|next)\w*$", re.IGNORECASE)
_PUNCTUATION = re.compile(r"[\W_]")
# Strict enough that `nextPageToken` is not taken for a misspelling of `nextSyncToken`.
_LEAST_LIKENESS = 0.85
_DEEPEST = 5
_MOST_FIELDS = 200


def signs_of_more(page: Answer) -> list[str]:
    """The places that seem to point at a next page."""
    headers = page.response.headers
    fields = (*_fields(dict(headers), "metadata:response.headers"), *_fields(page.item.data))
    signs = [path for path, value in fields if _NEXT_PAGE.search(path) and type(value) is not list and is_true(value)]
    return ["its Link header", *signs] if next_link(headers.get("link", "")) else signs


def lists(page: Answer) -> list[str]:
    """The places that hold items."""
    return [path or "$" for path, value in _fields(page.item.data) if value and isinstance(value, list)]


def evidence_against(path: Selector, page: Answer, places: list[str], *, is_flag: bool) -> str | None:
    """What shows that a path which found nothing is wrong. `is_flag` is for the path in `while`."""
    flags = (place for place in places if is_flag and _HAS_MORE.search(place))
    if meant := _meant_by(path, places) or next(flags, None):
        return f"but it has {meant}"
    value, is_in_last_item = page.item.data if reads_body(path) else None, False
    for key in path.keys:
        if not value or not isinstance(value, dict | list):
            return None
        if isinstance(value, list) != isinstance(key, int):
            return f"and {key!r} is looked for in {'a list' if isinstance(value, list) else 'an object'}"
        if isinstance(value, dict) and key not in value:
            return f"and its last item has no {key!r}" if is_in_last_item else None
        is_in_last_item |= key == -1
        try:
            value = cast(Any, value)[key]
        except IndexError:
            return None
    return None


def _meant_by(path: Selector, places: list[str]) -> str | None:
    """The place whose name the path misspells, or looks for at the wrong level."""
    by_name = {_plain(place.rpartition(".")[2]): place for place in places}
    name = _plain(str(path.keys[-1])) if path.keys else ""
    return next((by_name[match] for match in get_close_matches(name, by_name, 1, _LEAST_LIKENESS)), None)


def _plain(name: str) -> str:
    return _PUNCTUATION.sub("", name.lower())


def _fields(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The paths and values of a page's envelope. Lists and very large objects are its data, and are not entered."""
    if not isinstance(value, dict):
        yield path, value
    elif depth < _DEEPEST and len(value) <= _MOST_FIELDS:
        for name, member in value.items():
            yield from _fields(member, f"{path}.{name}" if path else name, depth + 1)
