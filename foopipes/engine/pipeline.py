"""A pipeline's sections, and the order in which a run goes through them."""

import asyncio
import logging
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from foopipes.config.definitions import SECTIONS, PipelineDefinition
from foopipes.core.errors import Abort
from foopipes.core.item import Item
from foopipes.core.message import Resume, StepRef
from foopipes.core.record import COUNTERS, RunRecord, Tally
from foopipes.engine.aside import item_letter, resumed_start
from foopipes.engine.chain import ChainCompiler, CompiledChain
from foopipes.engine.failure import InterruptedRunError, RunFailure, StepFailure, summary
from foopipes.engine.run import Run, Stage
from foopipes.engine.step import Tap

log = logging.getLogger(__name__)


class Pipeline:
    def __init__(self, definition: PipelineDefinition, config: Mapping[str, Any], taps: list[Tap]) -> None:
        self.definition = definition
        self.id = definition.id
        self.continue_on_error = definition.options.continue_on_error
        self._timeout = definition.options.timeout
        sections = definition.sections
        compiler = ChainCompiler(self.id, [step for name in SECTIONS for step in sections[name]], config, taps)
        self._to = compiler.side_by_side(sections["to"])
        self._chain = compiler.chain((*sections["from"], *sections["do"]), self._leave, isolable=True)
        self._then, self._error, self._finally = (
            compiler.chain(sections[name]) if sections[name] else None for name in ("then", "error", "finally")
        )
        self.infos, self.steps, self.nested = compiler.infos, compiler.steps, compiler.nested

    def tally(self, record: RunRecord) -> list[float]:
        """This pipeline's counters in a run's record, the same for every call that the run makes of it."""
        for tally in record.tallies:
            if tally.steps is self.infos:
                return tally.counts
        record.tallies.append(tally := Tally(self.infos, [0] * (COUNTERS * len(self.infos))))
        return tally.counts

    async def execute(
        self, item: Item, run: Run, resume: Resume | None = None, unusable: Exception | None = None
    ) -> None:
        """Raises `RunFailure` or `Abort`. `unusable` is why the message cannot even start."""
        failed: StepFailure | None = None
        abort: Abort | None = None
        stopped_in = resume.section if resume else None
        whole_run = not (resume and resume.steps)
        run.task = asyncio.current_task()
        timer = self._timeout and self._start_timer(run)
        try:
            try:
                if unusable:
                    raise StepFailure(unusable, item, run)
                if stopped_in is None:
                    try:
                        await self._deliver(item, run, resume.steps if resume else ())
                    except Abort as raised:
                        abort, run.aborted = raised, True
                    if abort or not run.scope:
                        run.state.close()
                    stopped_in = "then"
                if self._then and whole_run and stopped_in == "then":
                    await self._then.run(item, run)
            except Abort as raised:
                abort = raised
            except (StepFailure, asyncio.CancelledError) as raised:
                failed = _as_failure(raised, item, run)
                run.state.close()
            if timer and (failed or self._finally):  # cleaning up gets its own time
                timer.cancel()
                timer = self._start_timer(run)
            if failed:
                try:
                    await self._handle(failed, run)
                except Abort as raised:
                    failed, abort = None, raised
            if self._finally and whole_run:
                last = replace(item, system_metadata=failed.item_with_error.system_metadata) if failed else item
                if late := await self._clean_up(self._finally, last, run, failed):
                    failed, stopped_in = late, "finally"
        finally:
            run.task = None
            if timer:
                timer.cancel()
        if failed:
            if stopped_in and whole_run:
                resume = Resume(stopped_in, attributes=run.attributes, empty=run.empty, aborted=run.aborted)
            raise RunFailure(failed, resume)
        if abort:
            raise abort

    def _start_timer(self, run: Run) -> asyncio.TimerHandle:
        assert self._timeout
        reason = f"the run timed out after {self._timeout:g} s"
        return asyncio.get_running_loop().call_later(self._timeout, run.interrupt, reason)

    async def _deliver(self, item: Item, run: Run, resumed: Sequence[StepRef]) -> None:
        """`from`, `do` and `to`, and then the state that waited for them."""
        try:
            try:
                if resumed or self._chain.collectors:
                    await self._chain.run(item, run, resumed_start(self, resumed, run) if resumed else None)
                elif (rest := self._chain.head(item, run)) is not None:
                    await rest
            except (StepFailure, Abort) as first:
                try:
                    if run.outstanding:
                        await run.outstanding.finish(run)
                except StepFailure as failed:
                    if isinstance(first, Abort):  # an abort must not hide that an earlier item was not delivered
                        raise
                    _report(failed, run)
                raise
            if run.outstanding:
                await run.outstanding.finish(run)
        except BaseException:
            if run.outstanding:
                await run.outstanding.cancel()
            raise
        if not run.scope and (run.whole.writes or not run.state.is_empty):
            try:
                await asyncio.gather(*(run.whole.writes or ()))
                await run.state.save()
            except Exception as error:
                raise StepFailure(error, item, run) from error

    def _leave(self, item: Item, run: Run) -> Awaitable[None] | None:
        """The stage after `do`."""
        run.empty = False
        stages = [*self._to, run.sink] if run.sink else self._to
        for number, stage in enumerate(stages):
            if (waiting := stage(item, run)) is not None:
                return _in_turn(waiting, stages[number + 1 :], item, run)
        return None

    async def _handle(self, failed: StepFailure, run: Run) -> None:
        try:
            if self._error:
                await self._error.run(failed.item_with_error, run.branch(failed.item, None))
        except (StepFailure, asyncio.CancelledError) as raised:
            _report(_as_failure(raised, failed.item, run), run)

    async def _clean_up(
        self, chain: CompiledChain, item: Item, run: Run, failed: StepFailure | None
    ) -> StepFailure | None:
        """Runs `finally`, and gives its failure if that is the run's first."""
        late = None
        try:
            try:
                await chain.run(item, run)
            except (StepFailure, asyncio.CancelledError) as raised:
                late = _as_failure(raised, item, run)
                if failed:
                    _report(late, run)
                    return None
                await self._handle(late, run)
        except Abort:  # it can only end the chain: the run's outcome is known by now
            pass
        return late

    async def set_aside(self, failed: StepFailure, step: StepRef, run: Run, *, malformed: bool) -> None:
        for claim in failed.item.claims:
            claim.spoil()
        assert run.whole.dead_letters
        try:
            await run.whole.dead_letters.add(item_letter(failed, step, run, malformed=malformed))
        except Exception as error:
            raise StepFailure(error, failed.item, run) from error
        run.record.failed_items += 1
        _report(failed, run, "an item was set aside")
        try:
            if self._error:
                await self._error.run(failed.item_with_error, run.branch(failed.item, None))
        except StepFailure as raised:
            _report(raised, run)


