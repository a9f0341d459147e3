"""The task `foreach`."""

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import Any

from foopipes.binding import JsonPath
from foopipes.config.definitions import Chain
from foopipes.core.item import Item
from foopipes.core.task import Outputs, RunContext, Setup, Task
from foopipes.flow.attempt import PAUSE_EVERY_OUTPUTS
from foopipes.flow.failure import NestedError, StepFailure, forget_frames
from foopipes.flow.run import Run


class _Verdict:
    """What the items that leave `onProcess` say of one match."""

    def __init__(self) -> None:
        self.success: bool | None = None

    def hear(self, item: Item, _run: Run) -> None:
        data = item.json
        said = data.get("success") if type(data) is dict else None
        if type(said) is bool and self.success is not False:
            self.success = said


class ForEach(Task, names="foreach", default="path"):
    """Runs a chain for each match, and outputs `{total, success, failed}`.

    A match counts as a success only if `onProcess` ends with `success: true`. One that ends with no `success` at all
    adds a warning to the run. With no `onException`, or if that fails too, a failure fails the step.

    ```yaml
    pipelines:
      - when: [{ queue: clients }]
        do:
          - foreach: "clients[*]"
            onProcess:
              - { assert: obj.born, message: no birth date }
              - { select, success: true }
            onException:
              - { select, id: "#{id}", why: "#{metadata:error.message}" }
              - { file: incidents.jsonl, append: true }
        to: [log]
    ```
    """

    path: JsonPath
    """What to go through, such as `clients[*]`."""
    on_process: Chain
    """The steps for each match."""
    on_exception: Chain | None = None
    """The steps for a match whose `onProcess` failed, with `metadata:error`."""

    is_light = True
    one_output = True

    def prepare(self, setup: Setup) -> None:
        self._address, self._position = setup.address, setup.position

    def run(self, item: Item, run: RunContext) -> Outputs:
        assert isinstance(run, Run)
        self.path.check_readable(item)
        return self._count(self.path.matches(item, run), item, run)

    async def _count(self, matches: Iterable[Any], item: Item, run: Run) -> Item:
        total = success = 0
        try:
            for value in matches:
                success += await self._process(item.with_data(value).as_output(total, item), run)
                total += 1
                if not total % PAUSE_EVERY_OUTPUTS:
                    await asyncio.sleep(0)
        except StepFailure as failed:
            raise NestedError(failed.failure) from failed.cause
        return item.with_data({"total": total, "success": success, "failed": total - success})

    async def _process(self, match: Item, run: Run) -> bool:
        nested, verdict = partial(run.pipeline.run_nested, self._address), _Verdict()
        processing = run.branch(match, verdict.hear)
        processing.handles_failure |= self.on_exception is not None or self._address in run.pipeline.handling_steps
        try:
            await nested("on_process", match, processing)
        except StepFailure as failed:
            if self.on_exception is None:
                raise
            failed.item = match
            forget_frames(failed)
            await nested("on_exception", failed.item_with_error, run.branch(match, None))
            return False
        if verdict.success is None:
            message = f"onProcess ended with no `success` for match {match.fanout_path[-1] + 1}, which counts as failed"
            run.report("warning", "NoSuccess", message, run.position(self._position, match))
        return bool(verdict.success)
