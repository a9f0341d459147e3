"""Regular expressions that fail when they take too long. `re` cannot be stopped, so the package `regex` runs them."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from re import Match
from time import perf_counter
from typing import Any, TypeVar, cast

from foopipes.core.errors import LimitError
from foopipes.core.limits import PATTERN_CHARACTERS_PER_SECOND, PATTERN_SECONDS
from foopipes.core.loop_share import loop_share
from foopipes.core.patterns.syntax import checked_size, from_python

T = TypeVar("T")

_QUICK_SECONDS = 0.0001
# A run that has used up its time can still make the searches that take next to none.
_LEAST_SECONDS = 0.01
_LARGE = 1000


class Regex:
    """In the syntax of `re`, with its meaning. Raises `ValueError`, and each search may raise `LimitError`."""

    def __init__(self, pattern: str, *, translate: Callable[[str], str] = from_python) -> None:
        """`translate` is for another syntax, and gives that of the package `regex`."""
        self.pattern = pattern
        self._compiled = (_compile_large if checked_size(pattern) > _LARGE else _compile_small)(pattern, translate)
        self.groups: int = self._compiled.groups
        self.groupindex: Mapping[str, int] = self._compiled.groupindex

    def search(self, text: str) -> Match[str] | None:
        return cast("Match[str] | None", self._timed(self._compiled.search, text))

    def fullmatch(self, text: str) -> Match[str] | None:
        return cast("Match[str] | None", self._timed(self._compiled.fullmatch, text))

    def finditer(self, text: str) -> Iterator[Match[str]]:
        """The time that the caller spends between two matches does not count."""
        match = self.search(text)
        while match:
            yield match
            match = self._timed(partial(self._match_after, match), text)

    def _match_after(self, last: Match[str], text: str, **options: Any) -> Match[str] | None:
        matches = self._compiled.finditer(text, last.end(), **options)
        return next((match for match in matches if match.span() != last.span()), None)

    def _timed(self, search: Callable[..., T], text: str) -> T:
        """The searches that a run makes in one go share the limit, or a list of slow values would multiply it."""
        for_length = _QUICK_SECONDS + len(text) / PATTERN_CHARACTERS_PER_SECOND
        limit = max(PATTERN_SECONDS - loop_share.overrun(), _LEAST_SECONDS) + for_length
        began = perf_counter()
        try:
            return search(text, timeout=limit, concurrent=False)
        except (TimeoutError, MemoryError):
            raise LimitError(
                f"the regular expression {self.pattern[:80]!r} took longer than the limit of "
                f"{PATTERN_SECONDS + for_length:.0f} s, on {len(text):,} characters"
            ) from None
        finally:
            if (seconds := perf_counter() - began) > _QUICK_SECONDS:
                loop_share.spend(seconds, overrun=max(0, seconds - for_length))


def _compile(pattern: str, translate: Callable[[str], str]) -> Any:
    import regex  # most configs have no pattern

    began = perf_counter()
    try:
        return regex.compile(translate(pattern), cache_pattern=False)
    except (regex.error, OverflowError, RecursionError) as error:
        raise ValueError(getattr(error, "msg", str(error))) from None
    finally:
        loop_share.spend(perf_counter() - began, overrun=0)


# Messages can bring any number of patterns, and a large one takes megabytes.
_compile_small = lru_cache(maxsize=256)(_compile)
_compile_large = lru_cache(maxsize=4)(_compile)
