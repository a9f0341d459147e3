"""The usual mistakes in YAML. Each gets its own message, and is patched in a copy so that the rest is checked too."""

import re
from bisect import bisect_right

from msgspec import Struct

MENDED = "\ue000"
"""Stands where a mistake was, so that nothing more is said about that value."""

COMMA = "a list entry that starts with '-' takes no comma after it, and neither does a 'key: value' line"
BACKSLASH = "a backslash in double quotes starts an escape; use single quotes, or write \\\\"
ESCAPED = re.compile("[\0-\x1f\x85\xa0\u2028\u2029]")
"""What double quotes make of a backslash in a path, as in "out\\new" or "out\\Logs"."""

_COMMENT = re.compile(r"(?<![^\s\[{,])#")
_BINDING = re.compile(r"[#$]\{(?:[^{}\n]|\{[^{}\n]*\})*+\}")
_BRACKETS = re.compile(r"(?<=[\w$*.])(?:\[[^\[\]\n]*\])+")
_UNDER_EMPTY_KEY = re.compile(r":[ \t]*\n[ \t]+\Z")


class Mistake(Struct, frozen=True):
    start: int
    end: int
    message: str
    filler: str = MENDED


def mended(text: str, mistakes: list[Mistake]) -> str:
    pieces: list[str] = []
    at = 0
    for mistake in mistakes:
        pieces += text[at : mistake.start], mistake.filler * (mistake.end - mistake.start)
        at = mistake.end
    return "".join(pieces) + text[at:]


def commented_bindings(text: str, scalars: list[tuple[int, int]], until: int) -> list[Mistake]:
    """Bindings that YAML took for comments. `scalars` holds where each scalar starts and ends, in order."""
    mistakes = []
    at = 0
    while (comment := _COMMENT.search(text, at)) and comment.start() < until:
        start = comment.start()
        passed = bisect_right(scalars, (start, len(text)))
        began, ended = scalars[passed - 1] if passed else (0, 0)
        if start < ended:
            at = ended
            continue
        at = end if (end := text.find("\n", start)) >= 0 else len(text)
        before = text[text.rfind("\n", 0, start) + 1 : start].strip()
        binding = _BINDING.match(text, start)
        if not binding:
            continue
        # After a closed quote or bracket it is a comment, but an unquoted value may end with one of those too.
        if before.endswith(("}", "]", '"', "'")) and (text[began] in "\"'&!" or text[ended:start].strip()):
            continue
        alone_under_key = not re.search(r"\s", binding[0]) and _UNDER_EMPTY_KEY.search(text, max(0, start - 200), start)
        if before or alone_under_key:
            message = f"YAML reads an unquoted {binding[0]} as a comment; put the whole value in quotes"
            mistakes.append(Mistake(start, binding.end(), message))
    return mistakes


def explain(text: str, at: int, problem: str, context: str) -> Mistake | None:
    """The mistake behind a syntax error at `at`, if it is a known one."""
    if "escape" in problem or "hexdecimal" in problem or "hexadecimal" in problem:
        backslash = text.rfind("\\", 0, at + 1)
        return Mistake(backslash, backslash + 1, BACKSLASH)
    if text[at : at + 1] == "," and "block" in context:
        return Mistake(at, at + 1, COMMA, " ")
    if at and (binding := _BINDING.match(text, at - 1)):
        return Mistake(at - 1, binding.end(), f"inside {{ }} or [ ], a value with {binding[0]} must be in quotes")
    bracket = text.rfind("[", max(0, at - 2), at + 1)
    if bracket >= 0 and (brackets := _BRACKETS.match(text, bracket)):
        return Mistake(bracket, brackets.end(), f"inside {{ }} or [ ], a value with {brackets[0]} must be in quotes")
    return None


def stray_sign(text: str, at: int, problem: str) -> str | None:
    """The cause of a syntax error at `at`, if it is a sign that YAML has no use for there."""
    if text[at : at + 1] == "\t":
        return "a tab is used for indentation; YAML takes spaces only"
    if "cannot start any token" in problem:
        return f"a value that starts with {text[at : at + 1]} must be in quotes"
    for line in text[:at].rsplit("\n", 2)[-2:]:
        if re.search(r"(?<!\S)//", line):
            return "a comment starts with #, not with //"
        if re.match(r"[\w -]*:?\xa0", line):
            return "a no-break space stands on this line or the one above; write a plain space"
    return None
