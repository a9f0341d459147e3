"""One pipeline's counts since the process started."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import add

from foopipes.core.record import COUNTERS, RunRecord, StepInfo

DURATION_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0)

StepKey = tuple[str, str]
"""Pipeline and mark, which an edit elsewhere in the file does not change."""
StepTotals = dict[StepKey, list[float]]


class Totals:
    def __init__(self) -> None:
        self.runs = Counter({"completed": 0, "aborted": 0, "failed": 0})
        self.seconds = 0.0
        self.no_longer_than = [0] * len(DURATION_BOUNDS)
        self.retries = 0
        self.failed_items = 0
        self.steps: StepTotals = {}
        """Those of the pipelines that it called too."""

    def add(self, finished: Sequence[RunRecord]) -> None:
        """Adding up many runs at once costs a fraction of adding each."""
        self.runs.update([record.status for record in finished])
        durations = sorted([max(0.0, (r.finished_at or 0) - (r.started_at or 0)) for r in finished])
        self.seconds += sum(durations)
        for number, bound in enumerate(DURATION_BOUNDS):
            self.no_longer_than[number] += bisect_right(durations, bound)
        self.add_work(finished)

    def add_work(self, records: Sequence[RunRecord]) -> None:
        self.retries += sum([record.retries for record in records])
        self.failed_items += sum([record.failed_items for record in records])
        add_steps(self.steps, records)


def add_steps(totals: StepTotals, records: Iterable[RunRecord]) -> None:
    groups: dict[int, tuple[Sequence[StepInfo], list[float]]] = {}
    for record in records:
        for tally in record.tallies:
            group = groups.get(id(tally.steps)) or groups.setdefault(id(tally.steps), (tally.steps, []))
            group[1].extend(tally.counts)
    for steps, counts in groups.values():
        width = len(steps) * COUNTERS
        sums = [sum(counts[column::width]) for column in range(width)]
        for number, step in enumerate(steps):
            add_counts(totals, (step.pipeline, step.mark), sums[number * COUNTERS :][:COUNTERS])


def add_counts(totals: StepTotals, key: StepKey, counts: list[float]) -> None:
    totals[key] = list(map(add, totals[key], counts)) if key in totals else counts
