"""The way back for an item that was set aside: through each `pipeline` call that led to its step, to that step."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from foopipes.core.arguments import BOUND
from foopipes.core.errors import TaskError
from foopipes.core.message import Message, ReplayStep, Resume, StepRef
from foopipes.flow.mended import check_rows, needs_input, with_layout
from foopipes.flow.outline import TO, to_task
from foopipes.flow.run import Runnable
from foopipes.flow.step_map import Resumption, StepMap

Pipelines = Mapping[str, Runnable]


def way_back(resume: Resume, first: Runnable, pipelines: Pipelines) -> list[Resumption]:
    """One for each of `resume.steps`. Raises `TaskError`, with the steps to choose from, if one cannot be found."""
    maps, way = _maps(resume, first, pipelines), []
    for level, (step, steps) in enumerate(zip(resume.steps, maps, strict=False)):
        found = _find(resume, level, maps)
        if isinstance(found, str):
            which = "a step" if step.address == TO else f"step {step.address} ({step.task})"
            raise TaskError(
                f"it was set aside at {which} of {step.pipeline!r}, and {found}. "
                f"Say where it goes on with --from-step: {_listed(_choices(resume, level, steps))}"
            )
        way.append(found)
    return way


def prepared(
    message: Message, pipeline: str, pipelines: Pipelines, addresses: Sequence[str], *, mended: bool
) -> Message:
    """The message of a replay, which starts at `addresses` if there are any. Raises `TaskError` if it cannot run."""
    resume, first = message.envelope.resume, pipelines.get(pipeline)
    assert resume
    if first is None:
        raise TaskError(f"its pipeline {pipeline!r} was removed, renamed or disabled")
    maps = _maps(resume, first, pipelines)
    if resume.malformed and len(maps) == len(resume.steps):
        resume = with_layout(resume, maps[-1])
    if addresses:
        resume = _with_choices(resume, maps, addresses)
    way = way_back(resume, first, pipelines)
    if resume.malformed:
        reader = maps[len(way) - 1].steps.get(way[-1].place.step)
        check_rows(message.item, resume, reader, has_new_data=mended)
    return replace(message, envelope=replace(message.envelope, resume=resume))


def replay_steps(resume: Resume, first: Runnable, pipelines: Pipelines) -> tuple[list[ReplayStep], str | None]:
    """All the steps to choose from, and why the operator has to choose, if that is so."""
    maps, choices, problem = _maps(resume, first, pipelines), [], None
    for level, steps in enumerate(maps):
        found = _find(resume, level, maps)
        start = None
        if isinstance(found, str):
            problem = problem or found
        else:
            start = found.place.start
            start = ",".join(found.place.targets) if start == TO and found.place.targets else start
        choices += _choices(resume, level, steps, start)
    return choices, problem


def _maps(resume: Resume, first: Runnable, pipelines: Pipelines) -> list[StepMap]:
    """The step map of each pipeline on the item's way, up to the first pipeline that is gone."""
    maps = [first.step_map]
    with suppress(KeyError):
        maps.extend(pipelines[step.pipeline].step_map for step in resume.steps[1:])
    return maps


def _find(resume: Resume, level: int, maps: Sequence[StepMap]) -> Resumption | str:
    steps, step = maps[level], resume.steps[level]
    is_call = level + 1 < len(resume.steps)
    is_reader = not is_call and resume.malformed and not resume.past_reader
    found = steps.find(step, inside=is_call or is_reader)
    if isinstance(found, str):
        return found
    if is_call:
        callee, options = resume.steps[level + 1].pipeline, steps.steps[found.place.step].options.fixed
        if level + 1 == len(maps):
            return f"the pipeline {callee!r} that it was in was removed, renamed or disabled"
        if not _calls(steps, found.place.step, maps[level + 1]):
            return f"that step no longer calls {callee!r}"
        lacks_arguments = step.arguments is None and "with_" in steps.steps[found.place.step].task.bound
        if options.into is not None or options.keep_result is not True or lacks_arguments:
            return "that step now needs its input, which the letter does not hold"
    if is_reader and step.outline and not resume.reader_input and needs_input(steps.steps[found.place.step]):
        return "that step now needs its input, which the letter does not hold"
    return found


