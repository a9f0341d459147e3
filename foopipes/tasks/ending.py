"""Tasks that end a run, or the daemon."""

from typing import Annotated

from annotated_types import Ge, Le

from foopipes.api import (
    Abort,
    ArgumentError,
    Code,
    Item,
    Outputs,
    RunContext,
    Setup,
    Task,
    TaskError,
    compile_condition,
)


class AssertionFailedError(TaskError):
    pass


class Assert(Task, names="assert", default="condition"):
    """Fails when a Python expression is false, and otherwise passes the item on.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        do: [{ assert: obj.total > 0, message: "order #{id} has no total" }]
    ```
    """

    condition: Code
    """An expression over `obj`, `metadata`, `config` and `run`, as in `if`."""
    message: str | None = None
    """The failure's message."""

    is_light = True
    one_output = True

    def prepare(self, setup: Setup) -> None:
        try:
            self._holds = compile_condition(self.condition, setup.config, setup.reads_constants)
        except ArgumentError as error:
            raise ArgumentError(str(error), "condition") from None

    def run(self, item: Item, run: RunContext) -> Outputs:
        if not self._holds(item, run):
            raise AssertionFailedError(self.message or f"the condition is false: {self.condition.text.strip()}")
        return item


class AbortRun(Task, names="abort", default="reason"):
    """Ends the run now, as aborted: no error and no dead letter. State that waits for delivery is dropped.

    `then` and `finally` still run.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        do: [{ abort: a test order, if: obj.test }]
        to: [log]
    ```
    """

    reason: str | None = None
    """For the run's record."""

    is_light = True
    one_output = True

    def run(self, item: Item, run: RunContext) -> Outputs:
        raise Abort(self.reason or "")


class Exit(Task, names="exit", default="code"):
    """Stops the daemon in order once this run is settled, and passes the item on.

    ```yaml
    pipelines:
      - when: [{ queue: shutdown }]
        then: [{ exit: 0 }]
    ```
    """

    code: Annotated[int, Ge(0), Le(255)] = 0
    """The process's exit code."""

    one_output = True

    def run(self, item: Item, run: RunContext) -> Outputs:
        run.request_exit(self.code)
        return item
