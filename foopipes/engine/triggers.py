"""Runs a trigger service, and is its way in."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from foopipes.core import clock
from foopipes.core.backend import Lease
from foopipes.core.backoff import backoff
from foopipes.core.errors import FoopipesError, UnavailableError
from foopipes.core.ids import new_id
from foopipes.core.item import Item
from foopipes.core.message import Envelope, Message
from foopipes.core.trigger import Outcome, Outlet, Trigger
from foopipes.core.waiting import is_set_within

if TYPE_CHECKING:
    from foopipes.engine.engine import Engine

log = logging.getLogger(__name__)


class RunningTrigger(Outlet):
    def __init__(self, engine: "Engine", trigger: Trigger, pipelines: Sequence[str], *, once: bool) -> None:
        self.trigger = trigger
        self.subscribers = pipelines
        self.once = once
        self.stopping = asyncio.Event()
        self.fault: str | None = None
        """Why it is not serving."""
        self.serving: asyncio.Task[None] | None = None
        self._engine = engine
        self._envelope = Envelope(trigger=trigger.name)
        self._started = False

    async def start(self) -> None:
        await self.trigger.start(self)
        self._started = True

    def serve(self) -> None:
        self.serving = asyncio.create_task(self._keep_serving())

    async def stop(self, grace: float) -> None:
        self.stopping.set()
        if self.serving:
            await asyncio.wait([self.serving], timeout=grace)
            self.serving.cancel()
            await asyncio.wait([self.serving], timeout=1)

    async def _keep_serving(self) -> None:
        failures = 0
        while not self.stopping.is_set():
            try:
                if not self._started:
                    await self.start()
                self.fault = None
                return await self.trigger.serve(self)
            except Exception as error:
                if self.stopping.is_set() and isinstance(error, UnavailableError):
                    break
                self.fault = str(error) or repr(error)
                expected = isinstance(error, FoopipesError | OSError)
                log.error("the trigger %r failed: %s", self.trigger.name, self.fault, exc_info=not expected)
            if self.once:
                self._engine.any_failed = True
                break
            await is_set_within(self.stopping, backoff(failures))
            failures += 1
        return None

    @property
    def pipelines(self) -> Sequence[str]:
        return self.subscribers

    @property
    def problem(self) -> str | None:
        router = self._engine.router
        return router.service.problem if router.direct is router.service.queue else self._engine.host.data.problem

    def send(self, item: Item) -> asyncio.Future[None]:
        return self._engine.router.direct.send(self._message(item), self.subscribers)

    async def send_and_wait(self, item: Item) -> asyncio.Future[bool]:
        router, pipelines = self._engine.router, self.subscribers
        message = router.asking_reply(self._message(item), router.direct)
        written = router.direct.send(message, pipelines)
        outcome = router.expect(message, pipelines, written, urgent=False)
        succeeded = asyncio.get_running_loop().create_future()

        def tell(_: object) -> None:
            well = not outcome.cancelled() and outcome.exception() is None
            if not succeeded.done():
                succeeded.set_result(well)

        outcome.add_done_callback(tell)
        succeeded.add_done_callback(lambda _: outcome.cancel())
        await written
        return succeeded

    async def call(self, pipeline: str, item: Item, *, outputs: bool = False) -> Outcome:
        return await self._engine.call(pipeline, self._message(item), outputs=outputs)

    def lease(self) -> AbstractAsyncContextManager[Lease | None]:
        return self._engine.router.service.queue.lease(self.trigger.name, wait=not self.once)

    def _message(self, item: Item) -> Message:
        if self.stopping.is_set():
            raise UnavailableError(f"the trigger {self.trigger.name!r} is stopping")
        return Message(new_id(), self.trigger.name, item, clock.now(), self._envelope)
