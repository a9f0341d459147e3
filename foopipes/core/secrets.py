"""Remembers secret values, and masks them in whatever is shown."""

import copy
import json
import re
import threading
from bisect import insort
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from foopipes.core.numbers import NUMBER_TYPES
from foopipes.core.secret_names import is_credential_header, is_secret_parameter, is_secret_variable, parameter_fields

MASK = "***"
LEFT_AS_WRITTEN_IN_URL = "%/?:@!$&'()*+,;=[]|"

# Masking a value as short as "1" would garble every message, and show where it stood.
_SHORTEST = 4
# Secrets that are fetched while running, such as access tokens, would otherwise pile up.
_MOST_PASSING = 256
_MOST_PARAMETERS = 64
_LONGEST_PARAMETER = 4096
_SHORTEST_LINE = 16
_SHORTEST_WORD = 8
_SWITCHES = ("true", "false", "none", "null")
_NUMBER = re.compile(r"[-+]?[0-9]{1,100}(\.[0-9]{0,100})?")
_SET_COOKIE = re.compile(r"(?:^|,)\s*([^\s=;,]+)=([^;,]+)")
_URL_PASSWORD = re.compile(r"(://[^\s/:?#@]*:)[^\s/?#]+(?=@)")


def request_secrets(data: Any) -> tuple[str, ...]:
    """The values of a webhook's secret parameters. They are masked only in what is shown of its own message."""
    if not (fields := parameter_fields(data)) or not (data["query"] or "body" in fields):
        return ()
    given = (value for field in fields for name, value in data[field].items() if is_secret_parameter(name))
    values = (value for each in given for value in (each if isinstance(each, list) else [each]))
    texts = (value for value in values if isinstance(value, str) and _SHORTEST <= len(value) <= _LONGEST_PARAMETER)
    return tuple(islice(texts, _MOST_PARAMETERS))


def group_secrets(data: Any) -> tuple[str, ...]:
    """As `request_secrets`, for data that may be a batch or a join of requests."""
    members = data if isinstance(data, list) else data.values() if isinstance(data, dict) else ()
    found = dict.fromkeys(secret for member in (data, *members) for secret in request_secrets(member))
    return tuple(islice(found, _MOST_PARAMETERS))


def header_secrets(headers: Mapping[str, Any]) -> tuple[str, ...]:
    """The credentials among a response's headers. They are masked only in what is shown of their own run or item."""
    found = []
    for name in filter(is_credential_header, headers):
        value = str(headers[name])
        # A short value such as `en` or `3600` is no secret by itself, and masking it would garble other text.
        if name == "set-cookie":
            for cookie, content in _SET_COOKIE.findall(value):
                found.append(content if len(content) >= _SHORTEST_WORD else f"{cookie}={content}")
        elif len(value) >= _SHORTEST_WORD:
            found.append(value.split(" ", 1)[-1] if name.endswith("authorization") else value)
    return tuple(found[:_MOST_PARAMETERS])


def with_newest(known: tuple[str, ...], learned: Collection[str]) -> tuple[str, ...]:
    """A run's secrets, bounded. The first stay too, since they came with its message or from signing in."""
    kept = (*known, *(value for value in learned if value not in known))
    return (*kept[:_MOST_PARAMETERS], *kept[_MOST_PARAMETERS:][-_MOST_PARAMETERS:])


@lru_cache(maxsize=_MOST_PASSING)
def _spellings(value: str) -> set[str]:
    """A server may echo it decoded, too."""
    encoded = {quote(value), quote(value, safe=""), quote_plus(value), json.dumps(value)[1:-1], repr(value)[1:-1]}
    encoded.add(quote(value, LEFT_AS_WRITTEN_IN_URL))
    if number := _NUMBER.fullmatch(value):  # as it is shown once it has been read as a number
        encoded.add(str(float(value) if number[1] else int(value)))
    return {
        spelling for spelling in (value, unquote(value), unquote_plus(value), *encoded) if len(spelling) >= _SHORTEST
    }


class Secrets:
    def __init__(self) -> None:
        self.files: set[Path] = set()
        """Those that secrets are read from."""
        self._lasting: set[str] = set()
        self._passing: dict[str, set[str]] = {}
        self._longest_first: list[str] = []
        self._adding = threading.Lock()  # a reload adds from another thread

    def add(self, value: str, *, passing: bool = False) -> None:
        """`passing` is for a value learned while running, of which only the newest are remembered."""
        if len(value) < _SHORTEST or value in self._lasting or value in self._passing:
            return
        with self._adding:
            known, spellings = self._longest_first.copy(), _spellings(value)
            if not passing:
                self._lasting.add(value)
            else:
                self._passing[value] = spellings
                if len(self._passing) > _MOST_PASSING:
                    for spelling in self._passing.pop(next(iter(self._passing))):
                        known.remove(spelling)
            for spelling in spellings:
                insort(known, spelling, key=lambda secret: -len(secret))
            self._longest_first = known

    def add_variable(self, name: str, value: str, *, named: bool = True, passing: bool = False) -> None:
        """Remembers the value of an environment variable that is named like a secret."""
        if value.lower() not in _SWITCHES and is_secret_variable(name, named=named):
            # A child's output is trimmed, and logged line by line. A command line or a shell splits it at spaces.
            lines = (line.strip() for line in value.splitlines() if len(line.strip()) >= _SHORTEST_LINE)
            words = (word for word in value.split() if len(word) >= _SHORTEST_WORD)
            for secret in value, value.strip(), *lines, *words:
                self.add(secret, passing=passing)

    def including(self, values: Collection[str]) -> Self:
        """For showing one run or message: it masks these too, and they are not remembered."""
        if not values:
            return self
        wider = copy.copy(self)
        spellings = {spelling for value in values for spelling in _spellings(value)}
        wider._longest_first = sorted([*self._longest_first, *sorted(spellings)], key=len, reverse=True)
        return wider

    def mask(self, text: str) -> str:
        for secret in self._longest_first:
            if secret in text:
                text = text.replace(secret, MASK)
        return _URL_PASSWORD.sub(rf"\1{MASK}", text) if "@" in text else text

    def mask_value(self, value: Any) -> Any:
        """A masked copy of a JSON value. Credential headers and a request's secret parameters are known by name."""
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, Mapping):
            fields = parameter_fields(value)
            return {
                self.mask(key): self.mask_headers(member)
                if key == "headers" and isinstance(member, Mapping)
                else self.mask_value(_without_secret_parameters(member) if key in fields else member)
                for key, member in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.mask_value(member) for member in value]
        return MASK if type(value) in NUMBER_TYPES and str(value) in self._longest_first else value

    def mask_headers(self, headers: Mapping[str, Any]) -> dict[str, Any]:
        return {name: MASK if is_credential_header(name) else self.mask_value(v) for name, v in headers.items()}


def _without_secret_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: MASK if value and is_secret_parameter(name) else value for name, value in parameters.items()}
