"""The open groups of all pipelines, those that no longer gather included."""

import asyncio
from math import inf

from foopipes.core import clock
from foopipes.core.backend import SharedBackend
from foopipes.core.broker import Backlog
from foopipes.core.documents import Address, Documents
from foopipes.core.errors import OutageError
from foopipes.core.ids import stable_id
from foopipes.core.item import Item
from foopipes.core.message import DeadLetter, Envelope, Failure, Message
from foopipes.core.store import Store
from foopipes.runtime.environment import Environment
from foopipes.runtime.gather.batches import Batches
from foopipes.runtime.gather.groups import Closed, Groups
from foopipes.runtime.gather.joins import Joins
from foopipes.runtime.gather.ledger import Ledger
from foopipes.runtime.gather.windows import Windows

KINDS: dict[str, type[Groups]] = {kind.kind: kind for kind in (Batches, Windows, Joins)}

_NO_WINDOW = Failure("this window was still open when its pipeline stopped having windows", "TaskError")


def ledger_of(environment: Environment, pipeline: str) -> Ledger:
    state = environment.host.state
    assert isinstance(state, Store)
    return Ledger(state, pipeline, environment.router, environment.router.keeper)


def _register(environment: Environment) -> Documents:
    """The pipelines that have ever gathered. It spares the others a look into `state`."""
    direct = environment.router.direct
    return (direct if isinstance(direct, SharedBackend) else environment.host.data).documents("gather:pipelines")


async def _registered(environment: Environment) -> list[str]:
    is_store = isinstance(environment.host.state, Store)
    return [pipeline async for pipeline in _register(environment).keys("", "")] if is_store else []


async def follow_config(environment: Environment) -> None:
    """A pipeline that no longer gathers gets the messages that had been gathered for it."""
    known = await _registered(environment)
    for id_, pipeline in environment.pipelines.items():
        if pipeline.definition.gathering and id_ not in known:
            await _register(environment).put(Address(id_), {"v": 1})
        elif not pipeline.definition.gathering and id_ in known:
            await disband(environment, id_, id_)


async def open_groups(environment: Environment) -> list[Backlog]:
    gathering = [id_ for id_, pipeline in environment.pipelines.items() if pipeline.definition.gathering]
    pipelines = list(dict.fromkeys([*gathering, *await _registered(environment)]))
    if pipelines and environment.host.state and (problem := environment.host.state.problem):
        raise OutageError(problem)
    heads = await asyncio.gather(*(ledger_of(environment, pipeline).peek() for pipeline in pipelines))
    return [Backlog(id_, 0, groups=head.open) for id_, head in zip(pipelines, heads, strict=True) if head.open]


async def disband(environment: Environment, pipeline: str, target: str | None) -> int:
    """Gives the members to `target` as they came, or with None drops them. Says how many groups there were.

    A window has no members, so what it has worked out becomes a dead letter.
    """
    ledger = ledger_of(environment, pipeline)
    await ledger.load()
    count, closed = ledger.head.open, list[Closed]()
    while ledger.head.timelines:
        await KINDS[ledger.head.kind](ledger, closed.append).close_some(inf)
        if target and ledger.head.kind == Windows.kind:
            letters = environment.router.letters_of(environment.router.keeper)
            await asyncio.gather(*(letters.add(_letter(target, each.message())) for each in closed))
        elif target:
            for member in (member for each in closed for member in each.members):
                item = Item(member.data, member.metadata)
                envelope = Envelope(quiet=member.quiet, lineage=member.lineage)
                ledger.send(target, Message(stable_id(member.id), member.topic, item, member.time, envelope))
        closed.clear()
        await ledger.commit()
        ledger.trim_cache()
    return count


def _letter(pipeline: str, message: Message) -> DeadLetter:
    return DeadLetter(stable_id(message.id, pipeline), pipeline, "failed", _NO_WINDOW, message, clock.now())