def _calls(steps: StepMap, address: str, callee: StepMap) -> bool:
    names = (BOUND, callee.definition.id, callee.definition.name)
    return address != TO and any(name in names for name in steps.steps[address].calls)


def _choices(resume: Resume, level: int, steps: StepMap, start: str | None = None) -> list[ReplayStep]:
    pipeline = steps.definition.id
    prefix = f"{pipeline}:" if level + 1 < len(resume.steps) else ""
    choices = [
        ReplayStep(pipeline, prefix + address, step.name, str(step.position), address == start)
        for address, step in steps.steps.items()
    ]
    end_of_do = sum(to_task(address) is None for address in steps.steps)
    choices.insert(end_of_do, ReplayStep(pipeline, prefix + TO, None, None, start == TO))
    return choices


def _listed(choices: Sequence[ReplayStep]) -> str:
    def what(step: ReplayStep) -> str:
        line = step.position and re.search(r":(\d+):\d+$", step.position)
        return f"{step.task}, line {line[1]}" if line else "every `to` task"

    return ", ".join(f"{step.address} ({what(step)})" for step in choices)


def _with_choices(resume: Resume, maps: Sequence[StepMap], addresses: Sequence[str]) -> Resume:
    """An address is in the pipeline that set the item aside, unless another's id stands before it."""
    ids = [steps.definition.id for steps in maps]
    chosen: dict[int, list[str]] = {}
    for written in addresses:
        pipeline, _, address = written.rpartition(":")
        level = ids.index(pipeline) if pipeline in ids else len(maps) if pipeline else len(resume.steps) - 1
        if level >= len(maps) or not (address == TO or address in maps[level].steps):
            choices = [choice for at, steps in enumerate(maps) for choice in _choices(resume, at, steps)]
            raise TaskError(f"it cannot go on at {written!r}; the steps are {_listed(choices)}")
        chosen.setdefault(level, []).append(address)
    steps = list(resume.steps)
    for level in sorted(chosen):
        if level >= len(steps):
            raise TaskError(f"it cannot go on both at a step of {ids[level]!r} and at one outside that pipeline")
        old, here = steps[level], maps[level]
        steps[level] = new = here.chosen(old, *_start_and_targets(old, here, chosen[level]))
        if level + 1 == len(steps):
            past_reader = resume.malformed and not _is_reader(resume, new.address, here)
        elif level + 1 < len(maps) and _calls(here, new.address, maps[level + 1]):
            continue
        else:
            del steps[level + 1 :]
            past_reader = resume.malformed
        resume = replace(resume, past_reader=past_reader)
    return replace(resume, steps=tuple(steps))


def _start_and_targets(old: StepRef, steps: StepMap, addresses: list[str]) -> tuple[str, tuple[str, ...] | None]:
    """`to` tasks that are named beside another step are those that the item goes to after it."""
    targets = tuple(dict.fromkeys(address for address in addresses if to_task(address) == address))
    start, *others = {*addresses} - {*targets, TO} or [TO]
    if others or (targets and to_task(start)):
        raise TaskError(f"it can go on at one step, and then to some `to` tasks, but not at {' and '.join(addresses)}")
    if len(targets) == 1 and start == TO:
        return targets[0], None
    if targets or TO in addresses or to_task(start):
        return start, targets or None
    return start, _targets_left(old, steps)


def _targets_left(old: StepRef, steps: StepMap) -> tuple[str, ...] | None:
    """An item that has reached `to` does not go again to the tasks that have had it."""
    targets = (task,) if (task := to_task(old.address)) else old.targets
    if targets is None:
        return None
    found = steps.find_targets(old, targets)
    if found is None:
        raise TaskError(
            f"it was set aside on its way to {' and '.join(targets)}, and it cannot be told which task that is now. "
            "Name it with a second --from-step, or give `to` there for every task"
        )
    return found


def _is_reader(resume: Resume, address: str, steps: StepMap) -> bool:
    """Whether the step that was chosen for a row is the one that read it, rather than one that takes it."""
    old = resume.steps[-1]
    if resume.past_reader:
        return False
    found = steps.find(old, inside=True)
    return found.place.step == address if isinstance(found, Resumption) else steps.task_at(address) == old.task
