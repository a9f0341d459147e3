"""The task `pipeline`."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from foopipes.binding import Name
from foopipes.core.arguments import BOUND, Alias
from foopipes.core.errors import Abort, TaskError
from foopipes.core.item import Item
from foopipes.core.message import Resume
from foopipes.core.task import Outputs, RunContext, Setup, Task
from foopipes.engine.failure import NestedError, RunFailure
from foopipes.engine.run import Run

if TYPE_CHECKING:
    from foopipes.engine.pipeline import Pipeline

MOST_HELD_OUTPUTS = 1024


class Call(Task, names="pipeline", default="id"):
    """Runs another pipeline's sections on this item, as part of this run, and outputs what left its `do`.

    Its failure is this step's. Outputs go on once it has finished, or 1,024 at a time if there are more.

    ```yaml
    pipelines:
      - id: order-lines
        do: [{ select: "lines[*]", order: "#{id}" }]
      - when: [{ queue: orders }]
        do: [{ pipeline: order-lines }]
        to: [{ file: lines.jsonl, append: true }]
    ```
    """

    id: Annotated[Name, Alias("name")]
    """The pipeline's id or name."""

    fans_out = False

    def prepare(self, setup: Setup) -> None:
        self._address = setup.address
        if self.id is not BOUND:
            setup.calls(self.id)

    def run(self, item: Item, run: RunContext) -> Outputs:
        assert isinstance(run, Run)
        pipelines = run.runtime.pipelines
        callee = pipelines.get(self.id)
        if callee is None and (named := run.runtime.project.pipeline(self.id)):
            callee = pipelines.get(named.id)
        if callee is None:
            raise TaskError(f"there is no enabled pipeline {self.id!r}")
        if callee.id in (run.pipeline.id, *run.scope[::2]):
            raise TaskError(f"the pipeline {callee.id!r} would call itself")
        return called_outputs(callee, item, run, self._address)


class _Outputs:
    """Between the callee, which runs in a task of its own, and the calling step."""

    def __init__(self) -> None:
        self.held: deque[Item] = deque()
        self.ready = asyncio.Event()
        self.taken = asyncio.Event()

    def put(self, item: Item, _run: Run) -> Awaitable[None] | None:
        for claim in item.claims:
            claim.hold()
        self.held.append(item)
        return self._until_taken() if len(self.held) >= MOST_HELD_OUTPUTS else None

    async def _until_taken(self) -> None:
        self.taken.clear()
        self.ready.set()
        await self.taken.wait()


def _called_run(callee: "Pipeline", item: Item, run: Run, address: str, outputs: _Outputs) -> Run:
    step = run.pipeline.steps[address]
    called = run.branch(item, outputs.put)
    called.pipeline, called.counts = callee, callee.tally(run.record)
    called.scope = (*run.scope, run.pipeline.id, address)
    called.state = run.state.for_callee()
    called.empty, called.aborted, called.task, called.interruption = True, False, None, None
    # A replayed item enters the callee midway, so the caller's input is not there to be passed on.
    replayable = step.isolable and step.fixed_options.into is None and step.fixed_options.keep_result is True
    called.calls = (*run.calls, step.ref) if run.calls is not None and replayable else None
    return called


async def called_outputs(
    callee: "Pipeline", item: Item, run: Run, address: str, resume: Resume | None = None
) -> AsyncIterator[Item]:
    outputs = _Outputs()
    called = _called_run(callee, item, run, address, outputs)
    if resume:
        called.fanout_path = item.fanout_path[:-1]
    task = asyncio.create_task(callee.execute(item, called, resume))
    task.add_done_callback(lambda _: outputs.ready.set())
    try:
        finished = False
        while not finished:
            await outputs.ready.wait()
            outputs.ready.clear()
            if finished := task.done():
                task.result()
                called.state.join_caller()
            while outputs.held:
                yield outputs.held[0]
                for claim in outputs.held.popleft().claims:
                    claim.release(True)
            outputs.taken.set()
    except RunFailure as failed:
        raise NestedError(failed.failure) from failed.cause
    finally:
        try:
            if not task.done() and (run.whole.handed_back or not called.interrupt("the calling step ended early")):
                task.cancel()
            await _ended(task)
        finally:
            for unused in outputs.held:
                for claim in unused.claims:
                    claim.release(False)


async def _ended(task: asyncio.Task[None]) -> None:
    """Lets the callee's `error` and `finally` run, unless this task is cancelled again."""
    try:
        if not task.done():
            await asyncio.wait([task])
    finally:
        task.cancel()
    with suppress(RunFailure, Abort, asyncio.CancelledError):
        task.result()
