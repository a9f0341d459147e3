"""Everything that the backend writes in order. What waits together is one transaction."""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec import Struct

from foopipes.api import MISSING, Address, Batcher, Change, Item, TaskError, decode_json, limits, pack_body
from foopipes.backends.postgres.database import Database, Session
from foopipes.backends.postgres.membership import MESSAGES, REPLY, SETTINGS, notify

_MOST_OPERATIONS = 4096
_STATEMENT_BYTES = 32 * limits.MIB
_STATEMENT_ROWS = 10_000

_TAGS = "unnest($1::text[], $2::bigint[], $3::bigint[]) given (pipeline, position, claim)"
_IS_CLAIMED = "(own.pipeline, own.position, own.claim) = (given.pipeline, given.position, given.claim)"
_FENCE = f"select given.* from {_TAGS} join {{0}}.messages own on {_IS_CLAIMED} for update of own"
_FORGET = f"delete from {{0}}.messages own using {_TAGS} where {_IS_CLAIMED}"
_REWRITE = """
    update {0}.messages own set record = given.record
    from unnest($1::text[], $2::bigint[], $3::bytea[]) given (pipeline, position, record)
    where (own.pipeline, own.position) = (given.pipeline, given.position)"""
_SEND = """
    insert into {0}.messages (pipeline, published, record)
    select * from unnest($1::text[], $2::float8[], $3::bytea[])"""
_DEFER = """
    insert into {0}.deferred (due, pipeline, published, record)
    select clock_timestamp() + seconds * interval '1 second', pipeline, published, record
    from unnest($1::float8[], $2::text[], $3::float8[], $4::bytea[]) given (seconds, pipeline, published, record)"""
# A letter that is added again gets a new position, so a removal that is under way cannot take it.
_ADD_LETTERS = """
    insert into {0}.dead_letters (id, pipeline, record) select * from unnest($1::text[], $2::text[], $3::bytea[])
    on conflict (id) do update
    set position = excluded.position, pipeline = excluded.pipeline, record = excluded.record"""
_REPLY = "insert into {0}.replies (address, body, sent) select *, now() from unnest($1::text[], $2::bytea[])"
# A row with no body stands for a missing document, so that there is something to lock.
_LOCK = """
    insert into {0}.documents as own (id, shelf, key, is_binary)
    select *, false from unnest($1::bytea[], $2::bytea[], $3::bytea[])
    on conflict (id) do update set is_binary = own.is_binary
    returning id, is_binary, case when expires is null or expires > now() then body end"""
_PUT = """
    insert into {0}.documents (id, shelf, key, is_binary, body, expires)
    select id, shelf, key, is_binary, body, now() + ttl * interval '1 second'
    from unnest($1::bytea[], $2::bytea[], $3::bytea[], $4::bool[], $5::bytea[], $6::float8[])
        given (id, shelf, key, is_binary, body, ttl)
    on conflict (id) do update set is_binary = excluded.is_binary, body = excluded.body, expires = excluded.expires"""
_DELETE = "delete from {0}.documents where id = any($1)"


class Tag(NamedTuple):
    pipeline: str
    position: int
    claim: int
    """The fencing token. It is new for each delivery, so whoever had the message before cannot commit."""


class Place(NamedTuple):
    id: bytes
    shelf: bytes
    """A digest of the store, the index and the data type. Keys are listed by it."""
    key: bytes


def shelf_of(namespace: str, index: str, data_type: str) -> bytes:
    return hashlib.blake2b(ascii((namespace, index, data_type)).encode(), digest_size=16).digest()


def place_of(namespace: str, address: Address) -> Place:
    shelf, key = shelf_of(namespace, address.index, address.data_type), address.key.encode(errors="surrogatepass")
    return Place(hashlib.blake2b(key, digest_size=20, key=shelf).digest(), shelf, key)


def document_in(place: Place, is_binary: bool, body: bytes | None) -> Any:
    try:
        return MISSING if body is None else body if is_binary else decode_json(body)
    except (ValueError, RecursionError) as error:
        raise TaskError(f"the stored document {place.key.decode(errors='replace')!r} cannot be read: {error}") from None


class DocumentWrite(NamedTuple):
    place: Place
    is_binary: bool = False
    body: bytes | None = None
    """None deletes."""
    ttl: float | None = None
    accepts: Callable[[Any], bool] | None = None

    @staticmethod
    def of(namespace: str, change: Change) -> "DocumentWrite":
        place = place_of(namespace, change.address)
        if change.data is MISSING:
            return DocumentWrite(place, accepts=change.accepts)
        try:
            body, is_binary = pack_body(Item(change.data))
        except (TypeError, ValueError, RecursionError) as error:
            raise TaskError(f"the document {change.address.key!r} cannot be written as JSON: {error}") from None
        return DocumentWrite(place, is_binary, body, change.ttl, change.accepts)


class Operation(Struct):
    """All of it happens or none."""

    documents: Sequence[DocumentWrite] = ()
    settles: Tag | None = None
    """The operation is refused unless this delivery still stands."""
    rest: bytes | None = None
    """A record that replaces the settled message, which is otherwise deleted."""
    is_setting: bool = False
    """Whether to tell the other replicas that the shared settings have changed."""
    acks: Sequence[Tag] = ()
    sent: Sequence[tuple[str, float, bytes]] = ()
    deferred: Sequence[tuple[float, str, float, bytes]] = ()
    letters: Sequence[tuple[str, str | None, bytes]] = ()
    replies: Sequence[tuple[str, bytes]] = ()
    size: int = 0


