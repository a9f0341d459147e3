"""Compiles lists of steps to stages, each of which calls the next."""

from collections import Counter
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from typing import Any, cast

from msgspec import Struct

from foopipes.config.definitions import Chain, Step, every_step, with_else_steps
from foopipes.core.ids import stable_id
from foopipes.core.item import Item
from foopipes.core.record import StepInfo
from foopipes.core.task import Tap
from foopipes.flow.collect import Collector
from foopipes.flow.run import Run, Stage
from foopipes.flow.step import CompiledStep, StandIn, end


def _to_sink(item: Item, run: Run) -> Awaitable[None] | None:
    return run.sink(item, run) if run.sink else None


def _collectors(steps: Sequence[Step]) -> Iterator[Step]:
    """One in `otherwise` gathers all that its step rejects, and so ends with the chain around it."""
    for step in with_else_steps(steps):
        if isinstance(step.task.fixed, Collector):
            yield step
        yield from _collectors(step.nested_chains.get("otherwise", ()))


def _infos(pipeline: str, steps: Sequence[Step]) -> Iterator[StepInfo]:
    earlier: Counter[str] = Counter()
    for step in every_step(steps):
        earlier[written := f"{step.address.partition('.')[0]} {step.name} {step.written}"] += 1
        yield StepInfo(pipeline, step.address, step.name, str(step.position), stable_id(written, earlier[written])[:8])


class CompiledChain(Struct, frozen=True):
    head: Stage
    collectors: Sequence[CompiledStep]

    async def run(self, item: Item, run: Run, start: Stage | None = None) -> None:
        try:
            if (rest := (start or self.head)(item, run)) is not None:
                await rest
            for step in self.collectors:
                assert isinstance(step.task, Collector)
                if latest := step.task.latest(run):
                    await step.flush(step.task.remainder, latest, run)
        finally:
            for step in self.collectors:
                assert isinstance(step.task, Collector)
                step.task.discard(run)


class ChainCompiler:
    def __init__(
        self,
        pipeline: str,
        steps: Sequence[Step],
        config: Mapping[str, Any],
        taps: list[Tap],
        stand_in: StandIn | None,
        is_timed: bool,
    ) -> None:
        self.infos = tuple(_infos(pipeline, steps))
        self._is_timed = is_timed
        self.steps: dict[str, CompiledStep] = {}
        self.nested: dict[tuple[str, str], CompiledChain] = {}
        """By the step's address and the argument's name."""
        self._numbers = {info.address: number for number, info in enumerate(self.infos)}
        self._config = config
        self._taps = taps
        self._stand_in = stand_in

    def chain(self, steps: Sequence[Step], last: Stage = end, *, isolable: bool = False) -> CompiledChain:
        head = self._link(steps, last, isolable=isolable)
        return CompiledChain(head, [self.steps[step.address] for step in _collectors(steps)])

    def side_by_side(self, steps: Sequence[Step]) -> list[Stage]:
        return [self._link([step], end, isolable=True, side_by_side=True) for step in steps]

    def _link(self, steps: Sequence[Step], following: Stage, *, isolable: bool, side_by_side: bool = False) -> Stage:
        for step in reversed(steps):
            branch = step.options.fixed.else_ or Chain()
            # Only a lone step can be left outstanding: any after it would run inside its task.
            else_ = self._link(branch, following, isolable=isolable, side_by_side=side_by_side and len(branch) == 1)
            # An item that is left out of `collect: all` or `aggregate` would make their outputs silently wrong.
            isolable &= not any(cast(Collector, each.task.fixed).takes_all for each in _collectors([step]))
            number = self._numbers[step.address]
            compiled = CompiledStep(
                step, self.infos[number], number, following, self._taps, isolable=isolable, stand_in=self._stand_in
            )
            compiled.compile(else_, self._config, side_by_side=side_by_side, is_timed=self._is_timed)
            self.steps[step.address] = compiled
            for name, chain in step.nested_chains.items():
                if name == "otherwise":
                    compiled.otherwise = self._link(chain, end, isolable=False)
                else:
                    self.nested[step.address, name] = self.chain(chain, _to_sink)
            following = compiled.stage
        return following
