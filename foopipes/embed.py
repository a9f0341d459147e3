"""`Pipeline`: extract, transform and load from a Python program, on the daemon's engine."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from types import AsyncGeneratorType, SimpleNamespace
from typing import Any, Generic, Literal, Self, TypeVar, cast, overload

from foopipes.binding.python import call_function
from foopipes.config.arguments import Loaded
from foopipes.config.definitions import SECTIONS, Chain, PipelineDefinition, PipelineOptions, Step, StepOptions, Uses
from foopipes.config.nodes import Position, Table
from foopipes.core import clock
from foopipes.core.ids import new_id
from foopipes.core.item import Item
from foopipes.core.message import Message
from foopipes.core.record import RunRecord
from foopipes.core.secrets import Secrets
from foopipes.core.task import RunContext, Task
from foopipes.flow.failure import RunFailure
from foopipes.flow.guards import Guard
from foopipes.flow.pipeline import CompiledPipeline
from foopipes.flow.run import Run, SharedRunState, Surroundings

T = TypeVar("T")
U = TypeVar("U")

_NOWHERE = Position("<python>", 1, 1)


@dataclass
class Stage:
    kind: Literal["extract", "transform", "load"]
    code: Any = field(repr=False)
    item_count: int = 0
    """How many items it output or, for `load`, took."""
    skipped_count: int = 0
    """How many of its inputs gave no output."""


class _StageTask(Task, names="stage"):
    stage: Stage

    async def run(self, item: Item, run: RunContext) -> AsyncIterator[Item]:
        stage = self.stage
        before = stage.item_count
        async with aclosing(_extracted(stage.code) if stage.kind == "extract" else self._called(item.data)) as values:
            async for value in values:
                stage.item_count += stage.kind != "load"
                yield Item(value)
        stage.skipped_count += stage.kind == "transform" and stage.item_count == before

    async def _called(self, data: Any) -> AsyncGenerator[Any, None]:
        loads = self.stage.kind == "load"
        self.stage.item_count += loads
        result = await call_function(self.stage.code, data)
        if isinstance(result, AsyncGeneratorType):
            async with aclosing(result):
                async for value in result:
                    if value is not None and not loads:
                        yield value
        elif result is not None and not loads:
            yield result
        if loads:
            yield data


async def _extracted(source: Iterable[Any] | AsyncIterable[Any]) -> AsyncGenerator[Any, None]:
    """A plain iterable is read on the caller's thread, to which a database cursor may be tied."""
    if isinstance(source, AsyncIterable):
        async for value in source:
            yield value
    else:
        for value in source:
            yield value


class Pipeline(Generic[T]):
    """`await Pipeline.extract(rows).transform(clean).load(save).run()`

    Items go through one at a time, in order. Nothing is retried or queued.
    """

    def __init__(self, first: Stage) -> None:
        self.stages: tuple[Stage, ...] = (first,)
        self._name: str | None = None
        self._has_run = False

    @staticmethod
    def extract(source: Iterable[U] | AsyncIterable[U]) -> "Pipeline[U]":
        if not isinstance(source, Iterable | AsyncIterable):
            raise TypeError(f"extract takes an iterable or an async iterable, not {type(source).__name__}")
        return Pipeline(Stage("extract", source))

    @overload
    def transform(self, function: Callable[[T], AsyncIterator[U | None]]) -> "Pipeline[U]": ...
    @overload
    def transform(self, function: Callable[[T], Iterator[U | None]]) -> "Pipeline[U]": ...
    @overload
    def transform(self, function: Callable[[T], Awaitable[U | None]]) -> "Pipeline[U]": ...
    @overload
    def transform(self, function: Callable[[T], U | None]) -> "Pipeline[U]": ...
    def transform(self, function: Callable[[T], Any]) -> "Pipeline[Any]":
        """Sync or async, plain or a generator. `return` gives one output, `yield` many, and None none."""
        return self._followed_by(Stage("transform", function))

    def load(self, function: Callable[[T], object]) -> "Pipeline[T]":
        """What the function gives is ignored, and the item goes on to any further stage."""
        return self._followed_by(Stage("load", function))

    @property
    def name(self) -> str | None:
        return self._name

    def with_name(self, name: str) -> Self:
        if not isinstance(name, str):
            raise TypeError(f"a name is a str, not {type(name).__name__}")
        self._name = name
        return self

    async def run(self) -> None:
        """Once only, since it uses up its source. A stage's exception reaches the caller unchanged."""
        if self._has_run:
            raise RuntimeError("a pipeline runs only once")
        self._has_run = True
        compiled = CompiledPipeline(self._definition(), {}, [], Guard())
        outside = cast(Surroundings, SimpleNamespace(host=SimpleNamespace(secrets=Secrets())))
        message = Message(new_id(), "python", Item(None), clock.now())
        record = RunRecord(message.id, compiled.id, "python", "running")
        run = Run(outside, compiled, SimpleNamespace(message=message), record, SharedRunState())
        try:
            return await compiled.execute(message.item, run)
        except RunFailure as failed:
            cause = failed.cause.cause
        raise cause  # outside the `except`, so that `RunFailure` does not become its `__context__`

    def _followed_by(self, stage: Stage) -> "Pipeline[Any]":
        if not callable(stage.code):
            raise TypeError(f"{stage.kind} takes a function, not {type(stage.code).__name__}")
        self.stages += (stage,)
        return self

    def _definition(self) -> PipelineDefinition:
        options = Loaded(StepOptions(retries=0), {}, _NOWHERE, {})
        steps = Chain(
            Step(stage.kind, f"do.{number}", _NOWHERE, Loaded(_StageTask(stage=stage), {}, _NOWHERE, {}), options)
            for number, stage in enumerate(self.stages)
        )
        sections = {**dict.fromkeys(SECTIONS, Chain()), "do": steps}
        return PipelineDefinition(
            self._name or "python", PipelineOptions(), None, 1, 1, (), sections, Uses(), Table(_NOWHERE, {}), ""
        )
