"""A pipeline's sections, and the order in which a run goes through them."""

import asyncio
import logging
from collections.abc import Awaitable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from msgspec.structs import replace

from foopipes.config.definitions import SECTIONS, PipelineDefinition
from foopipes.core.errors import Abort, Superseded, TaskError
from foopipes.core.item import Item
from foopipes.core.message import Resume, StepRef
from foopipes.core.record import COUNTERS, RunRecord, Tally
from foopipes.core.task import Tap
from foopipes.flow.aside import item_letter
from foopipes.flow.call import resumed_outputs
from foopipes.flow.chain import ChainCompiler, CompiledChain
from foopipes.flow.cursors import cursor_reads
from foopipes.flow.dedupe import past_keys
from foopipes.flow.failure import InterruptedRunError, RunFailure, StepFailure, Unread, forget_frames, summary
from foopipes.flow.guards import Guard
from foopipes.flow.mended import into_step, out_of_reader
from foopipes.flow.outline import TO
from foopipes.flow.places import Places
from foopipes.flow.replay import way_back
from foopipes.flow.run import Run, Stage
from foopipes.flow.step import StandIn
from foopipes.flow.step_map import StepMap
from foopipes.flow.waits import Firmness

log = logging.getLogger(__name__)


class CompiledPipeline:
    def __init__(
        self,
        definition: PipelineDefinition,
        config: Mapping[str, Any],
        taps: list[Tap],
        guard: Guard,
        stand_in: StandIn | None = None,
        *,
        is_timed: bool = False,
    ) -> None:
        """With `is_timed`, a run whose record asks for it notes when items come to each step."""
        self.guard = guard
        self.places: Places | None = None
        self.definition = definition
        self.id = definition.id
        self.continue_on_error = definition.options.continue_on_error
        self._timeout = definition.options.timeout
        sections = definition.sections
        self.cursor_reads = cursor_reads(definition)
        self.handles_failure = bool(sections["error"] or self._timeout)
        compiler = ChainCompiler(
            self.id, [step for name in SECTIONS for step in sections[name]], config, taps, stand_in, is_timed
        )
        self._to = compiler.side_by_side(sections["to"])
        self._chain = compiler.chain((*sections["from"], *sections["do"]), self._leave, isolable=True)
        self._then, self._error, self._finally = (
            compiler.chain(sections[name]) if sections[name] else None for name in ("then", "error", "finally")
        )
        self.head = self._chain.head
        self.is_plain = not (self._timeout or self._then or self._finally or self._chain.collectors or guard.up_front)
        """Whether a run has nothing to do before `head`, nor after its writes unless something fails."""
        self.infos, self._steps, self._nested = compiler.infos, compiler.steps, compiler.nested
        self.handling_steps: Collection[str] = {
            address
            for address, step in self._steps.items()
            if (options := step.fixed_options).retries is not None
            or options.timeout
            or options.fail_on_error is not True
        }
        self.step_map = StepMap(definition, {address for address, step in self._steps.items() if step.isolable})
        # A replayed item enters the callee midway, so the caller's input is not there to be passed on.
        self.call_sites = {
            address: replace(step.ref, outline=self.step_map.outline)
            for address, step in self._steps.items()
            if step.isolable and step.fixed_options.into is None and step.fixed_options.keep_result is True
        }

    async def run_nested(self, address: str, argument: str, item: Item, run: Run) -> None:
        await self._nested[address, argument].run(item, run)

    def tally(self, record: RunRecord) -> list[float]:
        """This pipeline's counters in a run's record, the same for every call that the run makes of it."""
        for tally in record.tallies:
            if tally.steps is self.infos:
                return tally.counts
        record.tallies.append(tally := Tally(self.infos, [0] * (COUNTERS * len(self.infos))))
        return tally.counts

    async def execute(
        self,
        item: Item,
        run: Run,
        resume: Resume | None = None,
        unusable: Exception | None = None,
        rest: Awaitable[None] | None = None,
    ) -> None:
        """Raises `RunFailure` or `Abort`.

        `unusable` is why the message cannot even start. With `rest`, `head` has been called, and this finishes that.
        """
        failed: StepFailure | None = None
        abort: Abort | None = None
        stopped_in = resume.section if resume else None
        whole_run = not (resume and (resume.steps or resume.section == "end"))
        run.task = asyncio.current_task()
        timer = None
        try:
            try:
                if unusable:
                    raise StepFailure(unusable, item, run)
                if not rest and (self.places or self.guard.up_front):
                    await self._enter(run)
                timer = self._timeout and self._start_timer(run)
                if stopped_in is None:
                    try:
                        await self._deliver(item, run, resume if resume and resume.steps else None, rest)
                    except Abort as raised:
                        abort, run.aborted = raised, True
                    if abort or not run.scope:
                        run.pending.close(run.given.claims)
                    stopped_in = "then"
                if self._then and whole_run and stopped_in == "then" and not isinstance(abort, Superseded):
                    await self._then.run(item, run)
            except Abort as raised:
                abort = raised
            except (StepFailure, asyncio.CancelledError) as raised:
                failed = _as_failure(raised, item, run)
                run.pending.close(run.given.claims)
            if self._timeout and (failed or self._finally):  # cleaning up gets its own time
                if timer:
                    timer.cancel()
                timer = self._start_timer(run)
            if failed:
                try:
                    await self._handle(failed, run)
                except Abort as raised:
                    forget_frames(failed)
                    failed, abort = None, raised
            if self._finally and whole_run:
                last = replace(item, system_metadata=failed.item_with_error.system_metadata) if failed else item
                if late := await self._clean_up(self._finally, last, run, failed):
                    failed, stopped_in = late, "finally"
        finally:
            run.task = None
            if self.places:
                run.leave_place()
            if timer:
                timer.cancel()
        if failed:
            if stopped_in and whole_run:
                resume = _resume_at(stopped_in, run)
            raise RunFailure(failed, resume)
        if abort:
            raise abort

    async def _enter(self, run: Run) -> None:
        if (
            run.guard is self.guard
            and self.guard.up_front
            and (waiting := run.state.lock(run.guard.up_front, Firmness.READ))
        ):
            await waiting
        await run.take_place()

    def _start_timer(self, run: Run) -> asyncio.TimerHandle:
        assert self._timeout
        reason = f"the run timed out after {self._timeout:g} s"
        return asyncio.get_running_loop().call_later(self._timeout, run.interrupt, reason)

    async def _deliver(self, item: Item, run: Run, resumed: Resume | None, rest: Awaitable[None] | None) -> None:
        """`from`, `do` and `to`, and then the commit."""
        pending = run.pending
        try:
            try:
                if resumed or self._chain.collectors:
                    await self._chain.run(item, run, self._start_at(resumed, item, run) if resumed else None)
                elif rest or (rest := self.head(item, run)) is not None:
                    await rest
            except (StepFailure, Abort) as first:
                if failed := await pending.finish_to(run):
                    if isinstance(first, Abort) or not isinstance(failed, StepFailure):
                        raise failed from None  # an abort must not hide that an earlier item was not delivered
                    _report(failed, run)
                raise
            if failed := await pending.finish_to(run):
                raise failed
        except BaseException:
            await pending.cancel_to()
            raise
        if pending.final_work and (self._then or not run.scope or not pending.is_open):
            try:
                await pending.finish_final_work()
            except Exception as error:
                raise StepFailure(error, item, run) from error
        if not run.scope and pending.has_changes:
            remaining = None
            if (self._then or self._finally) and not resumed:
                remaining = _resume_at("then", run)
            try:
                await pending.commit(partial(run.surroundings.commit, run, remaining))
            except Exception as error:
                raise StepFailure(error, item, run) from error

    def _start_at(self, resume: Resume, item: Item, run: Run) -> Stage:
        """The way is found again here, since the config may have been edited after the replay was asked for."""
        try:
            run.resumption = way_back(resume, self, run.surroundings.pipelines)[0]
        except TaskError as error:
            raise StepFailure(error, item, run) from None
        start = run.resumption.place.start
        if len(resume.steps) > 1:
            return lambda item, run: self._steps[start].resume(resumed_outputs(resume, item, run, start), item, run)
        if resume.malformed and not resume.past_reader:
            return out_of_reader(resume, self.step_map.steps[start], self._steps[start])
        stage = self._leave if start == TO else self._steps[start].stage
        stage = into_step(resume, stage) if resume.malformed else stage
        keys = [key for key in resume.dedupe_keys if key.store in run.surroundings.project.namespaces.stores]
        return partial(past_keys, keys, stage) if keys else stage

    def _leave(self, item: Item, run: Run) -> Awaitable[None] | None:
        """The stage after `do`."""
        run.empty = False
        stages = [*self._to, run.sink] if run.sink else self._to
        if run.resumption and (targets := run.resumption.place.targets) is not None:
            stages = [self._steps[address].stage for address in targets]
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

    async def set_aside(self, failed: StepFailure, step: StepRef, run: Run, *, unread: Unread | None) -> None:
        try:
            await run.surroundings.keep(run, await item_letter(failed, step, run, unread))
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


def _resume_at(section: Literal["then", "finally", "end"], run: Run) -> Resume:
    return Resume(section, attributes=run.attributes, run=run.facts, empty=run.empty, aborted=run.aborted)


def _as_failure(raised: StepFailure | asyncio.CancelledError, item: Item, run: Run) -> StepFailure:
    """Any cancellation but this run's own interruption goes on: the message is being handed back."""
    if isinstance(raised, StepFailure):
        return raised
    task = asyncio.current_task()
    assert task
    reason, run.interruption = run.interruption, None
    if reason is None and not task.cancelling():
        reason = "the work that this step waited for was cancelled"
    elif reason is None or task.uncancel():
        raise raised
    step, item = run.shared.interrupted_at or (None, item)
    run.shared.interrupted_at = None
    forget_frames(raised)
    return StepFailure(InterruptedRunError(reason), item, run, step)


def _report(failed: StepFailure, run: Run, what: str = "also failed") -> None:
    failure = failed.failure
    run.record.report("failure", failure.type, failure.message, failure.position)
    log.error("%s: %s", what, summary(failure))
    forget_frames(failed)
