"""`join`. A key has one line of messages for each topic, and a run takes the first of each."""

from collections.abc import Sequence

from foopipes.binding.folds import group_key
from foopipes.config.gathering import side_of
from foopipes.core.errors import TaskError
from foopipes.core.ids import stable_id
from foopipes.flow.run import Run
from foopipes.runtime.gather.groups import Arrival, Closed, Groups
from foopipes.runtime.gather.records import Group, Member, Span

_REMEMBERED_SECONDS = 3600


class Joins(Groups):
    kind = "join"

    def read(self, member: Member, run: Run) -> Arrival:
        sides = self._gathering.sides
        if (side := side_of(sides, member.topic, self._gathering.matches)) is None:
            raise TaskError(f"`by` has no key for the topic {member.topic!r}")
        value = sides[side].evaluate(run.message.item, run)
        if any(part in (None, "", []) for part in (value if type(value) is list and value else [value])):
            raise TaskError(f"the key for {side!r} is null or empty, so it matches nothing")
        return Arrival(member, stable_id(*sorted(sides), group_key(value)), side)

    async def prefetch(self, arrivals: Sequence[Arrival]) -> None:
        await self._prefetch_closing([arrival.key for arrival in arrivals])
        await self._ledger.fetch(bool, [arrival.member.id for arrival in arrivals], expiring=True)

    async def add(self, arrival: Arrival, known_time: float) -> None:
        ledger, (member, key, side) = self._ledger, arrival
        if await ledger.get(bool, member.id, expiring=True):
            return
        within = self._gathering.options.fixed.within
        ledger.put(member.id, True, ttl=within + _REMEMBERED_SECONDS)
        if group := await ledger.get(Group, key):
            await self._expire(key, group, known_time)
        group = await ledger.get(Group, key) or Group({name: Span() for name in self._gathering.sides})
        member.due, before = member.time + within, _open(group)
        self._append(key, group, side, member)
        ledger.put(key, group)
        ledger.head.open += _open(group) - before
        if all(group.lines.values()):
            await self._close_first(key, group)
        else:
            await self._schedule(str(within), member.due, key)

    async def _expire(self, key: str, group: Group, due: float) -> None:
        while any([(await self._first(key, group, side)).due <= due for side, span in group.lines.items() if span]):
            await self._close_first(key, group)

    async def _close_first(self, key: str, group: Group) -> None:
        found = {side: (await self._take(key, group, side, 1))[0] for side, span in group.lines.items() if span}
        self._ledger.head.open -= 1
        if _open(group):
            self._ledger.put(key, group)
        else:
            self._ledger.delete(key)
        data = {side: found[side].data if side in found else None for side in group.lines}
        self._on_close(Closed(data, list(found.values())))


def _open(group: Group) -> int:
    return max(map(len, group.lines.values()))
