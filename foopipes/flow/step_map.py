"""The steps of one pipeline at which a set-aside item can go on, and how its letter refers to them."""

from collections.abc import Collection
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from foopipes.config.definitions import PipelineDefinition, with_else_steps
from foopipes.core.ids import stable_id
from foopipes.core.message import StepRef
from foopipes.flow.alignment import Place, find_place, find_targets
from foopipes.flow.outline import TO, VERSION, fingerprints, outline_of, to_task


class Resumption(Struct, frozen=True):
    """How a replayed item goes through one pipeline."""

    place: Place
    first_address: str | None
    """If steps have been added, removed or moved: the address that the item's own step has in ids."""
    outline: str

    def id_address(self, address: str) -> str:
        """The item's own step makes the ids that it made before. No other may make those of a step that it passed."""
        if self.first_address is None:
            return address
        rest = address.removeprefix(self.place.step)
        if rest != address and not rest[:1].isdigit():
            return self.first_address + rest
        return _unshared(address, self.outline)

    def carried_over(self, step: StepRef) -> StepRef:
        """For the letter of an item that is set aside again."""
        first_address = self.first_address and self.id_address(step.address)
        return replace(step, first_address=first_address, targets=None if to_task(step.address) else self.place.targets)


class StepMap:
    def __init__(self, definition: PipelineDefinition, isolable: Collection[str]) -> None:
        self.definition = definition
        self.steps = {
            step.address: step for name in ("from", "do", TO) for step in with_else_steps(definition.sections[name])
        }
        self.outline = outline_of(self.steps.values())
        self.isolable = isolable
        """The steps that have no `collect: all` after them."""

    def task_at(self, address: str) -> str:
        return TO if address == TO else self.steps[address].task.fixed.names[0]

    def find(self, step: StepRef, *, inside: bool) -> Resumption | str:
        """Where the item goes on, or why that cannot be told."""
        if not step.outline:
            if step.address not in self.steps:
                return "that step is gone"
            if (task := self.task_at(step.address)) != step.task:
                return f"that step is now {task!r}"
        elif step.outline.partition(" ")[0] != VERSION:
            return "its letter is from a newer Foopipes"
        place = find_place(step.outline or self.outline, self.outline, step.address, step.targets, inside=inside)
        if isinstance(place, str):
            return place
        if step.outline not in ("", self.outline) and place.start != TO and place.start not in self.isolable:
            return "a `collect` or `aggregate` of all items now follows, which would get this one alone"
        return Resumption(place, self._first_address(step, place.step), self.outline)

    def find_targets(self, step: StepRef, targets: tuple[str, ...]) -> tuple[str, ...] | None:
        """The addresses that these `to` tasks of the letter have now, if that can be told."""
        if step.outline.partition(" ")[0] == VERSION:
            return find_targets(step.outline, self.outline, targets)
        return None if isinstance(self.find(step, inside=False), str) else targets

    def chosen(self, step: StepRef, address: str, targets: tuple[str, ...] | None) -> StepRef:
        """What takes the place of `step` when the operator names an address."""
        task, found = self.task_at(address), self.find(step, inside=False)
        is_own = task == step.task if isinstance(found, str) else found.place.step == address
        first_address = self._first_address(step, address if is_own else step.address)
        if first_address and not is_own:
            first_address = _unshared(address, self.outline)
        return StepRef(self.definition.id, address, task, self.outline, targets, first_address, step.arguments)

    def _first_address(self, step: StepRef, address: str) -> str | None:
        has_moved = address != step.address or (step.outline and _shape(step.outline) != _shape(self.outline))
        return step.first_address or (step.address if has_moved else None)


@lru_cache(maxsize=256)
def _shape(outline: str) -> list[tuple[str, str]] | None:
    return [step[:2] for step in fingerprints(outline)] if outline.partition(" ")[0] == VERSION else None


def _unshared(address: str, outline: str) -> str:
    return f"{address}@{stable_id(outline)[:8]}"
