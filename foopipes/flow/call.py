"""The task `pipeline`."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable
from functools import partial
from typing import Annotated, Any, NamedTuple

from msgspec.structs import replace

from foopipes.binding import Name
from foopipes.core.arguments import BOUND, Alias
from foopipes.core.errors import Abort, TaskError
from foopipes.core.item import Item
from foopipes.core.message import Resume
from foopipes.core.task import Outputs, RunContext, Setup, Task
from foopipes.flow.claims import hold, release
from foopipes.flow.correlate import evaluate_keys, with_keys
from foopipes.flow.failure import NestedError, RunFailure
from foopipes.flow.run import Run, Runnable
from foopipes.flow.waits import Firmness

MOST_HELD_OUTPUTS = 1024


class CallPipeline(Task, names="pipeline", default="id"):
    """Runs another pipeline's sections on this item, as part of this run, and outputs what left its `do`.

    Its failure is this step's. Outputs go on once it has finished, or 1,024 at a time if there are more.

    ```yaml
    pipelines:
      - id: lines
        do: [{ select: "lines[*]", order: "#{with:order}" }]
      - when: [{ queue: orders }]
        do: [{ pipeline: lines, with: { order: "#{id}" } }]
        to: [{ file: lines.jsonl, append: true }]
    ```
    """

    id: Annotated[Name, Alias("name")]
    """The pipeline's id or name."""
    with_: dict[str, Any] | None = None
    """Values that the called pipeline, and no other, reads as `#{with:name}`."""

    fans_out = False

    def prepare(self, setup: Setup) -> None:
        self._address = setup.address
        self._binds_arguments = self.with_ is BOUND
        setup.calls(self.id)

    def run(self, item: Item, run: RunContext) -> Outputs:
        assert isinstance(run, Run)
        pipelines = run.surroundings.pipelines
        callee = pipelines.get(self.id)
        if callee is None and (named := run.surroundings.project.pipeline(self.id)):
            callee = pipelines.get(named.id)
        if callee is None:
            raise TaskError(f"there is no enabled pipeline {self.id!r}")
        if callee.id in (run.pipeline.id, *run.scope[::2]):
            raise TaskError(f"the pipeline {callee.id!r} would call itself")
        return _called_outputs(_Call(callee, self._address, self.with_, self._binds_arguments), item, run)


class _Call(NamedTuple):
    callee: Runnable
    address: str
    arguments: dict[str, Any] | None
    is_bound: bool
    """Whether the arguments depend on the item, so that the letter of one that is set aside must keep them."""


def resumed_outputs(resume: Resume, item: Item, run: Run, address: str) -> AsyncIterator[Item]:
    """Takes a replayed item into the call at `address`, which is the first of `resume.steps`."""
    task = run.pipeline.step_map.steps[address].task.fixed
    assert isinstance(task, CallPipeline)
    is_bound, callee = task.with_ is BOUND, run.surroundings.pipelines[resume.steps[1].pipeline]
    call = _Call(callee, address, resume.steps[0].arguments if is_bound else task.with_, is_bound)
    return _called_outputs(call, item, run, replace(resume, steps=resume.steps[1:]))


class _Outputs:
    """Between the callee, which runs in a task of its own, and the calling step."""

    def __init__(self) -> None:
        self.held: deque[Item] = deque()
        self.ready = asyncio.Event()
        self.taken = asyncio.Event()

    def put(self, item: Item, _run: Run) -> Awaitable[None] | None:
        hold(item)
        self.held.append(item)
        return self._until_taken() if len(self.held) >= MOST_HELD_OUTPUTS else None

    async def _until_taken(self) -> None:
        self.taken.clear()
        self.ready.set()
        await self.taken.wait()


def _called_run(call: _Call, item: Item, run: Run, outputs: _Outputs) -> Run:
    callee, address = call.callee, call.address
    called = run.branch(item, outputs.put)
    called.arguments = call.arguments
    called.pipeline, called.counts = callee, callee.tally(run.record)
    called.scope = (*run.scope, run.pipeline.id, run.id_address(address))
    called.pending, called.node = run.pending.for_callee(), object()
    called.guard = run.guard if run.guard.families else callee.guard
    called.handles_failure |= callee.handles_failure or address in run.pipeline.handling_steps
    called.empty, called.aborted, called.task, called.interruption = True, False, None, None
    site = run.pipeline.call_sites.get(address)
    if site and run.resumption:
        site = run.resumption.carried_over(site)
    if site and call.is_bound:
        site = replace(site, arguments=call.arguments or {})
    called.resumption = None
    called.calls = (*run.calls, site) if run.calls is not None and site else None
    return called


async def _called_outputs(call: _Call, item: Item, run: Run, resume: Resume | None = None) -> AsyncIterator[Item]:
    if paused := run.surroundings.paused_for(run, call.callee.id):
        await paused
    outputs, definition = _Outputs(), call.callee.definition
    called = _called_run(call, item, run, outputs)
    if definition.correlate and not resume:
        keys = evaluate_keys(definition.correlate, item, called, str(definition.node.position))
        item = called.given = with_keys(item, keys, run)
    if resume:
        called.given = replace(item, fanout_path=item.fanout_path[:-1])
    task = asyncio.create_task(call.callee.execute(item, called, resume))
    task.add_done_callback(lambda _: outputs.ready.set())
    task.add_done_callback(partial(_count, run, call.callee.id))
    run.surroundings.waits.add(run.node, task, lambda: (called.node,), Firmness.OUTCOME)
    try:
        finished = False
        while not finished:
            await outputs.ready.wait()
            outputs.ready.clear()
            if finished := task.done():
                task.result()
                called.pending.join_caller()
            called.leave_place()  # the caller may need it, or be slow
            while outputs.held:
                yield outputs.held[0]
                release(outputs.held.popleft(), True)
            if not task.done():
                await called.take_place()
            outputs.taken.set()
    except RunFailure as failed:
        raise NestedError(failed.failure) from failed
    finally:
        try:
            if not task.done() and (run.shared.handed_back or not called.interrupt("the calling step ended early")):
                task.cancel()
            await _ended(task)
        finally:
            called.leave_place()
            called.pending.close(spared=item.claims)
            for unused in outputs.held:
                release(unused, False)


def _count(run: Run, pipeline: str, task: asyncio.Task[None]) -> None:
    if not task.cancelled():
        error = task.exception()
        run.surroundings.count_call(
            pipeline, "aborted" if isinstance(error, Abort) else "failed" if error else "completed"
        )


async def _ended(task: asyncio.Task[None]) -> None:
    """Lets the callee's `error` and `finally` run, unless this task is cancelled again."""
    try:
        if not task.done():
            await asyncio.wait([task])
    finally:
        task.cancel()
    if not task.cancelled() and not isinstance(task.exception(), RunFailure | Abort):
        task.result()
