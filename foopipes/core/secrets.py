"""Remembers secret values, and masks them in whatever is shown."""

import json
import re
import threading
from bisect import insort
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus

MASK = "***"

# Masking a value as short as "1" would garble every message, and show where it stood.
_SHORTEST = 4
# Secrets that are fetched while running, such as access tokens, would otherwise pile up.
_MOST_PASSING = 256
_SECRET_VARIABLE = re.compile("TOKEN|SECRET|PASSWORD|KEY|WEBHOOK|DSN", re.IGNORECASE)
# Not every token is a credential: a flow must be able to read X-Next-Page-Token or X-CSRF-Token.
_CREDENTIAL_HEADER = re.compile(
    r"authorization|cookie|secret|password|api-?key|subscription-key|^(?!.*(page|next|continu|sync|[cx]srf)).*token",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"(://[^\s/:?#@]*:)[^\s/?#]+(?=@)")


def is_credential_header(name: str) -> bool:
    return _CREDENTIAL_HEADER.search(name) is not None


def _spellings(value: str) -> set[str]:
    """A server may echo it decoded, too."""
    encoded = {quote(value), quote(value, safe=""), quote_plus(value), json.dumps(value)[1:-1], repr(value)[1:-1]}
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

    def add_variable(self, name: str, value: str) -> None:
        """Remembers the value of an environment variable that is named like a secret."""
        if _SECRET_VARIABLE.search(name):
            self.add(value)

    def mask(self, text: str) -> str:
        for secret in self._longest_first:
            if secret in text:
                text = text.replace(secret, MASK)
        return _URL_PASSWORD.sub(rf"\1{MASK}", text) if "@" in text else text

    def mask_value(self, value: Any) -> Any:
        """A copy of a JSON value with every text masked, and the credentials under any `headers` too."""
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, Mapping):
            return {
                self.mask(key): self.mask_headers(member)
                if key == "headers" and isinstance(member, Mapping)
                else self.mask_value(member)
                for key, member in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.mask_value(member) for member in value]
        return value

    def mask_headers(self, headers: Mapping[str, Any]) -> dict[str, Any]:
        return {name: MASK if is_credential_header(name) else self.mask_value(v) for name, v in headers.items()}
