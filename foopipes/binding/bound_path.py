"""A path with bindings in it, in which each value is one name or one literal, and never syntax."""

import json
import re
from collections.abc import Sequence
from typing import Protocol

from foopipes.binding.namespaces import ValueReader
from foopipes.binding.segments import QUOTED, fill
from foopipes.core.item import Item
from foopipes.core.json import encode_json
from foopipes.core.task import RunContext

UNKNOWN = "\ufffc"
"""Stands for a bound name, or for a part of one, in a path's sample."""

_TOKEN = re.compile(rf"({QUOTED})|[\[\]]|(?:(?<!\.)\.)?([^.\[\]'\"]+)", re.DOTALL)


class _Part(Protocol):
    value: ValueReader

    def text(self, item: Item, run: RunContext) -> str: ...


class BoundPath:
    """`skeleton` is the written text, with a NUL for each binding."""

    def __init__(self, skeleton: str, bindings: Sequence[_Part]) -> None:
        quotes: list[str] = []
        depth = 0

        def quote_bound_names(token: re.Match[str]) -> str:
            nonlocal depth
            depth += (token[0] == "[") - (token[0] == "]")
            quotes.extend([token[1][0] if token[1] else "" if depth else "'"] * token[0].count("\0"))
            return f"['{token[2]}']" if "\0" in (token[2] or "") and not depth else token[0]

        self._skeleton = _TOKEN.sub(quote_bound_names, skeleton)
        self._parts = list(zip(bindings, quotes, strict=True))
        self.sample = fill(self._skeleton, [UNKNOWN if quote else "0" for quote in quotes])
        """A path of the same shape, to check at load."""

    def render(self, item: Item, run: RunContext) -> str:
        values = [
            _escaped(binding.text(item, run), quote) if quote else encode_json(binding.value(item, run)).decode()
            for binding, quote in self._parts
        ]
        return fill(self._skeleton, values)


def _escaped(text: str, quote: str) -> str:
    escaped = json.dumps(text, ensure_ascii=False)[1:-1]
    return escaped if quote == '"' else escaped.replace('\\"', '"').replace("'", "\\'")
