"""Filters, slices, unions and descent: one segment of a path, evaluated by an RFC 9535 library."""

import re
from collections.abc import Iterator
from typing import Any

from jsonpath_rfc9535 import NOTHING, JSONPathEnvironment, JSONPathError, JSONPathNode
from jsonpath_rfc9535.function_extensions import ExpressionType, FilterFunction
from jsonpath_rfc9535.selectors import NameSelector

from foopipes.binding.iregexp import PatternTest
from foopipes.binding.segments import NAME, QUOTED, Expand, Key
from foopipes.core.errors import ArgumentError, TaskError
from foopipes.core.item import MISSING
from foopipes.core.limits import MAX_DEPTH

_PLAIN_STEP = rf"\.{NAME}|\[(?:{QUOTED}|-?[0-9]+)\]"
_TOKEN = re.compile(rf"{QUOTED}|(?P<query>[@$](?:{_PLAIN_STEP})+)|(?P<dots>\.\.?)(?P<name>(?![0-9]){NAME})", re.DOTALL)
_STEP = re.compile(_PLAIN_STEP, re.DOTALL)
_EACH = re.compile(rf"{QUOTED}|(\[\s*\*\s*\])", re.DOTALL)


class _Member(FilterFunction):
    """Looks up a header or `#text` inside a filter as it is looked up outside one."""

    arg_types = [ExpressionType.VALUE, ExpressionType.VALUE]  # noqa: RUF012
    return_type = ExpressionType.VALUE

    def __call__(self, value: Any, name: str) -> Any:
        found = Key(name, any_case=name != "#text").get(value)
        return NOTHING if found is MISSING else found


class _Environment(JSONPathEnvironment):
    max_recursion_depth = 2 * MAX_DEPTH


_environment = _Environment()
_environment.function_extensions["member"] = _Member()
_environment.function_extensions["match"] = PatternTest(whole=True)
_environment.function_extensions["search"] = PatternTest(whole=False)


def _quote_names(token: re.Match[str]) -> str:
    if token["name"]:
        return f"{'..' if token['dots'] == '..' else ''}['{token['name']}']"
    if not (query := token["query"]):
        return token[0]
    spelled = query[0]
    under_headers = False
    for step in _STEP.findall(query, 1):
        selector = f"'{step[1:]}'" if step[0] == "." else step[1:-1]
        name = selector[1:-1]
        spelled = f"member({spelled},{selector})" if under_headers or name == "#text" else f"{spelled}[{selector}]"
        under_headers = name == "headers"
    return spelled


def compile_segment(written: str) -> Key | Expand:
    if any(token[1] for token in _EACH.finditer(written)):
        raise ArgumentError("[*] is not supported inside a filter or right after '..'; write .* there")
    try:
        [segment] = _environment.compile("$" + _TOKEN.sub(_quote_names, written)).segments
    except JSONPathError as error:
        reason = str(error.args[0])
        if "member()" in reason:
            reason = "inside a filter, a header or #text must be compared with a value"
        raise ArgumentError(reason) from None
    except (RecursionError, ValueError, OverflowError):
        raise ArgumentError(f"cannot read {written[:40]!r}") from None
    first, *others = segment.selectors
    if isinstance(first, NameSelector) and not others and not written.startswith(".."):
        return Key(first.name)

    def expand(value: Any, root: Any) -> Iterator[Any]:
        try:
            for node in segment.resolve([JSONPathNode(value=value, location=(), parent=None, root=root)]):
                yield node.value
        except JSONPathError as error:
            raise TaskError(f"cannot evaluate {written!r}: {error.args[0]}") from None

    return expand
