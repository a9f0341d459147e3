"""A URL with bindings, in which no value can change what was written."""

import re
from collections.abc import Callable
from urllib.parse import quote

from foopipes.binding.template import Binding, Template
from foopipes.core.arguments import Namespaces, Written
from foopipes.core.bound import Bound
from foopipes.core.errors import BindingError
from foopipes.core.item import Item
from foopipes.core.keys import KeyTemplate
from foopipes.core.task import RunContext

Rule = Callable[[str, str], str]
"""From the URL so far and a value to what is added. Raises `ValueError`."""

_HEAD = re.compile(r"(?P<scheme>(?:[^/?#]*:)?//)?(?P<authority>[^/?#]*)")
_ONLY_SCHEME = re.compile(r"(?:[A-Za-z][A-Za-z0-9+.-]*:)?")
_ENDS_IN_HOST = re.compile(r"(?:[^/?#]*:)?//[^/?#]+")
_HOST_TEXT = re.compile(r"[\w.-]*")


def _as_it_is(_so_far: str, value: str) -> str:
    return value


def _encoded(_so_far: str, value: str) -> str:
    return quote(value, safe="")


def _path_part(_so_far: str, value: str) -> str:
    if value in (".", ".."):
        raise ValueError("it would lead to another path")
    return quote(value, safe="")


def _raw_path_part(_so_far: str, value: str) -> str:
    if {".", ".."} & set(re.split("[?#]", value)[0].lower().replace("%2e", ".").split("/")):
        raise ValueError("it would lead to another path")
    return value


def _host_part(_so_far: str, value: str) -> str:
    if not _HOST_TEXT.fullmatch(value):
        raise ValueError("it would change the host")
    return value


def _port(_so_far: str, value: str) -> str:
    if not (value.isascii() and value.isdigit()):
        raise ValueError("it is not a port")
    return value


def _after_host(so_far: str, value: str) -> str:
    if value[:1] not in ("", "/", "?", "#") and _ENDS_IN_HOST.fullmatch(so_far):
        raise ValueError("it would change the host or port; it must start with / or ?")
    return value


def _authority_rule(before: str, after: str) -> Rule:
    """`before` and `after` are the rest of the written `user@host:port`."""
    if "@" in after:
        return _encoded
    before = before.rpartition("@")[2]
    if not before and not after.strip("\0"):
        return _as_it_is
    if before.endswith(":"):
        return _port
    host_goes_on = bool(after.partition(":")[0].strip("\0"))
    return _host_part if host_goes_on or before[-1:] in ("", ".", "-") else _after_host


def _rule(skeleton: str, at: int, binding: Binding) -> Rule:
    head = _HEAD.match(skeleton)
    assert head
    before = skeleton[:at]
    if at >= head.end():
        if "?" in before or "#" in before:
            return _as_it_is if binding.raw else _encoded
        return _raw_path_part if binding.raw else _path_part
    if head["scheme"]:
        start = head.start("authority")
        if at < start:
            return _host_part
        return _authority_rule(skeleton[start:at], skeleton[at + 1 : head.end()])
    if _ONLY_SCHEME.fullmatch(before):
        return _as_it_is
    if _ONLY_SCHEME.fullmatch(skeleton.partition("\0")[0]):
        return _port if before.endswith(":") else _after_host
    return _path_part


def compile_url(written: Written, namespaces: Namespaces) -> str | Bound[str]:
    template = Template(written, namespaces)
    skeleton = template.skeleton()
    if not template.bindings:
        return skeleton
    places = [at for at, sign in enumerate(skeleton) if sign == "\0"]
    first, *following = skeleton.split("\0")
    steps = [
        (binding, _rule(skeleton, at, binding), text)
        for binding, at, text in zip(template.bindings, places, following, strict=True)
    ]

    def render(item: Item, run: RunContext) -> str:
        url = first
        for binding, rule, text in steps:
            value = binding.text(item, run)
            try:
                url += rule(url, value) + text
            except ValueError as error:
                raise BindingError(f"{binding.written} cannot put {value[:80]!r} in the URL: {error}") from None
        if first == "/" and url.startswith("//"):
            raise BindingError(f"{steps[0][0].written} would turn the URL's path into a host")
        return url

    template.write_out_constants()
    start = template.key_template
    if steps[0][1] is _after_host and start.prefix == first:  # the host is whole, although no slash is written
        start = KeyTemplate(f"{first}/", start.rest)
    return Bound(render, template.reads, start)
