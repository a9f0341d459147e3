"""A run's unfinished work: its writes and tasks in flight, the state that waits for them, and its `dedupe` keys."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from itertools import chain
from typing import Any, cast

from msgspec import Struct

from foopipes.binding import improves
from foopipes.core.errors import LimitError
from foopipes.core.item import Item
from foopipes.core.limits import MAX_GATHERED_ITEMS
from foopipes.core.store import Store
from foopipes.core.task import FinalWork, Keep, RunContext, Work
from foopipes.flow.claims import Claim, StateKey
from foopipes.flow.failure import first_of
from foopipes.flow.in_flight import Tasks, Writes


class StagedValue(Struct):
    """What `set` has put on a store, until the commit."""

    store: Store
    value: Any
    keep: Keep | None
    guarded: bool
    ttl: float | None = None
    claims: list[Claim] = []

    def accepts(self, current: Any) -> bool:
        return improves(self.value, current, self.keep)


class PendingWork(Struct, eq=False):
    """A called pipeline has one of its own, whose state joins its caller's only if it succeeds."""

    _caller: "PendingWork | None" = None
    is_open: bool = True
    """Whether `set` still waits for the commit."""
    writes: Writes[Any] | None = None
    tasks: Tasks | None = None
    staged: dict[StateKey, StagedValue] = {}
    final_work: dict[type[FinalWork], FinalWork] | None = None
    _final_claims: set[Claim] | None = None
    _callees: tuple["PendingWork", ...] = ()
    _waiting: int = 0
    _delivered: list[Claim] | None = None
    _background: set[asyncio.Future[None]] | None = None

    def for_callee(self) -> "PendingWork":
        self._callees += (callee := PendingWork(self, self.is_open),)
        return callee

    @property
    def root(self) -> "PendingWork":
        return self._caller.root if self._caller else self

    def finish_to(self, run: Any) -> Awaitable[Exception | None]:
        """Waits for the `to` tasks, even after a failure, and gives the first."""
        return self.writes.finish(run) if self.writes and not self.tasks else self._finish_both(run)

    async def _finish_both(self, run: Any) -> Exception | None:
        first = await self.writes.finish(run) if self.writes else None
        return first_of(first, await self.tasks.finish()) if self.tasks else first

    async def release_keys(self) -> None:
        """Before a wait for another run, which may in turn be waiting for an item that this one has written."""
        if self.writes:
            await self.writes.release_keys()
        if self._caller:
            await self._caller.release_keys()

    async def cancel_to(self) -> None:
        if self.writes:
            self.writes.cancel()
        if self.tasks:
            await self.tasks.cancel()

    def find(self, key: StateKey) -> StagedValue | None:
        if self._callees:
            self._take_over(key)
        return self.staged.get(key) or (self._caller.find(key) if self._caller else None)

    def stage(self, key: StateKey, value: StagedValue, item: Item) -> None:
        """The item's `dedupe` keys now wait for the commit, or a replay would drop the item and never set this."""
        earlier = self.staged.get(key)
        if len(self.staged) + self._waiting >= MAX_GATHERED_ITEMS:
            limit = f"{MAX_GATHERED_ITEMS:,} store keys at most, counting the `dedupe` keys that wait for them"
            raise LimitError(f"a run may set {limit}; use `store` instead")
        if earlier and value.guarded and not value.keep:  # this value may have been worked out from that one
            value.claims = earlier.claims
        for claim in item.claims:
            claim.waiting_values += 1
        value.claims += item.claims
        self._waiting += len(item.claims)
        self.staged[key] = value
        if earlier and value.claims is not earlier.claims:
            self._let_go(earlier.claims)

    def forget(self, key: StateKey) -> None:
        """Something newer has been saved under the key."""
        if earlier := self.staged.pop(key, None):
            self._let_go(earlier.claims)
        if self._caller:
            self._caller.forget(key)

    def final_work_for(self, kind: type[Work], run: RunContext, item: Item) -> Work:
        """The item's `dedupe` keys now wait for the commit, or a replay would leave the item out."""
        works = self.final_work = self.final_work or {}
        if item.claims:
            self._keep_for_commit(item.claims)
        return cast(Work, works.get(kind) or works.setdefault(kind, kind(run)))

    async def finish_final_work(self) -> None:
        try:
            for work in (self.final_work or {}).values():
                await work.finish(last=self._caller is None)
        finally:
            self._discard_final_work()
        if not self.is_open:  # called after the commit, so nothing more is to come for the keys
            self._let_go_final_claims()

    def _keep_for_commit(self, claims: Iterable[Claim]) -> None:
        kept = self._final_claims = self._final_claims or set()
        if len(kept) >= MAX_GATHERED_ITEMS:
            raise LimitError(f"{MAX_GATHERED_ITEMS:,} `dedupe` keys at most may wait for a run's end; use `append`")
        for claim in claims:
            if claim not in kept:
                kept.add(claim)
                claim.waiting_values += 1

    def _discard_final_work(self) -> None:
        works, self.final_work = self.final_work or {}, None
        for work in works.values():
            work.discard()

    def _let_go_final_claims(self) -> None:
        claims, self._final_claims = self._final_claims or (), None
        for claim in claims:
            claim.waiting_values -= 1
            claim.review()

    def join_caller(self) -> None:
        assert self._caller
        if self._final_claims:
            self._caller._keep_for_commit(self._final_claims)
            self._let_go_final_claims()
        while self.final_work:
            works = self._caller.final_work = self._caller.final_work or {}
            kind, work = self.final_work.popitem()
            if works.setdefault(kind, work) is not work:
                try:
                    works[kind].take_over(work)
                finally:
                    work.discard()
        for key in list(self.staged):
            self._caller._take(key, self)

    def _take_over(self, key: StateKey) -> None:
        """A callee whose outputs stream takes turns with its caller, and each must count on from the other."""
        for callee in self._callees:
            callee._take_over(key)
            if (value := callee.staged.get(key)) and value.guarded and not value.keep:
                self._take(key, callee)

    def _take(self, key: StateKey, callee: "PendingWork") -> None:
        value = callee.staged.pop(key)
        callee._waiting -= len(value.claims)
        self._waiting += len(value.claims)
        if earlier := self.staged.get(key):
            earlier.claims += value.claims
            value.claims = earlier.claims
            if value.keep and not value.accepts(earlier.value):  # a call that ran beside this one did better
                return
            value.keep = value.keep and earlier.keep
        self.staged[key] = value

    def close(self, spared: Iterable[Claim] = ()) -> None:
        """Drops the state and final work that are left, and the keys that wait. From now on, `set` writes at once."""
        self.is_open = False
        if self.final_work or self._final_claims:
            self._discard_final_work()
            for claim in self._final_claims or ():
                claim.spoiled |= claim not in spared
            self._let_go_final_claims()
        if self._caller:
            self._caller._callees = tuple(callee for callee in self._caller._callees if callee is not self)
        while self.staged:
            claims = self.staged.popitem()[1].claims
            for claim in claims:
                claim.spoiled |= claim not in spared
            self._let_go(claims)

    def _let_go(self, claims: list[Claim]) -> None:
        self._waiting -= len(claims)
        for claim in claims:
            claim.waiting_values -= 1
            claim.review()

    @property
    def has_changes(self) -> bool:
        return bool(self.staged or self._final_claims or self._delivered or self._background)

    @property
    def has_only_writes(self) -> bool:
        """Whether the run is over once its `writes`, if it has any, have landed."""
        return not (self.tasks or self.final_work or self.has_changes or (self.writes and self.writes.has_claims))

    async def commit(self, save: Callable[[dict[StateKey, StagedValue], list[Claim]], Awaitable[None]]) -> None:
        """Gives `save` the state, and the keys that are not saved yet."""
        delivered, self._delivered = self._delivered or [], None
        waiting = chain(*(value.claims for value in self.staged.values()), self._final_claims or ())
        claims, saved = list(dict.fromkeys((*delivered, *(claim for claim in waiting if not claim.spoiled)))), False
        try:
            await self.finish_background()
            if self.staged or claims:
                await save(self.staged, claims)
            saved = True
        finally:
            for claim in claims:
                claim.end(saved)

    def save_soon(self, claim: Claim) -> None:
        """If the run ends in this turn of the loop, the key goes with its commit."""
        if self._delivered is None:
            self._delivered = []
            asyncio.get_running_loop().call_soon(self._save_delivered)
        self._delivered.append(claim)

    def _save_delivered(self) -> None:
        claims, self._delivered = self._delivered or (), None
        for claim in claims:
            store, change = claim.change
            try:
                write = store.put(change.address, change.data, ttl=change.ttl)
            except Exception as error:
                write = asyncio.get_running_loop().create_future()
                write.set_exception(error)
            claim.end(True)  # a read that starts now sees the write
            self.before_settling(write)

    def before_settling(self, write: asyncio.Future[None]) -> None:
        """For a write that no step waits for."""
        writes = self._background = self._background or set()
        writes.add(write)
        write.add_done_callback(lambda _: None if write.cancelled() or write.exception() else writes.discard(write))

    async def finish_background(self) -> None:
        """Raises the first failure."""
        self._save_delivered()
        writes, self._background = self._background, None
        for result in await asyncio.gather(*writes, return_exceptions=True) if writes else ():
            if isinstance(result, BaseException):
                raise result if isinstance(result, Exception) else ConnectionAbortedError("a write was withdrawn")
