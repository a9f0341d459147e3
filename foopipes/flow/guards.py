"""Works out at load which store keys each pipeline reads and writes back, and so must lock."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from foopipes.config.checks import subscribers
from foopipes.config.definitions import PipelineDefinition, Project, Step, every_step
from foopipes.core.arguments import BOUND
from foopipes.core.documents import Address
from foopipes.core.keys import KeyAccess, KeyFamily
from foopipes.core.queue import QueueService
from foopipes.core.store import Store


class Guard(Struct, frozen=True):
    families: tuple[KeyFamily, ...] = ()
    """What the pipeline, with those that it calls, both reads and writes."""
    up_front: tuple[KeyFamily, ...] = ()
    """Locked before the run starts, since it may need several keys. If empty, its one key is locked when it is read."""
    reaches_locks: bool = False
    """Whether it, or anything that it calls or awaits, takes locks."""
    group: str | None = None
    """The same for pipelines that may lock the same keys."""
    one_at_a_time: frozenset[str] = frozenset()
    """By address: the steps whose items must not go on side by side, since locks only keep whole runs apart."""
    replicated: bool = False
    """Whether other processes, which its locks do not reach, may run it too."""

    def covers(self, store: Store, address: Address) -> bool:
        if not self.families:
            return False
        key = KeyFamily.of(store.name, address)
        return any(family.overlaps(key) for family in self.families)


class _Use(NamedTuple):
    step: Step
    access: KeyAccess | None
    """None for a call whose pipeline is bound."""
    repeated: bool
    """Whether one run can reach it more than once."""


def plan_guards(project: Project) -> dict[str, Guard]:
    enabled = project.enabled
    uses = {pipeline.id: list(_Walk(project).pipeline(pipeline, False)) for pipeline in enabled}
    guarded = {id_: _read_and_written(found) for id_, found in uses.items()}
    own = {id_: _families(found) for id_, found in guarded.items()}
    if not any(own.values()):
        return dict.fromkeys(own, Guard())
    # What each pipeline may lock, through everything that it calls or awaits.
    reach = {p.id: {family for other in _reached(p, project, awaits=True) for family in own[other.id]} for p in enabled}
    guards, locking = {}, {}
    for pipeline in enabled:
        id_, calls = pipeline.id, _reached(pipeline, project, awaits=False)
        families = tuple({family for callee in calls for family in own[callee.id]})
        awaits = {family for callee in calls for other in _awaited(callee, project) for family in reach[other.id]}
        bound_calls = [use.repeated for use in uses[id_] if use.access is None]
        if families:
            locking[id_] = reach[id_]
        # A lone bound call is all that locks, so the pipeline that it turns out to be can do so itself.
        if not families or (not own[id_] and not awaits and bound_calls == [False]):
            guards[id_] = Guard(reaches_locks=bool(reach[id_]))
        elif awaits or bound_calls or _needs_several_keys(guarded[id_]):
            guards[id_] = Guard(families, tuple(sorted(reach[id_], key=repr)), True)
        else:
            guards[id_] = Guard(families, (), True)
        if families:
            guards[id_] = replace(guards[id_], one_at_a_time=frozenset(_racing_steps(pipeline, project, awaits)))
    replicated = any(
        isinstance(one.service, QueueService) and one.service.replicated for one in project.services.values()
    )
    return guards | {
        id_: replace(guards[id_], group=group, replicated=replicated) for id_, group in _groups(locking).items()
    }


class _Walk:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._seen: set[tuple[str, bool]] = set()

    def pipeline(self, definition: PipelineDefinition, repeated: bool) -> Iterator[_Use]:
        repeated |= (definition.id, False) in self._seen
        if (definition.id, repeated) in self._seen:
            return
        self._seen.add((definition.id, repeated))
        sections = definition.sections
        yield from self.chain((*sections["from"], *sections["do"], *sections["to"]), repeated)
        yield from self.chain(sections["then"], repeated)
        yield from self.chain(sections["error"], repeated or definition.options.continue_on_error)
        yield from self.chain(sections["finally"], repeated)

    def chain(self, steps: Sequence[Step], repeated: bool) -> Iterator[_Use]:
        for step in steps:
            yield from (_Use(step, access, repeated or access.repeated) for access in step.accesses)
            for name in step.calls:
                if name is BOUND:
                    yield _Use(step, None, repeated)
                elif callee := self._project.pipeline(name):
                    yield from self.pipeline(callee, repeated)
            for chain in step.nested_chains.values():
                yield from self.chain(chain, True)
            yield from self.chain(step.options.fixed.else_ or (), repeated)
            repeated |= self._fans_out(step)

    def _fans_out(self, step: Step) -> bool:
        options = step.options.fixed
        if any(map(self._fans_out, options.else_ or ())):
            return True
        if options.keep_result is False or step.task.fixed.one_output or step.address.startswith("to."):
            return False
        callees = [None if name is BOUND else self._project.pipeline(name) for name in step.calls]
        return not callees or any(
            callee is None or any(map(self._fans_out, (*callee.sections["from"], *callee.sections["do"])))
            for callee in callees
        )


def _read_and_written(uses: Sequence[_Use]) -> list[_Use]:
    kinds = {(use.access.family, use.access.writing) for use in uses if use.access}
    return [
        use
        for use in uses
        if use.access and any(writing != use.access.writing and use.access.family.overlaps(f) for f, writing in kinds)
    ]


def _racing_steps(pipeline: PipelineDefinition, project: Project, awaited: set[KeyFamily]) -> Iterator[str]:
    """Those with `parallel`, and those in `to` that run other steps, where one item could undo another's update."""

    def uses(steps: Sequence[Step]) -> list[_Use]:
        """Without the writes of cursors, which come to the same in any order."""
        found = _Walk(project).chain(steps, True)
        return [u for u in found if not (u.access and u.access.keep)]

    sections = pipeline.sections
    delivering = (*sections["from"], *sections["do"], *sections["to"])
    for chain in delivering, sections["then"], sections["error"], sections["finally"]:
        steps = list(every_step(chain))
        for number, step in enumerate(steps):
            following = uses(steps[number + 1 :]) if "parallel" in step.options.given else []
            if _read_and_written(following) or any(use.access is None for use in following):
                yield step.address
    updated = _families(_read_and_written(uses(delivering)))
    for step in every_step(sections["to"]):
        if step.calls or step.nested_chains or step.options.fixed.await_ or getattr(step.task.fixed, "await_", False):
            touched = _families(uses([step])) | awaited
            if BOUND in step.calls or any(a.overlaps(b) for a in touched for b in updated):
                yield step.address


