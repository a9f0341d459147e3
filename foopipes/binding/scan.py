"""Finds the `#{}` bindings in written text, and the parts of each."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from operator import itemgetter

from msgspec import Struct

from foopipes.binding.segments import PYTHON_STRING, QUOTED
from foopipes.core.arguments import Written
from foopipes.core.errors import ArgumentError

EACH = re.compile(r"#\{\s*each\s+(?![\s.\[|?}]|:-)")
"""The start of `#{each NAME in PATH}`, as opposed to a field that is named `each`."""

_OPENING = re.compile(r"##?\{")
_EXPRESSION_OPENING = re.compile(r"#\{\s*=(\??)")
_IN_BRACKETS = re.compile(rf"{QUOTED}|[\[\]]", re.DOTALL)
_IN_BINDING = re.compile(r"\|\s*\w+\s*\(|(?<!#)#\{|[{}\[|]|:-")
# Elsewhere among a filter's arguments a quote is bare text, as in format(%H o'clock).
_IN_ARGUMENTS = re.compile(rf"(?<=[(,=])\s*[rRuU]?(?:{PYTHON_STRING})(?=\s*[,)])|\\.|[()]", re.DOTALL)
_ARGUMENTS_END = re.compile(r"\)(?=[\s?]*(?:[|}]|:-))")
_IN_EXPRESSION = re.compile(rf"{PYTHON_STRING}|#?\{{|\}}", re.DOTALL)
_STRING = re.compile(rf"(?P<raw>\b[rR])?(?:{PYTHON_STRING})", re.DOTALL)
_BRACE = re.compile(r"(?<!#)#\{|[{}]")
_DEEPEST = 20
_TOO_DEEP = f"a binding is nested more than {_DEEPEST} levels deep"


class WrittenPath(Struct, frozen=True):
    """`#{source|filter:-default}`"""

    text: str
    source: Written
    filters: tuple[str, ...]
    optional: bool
    default: Written | None


class WrittenExpression(Struct, frozen=True):
    """`#{= code}` or `#{=? code}`"""

    text: str
    code: tuple["str | WrittenBinding", ...]
    """Python, and the bindings that stand in it as values."""
    optional: bool


WrittenBinding = WrittenPath | WrittenExpression


@lru_cache(maxsize=16)  # a text is scanned to be checked, and right afterwards to be compiled
def scan(written: Written) -> tuple[str | WrittenBinding, ...]:
    """Written text and bindings in their order, with no empty text."""
    if "#{" not in written.text:
        return (written.text,) if written.text else ()
    parts: list[str | WrittenBinding] = []
    text, at = "", 0
    for start, end, binding in _Scanner(written).bindings():
        text, at = text + written.text[at:start], end
        if binding is None:
            text += "#{"
        else:
            parts += [text, binding]
            text = ""
    return tuple(part for part in (*parts, text + written.text[at:]) if part)


def find_outside_bindings(written: Written, sign: str) -> int:
    """Where the sign first stands, or else the text's length."""
    at = 0
    for start, end, _ in _Scanner(written).bindings():
        if sign in written.text[at:start]:
            break
        at = end
    return at + len(written.text[at:].partition(sign)[0])


def part_of(written: Written, start: int, end: int | None = None) -> Written:
    """A slice of the text that still knows which of its ranges came from `${}`."""
    end = len(written.text) if end is None else end
    first = bisect_right(written.inert, start, key=itemgetter(1))
    within = written.inert[first : bisect_left(written.inert, end, key=itemgetter(0))]
    inert = tuple((max(a, start) - start, min(b, end) - start) for a, b in within)
    return Written(written.text[start:end], inert)


def _with_substituted(written: Written, signs: str, replacement: str) -> str:
    """The text with these signs replaced, where they came from `${}`."""
    pieces: list[str] = []
    text, at = written.text, 0
    for start, end in written.inert:
        pieces += text[at:start], re.sub(signs, replacement, text[start:end])
        at = end
    return "".join(pieces) + text[at:]


