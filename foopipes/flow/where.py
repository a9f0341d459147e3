"""The task `where`."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

from foopipes.api import (
    MISSING,
    Alias,
    ArgumentError,
    Convert,
    Item,
    Mark,
    Outputs,
    Regex,
    RunContext,
    Setup,
    Subject,
    Task,
    TaskError,
    as_text,
    compare,
    dump_json,
    equal,
)
from foopipes.config.definitions import Chain
from foopipes.flow.attempt import Rejected


def _pattern(written: Any) -> Regex:
    try:
        return Regex(as_text(written))
    except ValueError as error:
        raise ValueError(f"not a regular expression: {error}") from None


def _shown(operand: Any) -> str:
    return repr(operand.pattern) if isinstance(operand, Regex) else dump_json(operand).decode()[:100]


def _ordered(holds: Callable[[int], bool]) -> Callable[[Any, Any], bool]:
    """Null has no order, and neither has an empty cell. Nothing is compared with a limit that was never set."""
    return lambda value, limit: value not in (None, "") and (limit is None or holds(compare(value, limit)))


_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "equal": equal,
    "not_": lambda value, other: not equal(value, other),
    "isnull": lambda value, wanted: (value is None) == wanted,
    "gt": _ordered(lambda order: order > 0),
    "gte": _ordered(lambda order: order >= 0),
    "lt": _ordered(lambda order: order < 0),
    "lte": _ordered(lambda order: order <= 0),
    "in_": lambda value, others: any(equal(value, other) for other in others),
    "matches": lambda value, pattern: value is not None and pattern.search(as_text(value)) is not None,
}


class Where(Task, names="where", default="path"):
    """Passes an item on only if all the conditions hold. With none: if the value is present, not null and not false.

    A missing value counts as null. Text is compared with a number or boolean as what it spells, and two times are
    compared as times. Of several matches, one is enough.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        do:
          - { where: total, gte: 100 }
          - { where: country, in: [SE, NO, DK] }
        to: [log]
    ```
    """

    path: Subject | None = None
    """What to test."""
    value: Any = None
    """What to test, in place of a path."""
    equal: Any = None
    """It must equal this."""
    not_: Any = None
    """It must not equal this."""
    isnull: Annotated[bool | None, Alias("null"), Alias("isNull"), Mark.NOT_EMPTY] = None
    """It must be null or missing (true), or neither (false)."""
    gt: Any = None
    """It must be greater than this. A limit that is null, such as a cursor not yet set, lets any value pass."""
    gte: Any = None
    """It must be at least this."""
    lt: Any = None
    """It must be less than this."""
    lte: Any = None
    """It must be at most this."""
    in_: Sequence[Any] = ()
    """It must equal one of these."""
    matches: Annotated[Regex | None, Convert(_pattern, {"type": "string"}), Mark.NOT_EMPTY] = None
    """This regular expression must be found in it. A search that takes over a second fails the item."""
    otherwise: Chain | None = None
    """Steps that take each item that does not pass, with `metadata:error`. It goes no further."""

    is_light = True
    one_output = True

    def prepare(self, setup: Setup) -> None:
        if setup.given("path") == setup.given("value"):
            raise ArgumentError("where takes either a path or 'value'")
        self._position = setup.position
        self._tests = [(name, test) for name, test in _TESTS.items() if setup.given(name)]

    def run(self, item: Item, run: RunContext) -> Outputs:
        if self.path is None:
            holds = self._holds(self.value)
        elif self.path.singular:
            holds = self._holds(None if (match := self.path.match(item, run)) is MISSING else match)
        else:
            matches = iter(self.path.matches(item, run))
            holds = self._holds(next(matches, None)) or any(map(self._holds, matches))
        if holds or self.otherwise is None:
            return item if holds else None
        if "error" in item.system_metadata:  # an earlier failure is the likelier cause
            return Rejected(item)
        conditions = ", ".join(f"{name.rstrip('_')}: {_shown(getattr(self, name))}" for name, _ in self._tests)
        subject = self.path.path.written if self.path and self.path.keys else "the value"
        error = TaskError(
            f"{subject} does not pass {conditions}" if conditions else f"{subject} is missing, null or false"
        )
        return Rejected.because(error, item, run, "where", self._position)

    def _holds(self, value: Any) -> bool:
        if not self._tests:
            return value is not None and not equal(value, False)
        for name, test in self._tests:  # noqa: SIM110 - a generator would double the cost
            if not test(value, getattr(self, name)):
                return False
        return True
