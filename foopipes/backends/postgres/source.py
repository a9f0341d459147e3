"""Taking messages marks them with their owner. There is no cursor, which a row that commits late would lie behind."""

import asyncio
import random
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial

from foopipes.api import Delivery, Source, limits, unpack_record
from foopipes.backends.postgres.database import Database, Session
from foopipes.backends.postgres.leases import ACQUIRE, release
from foopipes.backends.postgres.membership import MESSAGES, Membership, notify
from foopipes.backends.postgres.writes import Tag, Writes

_MOST_ROWS = 1000
_MOST_BYTES = 4 * limits.MIB
_FLUSH_SECONDS = 5

_CLAIM = f"""
    with free as (
        select position, octet_length(record) as size from {{0}}.messages where pipeline = $1 and owner is null
        order by position limit $2 for update %s),
    sized as (select position, sum(size) over (order by position) as total, min(position) over () as first from free)
    update {{0}}.messages own set owner = $3, claim = $4
    where pipeline = $1
        and position = any(array(select position from sized where total <= {_MOST_BYTES} or position = first))
    returning position, record, (select count(*) from free)"""
# The claim stays, so an acknowledgement that comes late still counts if nobody has taken the message since.
_HAND_BACK = "update {0}.messages set owner = null where owner = $1 and pipeline = $2"
_HAND_BACK_SOME = """
    update {0}.messages own set owner = null from unnest($3::bigint[], $4::bigint[]) given (position, claim)
    where owner = $1 and pipeline = $2 and (own.position, own.claim) = (given.position, given.claim)"""


class Sources:
    """What the sources of one backend have in common."""

    def __init__(self, database: Database, membership: Membership, writes: Writes, delivering: asyncio.Event) -> None:
        self.database, self.membership, self.writes, self.delivering = database, membership, writes, delivering
        self.open: dict[str, PostgresSource] = {}
        self.turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """By lock or pipeline. Nothing is claimed while earlier messages are on their way back."""


class PostgresSource(Source):
    def __init__(self, shared: Sources, pipeline: str, prefetch: int, lock: str | None) -> None:
        self.lock = lock and f"consume:{lock}"
        self._shared, self._database = shared, shared.database
        self._pipeline = pipeline
        self._prefetch = prefetch
        self._turn = shared.turns[self.lock or f"pipeline:{pipeline}"]
        self._ahead: deque[Delivery] = deque()
        self._may_have_more = True
        self._is_standby = self._is_closed = False
        self._changed = asyncio.Event()
        self._claiming: asyncio.Task[None] | None = None
        shared.open[pipeline] = self
        shared.membership.on_trust_lost.add(self._revoke)

    def wake(self, *, for_a_lease: bool = False) -> None:
        """While another replica has the lock, only a lease that was freed matters."""
        if for_a_lease == self._is_standby or (self._claiming and not for_a_lease):
            self._may_have_more = True
            self._changed.set()

    async def read(self, most: int) -> list[Delivery]:
        while not self._ahead:
            if self._may_have_more and not self._claiming:
                self._claiming = self._database.supervisor.spawn(
                    self._claim(min(max(most, self._prefetch), _MOST_ROWS))
                )
            self._changed.clear()
            await self._changed.wait()
        return [self._ahead.popleft() for _ in range(min(most, len(self._ahead)))]

    def ack(self, tag: Tag) -> None:
        self._shared.writes.ack(tag)

    async def flush(self) -> None:
        await self._wait_unless_down(self._database.supervisor.spawn(self._shared.writes.catch_up()))

    async def close(self) -> None:
        self._is_closed = True
        self._ahead.clear()
        self._shared.membership.on_trust_lost.discard(self._revoke)
        if self._shared.open.get(self._pipeline) is self:
            del self._shared.open[self._pipeline]
        await self._wait_unless_down(self._database.supervisor.spawn(self._hand_back_all()))

    async def _wait_unless_down(self, work: asyncio.Task[None]) -> None:
        """Waits a few seconds, or not at all if the server is down. The work goes on in the background."""
        await asyncio.wait([work], timeout=0 if self._database.supervisor.problem else _FLUSH_SECONDS)

    async def _claim(self, most: int) -> None:
        membership = self._shared.membership
        try:
            await membership.trusted.wait()
            await self._shared.delivering.wait()
            async with self._turn:
                if self._is_closed:
                    return
                self._may_have_more, trust_losses, claim = False, membership.trust_losses, random.getrandbits(63)
                rows = await self._database.transact(partial(self._take, most, claim), durable=False)
                self._is_standby = rows is None
                if rows and (len(rows) == most or len(rows) < rows[0][2]):
                    self._may_have_more = True
                deliveries = [unpack_record(Tag(self._pipeline, row[0], claim), row[1]) for row in sorted(rows or ())]
                if trust_losses != membership.trust_losses:
                    await self._give_back([delivery.tag for delivery in deliveries])
                elif not self._is_closed:
                    self._ahead += deliveries
        finally:
            self._claiming = None
            self._changed.set()

    async def _take(self, most: int, claim: int, session: Session) -> list[tuple[int, bytes, int]] | None:
        """Claims messages. Returns None if another replica has the lock."""
        member = self._database.member
        if self.lock and not await session.fetch(ACQUIRE, self.lock, member):
            return None
        # Where order matters, a row that someone has locked for a moment must not be passed.
        sql = _CLAIM % ("" if self.lock else "skip locked")
        return list(map(tuple, await session.fetch(sql, self._pipeline, most, member, claim)))

    def _revoke(self) -> None:
        # Where order matters, another replica may have gone past the runs that are under way.
        is_overtaken = self.lock and self._shared.membership.has_peers
        tags = [*self.on_revoked(), *(self.on_overtaken() if is_overtaken else ()), *(each.tag for each in self._ahead)]
        self._ahead.clear()

        async def give_back() -> None:
            async with self._turn:
                await self._give_back(tags)

        self._database.supervisor.spawn(give_back())

    async def _give_back(self, tags: Sequence[Tag]) -> None:
        if tags:
            positions, claims = [tag.position for tag in tags], [tag.claim for tag in tags]
            await self._database.query(_HAND_BACK_SOME, self._database.member, self._pipeline, positions, claims)
        self._may_have_more = True
        self._changed.set()

    async def _hand_back_all(self) -> None:
        async def hand_back(session: Session) -> None:
            await session.fetch(_HAND_BACK, self._database.member, self._pipeline)
            await notify(session, [MESSAGES + self._pipeline])
            if self.lock and not any(source.lock == self.lock for source in self._shared.open.values()):
                await release(session, self.lock, self._database.member)

        async with self._turn:
            await self._shared.writes.catch_up()
            await self._database.transact(hand_back, durable=False)
