"""An SQL statement in which each binding is a parameter, and never text."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from foopipes.binding.template import Binding, Template
from foopipes.core.arguments import Namespaces, Written
from foopipes.core.bound import Bound
from foopipes.core.errors import ArgumentError

SqlDialect = Literal["postgres", "mysql", "sqlite"]

_COMMENT = r"/\*.*?(?:\*/|\Z)"
_QUOTED = {
    "postgres": r"(?<![\w$])[eE]'(?:[^'\\]|\\.|'')*+'?|'[^']*+'?|\"[^\"]*+\"?"
    rf"|(?<![\w$])(\$(?:[^\W\d]\w*)?\$).*?(?:\1|\Z)|--[^\n]*|{_COMMENT}",
    "mysql": rf"'(?:[^'\\]|\\.)*+'?|\"(?:[^\"\\]|\\.)*+\"?|`[^`]*+`?|(?:--(?=\s)|#)[^\n]*|{_COMMENT}",
    "sqlite": rf"'[^']*+'?|\"[^\"]*+\"?|`[^`]*+`?|\[[^\]]*+\]?|--[^\n]*|{_COMMENT}",
}
_TRANSACTION = re.compile(
    r"\s*(?:begin(?!\s+not\s+atomic)|start\s+transaction|commit|rollback(?!\s+to)|end|abort)\b", re.I
)
_HAS_BODY = re.compile(r"\s*(?:create\b.*?\b(?:trigger|procedure|function|event|rule)|begin)\b", re.I | re.S)
_AS_NAME = re.compile(r"\b(?:into|join|update|table|(?:order|group)\s+by)\s+\0", re.I)


class Statement(NamedTuple):
    skeleton: str
    """Its text, with a NUL for each parameter."""
    values: tuple[object, ...] = ()
    bindings: Sequence[Binding] = ()
    """What each value came from."""

    def __str__(self) -> str:
        return " ".join(self.skeleton.replace("\0", "?").split())

    def code(self, dialect: SqlDialect) -> str:
        """The skeleton with its quotes and comments blanked. Raises `ArgumentError` if it cannot be run."""
        return _checked_code(self.skeleton, dialect)


@lru_cache(maxsize=512)
def _checked_code(skeleton: str, dialect: SqlDialect) -> str:
    code = re.sub(_QUOTED[dialect], lambda quoted: " " * len(quoted[0]), skeleton, flags=re.DOTALL)
    if code.count("\0") != skeleton.count("\0"):
        raise ArgumentError(
            "a binding is a parameter, and cannot stand inside SQL quotes or a comment: write name = #{name} "
            "with no quotes, or for a pattern like #{= obj.name + '%'}"
        )
    if not code.strip("\0; \t\r\n"):
        raise ArgumentError("it holds no SQL: a binding is a parameter, and never the text of a statement")
    if _AS_NAME.search(code):
        raise ArgumentError("a binding is a parameter, and cannot name a table or a column")
    if _TRANSACTION.match(code):
        raise ArgumentError("a list of statements is one transaction by itself, so leave out begin and commit")
    if re.search(r";\s*[^\s;]", code) and ("\0" in code or not _HAS_BODY.match(code)):
        raise ArgumentError("it holds several statements: write them as a list, which is one transaction")
    return code


def compile_statement(written: Written, namespaces: Namespaces) -> Statement | Bound[Statement]:
    template = Template(written, namespaces)
    skeleton, bindings = template.skeleton(), template.bindings
    _refuse_what_no_dialect_takes(Statement(skeleton))
    if not bindings:
        return Statement(skeleton)
    return Bound(
        lambda item, run: Statement(skeleton, tuple(each.value(item, run) for each in bindings), bindings),
        template.reads,
    )


def _refuse_what_no_dialect_takes(statement: Statement) -> None:
    """The database is not known yet, so a statement that only some dialects refuse fails later, when it is run."""
    faults = []
    for dialect in get_args(SqlDialect):
        try:
            statement.code(dialect)
            return
        except ArgumentError as fault:
            faults.append(fault)
    raise faults[0]
