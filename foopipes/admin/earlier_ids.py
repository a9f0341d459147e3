"""Works out which ids pipelines ran under, from a data folder or broker that has no record of them."""

import re
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from foopipes.admin import pauses
from foopipes.admin.history.ledger import Ledger
from foopipes.admin.history.shelves import Shelves
from foopipes.config.definitions import PipelineDefinition, Project
from foopipes.config.traits import Candidate, KnownPipeline
from foopipes.core.service import Host

_Steps = frozenset[tuple[str, str]]
"""The address and the task of each step."""


async def earlier_ids(host: Host, project: Project, on_broker: Collection[str] = ()) -> list[KnownPipeline]:
    """Matches ids in use to pipelines. An id is made from the triggers, plus a digest of the steps after a clash."""
    candidates = project.identities.candidates
    unnamed = [
        (one, pipeline) for one, pipeline in zip(candidates, project.pipelines, strict=True) if not one.written_id
    ]
    if not unnamed:
        return []
    in_use = dict.fromkeys(on_broker, _Steps()) | await _ids_in_use(host)
    known, unexplained = [], []
    for candidate in candidates:
        in_use.pop(candidate.written_id or "", None)
    for candidate, pipeline in unnamed:
        if own := next((id_ for id_ in (candidate.first_id, candidate.traits.long_id) if id_ in in_use), None):
            known.append(KnownPipeline(own, candidate.traits))
            del in_use[own]
        else:
            unexplained.append((candidate, pipeline))
    return known + [one for id_, steps in in_use.items() if (one := _edited(id_, steps, unexplained))]


def _edited(id_: str, steps: _Steps, among: Sequence[tuple[Candidate, PipelineDefinition]]) -> KnownPipeline | None:
    """Guesses the traits of an unmatched id: those of the one pipeline with its triggers and tasks, or its triggers."""
    base_ids = id_, re.sub(r"-[0-9a-f]{8}$", "", id_)
    possible = [(candidate.traits, pipeline) for candidate, pipeline in among if candidate.traits.base_id in base_ids]
    if not possible:
        return None
    alike = [traits for traits, pipeline in possible if steps and _steps_of(pipeline) == steps]
    if len(alike) == 1:
        return KnownPipeline(id_, alike[0])
    return KnownPipeline(id_, replace(possible[0][0], name=None, steps=id_, marks=frozenset()))


def _steps_of(pipeline: PipelineDefinition) -> _Steps:
    return frozenset((step.address, step.name) for step in pipeline.steps)


async def _ids_in_use(host: Host) -> dict[str, _Steps]:
    """Every pipeline id in the data folder, with the steps of its last run if the history has one."""
    data = host.data
    ids = [backlog.pipeline for backlog in await data.backend.backlogs()]
    ids += filter(None, await data.backend.dead_letters.counts())
    ids += [id_ async for id_ in data.documents(pauses.NAMESPACE).keys("", "")]
    in_use = dict.fromkeys(ids, _Steps())
    for name in await (shelves := Shelves(data)).listed():
        await (ledger := Ledger(shelves, name, host.secrets)).load()
        if last := next((record for record in reversed(ledger.records) if record.tallies), None):
            in_use[last.pipeline] = frozenset((step.address, step.task) for step in last.tallies[0].steps)
    return in_use
