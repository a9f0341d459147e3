"""With random edits between a failure and its replay, no step runs twice and none is skipped."""

import copy
import itertools
import json
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pytest

from foopipes.admin.dead import DeadLetterOffice
from foopipes.admin.shapes import Selection

PIPELINES = 150
TASKS = ("one", "two", "three")
PLUGIN = """
import json
from foopipes.api import Task, TaskError

class Traced(Task):
    text: int

    def prepare(self, setup):
        self._place, self._failing = [setup.pipeline, setup.address], setup.config["failing"]

    def run(self, item, run):
        if self._failing.get(self._place[0]) == self._place[1]:
            raise TaskError("it fails here")
        with open(run.host.folder / "trace.jsonl", "a") as trace:
            print(json.dumps(self._place), file=trace)
        return item

class One(Traced, names="one", default="text"):
    "A task."

class Two(Traced, names="two", default="text"):
    "A task."

class Three(Traced, names="three", default="text"):
    "A task."
"""


@dataclass(eq=False)
class Step:
    task: str
    text: int
    name: int
    """The text that it had at first. Steps that were written alike count as one step that runs several times."""
    holds: bool = True
    otherwise: list | None = None
    is_touched: bool = field(default=False, repr=False)

    def written(self):
        branch = {"if": str(self.holds), "else": [step.written() for step in self.otherwise or ()]}
        return {self.task: self.text, **({} if self.otherwise is None else branch)}


class Case:
    def __init__(self, id_, chance):
        self.id, self._chance, self._texts = id_, chance, itertools.count()
        self.chain, self.to = [], []
        for steps, least, most in (self.chain, 1, 6), (self.to, 1, 3):
            for _ in range(chance.randint(least, most)):
                twin = steps and chance.random() < 0.15 and chance.choice(steps)
                steps.append(copy.copy(twin) if twin and twin.otherwise is None else self._step(branches=True))
        self._in_from = chance.randint(0, len(self.chain))
        self.failing = chance.choice(list(self.path()))
        self.edits = []

    def _step(self, branches=False):
        text = next(self._texts)
        step = Step(self._chance.choice(TASKS), text, text)
        if branches and self._chance.random() < 0.25:
            step.holds = self._chance.random() < 0.3
            step.otherwise = [self._step(self._chance.random() < 0.3) for _ in range(self._chance.randint(1, 3))]
        return step

    def sections(self):
        """`from` starts with the fan-out."""
        return {"from": (self.chain[: self._in_from], 1), "do": (self.chain[self._in_from :], 0), "to": (self.to, 0)}

    def written(self):
        steps = {name: [step.written() for step in steps] for name, (steps, _) in self.sections().items()}
        steps["from"].insert(0, {"select": "$[*]"})
        return {"id": self.id, "when": [{"queue": "in"}], "continueOnError": True, **steps}

    def path(self):
        """By address, the steps that an item runs if none fails."""

        def walk(steps, address, first=0):
            for number, step in enumerate(steps, first):
                if step.holds:
                    yield f"{address}.{number}", step
                else:
                    yield from walk(step.otherwise, f"{address}.{number}.else")

        return {at: step for name, (steps, first) in self.sections().items() for at, step in walk(steps, name, first)}

    def _lists(self, steps):
        yield steps
        for step in steps:
            if step.otherwise is not None:
                yield from self._lists(step.otherwise)

    def edit(self):
        chance = self._chance
        steps = chance.choice([self.chain, *self._lists(self.chain), *self._lists(self.to)])
        untouched = [step for step in steps if not step.is_touched]
        kind = chance.choice(("add", "remove", "change", "move", "split")) if untouched else "add"
        step = self._step() if kind == "add" else chance.choice(untouched)
        if kind in ("remove", "move"):
            steps.remove(step)
        if kind in ("add", "move"):
            steps.insert(chance.randint(0, len(steps)), step)
        if kind == "change":
            step.text = next(self._texts)
        if kind == "split":
            self._in_from = chance.randint(0, len(self.chain))
        step.is_touched = True
        self.edits.append(kind)


def config(cases, failing):
    pipelines = [case.written() for case in cases]
    return json.dumps({"plugins": ["traced"], "config": {"failing": failing}, "pipelines": pipelines})


def ran(project, cases):
    names, paths = defaultdict(Counter), {case.id: case.path() for case in cases}
    for pipeline, address in project.lines("trace.jsonl"):
        names[pipeline][paths[pipeline][address].name] += 1
    (project.path / "trace.jsonl").unlink()
    return names


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "edits", "least_replayed"), [(1, 1, 0.88), (2, 1, 0.88), (3, 2, 0.8), (4, 3, 0.75)])
async def test_no_step_runs_twice_and_none_is_skipped(project, seed, edits, least_replayed):
    project.write("plugins/traced.py", PLUGIN)
    cases = [Case(f"p{number}", random.Random(f"{seed} {number}")) for number in range(PIPELINES)]
    letters = (await project.settle(config(cases, {case.id: case.failing for case in cases}), [{}])).dead
    assert len(letters) == PIPELINES
    before, old = ran(project, cases), {case.id: (case.written(), set(case.path().values())) for case in cases}
    times = {case.id: Counter(step.name for step in case.path().values()) for case in cases}
    for case in cases:
        for _ in range(edits):
            case.edit()
    async with project.inside(config(cases, {})) as inside:
        await DeadLetterOffice(inside.control).replay(Selection(all=True))
        await inside.idle()
        kept = await inside.dead()
    assert all(letter in letters for letter in kept)
    after, refused = ran(project, cases), {letter.pipeline for letter in kept}
    assert len(refused) <= PIPELINES * (1 - least_replayed)
    faults = []
    for case in cases:
        written, old_steps = old[case.id]
        left = Counter(step.name for step in case.path().values() if step in old_steps)
        had_not_run = times[case.id] - before[case.id]
        twice = {name for name in times[case.id] if after[case.id][name] > had_not_run[name]}
        skipped = {name for name in left if before[case.id][name] + after[case.id][name] < left[name]}
        if after[case.id] if case.id in refused else twice or skipped:
            faults.append(f"{twice=} {skipped=} at {case.failing} after {case.edits}\n{written}\n{case.written()}")
    assert not faults, "\n\n".join(faults)
