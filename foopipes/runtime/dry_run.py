"""Tries a pipeline beside the real runs. It shares none of their locks or `dedupe` keys, and leaves no trace."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from foopipes.config.definitions import Project
from foopipes.core import clock
from foopipes.core.errors import Abort, LimitError
from foopipes.core.ids import new_id
from foopipes.core.item import Item
from foopipes.core.limits import MAX_GATHERED_ITEMS
from foopipes.core.logs import current_run
from foopipes.core.message import DeadLetter, Message, Resume
from foopipes.core.queue import QueueService
from foopipes.core.record import Note, RunRecord, Status, StepInfo
from foopipes.core.secrets import request_secrets
from foopipes.core.service import Host
from foopipes.core.task import Effect, RunContext
from foopipes.flow.aside import restore
from foopipes.flow.claims import Claim, StateKey
from foopipes.flow.correlate import evaluate_keys
from foopipes.flow.dry import DryRun, done, rehearsed
from foopipes.flow.failure import RunFailure, summary
from foopipes.flow.guards import plan_guards
from foopipes.flow.locks import KeyLocks
from foopipes.flow.pending import StagedValue
from foopipes.flow.pipeline import CompiledPipeline
from foopipes.flow.run import Run, SharedRunState
from foopipes.flow.waits import WaitGraph
from foopipes.runtime.control import Rehearsal
from foopipes.runtime.job import Job
from foopipes.runtime.router import Router
from foopipes.runtime.settle import gathering_into

_SHOWN_OUTPUTS = 10


async def dry_run(host: Host, project: Project, router: Router, pipeline: str, message: Message) -> Rehearsal:
    surroundings = _DrySurroundings(host, project, router)
    record = RunRecord(new_id(), pipeline, message.topic, "running", clock.now(), message.envelope.invoked_by)
    record.secrets = request_secrets(message.item.json)
    run = DryRun(surroundings, surroundings.pipelines[pipeline], Job(message), record, SharedRunState())
    run.begin(surroundings.note_effect)
    outputs: list[Item] = []
    run.sink = gathering_into(outputs)
    logged_run = current_run.set(record)
    try:
        resume, definition = message.envelope.resume, run.pipeline.definition
        item = restore(resume, run) if resume else message.item
        if not resume:
            record.keys = evaluate_keys(definition.correlate, item, run, str(definition.node.position))
        await run.pipeline.execute(item, run, resume)
        record.status = "completed"
    except Abort as abort:
        record.status, record.abort_reason = "aborted", str(abort) or None
    except RunFailure as failed:
        record.status, record.error = "failed", failed.failure
    finally:
        run.pending.close()
        current_run.reset(logged_run)
    record.finished_at = clock.now()
    return Rehearsal(record, outputs, surroundings.effects, _has_code(project, record), surroundings.between_steps)


def _has_code(project: Project, record: RunRecord) -> bool:
    """Whether any pipeline that the run went through has a step with the user's code."""
    reached = {step.pipeline for tally in record.tallies for step in tally.steps}
    return any(step.task.fixed.runs_code for one in project.enabled if one.id in reached for step in one.steps)


class _DrySurroundings:
    def __init__(self, host: Host, project: Project, router: Router) -> None:
        self.host = host
        self.project = project
        self.waits = WaitGraph()
        self.locks = KeyLocks(self.waits)
        self.claims: dict[StateKey, Claim] = {}
        self.effects: list[Effect] = []
        self.between_steps: list[tuple[StepInfo, Item]] = []
        self._seen: Counter[StepInfo] = Counter()
        self._router = router
        config, guards = project.namespaces.config, plan_guards(project)
        self.pipelines = {
            d.id: CompiledPipeline(d, config, [self._tap], guards[d.id], rehearsed) for d in project.enabled
        }

    def _tap(self, step: StepInfo, item: Item, _run: RunContext) -> None:
        self._seen[step] += 1
        if self._seen[step] <= _SHOWN_OUTPUTS:
            self.between_steps.append((step, item))

    def note(self, note: Note) -> None:
        pass

    def paused_for(self, run: Run, pipeline: str) -> None:
        pass

    def count_call(self, pipeline: str, status: Status) -> None:
        pass

    def note_effect(self, effect: Effect) -> None:
        if len(self.effects) >= MAX_GATHERED_ITEMS:
            raise LimitError(f"a dry run may note {MAX_GATHERED_ITEMS:,} writes at most")
        self.effects.append(effect)

    def publish(
        self, run: Run, message: Message, service: QueueService | None, defer: float, wait: bool
    ) -> asyncio.Future[None]:
        service = service or self._router.service
        details = {
            "subscribers": list(self._router.subscribers(service.name, message.topic)),
            "defer": defer,
            "await": wait,
            "headers": message.headers,
        }
        self.note_effect(Effect(f"publish to {message.topic!r} on {service.name}", message.item.data, details))
        return done()

    async def commit(
        self, run: Run, rest: Resume | None, values: Mapping[StateKey, StagedValue], claims: Sequence[Claim]
    ) -> None:
        for (_, address), staged in values.items():
            await staged.store.put(address, staged.value)
        for store, change in (claim.change for claim in claims):
            await store.put(change.address, change.data)

    async def keep(self, run: Run, letter: DeadLetter) -> None:
        self.note_effect(Effect("keep a dead letter", letter.message.item.data, {"error": summary(letter.error)}))

    def keep_for(self, holder: Any, run: Run, letter: DeadLetter) -> None:
        raise AssertionError("a dry run has no other run to leave a duplicate to")

    def outlives_a_crash(self, holder: Any) -> bool:
        return False

    def has_waiting_caller(self, run: Run) -> bool:
        return True

    async def rest(self, run: Run, waiting: Awaitable[Any]) -> None:
        await waiting

    def blocked_on(self, run: Run, future: asyncio.Future[Any]) -> asyncio.Future[Any]:
        return future
