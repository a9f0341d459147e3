"""Rewrites a pattern for `re` so that the package `regex` gives it the same meaning.

As it stands, `regex` reads `a{e}` as a fuzzy match and `[[:a:]]` as a POSIX class, and has other letters in `\\w`.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from foopipes.core.limits import MAX_DEPTH, MAX_PATTERN_SIZE

_ESCAPE = r"\\(?:[NpP]\{[\w -]*+\}|x\w\w|u\w{4}|U\w{8}|[0-7]{1,3}|.)"
_TOKEN = re.compile(
    rf"""{_ESCAPE}
    | \[(?P<negated>\^?+)(?P<members>\]?+(?:\\.|[^\]])*+)\]?
    | (?P<comment>\(\?\#(?:\\.|[^)])*+\)?)
    | \(\?(?P<on>[a-zA-Z]*+)(?:-(?P<off>[a-z]++))?[:)]
    | (?P<repeat>\{{(?=[0-9,])(?P<least>[0-9]*+)(?:,[0-9]*+)?\}})
    | .""",
    re.VERBOSE | re.DOTALL,
)
_LINE_COMMENT = re.compile(r"(?P<comment>#(?:\\.|[^\n])*+)", re.DOTALL)
_MEMBER = re.compile(rf"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL)

_WORD = r"[\p{L}\p{N}_]"
_UNICODE_CLASSES = {r"\w": _WORD, r"\W": r"[^\p{L}\p{N}_]", r"\s": r"[\s\x1c-\x1f]", r"\S": r"[^\s\x1c-\x1f]"}
_ASCII_CLASSES = {
    r"\w": "[a-zA-Z0-9_]",
    r"\W": "[^a-zA-Z0-9_]",
    r"\s": r"[ \t-\r]",
    r"\S": r"[^ \t-\r]",
    r"\d": "[0-9]",
    r"\D": "[^0-9]",
}
_NOT_IN_EMPTY_TEXT = "" if re.search(r"\B", "") else r"(?!\A\Z)"  # it depends on Python's version
_BOUNDARIES = {r"\b": "(?(?<={0})(?!{0})|(?={0}))", r"\B": "(?(?<={0})(?={0})|(?!{0})" + _NOT_IN_EMPTY_TEXT + ")"}
_BOUNDARY_SIZE = 10


class PatternSizeError(ValueError):
    pass


def _tokens(pattern: str) -> Iterator[tuple[re.Match[str], set[str]]]:
    """Each with the flags that hold there."""
    scopes: list[set[str]] = [set()]
    at = 0
    while token := ("x" in scopes[-1] and _LINE_COMMENT.match(pattern, at)) or _TOKEN.match(pattern, at):
        if _opens_group(token):
            scopes.append(scopes[-1])
        elif token[0] == ")" and len(scopes) > 1:
            scopes.pop()
        if token.re is _TOKEN and token["on"] is not None:
            off = (token["off"] or "") + ("a" if "u" in token["on"] else "")
            scopes[-1] = scopes[-1].union(token["on"]).difference(off)
        yield token, scopes[-1]
        at = token.end()


def _opens_group(token: re.Match[str]) -> bool:
    return token[0].startswith("(") and not token["comment"] and not token[0].endswith(")")


@lru_cache(maxsize=256)
def checked_size(pattern: str) -> int:
    """`regex` writes out each `{n}` and `+` when it compiles, so a short pattern could take all memory."""
    size, last, starts = 0, 0, []
    for token, flags in _tokens(pattern[:MAX_PATTERN_SIZE]):
        if token["comment"] or ("x" in flags and token[0].isspace()):
            continue
        if token["repeat"] or token[0] == "+":
            size += last * (int(token["least"][:10] or 0) if token["repeat"] else 1)
        elif _opens_group(token):
            starts.append(size)
        elif token[0] == ")" and starts:
            last = size - starts.pop() + 1
        else:
            size += (last := _BOUNDARY_SIZE if token[0] in _BOUNDARIES else 1)
        if size > MAX_PATTERN_SIZE or len(starts) > MAX_DEPTH:
            break
    if len(starts) > MAX_DEPTH:
        raise PatternSizeError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    if max(size, len(pattern)) > MAX_PATTERN_SIZE:
        raise PatternSizeError(f"with its repeats written out, it is longer than the limit of {MAX_PATTERN_SIZE:,}")
    return max(size, len(pattern))


def from_python(pattern: str) -> str:
    """Raises `ValueError` for what `re` refuses."""
    tokens = list(_tokens(pattern))
    try:
        re.compile("".join(_without_ranges(token) for token, _ in tokens))
    except re.error as error:
        raise ValueError(str(error)) from None
    # Version 1 has classes within classes. Its full case folding is turned off.
    return "(?V1-f)" + "".join(_translated(token, flags) for token, flags in tokens)


def _without_ranges(token: re.Match[str]) -> str:
    """`re` takes milliseconds to compile one wide range, and a pattern from a message could hold thousands.

    It would also warn of a `[` or `&&` in a class.
    """
    return "[" + re.sub(r"[-\[&|~]", "_", token[0][1:]) if token[0][0] == "[" else token[0]


def _translated(token: re.Match[str], flags: set[str]) -> str:
    text, classes = token[0], _ASCII_CLASSES if "a" in flags else _UNICODE_CLASSES
    if token["comment"]:
        return "(?#)"
    if token["members"] is not None:
        members = (
            "-".join(classes.get(end) or _literal(end) for end in member if end)
            for member in _MEMBER.findall(token["members"])
        )
        return f"[{token['negated']}{''.join(members)}]"
    if text in _BOUNDARIES:
        return _BOUNDARIES[text].format(classes[r"\w"])
    if text == "{" or (text.isspace() and text not in " \t\n\r\v\f"):
        return _literal(text)
    return classes.get(text, text)


def _literal(text: str) -> str:
    return text if len(text) > 1 or text.isalnum() else f"\\{text}"
