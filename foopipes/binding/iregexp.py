"""The functions `match` and `search` of a filter, with a time limit. Their patterns are I-Regexp (RFC 9485)."""

import re

from iregexp_check import check
from jsonpath_rfc9535.function_extensions import ExpressionType, FilterFunction

from foopipes.core.errors import LimitError
from foopipes.core.patterns import Regex
from foopipes.core.patterns.syntax import PatternSizeError

# Escapes and classes are matched only to be stepped over.
_DOT = re.compile(r"\\.|\[(?:\\.|[^\]])*+\]|(\.)", re.DOTALL)


def _for_match(pattern: str) -> str:
    if not check(pattern):
        raise ValueError("it is not I-Regexp")
    return _DOT.sub(lambda token: r"[^\r\n]" if token[1] else token[0], pattern)


def _for_search(pattern: str) -> str:
    return "(?V1)" + _for_match(pattern)


class PatternTest(FilterFunction):
    """As the standard says, it is false for what is not text or not a pattern."""

    arg_types = [ExpressionType.VALUE, ExpressionType.VALUE]  # noqa: RUF012
    return_type = ExpressionType.LOGICAL

    def __init__(self, *, whole: bool) -> None:
        self._whole = whole

    def __call__(self, text: object, pattern: object) -> bool:
        if not isinstance(text, str) or not isinstance(pattern, str):
            return False
        try:
            regex = Regex(pattern, translate=_for_match if self._whole else _for_search)
        except PatternSizeError as error:
            raise LimitError(f"cannot use the regular expression {pattern[:80]!r}: {error}") from None
        except ValueError:
            return False
        return (regex.fullmatch(text) if self._whole else regex.search(text)) is not None
