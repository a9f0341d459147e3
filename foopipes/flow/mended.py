"""A row that could not be read and has been mended: it is parsed again, and leaves its step as any other row did."""

import copy
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, get_args

from msgspec import UNSET
from msgspec.structs import replace

from foopipes.config.definitions import Step
from foopipes.core.errors import FoopipesError, FormatError, TaskError
from foopipes.core.item import MISSING, Item, RowFormat, RowLayout
from foopipes.core.message import ReaderInput, Resume
from foopipes.flow.failure import StepFailure
from foopipes.flow.run import Run, Stage
from foopipes.flow.step import CompiledStep
from foopipes.flow.step_map import StepMap
from foopipes.formats import ReadOptions, read_again

_FORMATS_BY_TASK: dict[str, RowFormat] = {"parsecsv": "csv", "lines": "lines"}
_OUTPUT_OPTIONS = frozenset({"publish", "await_", "keep_result", "into"})


def needs_input(reader: Step) -> bool:
    """Whether what the step does with an output depends on the item that it was given."""
    return reader.options.fixed.into is not None or not _OUTPUT_OPTIONS.isdisjoint(reader.options.bound)


def kept_input(reader: Step, given: Item) -> ReaderInput | None:
    """The step's input for a dead letter. It is kept only if the step needs it, since it may be the whole file."""
    if not needs_input(reader):
        return None
    is_passed_on = type(given.data) is bytes and reader.options.fixed.into is not None
    return ReaderInput(UNSET if given.json is MISSING else given.json, given.data if is_passed_on else None)


def with_layout(resume: Resume, steps: StepMap) -> Resume:
    """A letter from 0.1.0 does not say what format its row is in, but its step may."""
    old = resume.steps[-1]
    if old.outline or resume.layout or isinstance(steps.find(old, inside=True), str):
        return resume
    reader = steps.steps[old.address]
    format: Any = _FORMATS_BY_TASK.get(old.task) or getattr(reader.task.fixed, "format", None)
    if format not in get_args(RowFormat):
        return resume
    return replace(resume, layout=RowLayout(format, _read_options(reader).encoding or "utf-8"))


def check_rows(item: Item, resume: Resume, reader: Step | None, *, has_new_data: bool) -> None:
    """Raises `TaskError` unless all of it can be read now."""
    needs_data = "its data could not be read, so it needs new data"
    if not (has_new_data or resume.layout):
        raise TaskError(needs_data)
    try:
        for _ in _rows(item, resume, reader):
            pass
    except TaskError as error:
        raise FormatError(f"{'the new data cannot be read' if has_new_data else needs_data}: {error}") from None


def into_step(resume: Resume, following: Stage, reader: Step | None = None) -> Stage:
    """Parses the row, and hands it to `following`."""

    async def stage(item: Item, run: Run) -> None:
        for row in _guarded(_rows(item, resume, reader), item, run):
            if (rest := following(row, run)) is not None:
                await rest

    return stage


def out_of_reader(resume: Resume, reader: Step, step: CompiledStep) -> Stage:
    """Parses the row, and outputs it from the step that could not read it."""
    if needs_input(reader) and not resume.reader_input:  # a letter from 0.1.0
        return into_step(resume, step.following, reader)
    return into_step(resume, _as_output(resume.reader_input, reader, step), reader)


def _as_output(kept: ReaderInput | None, reader: Step, step: CompiledStep) -> Callable[[Item, Run], Awaitable[None]]:
    bound = {name: value for name, value in reader.options.bound.items() if name in _OUTPUT_OPTIONS}

    async def output(row: Item, run: Run) -> None:
        # To retry the step, or to set its input aside, would read the whole file again. So the input stands outside
        # any fan-out, and a failure here fails the replay, which becomes the same letter again.
        given = replace(_input_of(row, kept), fanout_path=())
        options = copy.copy(reader.options.fixed)
        vars(options).update(retries=0, fail_on_error=True, parallel=1)
        if "timeout" in reader.options.bound:
            options.timeout = None
        try:
            for name, value in bound.items():
                await run.fetch(value.reads, given)
                setattr(options, name, value.evaluate(given, run))
        except FoopipesError as error:
            raise StepFailure(error, row, run, step.info) from error
        await step.finish(row, given, run, options, late=True)

    return output


def _input_of(row: Item, kept: ReaderInput | None) -> Item:
    if kept is None:
        return row
    json = MISSING if kept.json is UNSET else kept.json
    if kept.body is None and json is not MISSING:
        return row.with_data(json)
    return replace(row, data=kept.body or b"", last_json=json)


def _rows(item: Item, resume: Resume, reader: Step | None) -> Iterator[Item]:
    """The first has the identity of the item. There are more if a quote that was never closed swallowed them."""
    if not (resume.layout and isinstance(item.data, str | bytes)):
        yield item
        return
    options = ReadOptions() if resume.past_reader or not reader else _read_options(reader)
    for number, row in enumerate(read_again(item, resume.layout, options)):
        yield row.as_output(number, item) if number else row


def _guarded(rows: Iterator[Item], item: Item, run: Run) -> Iterator[Item]:
    try:
        yield from rows
    except TaskError as error:
        raise StepFailure(error, item, run) from error


def _read_options(reader: Step) -> ReadOptions:
    """The step's options that can make a bad row readable. Those with a binding are left out."""
    given = {name: getattr(reader.task.fixed, name, None) for name in ("encoding", "quote", "escape")}
    written: dict[str, Any] = {name: value for name, value in given.items() if isinstance(value, str)}
    return ReadOptions(**written)
