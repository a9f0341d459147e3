"""The task `aggregate`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from foopipes.binding.folds import Compute, GroupBy, folded, group_key, is_left_out, measures, result_of
from foopipes.core.errors import LimitError, TaskError
from foopipes.core.item import EMPTY, Item
from foopipes.core.limits import MAX_GATHERED_ITEMS
from foopipes.core.task import Outputs, RunContext
from foopipes.flow.claims import Claim, hold, release
from foopipes.flow.collect import Collector
from foopipes.flow.run import Run


class _Group(Struct):
    first: Item
    """Its data is the values of `by`."""
    states: dict[str, Any] = {}
    lists: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    distinct: set[tuple[str, bytes]] = set()
    claims: list[Claim] = []


class _Groups(Struct):
    latest: Item
    functions: dict[str, str]
    by_key: dict[bytes, _Group] = {}


class Aggregate(Collector, names="aggregate", default="compute"):
    """Sums up this run's items, and outputs one object for each group, in order of first appearance.

    No items give no output, and an item that fails on its way here fails the run, even with `continueOnError`.
    An output has the metadata of its group's first item.
    [Batches, windows and joins](gathering.md#compute) has the functions.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        do:
          - select: "lines[*]"
          - { aggregate: { lines: count, total: { sum: "#{amount}" } }, by: { customer: "#{customer}" } }
        to: [log]
    ```
    """

    compute: Compute
    """The fields to work out: each `count`, or a function and its value."""
    by: GroupBy = EMPTY
    """The fields that make a group. Without it, all items are one."""

    def run(self, item: Item, run: RunContext) -> Outputs:
        assert isinstance(run, Run)
        measured = measures(self.compute)
        if not (groups := run.gathered.get(self._address)):
            if both := self.by.keys() & self.compute.keys():
                raise TaskError(f"{min(both)!r} is a field of both `by` and `compute`")
            groups = run.gathered[self._address] = _Groups(item, {name: function for name, function, _ in measured})
        key = group_key(list(self.by.values()))
        group = groups.by_key.get(key) or _Group(Item(self.by, item.metadata, item.system_metadata))
        if key not in groups.by_key and len(groups.by_key) >= MAX_GATHERED_ITEMS:
            raise LimitError(f"a run may have {MAX_GATHERED_ITEMS:,} groups at most")
        taken = [
            (name, function, value, folded(name, function, group.states.get(name), value, 0))
            for name, function, value in measured
            if not (
                is_left_out(function, value) or (function == "distinct" and (name, group_key(value)) in group.distinct)
            )
        ]
        for name, function, value, state in taken:  # only now, so that an item that fails counts nowhere
            group.states[name] = state
            if function == "list":
                group.lists[name].append(value)
            elif function == "distinct":
                group.distinct.add((name, group_key(value)))
        groups.by_key[key], groups.latest = group, item
        group.claims.extend(item.claims)
        hold(item)
        return None

    def remainder(self, run: Run) -> Iterator[Item]:
        groups: _Groups = run.gathered[self._address]
        for number, key in enumerate(list(groups.by_key)):
            group = groups.by_key.pop(key)
            results = {
                name: group.lists[name] if function == "list" else result_of(function, group.states.get(name))
                for name, function in groups.functions.items()
            }
            output = replace(group.first, data={**group.first.data, **results}, claims=tuple(group.claims))
            passed = False
            try:
                yield output.as_output(number, run.given)
                passed = True
            finally:
                release(output, passed)

    def discard(self, run: Run) -> None:
        groups: _Groups | None = run.gathered.pop(self._address, None)
        for group in groups.by_key.values() if groups else ():
            for claim in group.claims:
                claim.release(False)
