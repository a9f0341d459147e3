"""Reading what a page says about itself."""

import re
from collections.abc import Sequence
from typing import Any

from foopipes.api import MISSING, Selector, TaskError, as_text
from foopipes.connectors.http.responses import Answer

NOTHING: tuple[Any, ...] = (None, "", [], {})

_LINK_PART = re.compile(r'<([^<>]*)>|;\s*([^\s=;,]+)\s*=\s*(?:"((?:[^"\\]|\\.)*+)"|([^;,]*))')


def reads_body(path: Selector) -> bool:
    return path.namespace in (None, "data")


def find(page: Answer, path: Selector) -> list[Any]:
    if not reads_body(path):
        # Salesforce's Bulk API ends with the header `Sforce-Locator: null`.
        return [None if match == "null" else match for match in path.find(dict(page.item.system_metadata))]
    if type(data := page.item.data) is bytes:
        if page.response.status >= 400:  # allowed, as the 404 that some servers give past the last page
            return []
        kind = page.response.media_type or "no Content-Type"
        raise TaskError(f"paginate cannot read a path in a page that came with {kind}: set `format` to json or xml")
    matches = list(path.find(data))
    if not matches and path.singular and (found := _under_dotted_names(data, path.keys)) is not MISSING:
        return [found]
    return matches


def has_start(page: Answer, path: Selector) -> bool:
    """Whether the page has what stands before the path's wildcard or filter."""
    return bool(path.keys) and not path.singular and path.path.start(page.item.data) is not MISSING


def _under_dotted_names(value: Any, keys: Sequence[str | int]) -> Any:
    """Follows the keys, also where several of them form one name with dots, such as `@odata.nextLink`."""
    if not keys:
        return value
    if isinstance(value, dict):
        for end in range(1, len(keys) + 1):
            name = ".".join(map(str, keys[:end]))
            if name in value and (found := _under_dotted_names(value[name], keys[end:])) is not MISSING:
                return found
    elif isinstance(value, list) and isinstance(index := keys[0], int) and -len(value) <= index < len(value):
        return _under_dotted_names(value[index], keys[1:])
    return MISSING


def is_true(value: Any) -> bool:
    """Text such as "false" or "0" is false too, since headers and XML have only text."""
    return value.strip().lower() not in ("", "false", "0", "no", "null") if isinstance(value, str) else bool(value)


def next_link(header: str) -> str | None:
    target = None
    for url, name, quoted, plain in _LINK_PART.findall(header):
        if not name:
            target = url.strip()
        elif name.lower() == "rel" and "next" in (quoted or plain).lower().split():
            return target
    return None


def reported_errors(page: Answer) -> str | None:
    """GraphQL servers and Slack report a failure in the body of a 200."""
    if not isinstance(data := page.item.data, dict) or page.response.status >= 300:
        return None
    if is_true(errors := data.get("errors") or data.get("error")):
        return as_text(errors)
    return "ok is false" if data.get("ok") is False else None
