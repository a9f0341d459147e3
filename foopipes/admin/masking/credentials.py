"""Credentials that are written out in a definition, rather than taken from the environment."""

import re
from collections.abc import Iterator
from typing import Any

from foopipes.core.numbers import NUMBER_TYPES
from foopipes.core.secret_names import is_credential_header, is_secret_variable
from foopipes.core.secrets import MASK, Secrets

_CREDENTIAL_KEY = re.compile(r"(authorization|cookie|token|secret|passw(or)?d|(api|access|secret|private)[-_]?key)$")
_SCHEME = re.compile(r"(?:bearer|basic|token|apikey|digest|bot) +", re.IGNORECASE)
_REFERENCE = re.compile(r"[$#]\{(?:[^{}]|\{[^{}]*\})*\}")
_VARIABLE = re.compile(r"(\$\{\w+\})")
_DEFAULT = re.compile(r"\$\{(\w+):?-([^{}]+)\}")
_URL_PASSWORD = re.compile(r"://[^\s/:?@]*:([^\s/?]+)@")
_PARAMETER = re.compile(r"""(?:[?&]|(?<!\S)--)([\w-]{1,60})=([^\s&"']+)""")
_HEADER_LINE = re.compile(r"""\bauthorization: *(?:\w+ +)?([^\s"']+)""", re.IGNORECASE)
_LONG_VALUE = re.compile(r"(?<![^\s;,=:\0])[^\s;,=:\0]{8,}+(?!=)")

Span = tuple[int, int]


def written_credentials(written: Any, key: str = "", parent: str = "") -> Iterator[str]:
    if isinstance(written, dict):
        for name, member in written.items():
            yield from written_credentials(member, name, key)
    elif isinstance(written, list):
        for member in written:
            yield from written_credentials(member, key, parent)
    elif type(written) in (str, *NUMBER_TYPES):
        text = str(written)
        yield from (text[start:end] for start, end in _spans(text, key, parent))


def without_credentials(written: Any, secrets: Secrets, key: str = "", parent: str = "") -> Any:
    """A copy that may be shown. A `${NAME}` stays as it was written, since it is not the secret."""
    if isinstance(written, dict):
        return {secrets.mask(name): without_credentials(one, secrets, name, key) for name, one in written.items()}
    if isinstance(written, list):
        return [without_credentials(member, secrets, key, parent) for member in written]
    if type(written) not in (str, *NUMBER_TYPES):
        return written
    text, at, pieces = str(written), 0, []
    for start, end in sorted(_spans(text, key, parent)):
        if start >= at:
            pieces.append(text[at:start])
        at = max(at, end)
    shown = MASK.join([*pieces, text[at:]])
    if not isinstance(written, str):
        return MASK if pieces or secrets.mask(text) == MASK else written
    return "".join(part if _VARIABLE.fullmatch(part) else secrets.mask(part) for part in _VARIABLE.split(shown))


def _names_a_credential(key: str) -> bool:
    ending = _CREDENTIAL_KEY.search(key.lower())
    return ending is not None and (ending[1] != "token" or is_credential_header(key))


def _places(text: str, key: str, parent: str) -> Iterator[Span]:
    """Where in the text a credential belongs."""
    yield from (match.span(1) for pattern in (_URL_PASSWORD, _HEADER_LINE) for match in pattern.finditer(text))
    yield from (match.span(2) for match in _PARAMETER.finditer(text) if _names_a_credential(match[1]))
    in_env = parent == "env" and is_secret_variable(key, named=False) and text.lower() not in ("true", "false")
    if in_env or _names_a_credential(key) or (parent == "headers" and is_credential_header(key)):
        scheme = _SCHEME.match(text)
        yield scheme.end() if scheme else 0, len(text)
    elif key == "user" and (colon := text.find(":")) >= 0:
        # Some services take an API key as the name, with no password.
        yield (colon + 1, len(text)) if text[colon + 1 :] else (0, colon)


def _spans(text: str, key: str, parent: str) -> Iterator[Span]:
    """Where in the text a credential is spelled out."""
    blanked = _REFERENCE.sub(lambda reference: "\0" * len(reference[0]), text)
    places = [(start, end) for start, end in _places(blanked, key, parent) if start < end]
    for default in _DEFAULT.finditer(text):
        in_place = any(start <= default.start() < end for start, end in places)
        if in_place or is_secret_variable(default[1], named=True):
            yield default.span(2)
    for start, end in places:
        if "\0" in blanked[start:end]:  # short text beside a `${}` is a label, such as `session=`
            yield from (value.span() for value in _LONG_VALUE.finditer(blanked, start, end))
        else:
            yield start, end
