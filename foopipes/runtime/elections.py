"""Picks one replica to read all the brokers that share a lock.

Each broker keeps its own lock, and that is what fences. But left alone they would give it to different replicas,
which would then race each other for the same groups and keys.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from foopipes.core.queue import QueueService
from foopipes.core.supervisor import Supervisor
from foopipes.core.waiting import ends_before
from foopipes.runtime.router import Router, Subscriptions

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1
_LOOKS_AT_AN_OUTAGE = 10


class Election:
    """A replica reads unless another is known to hold the lease, so an outage of the backend stops no other broker."""

    def __init__(self, lock: str, router: Router, services: Collection[QueueService], supervisor: Supervisor) -> None:
        self.subject = lock, router.direct, frozenset(services)
        self.brokers = {service.broker for service in services}
        self.may_read, self.must_stand_by = asyncio.Event(), asyncio.Event()
        self._lock, self._services, self._supervisor = lock, services, supervisor
        self._queue, self._backend = router.service, router.direct
        self._what = f"elect the reader of {lock!r}"
        self._readers = 0
        self._contending: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def candidacy(self) -> AsyncIterator[None]:
        """The replica contends for as long as any of its readers is inside this."""
        self._readers += 1
        self._contending = self._contending or self._supervisor.keep_running(self._what, self._contend)
        try:
            yield
        finally:
            self._readers -= 1
            if not self._readers:
                contending, self._contending = self._contending, None
                self.may_read.clear()
                self.must_stand_by.clear()
                contending.cancel()
                await asyncio.wait([contending])

    async def _contend(self) -> None:
        if self._queue.problem:
            self.may_read.set()
        while True:
            async with self._backend.lease(f"reader:{self._lock}", wait=self.must_stand_by.is_set()) as lease:
                self._supervisor.recovered(self._what)
                if not lease:
                    self.may_read.clear()
                    self.must_stand_by.set()
                    continue
                if not self.may_read.is_set():
                    log.info("this replica now reads the brokers of %r", self._lock)
                self.must_stand_by.clear()
                self.may_read.set()
                if not self._is_cut_off:
                    await ends_before(self._until_lasting_outage(), lease.lost())
            await asyncio.sleep(_LOOK_SECONDS)

    async def _until_lasting_outage(self) -> None:
        """Another replica may be able to reach the broker that this one cannot."""
        bad_looks = 0
        while bad_looks < _LOOKS_AT_AN_OUTAGE:
            await asyncio.sleep(_LOOK_SECONDS)
            bad_looks = bad_looks + 1 if self._is_cut_off else 0

    @property
    def _is_cut_off(self) -> bool:
        return any(service.problem for service in self._services)


def elections(
    table: Subscriptions, router: Router, supervisor: Supervisor, earlier: Mapping[str, Election]
) -> dict[str, Election]:
    """By pipeline, for those whose lock is on several brokers. One of `earlier` that still applies goes on."""
    if not router.has_peers:
        return {}
    services, pipelines = defaultdict[str, set[QueueService]](set), defaultdict[str, set[str]](set)
    for service in router.shared:
        for pipeline, subscription in table[service.broker].items():
            if subscription.lock:
                services[subscription.lock].add(service)
                pipelines[subscription.lock].add(pipeline)
    going_on, found = {election.subject: election for election in earlier.values()}, dict[str, Election]()
    for lock in services:
        if len((election := Election(lock, router, services[lock], supervisor)).brokers) > 1:
            found |= dict.fromkeys(pipelines[lock], going_on.get(election.subject, election))
    return found
