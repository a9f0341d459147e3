"""A failure on its way up from the step where it happened."""

import logging
from typing import NamedTuple, TypeVar

from msgspec import to_builtins

from foopipes.core.errors import FoopipesError, TaskError
from foopipes.core.item import Item, RowLayout
from foopipes.core.message import Failure, Resume
from foopipes.core.record import StepInfo
from foopipes.core.task import RunContext

E = TypeVar("E", bound=BaseException)

log = logging.getLogger(__name__)

_LONGEST_MESSAGE = 8000


class Unread(NamedTuple):
    """Goes with the failure of a row that a step could not read."""

    layout: RowLayout | None
    given: Item
    """The step's input."""


class StepFailure(Exception):
    """Its step has given up. The steps before it let it pass, since it is not theirs to retry."""

    def __init__(self, cause: BaseException, item: Item, run: RunContext, step: StepInfo | None = None) -> None:
        if isinstance(cause, FoopipesError):
            message = str(cause)
        else:
            message = f"{type(cause).__name__}: {cause}"
            log.debug("unexpected error", exc_info=cause)
        secrets = run.host.secrets.including(run.record.secrets)
        message = secrets.mask(message)[:_LONGEST_MESSAGE].encode(errors="replace").decode()
        kind = cause.failure.type if isinstance(cause, NestedError) else type(cause).__name__
        where = (step.task, run.position(step.position, item)) if step else (None, None)
        self.failure = Failure(message, kind, *where)
        self.cause = cause
        self.item = item
        super().__init__(message)

    @property
    def item_with_error(self) -> Item:
        return self.item.with_system_metadata("error", to_builtins(self.failure))


class RunFailure(Exception):
    """A run that failed, once its `error` and `finally` have run."""

    def __init__(self, failed: StepFailure, resume: Resume | None) -> None:
        super().__init__(failed.failure.message)
        self.failure = failed.failure
        self.cause = failed
        self.resume = resume
        """Where a replay goes on."""


class NestedError(TaskError):
    """A failure inside `pipeline` or `foreach`, as the failure of that step."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(summary(failure))
        self.failure = failure


class InterruptedRunError(TaskError):
    """The run timed out or was cancelled."""


def summary(failure: Failure) -> str:
    return f"{failure.message} ({failure.task} at {failure.position})" if failure.position else failure.message


def forget_frames(error: BaseException) -> None:
    """For a failure that is dealt with. Its frames hold payloads and the failure itself, a cycle that would linger."""
    chain = [error]
    for link in chain:
        link.__traceback__ = None
        cause = link.cause if isinstance(link, StepFailure | RunFailure) else None
        chain += [one for one in (cause, link.__cause__, link.__context__) if one and all(one is not c for c in chain)]


def first_of(first: E | None, later: E | None) -> E | None:
    if first and later:
        forget_frames(later)
    return first or later
