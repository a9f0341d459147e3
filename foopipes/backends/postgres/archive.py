"""Kept runs, which all replicas add to and search."""

from collections.abc import Collection, Sequence

from foopipes.api import Block, RunArchive
from foopipes.backends.postgres.database import Database, Session

_ADD = """
    insert into {0}.kept_runs (time, size, labels, content)
    select time, size, labels::bigint[], content from unnest($1::float8[], $2::int[], $3::text[], $4::bytea[])
        as new (time, size, labels, content)"""
# Materialized, or the planner may walk the whole table backwards in the hope of an early match.
_FIND = """
    with found as materialized (select position from {0}.kept_runs where labels && $1::bigint[])
    select content from {0}.kept_runs where position in (select position from found order by 1 desc limit $2)
    order by position desc"""
_LAST_TO_GO = """
    select max(position) from (
        select position, time, sum(size) over (order by position desc) as with_newer from {0}.kept_runs) sized
    where time < $1 or with_newer > $2"""
_DELETE = """
    delete from {0}.kept_runs where position = any(array(
        select position from {0}.kept_runs where position <= $1 order by position limit 2000 for update skip locked))
    returning 1"""


class PostgresArchive(RunArchive):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, blocks: Sequence[Block]) -> None:
        rows = [(b.time, b.size, "{" + ",".join(map(str, b.labels)) + "}", b.content) for b in blocks]

        async def add(session: Session) -> None:
            await session.fetch(_ADD, *map(list, zip(*rows, strict=True)))

        await self._database.transact(add, durable=False, size=sum(block.size for block in blocks))

    async def find(self, labels: Collection[int], most: int) -> list[bytes]:
        return [content for (content,) in await self._database.query(_FIND, list(labels), most)]

    async def trim(self, before: float, size: int) -> None:
        [(last,)] = await self._database.query(_LAST_TO_GO, before, size, timeout=120)
        while last is not None and await self._database.query(_DELETE, last):
            pass