async def _in_turn(waiting: Awaitable[None], stages: Sequence[Stage], item: Item, run: Run) -> None:
    try:
        await waiting
    except StepFailure:
        for stage in stages:  # every `to` task gets the item, whatever became of the others
            try:
                if stage is not run.sink and (rest := stage(item, run)) is not None:
                    await rest
            except StepFailure as failed:
                _report(failed, run)
        raise
    for number, stage in enumerate(stages):
        if (rest := stage(item, run)) is not None:
            return await _in_turn(rest, stages[number + 1 :], item, run)
    return None


def _as_failure(raised: StepFailure | asyncio.CancelledError, item: Item, run: Run) -> StepFailure:
    """Any cancellation but this run's own interruption goes on: the message is being handed back."""
    if isinstance(raised, StepFailure):
        return raised
    assert run.task
    reason, run.interruption = run.interruption, None
    if reason is None and not run.task.cancelling():
        reason = "the work that this step waited for was cancelled"
    elif reason is None or run.task.uncancel():
        raise raised
    step, item = run.whole.interrupted_at or (None, item)
    run.whole.interrupted_at = None
    return StepFailure(InterruptedRunError(reason), item, run, step)


def _report(failed: StepFailure, run: Run, what: str = "also failed") -> None:
    failure = failed.failure
    run.record.report("failure", failure.type, failure.message, failure.position)
    log.error("%s: %s", what, summary(failure))
