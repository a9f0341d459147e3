"""What batches, windows and joins share: groups with members and deadlines, and closing those that are due."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import replace

from foopipes.config.gathering import Gathering
from foopipes.core import clock
from foopipes.core.ids import stable_id
from foopipes.core.item import Item
from foopipes.core.limits import MIB
from foopipes.core.lineage import joined
from foopipes.core.message import Envelope, Message
from foopipes.flow.run import Run
from foopipes.runtime.gather.ledger import Ledger
from foopipes.runtime.gather.partitions import Partitions
from foopipes.runtime.gather.records import Deadline, Group, Head, Member, Timeline

_PAGE_DEADLINES = 64
_MOST_CLOSED = 1024
_MOST_CLOSED_BYTES = 16 * MIB


class RejectedError(Exception):
    """The fault is one message's, and not the store's."""

    def __init__(self, reason: Exception) -> None:
        self.reason = reason


class Arrival(NamedTuple):
    member: Member
    key: str
    """The key of its group."""
    details: Any = None


class Closed(NamedTuple):
    data: Any
    members: Sequence[Member]
    """For a window, the first alone."""

    def message(self) -> Message:
        first = self.members[0]
        lineages = [member.lineage for member in self.members if member.lineage]
        lineage = replace(lineages[0], keys=joined(*(each.keys for each in lineages))) if lineages else None
        envelope = Envelope(gathered=True, quiet=any(member.quiet for member in self.members), lineage=lineage)
        id_ = stable_id("gathered", first.id, self.members[-1].id)
        return Message(id_, first.topic, Item(self.data, first.metadata), clock.now(), envelope)


class Groups(ABC):
    """A subclass closes any stored group of its kind with no help from the config."""

    kind: ClassVar[str]

    def __init__(self, ledger: Ledger, on_close: Callable[[Closed], None], gathering: Gathering | None = None) -> None:
        """With no `gathering`, it can only close groups."""
        if gathering:
            self._gathering, self._binder = gathering, gathering.options.binder()
        self.partitions = Partitions()
        self._ledger = ledger
        self._on_close = on_close

    @abstractmethod
    def read(self, member: Member, run: Run) -> Arrival:
        """Evaluates the bindings for one message."""

    def _evaluated(self, run: Run) -> Any:
        return self._binder.evaluate(run.message.item, run) if self._binder else self._gathering.options.fixed

    async def prefetch(self, arrivals: Sequence[Arrival]) -> None:
        await self._ledger.fetch(Group, [arrival.key for arrival in arrivals])

    @abstractmethod
    async def add(self, arrival: Arrival, known_time: float) -> None:
        """All that was accepted before `known_time` has been added. A `RejectedError` leaves nothing changed."""

    @abstractmethod
    async def _expire(self, key: str, group: Group, due: float) -> None:
        """Closes what is due by then."""

    def next_due(self, head: Head) -> float | None:
        """The time on the clock at which something is to close."""
        return min((timeline.due for timeline in head.timelines.values()), default=None)

    def has_overdue(self, head: Head) -> bool:
        """Whether closing was cut short, in a way that `next_due` does not tell."""
        return False

    def horizon(self, read_through: float) -> float:
        """The latest deadline that has passed, once all that was accepted by that time has been added."""
        return read_through

    async def close_some(self, horizon: float) -> bool:
        """Closes a bounded number of the groups that are due by `horizon`, earliest first. False if none was."""
        ledger, timelines, size, count = self._ledger, self._ledger.head.timelines, 0, 0
        for name in sorted(
            (name for name in timelines if timelines[name].due <= horizon), key=lambda n: timelines[n].due
        ):
            timeline = timelines[name]
            while timeline and timeline.due <= horizon and count < _MOST_CLOSED and size < _MOST_CLOSED_BYTES:
                front = await self._front(name, timeline)
                await self._prefetch_closing([key for deadline, key in front if deadline <= horizon])
                for deadline, key in front:
                    if deadline > horizon or size >= _MOST_CLOSED_BYTES:
                        break
                    if group := await ledger.get(Group, key):
                        size += group.size
                        await self._expire(key, group, deadline)
                    count += 1
                    timeline.first += 1
                    if not timeline or not timeline.first % _PAGE_DEADLINES:
                        ledger.delete(_page_key(name, timeline.first - 1))
                if timeline:
                    timeline.due = (await self._front(name, timeline))[0][0]
            if not timeline:
                del timelines[name]
        return count > 0

    async def _prefetch_closing(self, keys: Sequence[str]) -> None:
        await self._ledger.fetch(Group, keys)
        wanted, size = [], 0
        for key in dict.fromkeys(keys):
            if (group := await self._ledger.get(Group, key)) and (size := size + group.size) < _MOST_CLOSED_BYTES:
                wanted += [_member_key(key, group, line, span.first) for line, span in group.lines.items() if span]
        await self._ledger.fetch(Member, wanted)

    async def _front(self, name: str, timeline: Timeline) -> list[Deadline]:
        """The deadlines that are left on the timeline's first page."""
        page = await self._ledger.need(list[Deadline], _page_key(name, timeline.first))
        return page[timeline.first % _PAGE_DEADLINES :]

    async def _schedule(self, name: str, due: float, key: str) -> None:
        timelines = self._ledger.head.timelines
        if (timeline := timelines.get(name)) is None:
            timeline = timelines[name] = Timeline(due=due)
        page_key = _page_key(name, timeline.next)
        page = await self._ledger.get(list[Deadline], page_key) if timeline.next % _PAGE_DEADLINES else []
        self._ledger.put(page_key, [*(page or ()), (due, key)])
        timeline.next += 1

    def _append(self, key: str, group: Group, line: str, member: Member) -> None:
        span = group.lines[line]
        self._ledger.put(_member_key(key, group, line, span.next), member)
        span.next += 1
        group.size += member.size

    async def _first(self, key: str, group: Group, line: str) -> Member:
        return await self._ledger.need(Member, _member_key(key, group, line, group.lines[line].first))

    async def _take(self, key: str, group: Group, line: str, count: int) -> list[Member]:
        span, members = group.lines[line], []
        await self._ledger.fetch(Member, [_member_key(key, group, line, span.first + n) for n in range(count)])
        for _ in range(count):
            members.append(member := await self._first(key, group, line))
            self._ledger.delete(_member_key(key, group, line, span.first))
            span.first += 1
            group.size -= member.size
        return members


def _page_key(timeline: str, number: int) -> str:
    return f"due.{timeline}.{number // _PAGE_DEADLINES}"


def _member_key(key: str, group: Group, line: str, number: int) -> str:
    return f"{key}.{list(group.lines).index(line)}.{number}"