class _Scanner:
    def __init__(self, written: Written) -> None:
        self._written = written
        # Signs in substituted values are blanked, so that those neither open nor close a binding or a quote.
        self._shadow = _with_substituted(written, r"""[#{}'"\\]""", "_")

    def bindings(self) -> Iterator[tuple[int, int, WrittenBinding | None]]:
        """Each with its start and end. None stands for `##{`."""
        at = 0
        while opening := _OPENING.search(self._shadow, at):
            binding = None if opening[0] == "##{" else self._binding(opening.start(), 0)
            at = opening.start() + len(binding.text) if binding else opening.end()
            yield opening.start(), at, binding

    def _binding(self, start: int, depth: int) -> WrittenBinding:
        if depth > _DEEPEST:
            raise ArgumentError(_TOO_DEEP)
        opening = _EXPRESSION_OPENING.match(self._shadow, start)
        if binding := self._expression(opening, depth) if opening else self._path(start, depth):
            return binding
        beginning = self._written.text[start : start + 40]
        raise ArgumentError(f"the binding {beginning!r} is not closed; write ##{{ for a literal #{{")

    def _expression(self, opening: re.Match[str], depth: int) -> WrittenExpression | None:
        code: list[str | WrittenBinding] = []
        at = code_start = opening.end()
        open_braces = 1
        while token := _IN_EXPRESSION.search(self._shadow, at):
            at = token.end()
            open_braces += (token[0] == "{") - (token[0] == "}")
            if token[0] == "#{":
                inner = self._binding(token.start(), depth + 1)
                code += self._python(code_start, token.start()), inner
                at = code_start = token.start() + len(inner.text)
            elif not open_braces:
                code.append(self._python(code_start, token.start()))
                return WrittenExpression(self._written.text[opening.start() : at], tuple(code), bool(opening[1]))
        return None

    def _path(self, start: int, depth: int) -> WrittenPath | None:
        cuts = [start + 1]
        at: int | None = start + 2
        while at and (token := _IN_BINDING.search(self._shadow, at)):
            at, here = token.end(), token.start()
            if token[0] == "[":
                at = self._after_brackets(here)
            elif token[0] == "#{":
                at = here + len(self._binding(here, depth + 1).text)
            elif token[0] == "{":
                at = self._after_brace(at, depth + 1)
            elif token[0].startswith("|"):
                cuts.append(here)
                at = self._after_arguments(at) if token[0].endswith("(") else at
            elif token[0] == "}":
                return self._assemble(start, at, [*cuts, here], None)
            elif end := self._after_brace(at, depth):
                return self._assemble(start, end, [*cuts, here], part_of(self._written, at, end - 1))
            else:
                break
        return None

    def _after_brackets(self, start: int) -> int | None:
        depth = 0
        for token in _IN_BRACKETS.finditer(self._shadow, start):
            depth += (token[0] == "[") - (token[0] == "]")
            if depth > _DEEPEST:
                raise ArgumentError(_TOO_DEEP)
            if not depth:
                return token.end()
        return None

    def _after_arguments(self, start: int) -> int:
        """Brackets pair up, except in bare text such as `split(()`, which ends at the first that could end it."""
        depth = 1
        for token in _IN_ARGUMENTS.finditer(self._shadow, start):
            depth += (token[0] == "(") - (token[0] == ")")
            if depth <= 0 and _ARGUMENTS_END.match(self._shadow, token.start()):
                return token.end()
        end = _ARGUMENTS_END.search(self._shadow, start)
        return end.end() if end else start

    def _after_brace(self, start: int, depth: int) -> int | None:
        """Where a brace that is open at `start` has closed."""
        at, open_braces = start, 1
        while open_braces and (brace := _BRACE.search(self._shadow, at)):
            at, here = brace.end(), brace.start()
            if brace[0] == "#{":
                at = here + len(self._binding(here, depth + 1).text)
            else:
                open_braces += 1 if brace[0] == "{" else -1
        return None if open_braces else at

    def _assemble(self, start: int, end: int, cuts: list[int], default: Written | None) -> WrittenPath:
        path = self._written.text[cuts[0] + 1 : cuts[1]]
        pieces = [path, *(self._python(a + 1, b) for a, b in pairwise(cuts[1:]))]
        optional = any(piece.rstrip().endswith("?") for piece in pieces)
        bare = [piece.strip().removesuffix("?").rstrip() for piece in pieces]
        first = cuts[1] - len(path.lstrip())
        source = part_of(self._written, first, first + len(bare[0]))
        return WrittenPath(self._written.text[start:end], source, tuple(bare[1:]), optional, default)

    def _python(self, start: int, end: int) -> str:
        """A value that `${}` has put between quotes stays that text, whatever signs it holds."""
        pieces: list[str] = []
        for string in _STRING.finditer(self._shadow, start, end):
            if not string["raw"]:
                quoted = part_of(self._written, *string.span())
                escaped = _with_substituted(quoted, r"""['"\\]""", r"\\\g<0>")
                pieces += self._written.text[start : string.start()], escaped
                start = string.end()
        return "".join(pieces) + self._written.text[start:end]
