"""Finds the `#{}` bindings in written text, and the parts of each."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter

from foopipes.binding.segments import QUOTED
from foopipes.core.arguments import Written
from foopipes.core.errors import ArgumentError

_OPENING = re.compile(r"##?\{")
_IN_BRACKETS = re.compile(rf"{QUOTED}|[\[\]]", re.DOTALL)
_IN_BINDING = re.compile(r"[{}\[|]|:-|date\([^)]*\)")
_BRACE = re.compile("[{}]")
_DEEPEST = 20


@dataclass(frozen=True)
class Expression:
    """`#{source|filter:-default}`"""

    text: str
    source: Written
    filters: tuple[str, ...]
    optional: bool
    default: Written | None


def part_of(written: Written, start: int, end: int | None = None) -> Written:
    end = len(written.text) if end is None else end
    first = bisect_right(written.inert, start, key=itemgetter(1))
    within = written.inert[first : bisect_left(written.inert, end, key=itemgetter(0))]
    inert = tuple((max(a, start) - start, min(b, end) - start) for a, b in within)
    return Written(written.text[start:end], inert)


def _shadow(written: Written) -> str:
    """The text with the signs in substituted values blanked, so that those neither open nor close a binding."""
    pieces: list[str] = []
    text, at = written.text, 0
    for start, end in written.inert:
        pieces += text[at:start], re.sub("[#{}]", "_", text[start:end])
        at = end
    return "".join(pieces) + text[at:]


def _after_pair(pattern: re.Pattern[str], shadow: str, at: int, signs: str, depth: int = 0) -> int | None:
    for token in pattern.finditer(shadow, at):
        depth += (token[0] == signs[0]) - (token[0] == signs[1])
        if depth > _DEEPEST:
            raise ArgumentError(f"a binding is nested more than {_DEEPEST} levels deep")
        if not depth:
            return token.end()
    return None


def _expression(written: Written, shadow: str, start: int) -> tuple[Expression, int]:
    cuts = [start + 1]
    at: int | None = start + 2
    while at and (token := _IN_BINDING.search(shadow, at)):
        at = token.end()
        if token[0] == "[":
            at = _after_pair(_IN_BRACKETS, shadow, token.start(), "[]")
        elif token[0] == "{":
            at = _after_pair(_BRACE, shadow, token.start(), "{}")
        elif token[0] == "|":
            cuts.append(token.start())
        elif token[0] in ("}", ":-"):
            end = at if token[0] == "}" else _after_pair(_BRACE, shadow, at, "{}", depth=1)
            if end is None:
                break
            default = None if token[0] == "}" else part_of(written, token.end(), end - 1)
            return _assemble(written, start, end, [*cuts, token.start()], default), end
    opening = written.text[start : start + 40]
    raise ArgumentError(f"the binding {opening!r} is not closed; write ##{{ for a literal #{{")


def _assemble(written: Written, start: int, end: int, cuts: list[int], default: Written | None) -> Expression:
    pieces = [written.text[a + 1 : b] for a, b in pairwise(cuts)]
    optional = any(piece.rstrip().endswith("?") for piece in pieces)
    bare = [piece.strip().removesuffix("?").rstrip() for piece in pieces]
    first = cuts[0] + 1 + len(pieces[0]) - len(pieces[0].lstrip())
    source = part_of(written, first, first + len(bare[0]))
    return Expression(written.text[start:end], source, tuple(bare[1:]), optional, default)


def scan(written: Written) -> list[str | Expression]:
    """Written text and bindings in their order, with no empty text."""
    shadow = _shadow(written)
    parts: list[str | Expression] = []
    text, at = "", 0
    while opening := _OPENING.search(shadow, at):
        text += written.text[at : opening.start()]
        if opening[0] == "##{":
            text, at = text + "#{", opening.end()
            continue
        expression, at = _expression(written, shadow, opening.start())
        parts += [text, expression]
        text = ""
    return [part for part in (*parts, text + written.text[at:]) if part]
