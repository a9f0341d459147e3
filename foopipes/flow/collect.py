"""Tasks that hold items back. They live here because only a chain knows when it has no more items."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from annotated_types import Ge
from msgspec import Struct

from foopipes.core.errors import ArgumentError, LimitError
from foopipes.core.item import Item
from foopipes.core.limits import MAX_GATHERED_ITEMS
from foopipes.core.provenance import Collected, Provenance
from foopipes.core.task import Outputs, RunContext, Setup, Task
from foopipes.flow.claims import Claim, hold, release
from foopipes.flow.run import Run, embeddable


class _Gathering(Struct):
    first: Item | None = None
    values: list[Any] = []
    origins: list[Any] = []
    provenances: list[Provenance] = []
    claims: list[Claim] = []
    latest: Item | None = None
    whole: bool = False


class Collector(Task):
    """It keeps what it has in `Run.gathered`, as something with the attribute `latest`."""

    @property
    def takes_all(self) -> bool:
        """Whether its outputs would be wrong if an item were left out."""
        return True

    def prepare(self, setup: Setup) -> None:
        if re.fullmatch(r"to(\.\d+|\.else|\.otherwise)+", setup.address):
            raise ArgumentError(f"nothing follows a `to` task, so `{setup.name}` belongs at the end of `do`")
        self._address = setup.address
        self._is_in_branch = ".else" in setup.address or ".otherwise" in setup.address

    def latest(self, run: Run) -> Item | None:
        """The last input, while it waits for an output."""
        gathering = run.gathered.get(self._address)
        return gathering.latest if gathering else None

    @abstractmethod
    def remainder(self, run: Run) -> Iterator[Item] | None:
        """What has gathered, as outputs."""

    @abstractmethod
    def discard(self, run: Run) -> None: ...


class Collect(Collector, names="collect", default="size"):
    """Gathers this run's items into lists. The last list may be shorter, and no items give no list.

    A list has the metadata of its first item.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        do:
          - select: "lines[*]"
          - collect: 100
        to:
          - { file: batches.jsonl, append: true }
    ```
    """

    size: Annotated[int, Ge(1)] | Literal["all"] = "all"
    """How many items make a list."""

    fans_out = False
    one_output = True

    @property
    def takes_all(self) -> bool:
        return not isinstance(self.size, int)

    def run(self, item: Item, run: RunContext) -> Outputs:
        assert isinstance(run, Run)
        gathering = run.gathered.get(self._address) or run.gathered.setdefault(self._address, _Gathering())
        if len(gathering.values) >= MAX_GATHERED_ITEMS:
            raise LimitError(f"a list may gather {MAX_GATHERED_ITEMS:,} items at most; give `collect` a size")
        gathering.values.append(embeddable(item.data))
        gathering.first, gathering.latest = gathering.first or item, item
        gathering.whole = self.size == "all" and not self._is_in_branch
        gathering.origins.append(item.origin)
        gathering.provenances.append(item.provenance)
        gathering.claims += item.claims
        hold(item)
        return self.remainder(run) if isinstance(self.size, int) and len(gathering.values) >= self.size else None

    def remainder(self, run: Run) -> Iterator[Item] | None:
        gathering: _Gathering | None = run.gathered.get(self._address)
        if not gathering or not (first := gathering.first):
            return None
        run.gathered[self._address] = _Gathering()
        path = (run.given if gathering.whole else first).fanout_path  # a count would start again in a replay
        return _released_after(
            Item(
                gathering.values,
                first.metadata,
                first.system_metadata,
                fanout_path=path,
                origin=tuple(gathering.origins),
                claims=tuple(gathering.claims),
                provenance=Collected(gathering.values, gathering.provenances),
            )
        )

    def discard(self, run: Run) -> None:
        for claim in run.gathered.pop(self._address, _Gathering()).claims:
            claim.release(False)


def _released_after(gathered: Item) -> Iterator[Item]:
    passed = False
    try:
        yield gathered
        passed = True
    finally:
        release(gathered, passed)
