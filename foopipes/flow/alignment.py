"""Finds an item's place in a pipeline that was edited, by comparing the outlines from before and after.

The place is a cut through the new steps, with all that the item has passed before it and all that it has not behind
it. Of those cuts, the one that the fewest edits explain is taken. If two are as likely, none is.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import takewhile
from math import inf
from typing import NamedTuple

from foopipes.flow.outline import TO, Fingerprint, fingerprints, to_task

Steps = Sequence[Fingerprint]

# Adding or removing a step counts as 1.
_EDITED, _REPLACED = 1, 2

_GONE = "that step is gone"
_UNCLEAR = "the steps there were changed in a way that can be read in more than one way"
_REORDERED = "steps that it has passed now come after steps that it has not"


class Place(NamedTuple):
    start: str
    """The address at which the item goes on."""
    step: str
    """Where its own step now stands. Steps that were put in to mend it come first."""
    targets: tuple[str, ...] | None
    """The `to` tasks that it has yet to reach, if the others have had it."""


class _LostError(Exception):
    pass


@lru_cache(maxsize=256)  # the letters of one import all ask the same
def find_place(old: str, new: str, address: str, targets: tuple[str, ...] | None, *, inside: bool) -> Place | str:
    """The place, or why it cannot be told. `inside` is for an item that the step has yet to output."""
    if task := to_task(address):
        targets = (task,)
    if old == new:
        return Place(address, address, targets)
    was: Steps = fingerprints(old)
    now: Steps = fingerprints(new)
    try:
        if targets is not None:
            was, now, targets = _without_other_targets(was, now, targets)
        end_of_do = sum(not step.in_to for step in now)
        alignment = _Alignment(was, now, len(now) if task else end_of_do)
        if address == TO:
            cut = alignment.past_other_branches(None, alignment.cut(len(was) - _count_to(was)))
            return Place(TO if cut == end_of_do else now[cut].address, TO, targets)
        index = [step.address for step in was].index(address)
        cut, own = alignment.around(index) if inside else alignment.ahead_of(index)
    except _LostError as lost:
        return str(lost)
    return Place(TO if cut == end_of_do and not inside else now[cut].address, now[own].address, targets)


def find_targets(old: str, new: str, targets: Sequence[str]) -> tuple[str, ...] | None:
    """The addresses that these `to` tasks have now, if that can be told."""
    try:
        return _without_other_targets(fingerprints(old), fingerprints(new), targets)[2]
    except _LostError:
        return None


def _count_to(steps: Steps) -> int:
    """How many steps at the end are in `to`."""
    return len(list(takewhile(lambda step: step.in_to, reversed(steps))))


def _without_other_targets(was: Steps, now: Steps, targets: Sequence[str]) -> tuple[Steps, Steps, tuple[str, ...]]:
    """Leaves out the `to` tasks that the item is not meant for. One that was moved to `do` counts as passed."""
    old_chain, new_chain = ([step for step in steps if not step.in_to] for steps in (was, now))
    old_tasks, new_tasks = ([step for step in steps if to_task(step.address) == step.address] for steps in (was, now))
    moved = (_contents(new_chain) - _contents(old_chain)) & (_contents(old_tasks) - _contents(new_tasks))
    staying = [task for task in old_tasks if task.address in targets and not moved[task.content]]
    found = tuple(_same_to_task(task, old_tasks, new_tasks).address for task in staying)
    passed = [task for task in old_tasks if task.address not in targets and moved[task.content]]
    return (
        [*passed, *old_chain, *(step for step in was if to_task(step.address) in targets)],
        [*new_chain, *(step for step in now if to_task(step.address) in found)],
        found,
    )


def _same_to_task(task: Fingerprint, was: Steps, now: Steps) -> Fingerprint:
    """Their order means nothing, except that an edited one must be where it was among those that were not edited."""
    old_twins, new_twins = ([one for one in steps if one.content == task.content] for steps in (was, now))
    if len(new_twins) >= len(old_twins):
        return new_twins[old_twins.index(task)]
    if new_twins:
        raise _LostError(_UNCLEAR)
    kept = _contents(was).keys() & _contents(now).keys()

    def edited(steps: Steps) -> list[Fingerprint]:
        return [one for one in steps if one.task == task.task and one.content not in kept]

    def kept_ahead(step: Fingerprint, steps: Steps) -> set[str]:
        return kept & _contents(steps[: steps.index(step)]).keys()

    if not (candidates := edited(now)):
        raise _LostError(_GONE)
    rivals = [one for one in edited(was) if kept_ahead(one, was) == kept_ahead(task, was)]
    candidates = [one for one in candidates if kept_ahead(one, now) == kept_ahead(task, was)]
    if len(rivals) != 1 or len(candidates) != 1:
        raise _LostError(_UNCLEAR)
    return candidates[0]


class _Alignment:
    """An `index` is one of the old steps, and a `cut` is the number of new steps that lie before the item."""

    def __init__(self, was: Steps, now: Steps, last_cut: int) -> None:
        self._was, self._now, self._last_cut = was, now, last_cut
        self._old, self._new = _contents(was), _contents(now)
        self._gone, self._added = self._old - self._new, self._new - self._old
        self._edits_before = _edit_distances(was, now, self._edits)
        self._edits_after = [row[::-1] for row in reversed(_edit_distances(was[::-1], now[::-1], self._edits))]

    def around(self, index: int) -> tuple[int, int]:
        """For an item that is inside a step: that step itself, twice."""
        self._check_neighbours(index)
        costs = {own: cost for own, cost in self._counterparts(index, 0).items() if self._is_like(index, own)}
        if not costs or (self._gone[self._was[index].content] and min(costs.values()) > self._edits_after[0][0]):
            raise _LostError(_GONE)
        own = _cheapest(costs)
        if self._crosses(index + 1, own + 1) or own >= self._last_cut:
            raise _LostError(_REORDERED)
        return own, own

    def ahead_of(self, index: int) -> tuple[int, int]:
        """For an item that failed at a step: the cut, and that step."""
        if self._was[index].address.endswith(".else.0") and (mended := self._ahead_of_condition(index)):
            return mended
        self._check_neighbours(index)
        cut, step = self.cut(index), self._was[index]
        costs = self._counterparts(index, cut)
        own = min(costs, key=lambda own: (costs[own], own), default=None)
        fewest = self._edits_before[index][cut] + self._edits_after[index][cut]
        if own is None or (self._gone[step.content] and costs[own] > fewest):
            raise _LostError(_GONE)
        if not self._is_like(index, own) and self._vanished(reversed(self._was[:index])):
            raise _LostError(_UNCLEAR)
        cut = self.past_other_branches(step, cut)
        if cut > own:
            raise _LostError("that step is now in an `else` that it may not have taken")
        return cut, own

    def _ahead_of_condition(self, index: int) -> tuple[int, int] | None:
        """Nothing has run since the `if` sent the item to this `else`, so a mend may be at the `if` or ahead of it."""
        try:
            cut, own = self.ahead_of(index - 1)
        except _LostError:
            return None
        if cut == own and self._now[own].content == self._was[index - 1].content:
            return None
        costs = self._counterparts(index, own + 1)
        return cut, min(costs, key=costs.__getitem__, default=own)

    def cut(self, index: int) -> int:
        """Straight after the last step that the item has passed, so that it takes the steps that were put in there."""
        possible = {cut for cut in range(self._last_cut + 1) if not self._crosses(index, cut)}
        if not possible:
            raise _LostError(_REORDERED)
        costs = {}
        for cut in possible:
            before = self._edits_before[index][cut]
            if cut - 1 in possible:  # the step before this cut must then be one that the item has passed
                pairs = (self._edits_through(old, cut - 1) + index - old - 1 for old in range(index))
                before = min(pairs, default=inf)
            costs[cut] = before + self._edits_after[index][cut]
        cut = _cheapest(costs)
        # A step that seems to be put in may be a passed one that was both moved and edited.
        put_in = _tasks(takewhile(self._is_new, self._now[cut:])) - _tasks(self._vanished(self._was[index:]))
        removed = _tasks(filter(self._is_removed, self._was[:index])) - _tasks(filter(self._is_new, self._now[:cut]))
        if put_in & removed:
            raise _LostError(_UNCLEAR)
        return cut

    def past_other_branches(self, step: Fingerprint | None, cut: int) -> int:
        """Leaves out what was put at the end of an `else` that the item is not in."""
        taken = _conditions(step, self._was) if step else []
        while cut < len(self._now) and not all(
            any(self._edits(old, new) <= _EDITED for old in taken) for new in _conditions(self._now[cut], self._now)
        ):
            if not self._added[self._now[cut].content]:
                raise _LostError("a step that it has not passed is now in an `else` that it may not have taken")
            cut += 1
        return cut

    def _check_neighbours(self, index: int) -> None:
        """Edited steps of one task, on both sides of the item with no unchanged step between, cannot be told apart."""
        if _tasks(self._vanished(reversed(self._was[:index]))) & _tasks(self._vanished(self._was[index:])):
            raise _LostError(_UNCLEAR)

    def _crosses(self, index: int, cut: int) -> bool:
        """Whether a step that is written as before would have changed sides."""
        passed, skipped = _contents(self._was[:index]), _contents(self._now[:cut])
        ahead, to_run = self._old - passed, self._new - skipped
        return bool((passed - skipped) & (to_run - ahead) or (skipped - passed) & (ahead - to_run))

    def _counterparts(self, index: int, first: int) -> dict[int, float]:
        """For each new step that the old one may have become: how many edits that takes in all."""
        costs = {
            new: self._edits_through(index, new) + self._edits_after[index + 1][new + 1]
            for new in range(first, len(self._now))
        }
        return {new: cost for new, cost in costs.items() if cost < inf}

    def _edits_through(self, old: int, new: int) -> float:
        return self._edits_before[old][new] + self._edits(self._was[old], self._now[new])

    def _edits(self, old: Fingerprint, new: Fingerprint) -> float:
        if old.content == new.content:
            return 0
        if old.content not in self._gone or new.content not in self._added or old.in_to != new.in_to:
            return inf
        return _EDITED if old.task == new.task else _REPLACED

    def _is_like(self, old: int, new: int) -> bool:
        return self._was[old].task == self._now[new].task

    def _is_new(self, step: Fingerprint) -> bool:
        return step.content not in self._old

    def _is_removed(self, step: Fingerprint) -> bool:
        return step.content not in self._new

    def _vanished(self, steps: Iterable[Fingerprint]) -> list[Fingerprint]:
        """The removed steps at the start of `steps`."""
        return list(takewhile(self._is_removed, steps))


def _edit_distances(was: Steps, now: Steps, edits: Callable[[Fingerprint, Fingerprint], float]) -> list[list[float]]:
    """Levenshtein's table: `[i][j]` is the distance from the first `i` old steps to the first `j` new ones."""
    table: list[list[float]] = [list(range(len(now) + 1))]
    for old in was:
        above, row = table[-1], [table[-1][0] + 1]
        for at, new in enumerate(now):
            row.append(min(above[at] + edits(old, new), above[at + 1] + 1, row[at] + 1))
        table.append(row)
    return table


def _cheapest(costs: dict[int, float]) -> int:
    fewest = min(costs.values())
    first, *others = (key for key, cost in costs.items() if cost == fewest)
    if others:
        raise _LostError(_UNCLEAR)
    return first


def _conditions(step: Fingerprint, steps: Steps) -> list[Fingerprint]:
    """The steps in whose `else` it stands."""
    return [other for other in steps if step.address.startswith(f"{other.address}.else.")]


def _contents(steps: Iterable[Fingerprint]) -> Counter[str]:
    return Counter(step.content for step in steps)


def _tasks(steps: Iterable[Fingerprint]) -> Counter[tuple[bool, str]]:
    return Counter((step.in_to, step.task) for step in steps)