class FencedError(TaskError):
    """The message has been delivered again."""


class Writes:
    def __init__(self, database: Database) -> None:
        self.forgotten = 0
        """How many messages it has deleted."""
        self._database = database
        self._batcher: Batcher[Operation] = Batcher(self._write, _MOST_OPERATIONS)
        self._unwritten: dict[bytes, asyncio.Future[None]] = {}
        self._acks: list[Tag] = []
        self._last: asyncio.Future[None] | None = None

    def submit(self, operation: Operation) -> asyncio.Future[None]:
        written = self._last = self._batcher.submit(operation)
        if operation.documents:
            ids = [write.place.id for write in operation.documents]
            self._unwritten |= dict.fromkeys(ids, written)
            written.add_done_callback(partial(self._forget_unwritten, ids))
        return written

    def ack(self, tag: Tag) -> None:
        if not self._acks:
            asyncio.get_running_loop().call_soon(self._submit_acks)
        self._acks.append(tag)

    async def until_written(self, place: Place) -> None:
        """So that a read sees every write that started before it."""
        if place.id in self._unwritten:
            await self._after(self._unwritten[place.id])

    async def catch_up(self) -> None:
        self._submit_acks()
        if self._last:
            await self._after(self._last)

    async def close(self) -> None:
        await self._batcher.abandon()

    async def _after(self, written: asyncio.Future[None]) -> None:
        if not written.done():
            await asyncio.wait([written])
        if written.cancelled():  # its batch may be under way all the same
            await self._batcher.submit(Operation())

    def _submit_acks(self) -> None:
        if self._acks:
            self.submit(Operation(acks=self._acks))
            self._acks = []

    def _forget_unwritten(self, ids: list[bytes], written: asyncio.Future[None]) -> None:
        for id_ in ids if not written.cancelled() else ():
            if self._unwritten.get(id_) is written:
                del self._unwritten[id_]

    async def _write(self, batch: list[Operation]) -> list[Exception | None]:
        only_acks = all(operation.acks for operation in batch)
        size = sum(operation.size for operation in batch)
        self.forgotten += sum(len(operation.acks) + bool(operation.settles) for operation in batch)
        return await self._database.transact(partial(_apply, batch), durable=not only_acks, size=size)


async def _apply(batch: list[Operation], session: Session) -> list[Exception | None]:
    outcomes, documents = await _decide(batch, session)
    done = [operation for operation, outcome in zip(batch, outcomes, strict=True) if outcome is None]
    writes = sorted(documents.values(), key=lambda write: write.place)
    await _for_rows(session, _PUT, [(*write.place, *write[1:4]) for write in writes if write.body is not None])
    await _for_rows(session, _DELETE, [(write.place.id,) for write in writes if write.body is None])
    await _for_rows(session, _REWRITE, [(*op.settles[:2], op.rest) for op in done if op.settles and op.rest])
    settled = [operation.settles for operation in done if operation.settles and not operation.rest]
    await _for_rows(session, _FORGET, settled + [tag for operation in done for tag in operation.acks])
    await _for_rows(session, _SEND, sent := [row for operation in done for row in operation.sent])
    await _for_rows(session, _DEFER, [row for operation in done for row in operation.deferred])
    await _for_rows(session, _ADD_LETTERS, list({row[0]: row for op in done for row in op.letters}.values()))
    await _for_rows(session, _REPLY, replies := [row for operation in done for row in operation.replies])
    notices = {MESSAGES + row[0] for row in sent} | {REPLY + row[0] for row in replies}
    if any(operation.is_setting for operation in done):
        await session.fetch("update {0}.settings set revision = revision + 1")
        notices.add(SETTINGS)
    await notify(session, notices)
    return outcomes


async def _decide(
    batch: list[Operation], session: Session
) -> tuple[list[Exception | None], dict[bytes, DocumentWrite]]:
    """Which operations are refused, and what the others leave in each document."""
    standing = set(map(tuple, await _for_rows(session, _FENCE, [op.settles for op in batch if op.settles])))
    compared = {write.place for operation in batch for write in operation.documents if write.accepts}
    found = {id_: rest for id_, *rest in await _for_rows(session, _LOCK, sorted(compared))}
    documents = {place.id: DocumentWrite(place) for place in compared if found[place.id][1] is None}
    outcomes: list[Exception | None] = []
    for operation in batch:
        own: dict[bytes, DocumentWrite] = {}
        try:
            if operation.settles and operation.settles not in standing:
                raise FencedError("the message has been delivered again")
            for write in operation.documents:
                if write.accepts:
                    newer = own.get(write.place.id) or documents.get(write.place.id)
                    if not write.accepts(document_in(write.place, *(newer[1:3] if newer else found[write.place.id]))):
                        continue
                own[write.place.id] = write
        except Exception as error:
            outcomes.append(error)
        else:
            outcomes.append(None)
            documents |= own
    return outcomes, documents


async def _for_rows(session: Session, sql: str, rows: Sequence[Sequence[Any]]) -> list[Any]:
    """Each column is one array. A statement stays well under the server's limit of a gigabyte."""
    results, start, size = [], 0, 0
    for end, row in enumerate(rows, 1):
        size += sum([len(value) for value in row if type(value) is bytes])
        if end == len(rows) or size >= _STATEMENT_BYTES or end - start >= _STATEMENT_ROWS:
            results += await session.fetch(sql, *map(list, zip(*rows[start:end], strict=True)))
            start, size = end, 0
    return results
