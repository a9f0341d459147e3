"""`window`. Its times are whole milliseconds."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any

from foopipes.binding import as_text
from foopipes.binding.folds import FOLDS, folded, group_key, is_left_out, measures, result_of
from foopipes.binding.times import Moment, read_moment
from foopipes.config.gathering import WindowOptions
from foopipes.core import clock
from foopipes.core.errors import FutureError, LateError, LimitError, TaskError
from foopipes.core.ids import digest, stable_id
from foopipes.core.json import encode_json
from foopipes.core.limits import MAX_BATCH_BYTES
from foopipes.flow.run import Run
from foopipes.runtime.gather.groups import Arrival, Closed, Groups, RejectedError
from foopipes.runtime.gather.records import Group, Head, Member, Span

_HOUR, _DAY = 3_600_000, 86_400_000
_FIRST_MONDAY = 4 * _DAY
_MOST_AHEAD_SECONDS = 300
_EPOCH, _MILLISECOND = datetime(1970, 1, 1), timedelta(milliseconds=1)


def bounds(time: int, size: int, zone: tzinfo) -> tuple[int, int]:
    """The start and end of the time's window. Long ones follow the zone's wall clock, and weeks start on Monday."""
    offset = 0 if zone is UTC else (_moment(time).at(zone).utcoffset() or timedelta()) // _MILLISECOND
    start = time - (time + offset - (0 if size % _DAY else _FIRST_MONDAY)) % size
    if zone is UTC or size <= _HOUR:
        return start, start + size
    first, last = (
        Moment((_EPOCH + (edge + offset) * _MILLISECOND).replace(tzinfo=zone)).epoch_nanoseconds() // 10**6
        for edge in (start, start + size)
    )
    return (first, last) if first <= time < last else (start, start + size)


def _moment(time: float) -> Moment:
    return Moment.from_epoch(int(time) * 10**6)


@lru_cache(maxsize=64)
def _iso(time: int) -> str:
    return _moment(time).iso()


@lru_cache(maxsize=1024)
def _time_in(text: str, zone: tzinfo) -> int:
    try:
        return read_moment(text.strip(), zone).epoch_nanoseconds() // 10**6
    except (ValueError, OverflowError) as error:
        raise TaskError(f"time: cannot read {text[:60]!r}: {error}") from None


class Windows(Groups):
    kind = "window"

    def read(self, member: Member, run: Run) -> Arrival:
        options: WindowOptions = self._evaluated(run)
        if self._by_arrival:
            time = max(int(member.time * 1000), self._ledger.head.watermark or 0)
        elif (time := _time_in(as_text(options.time), options.zone)) > (clock.now() + _MOST_AHEAD_SECONDS) * 1000:
            raise FutureError(f"its time, {_iso(time)}, is more than five minutes ahead of the clock")
        start, end = bounds(time, round(options.size * 1000), options.zone)
        measured = measures(options.compute)
        member.data = {**options.by, "start": _iso(start), "end": _iso(end)}
        return Arrival(member, digest(b"%d %d %b" % (start, end, group_key(dict(options.by)))), (time, end, measured))

    async def prefetch(self, arrivals: Sequence[Arrival]) -> None:
        await super().prefetch(arrivals)
        if arrivals and any(function == "distinct" for _, function, _ in arrivals[0].details[2]):
            wanted = [(each.key, *measure) for each in arrivals for measure in each.details[2]]
            await self._ledger.fetch(bool, [_mark(key, name, v) for key, name, kind, v in wanted if kind == "distinct"])

    async def add(self, arrival: Arrival, known_time: float) -> None:
        ledger, head, (member, key, (time, end, measured)) = self._ledger, self._ledger.head, arrival
        if head.watermark is not None and end <= head.watermark:
            raise RejectedError(
                LateError(f"its window ended at {_iso(end)}, and all that end by {_iso(head.watermark)} have closed")
            )
        stored, functions = await ledger.get(Group, key), {name: function for name, function, _ in measured}
        if stored and stored.functions != functions:
            if stored.first and stored.functions.items() <= functions.items():  # new fields have missed the start
                stored.first.data |= dict.fromkeys(name for name in functions if name not in stored.functions)
                measured = [measure for measure in measured if measure[0] in stored.functions]
            else:  # its running values do not fit
                stored = await ledger.get(Group, key := stable_id(key, *sorted(functions.items())))
        group = stored or Group({"": Span()}, first=member, functions=functions)
        states, collected = dict(group.states), {}
        for name, function, value in measured:
            if is_left_out(function, value):
                continue
            if function == "distinct" and await ledger.get(bool, value := _mark(key, name, value)):
                continue
            try:
                states[name] = folded(name, function, states.get(name), value, time)
            except TaskError as error:
                raise RejectedError(error) from None
            if FOLDS[function].collects:
                collected[name] = value
        if collected:
            self._collect(key, group, collected)
        group.states = states
        ledger.put(key, group)
        if not stored:
            head.open += 1
            await self._schedule(str(end), end, key)
        head.last_arrival = max(head.last_arrival, member.time)
        if not self._by_arrival:
            self.partitions.saw(time)
            if (reached := self.partitions.time) is not None:
                self._raise_watermark(reached - self._late)

    def next_due(self, head: Head) -> float | None:
        if (end := super().next_due(head)) is None:
            return None
        size = self._gathering.options.fixed.size
        return (end / 1000 if self._by_arrival else head.last_arrival + size) + self._late / 1000

    def has_overdue(self, head: Head) -> bool:
        return head.watermark is not None and any(each.due <= head.watermark for each in head.timelines.values())

    def horizon(self, read_through: float) -> float:
        head = self._ledger.head
        if (due := self.next_due(head)) is not None and due <= read_through:
            ends = [timeline.due for timeline in head.timelines.values()]
            passed = (
                [end for end in ends if end / 1000 + self._late / 1000 <= read_through] if self._by_arrival else ends
            )
            self._raise_watermark(int(max(passed)))
        return float("-inf") if head.watermark is None else head.watermark

    @property
    def _by_arrival(self) -> bool:
        return "time" not in self._gathering.options.bound

    @property
    def _late(self) -> int:
        return round(float(self._gathering.options.fixed.lateness) * 1000)

    def _raise_watermark(self, time: int) -> None:
        head = self._ledger.head
        if head.watermark is None or time > head.watermark:
            head.watermark = time

    def _collect(self, key: str, group: Group, collected: dict[str, Any]) -> None:
        if group.size + (size := len(encode_json(collected))) > MAX_BATCH_BYTES:
            raise RejectedError(LimitError(f"a window may collect {MAX_BATCH_BYTES:,} bytes at most"))
        self._append(key, group, "", Member(collected, size=size))
        for name, mark in collected.items():
            if group.functions[name] == "distinct":
                self._ledger.put(mark, True)

    async def _expire(self, key: str, group: Group, due: float) -> None:
        assert group.first
        rows = [member.data for member in await self._take(key, group, "", len(group.lines[""]))]
        data = dict(group.first.data)
        for name, function in group.functions.items():
            values = [row[name] for row in rows if name in row]
            data[name] = values if function == "list" else result_of(function, group.states.get(name))
            for mark in values if function == "distinct" else ():
                self._ledger.delete(mark)
        self._ledger.delete(key)
        self._ledger.head.open -= 1
        self._on_close(Closed(data, [group.first]))


def _mark(key: str, name: str, value: Any) -> str:
    """The document that says that a window has had this value."""
    return f"{key}.{digest(group_key([name, value]))}"