def _families(uses: Iterable[_Use]) -> set[KeyFamily]:
    return {use.access.family for use in uses if use.access}


def _needs_several_keys(uses: Sequence[_Use]) -> bool:
    reads = [use for use in uses if use.access and not use.access.writing]
    if len({use.access for use in reads}) > 1:
        return True
    if all(family.is_one_key for family in _families(reads)):
        return False
    # The same text can give another key once the data has changed.
    return any(use.repeated for use in reads) or len({id(use.step) for use in reads}) > 1


def _called(pipeline: PipelineDefinition, project: Project) -> list[PipelineDefinition]:
    if pipeline.uses.calls_bound_pipeline:
        return project.enabled
    return [callee for name, _ in pipeline.uses.calls if (callee := project.pipeline(name))]


def _awaited(pipeline: PipelineDefinition, project: Project) -> list[PipelineDefinition]:
    if pipeline.uses.awaits_bound_topic:
        return [other for other in project.enabled if other is not pipeline and any(w.topic for w in other.triggers)]
    return [
        other for sent in pipeline.uses.publications if sent.awaited for other in subscribers(sent, project.enabled)
    ]


def _reached(pipeline: PipelineDefinition, project: Project, *, awaits: bool) -> list[PipelineDefinition]:
    """The pipeline itself, and all that it leads to."""
    reached, seen = [pipeline], {pipeline.id}
    for one in reached:
        for other in (*_called(one, project), *(_awaited(one, project) if awaits else ())):
            if other.id not in seen:
                seen.add(other.id)
                reached.append(other)
    return reached


def _groups(locking: dict[str, set[KeyFamily]]) -> dict[str, str]:
    """Each group is named after its first pipeline in sorted order, so that replicas agree."""
    groups: dict[str, str] = {}
    for first in sorted(locking):
        members = [] if first in groups else [first]
        groups.setdefault(first, first)
        for member in members:
            for other in locking.keys() - groups.keys():
                if any(a.overlaps(b) for a in locking[member] for b in locking[other]):
                    groups[other] = first
                    members.append(other)
    return groups
