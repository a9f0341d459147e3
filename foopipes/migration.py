"""Takes what a stopped daemon holds to a backend that replicas share. It is safe to run again."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from typing import Any

from foopipes.config.definitions import Project
from foopipes.connectors.filewatcher.ledger import INDEXES as WATCHER_INDEXES
from foopipes.connectors.http.sign_in import saved
from foopipes.core.backend import Backend, SharedBackend
from foopipes.core.broker import Delivery, Outgoing, Packet, Subscription
from foopipes.core.codec import pack
from foopipes.core.documents import Address, Change
from foopipes.core.errors import FoopipesError
from foopipes.core.ids import stable_id
from foopipes.core.item import MISSING
from foopipes.core.json import encode_canonical
from foopipes.core.message import DeadLetter
from foopipes.core.queue import QueueService
from foopipes.core.service import Host, Service
from foopipes.core.store import Store
from foopipes.core.trigger import Trigger
from foopipes.flow import dedupe
from foopipes.runtime.control import Control
from foopipes.runtime.decoding import decode
from foopipes.runtime.gather import ledger

INTERNAL_INDEXES = dedupe.INDEX, saved.INDEX, ledger.INDEX, *WATCHER_INDEXES
"""Where Foopipes keeps documents of its own in a store."""

_AT_ONCE = 500
_IDLE_READ_SECONDS = 5
_CONNECT_SECONDS = 10


class Migration:
    """Takes an engine that has the new config and the old daemon's data folder, and that consumes no messages."""

    def __init__(self, engine: Control, old: Project, warn: Callable[[str], None]) -> None:
        if engine.shared_backend is None:
            raise FoopipesError("the new config's service `queue` must be of the type postgres")
        self.counts: Counter[str] = Counter()
        self._engine, self._old, self._warn = engine, old, warn
        self._target: SharedBackend = engine.shared_backend

    async def run(self) -> None:
        """State goes first, so that a replica that is started early never runs a message without it."""
        await self._target.connected()
        new, host = self._engine.project.services, self._engine.host
        changed = {
            name: d.service
            for name, d in self._old.services.items()
            if name in new and new[name].fingerprint != d.fingerprint
        }
        if not any(isinstance(service, Store | QueueService) for service in changed.values()):
            raise FoopipesError(
                "the old config has the same queue and stores as the new one, so nothing was moved. Both are read "
                "with today's variables: if one of them chooses the services, write its old value into the old config"
            )
        stores = [
            s for name, s in changed.items() if isinstance(s, Store) and _backend_of(new[name].service) is self._target
        ]
        queue = changed.get("queue")
        async with AsyncExitStack() as stack:
            await _open(dict.fromkeys([*stores, *filter(None, [queue])]), host, stack)
            for store in stores:
                await self._copy_store(store)
            backends = [host.data.backend]
            if isinstance(queue, QueueService) and isinstance(queue.broker, Backend):
                backends.append(queue.broker)
            for backend in dict.fromkeys(reversed(backends)):
                if backend is not self._target:
                    await self._drain(backend)

    async def _copy_store(self, store: Store) -> None:
        """Each index once only, or a second run would bring back what the new daemon has deleted since."""
        definition, done = self._old.services[store.name], self._target.documents("migration:stores")
        address = Address(stable_id(store.name, definition.fingerprint, str(self._engine.host.data.path)))
        if (mark := await done.get(address)) is not MISSING:
            self._warn(f"what an earlier run copied of the store {store.name} is left as it is now")
            if "indexes" not in mark:  # it stands for the whole store
                return
        if entries := store.entries():
            await self._copy(store.name, entries)
            await done.put(address, {"v": 1})
            return
        copied = [] if mark is MISSING else [tuple(pair) for pair in mark["indexes"]]
        for pair in sorted(self._known_indexes(store).difference(copied)):
            await self._copy(store.name, _documents_in(store, *pair))
            copied.append(pair)
            await done.put(address, {"v": 1, "indexes": copied})

    async def _copy(self, name: str, changes: AsyncIterator[Change]) -> None:
        page: list[Change] = []
        async for change in changes:
            page.append(change)
            if len(page) == _AT_ONCE:
                await asyncio.gather(*(self._add_if_missing(name, each) for each in page))
                page = []
        await asyncio.gather(*(self._add_if_missing(name, each) for each in page))

    async def _add_if_missing(self, name: str, change: Change) -> None:
        """By compare-and-set, since a replica that was started early may be writing the same key."""
        there: Any = MISSING

        def is_missing(found: Any) -> bool:
            nonlocal there
            there = found
            return found is MISSING

        await self._target.commit([(name, Change(change.address, change.data, change.ttl, is_missing))])
        if there is MISSING:
            self.counts["document"] += 1
        elif change.address.index != dedupe.INDEX and encode_canonical(there) != encode_canonical(change.data):
            self._warn(f"the new {name} already has another value for {change.address.key!r}, which is kept")

    def _known_indexes(self, store: Store) -> set[tuple[str, str]]:
        """For a store that cannot list everything: `set` values, internal indexes, and those the old config names."""
        indexes = {(index, "") for index in ("", *INTERNAL_INDEXES)}
        for pipeline in self._old.pipelines:
            for step in pipeline.steps:
                for family in (access.family for access in step.accesses if access.family.store == store.name):
                    if family.index is None or family.data_type is None:
                        self._warn(
                            f"{step.position}: an index that is bound cannot be listed, so it is not copied; "
                            "write it out in the old config, and run this again"
                        )
                    else:
                        indexes.add((family.index, family.data_type))
        return indexes

    async def _drain(self, backend: Backend) -> None:
        """Moves messages and dead letters. Copies would be delivered twice if the old daemon were started again."""
        topics = {
            pipeline.id: tuple(w.topic for w in pipeline.triggers if w.topic and w.service.name == "queue")
            for pipeline in self._old.enabled
        }
        await backend.subscribe({id_: Subscription(its_topics) for id_, its_topics in topics.items()})
        for name in (name for name, each in self._old.services.items() if isinstance(each.service, Trigger)):
            await self._copy_lease(backend, name)
        self.counts["deferred message"] += await backend.hand_over_deferred(self._target)
        backlogs = [backlog.pipeline for backlog in await backend.backlogs() if backlog.waiting]
        await backend.subscribe({id_: Subscription(topics.get(id_, ())) for id_ in (*topics, *backlogs)})
        for pipeline in backlogs:
            await self._move_backlog(backend, pipeline)
            if not self._engine.is_consumed(pipeline):
                self._warn(f"the new config does not run {pipeline!r}, whose backlog is kept; see `foopipes queues`")
        self.counts["dead letter"] += await backend.dead_letters.remove(self._keep_letter)
        if not await backend.is_empty([*topics, *backlogs]):
            self._warn("the old queue still holds deferred or new messages; run this again once they are due")

    async def _copy_lease(self, backend: Backend, name: str) -> None:
        """A trigger keeps its progress in its lease, such as a scheduler's last tick."""
        async with backend.lease(name, wait=False) as old, self._target.lease(name, wait=False) as new:
            if old is None:
                raise FoopipesError("a replica of the old config is still running; stop them all first")
            if new and new.value is None and old.value is not None:
                await new.save(old.value)

    async def _move_backlog(self, backend: Backend, pipeline: str) -> None:
        source = backend.source(pipeline, _AT_ONCE)
        try:
            with suppress(TimeoutError):
                while not await backend.is_empty([pipeline]):
                    async with asyncio.timeout(_IDLE_READ_SECONDS):
                        deliveries = await source.read(_AT_ONCE)
                    await self._target.write([Outgoing(_packet_of(delivery), [pipeline]) for delivery in deliveries])
                    for delivery in deliveries:
                        source.ack(delivery.tag)
                    await source.flush()
                    self.counts["message"] += len(deliveries)
        finally:
            await source.close()

    async def _keep_letter(self, letter: DeadLetter) -> bool:
        await self._target.dead_letters.add(letter)
        return True


async def _documents_in(store: Store, index: str, data_type: str) -> AsyncIterator[Change]:
    async for key in store.keys(index, data_type):
        if (data := await store.get(address := Address(key, index, data_type))) is not MISSING:
            yield Change(address, data)


def _backend_of(service: Service) -> Backend | None:
    return service.backend if isinstance(service, Store) else None


def _packet_of(delivery: Delivery) -> Packet:
    """Converts another client's message to Foopipes' own format. One that cannot be decoded stays as it is."""
    message, problem = decode(delivery) if delivery.foreign else (None, None)
    return pack(message) if message and not problem else delivery.packet


async def _open(services: Iterable[Service], host: Host, stack: AsyncExitStack) -> None:
    loop = asyncio.get_running_loop()
    for service in services:
        await service.open(host)
        stack.push_async_callback(service.close)
        deadline = loop.time() + _CONNECT_SECONDS
        while service.problem:
            if loop.time() > deadline:
                raise FoopipesError(f"the old service {service.name!r} cannot be used: {service.problem}")
            await asyncio.sleep(0.1)
