"""A `BrokerClient` as a `Broker`: it watches the connection, joins the consumers, and makes their sources."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial

from foopipes.core.broker import Backlog, Broker, Outgoing, Source, Subscription
from foopipes.core.errors import OutageError, TaskError
from foopipes.core.supervisor import Supervisor
from foopipes.core.waiting import is_set_within
from foopipes.streams.client import BrokerClient, Consumer, Ends, Record
from foopipes.streams.locks import Locks
from foopipes.streams.records import to_record
from foopipes.streams.source import StreamSource

_CHECK = "be used"
_CHECK_SECONDS = 2
_ANSWER_SECONDS = 8
_CLOSING_SECONDS = 2


class StreamBroker(Broker):
    def __init__(self, client: BrokerClient, title: str, group: str) -> None:
        self._client, self._title, self._group = client, title, group
        self._supervisor = Supervisor(title, longest_wait=2)
        self._locks = Locks(client, self._supervisor)
        self._consumers: dict[str, Consumer] = {}
        self._joined: set[Consumer] = set()
        self._sources: dict[str, StreamSource] = {}
        self._ends: dict[str, Ends] = {}
        self._awaiting_ends: set[str] = set()
        self._is_up = False
        self._wanted = asyncio.Event()
        self._changed = asyncio.Event()
        self._supervisor.keep_running(_CHECK, self._watch)

    @property
    def problem(self) -> str | None:
        return self._supervisor.problem or (None if self._is_ready() else f"connecting to {self._title}")

    async def subscribe(self, subscriptions: Mapping[str, Subscription]) -> None:
        before, group = self._consumers, self._group
        self._consumers = {
            id_: Consumer(f"{group}.{id_}", each.topics, each.from_end, each.lock and f"{group}.{each.lock}")
            for id_, each in subscriptions.items()
        }
        for pipeline, source in self._sources.items():
            if self._consumers.get(pipeline) not in (None, before.get(pipeline)):
                source.restart()
        self._wanted.set()
        await self._settled()

    def stop_at_present(self, pipelines: Collection[str]) -> None:
        self._awaiting_ends.update(self._consumers.keys() & pipelines)
        for pipeline in self._sources.keys() & pipelines:
            self._sources[pipeline].restart()
        self._wanted.set()

    async def write(self, batch: Sequence[Outgoing]) -> Sequence[Exception | None]:
        if not await self._settled():
            raise OutageError(f"publishes wait until {self._title} can be used")
        outcomes: list[Exception | None] = [None] * len(batch)
        records: dict[int, Record] = {}
        for index, outgoing in enumerate(batch):
            try:
                records[index] = to_record(outgoing.packet)
            except TaskError as error:
                outcomes[index] = error
        for index, outcome in zip(records, await self._client.publish(list(records.values())), strict=True):
            outcomes[index] = outcome
        return outcomes

    def source(self, pipeline: str, prefetch: int) -> Source:
        async def prepare() -> tuple[Consumer, Ends | None]:
            await self._until(lambda: self._is_ready() and pipeline in self._consumers)
            return self._consumers[pipeline], self._ends.get(pipeline)

        def forget() -> None:
            if self._sources.get(pipeline) is source:
                del self._sources[pipeline]

        source = StreamSource(self._client, self._supervisor, self._locks, prefetch, prepare, forget)
        self._sources[pipeline] = source
        return source

    async def backlogs(self) -> list[Backlog]:
        consumers = dict(self._consumers)
        with suppress(OutageError):
            if await self._settled():
                lags = await asyncio.gather(*map(self._client.lag, consumers.values()))
                return [Backlog(pipeline, lag) for pipeline, lag in zip(consumers, lags, strict=True) if lag]
        return [Backlog(pipeline, 0, uncounted=True) for pipeline in consumers]

    async def is_empty(self, pipelines: Collection[str]) -> bool:
        for pipeline in self._consumers.keys() & pipelines:
            await self._until(self._is_ready)
            if source := self._sources.get(pipeline):
                await source.flush()
            consumer = self._consumers[pipeline]
            try:
                ends = self._ends[pipeline] if pipeline in self._ends else await self._client.ends(consumer)
                if (source and source.has_work) or not await self._client.has_reached(consumer, ends):
                    return False
            except OutageError:
                return False
        return True

    async def close(self) -> None:
        await asyncio.gather(*(source.close() for source in list(self._sources.values())))
        await self._supervisor.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                await self._client.close()

    def _is_ready(self) -> bool:
        return self._is_up and not self._awaiting_ends and self._joined.issuperset(self._consumers.values())

    async def _settled(self) -> bool:
        """Waits for the attempt that is under way, and says whether the broker can be used."""
        await self._until(lambda: self._is_ready() or self._supervisor.problem_of(_CHECK))
        return self._is_ready()

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    async def _watch(self) -> None:
        notify = partial(asyncio.get_running_loop().call_soon, self._notify)
        while True:
            self._wanted.clear()
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    await self._client.check()
                await self._join_consumers()
            except Exception as error:
                self._is_up = False
                if isinstance(error, TimeoutError):
                    raise OutageError(f"it did not answer within {_ANSWER_SECONDS} s") from None
                raise
            finally:
                notify()  # later, so that a failure has been reported by then
            self._is_up = True
            self._supervisor.recovered(_CHECK)
            await is_set_within(self._wanted, _CHECK_SECONDS)

    async def _join_consumers(self) -> None:
        for consumer in set(self._consumers.values()) - self._joined:
            await self._client.join(consumer)
            self._joined.add(consumer)
        for pipeline in list(self._awaiting_ends):
            self._ends[pipeline] = await self._client.ends(self._consumers[pipeline])
            self._awaiting_ends.discard(pipeline)

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()
