"""Runs a trigger service, and takes what it sends to its pipelines."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from foopipes.core import clock
from foopipes.core.backend import Lease
from foopipes.core.errors import FoopipesError, UnavailableError
from foopipes.core.ids import new_id, stable_id
from foopipes.core.item import Item
from foopipes.core.message import Envelope, Message
from foopipes.core.supervisor import Supervisor
from foopipes.core.trigger import Outcome, Outlet, SuccessListener, Trigger
from foopipes.runtime.environment import Environment
from foopipes.runtime.replies import asking_reply

log = logging.getLogger(__name__)


class RunningTrigger(Outlet):
    def __init__(self, environment: Environment, trigger: Trigger, pipelines: Sequence[str], *, once: bool) -> None:
        self.trigger = trigger
        self.subscribers = pipelines
        self.once = once
        self.stopping = asyncio.Event()
        self.serving: asyncio.Task[None] | None = None
        self._environment = environment
        self._router = environment.router
        self._envelope = Envelope(trigger=trigger.name, newest_only=trigger.failed_calls == "newest")
        self._supervisor = Supervisor(longest_wait=60)
        self._subject = f"serve the trigger {trigger.name!r}"
        self._started = False

    @property
    def fault(self) -> str | None:
        """Why it is not serving."""
        return self._supervisor.problem

    async def start(self) -> None:
        await self.trigger.start(self)
        self._started = True

    def serve(self) -> None:
        self.serving = self._supervisor.keep_running(self._subject, self._serve)

    async def stop(self, grace: float) -> None:
        self.stopping.set()
        if self.serving:
            await asyncio.wait([self.serving], timeout=0 if self.fault else grace)
            self.serving.cancel()
            await asyncio.wait([self.serving], timeout=1)

    async def _serve(self) -> None:
        try:
            if not self._started:
                await self.start()
            self._supervisor.recovered(self._subject)
            await self.trigger.serve(self)
        except Exception as error:
            if not (self.once or self.stopping.is_set()):
                raise
            if not (self.stopping.is_set() and isinstance(error, UnavailableError)):
                expected = isinstance(error, FoopipesError | OSError)
                log.error("cannot %s: %s", self._subject, error, exc_info=not expected)
                self._environment.any_failed = True

    @property
    def pipelines(self) -> Sequence[str]:
        return self.subscribers

    @property
    def problem(self) -> str | None:
        router = self._router
        is_direct = router.direct is router.service.broker
        return router.problem(router.service) if is_direct else self._environment.host.data.problem

    def send(self, item: Item, *, event: str | None = None) -> asyncio.Future[None]:
        return self._router.send(self._message(item, event), self.subscribers)

    async def send_and_wait(self, item: Item, *, event: str | None = None) -> asyncio.Future[bool]:
        router, pipelines = self._router, self.subscribers
        message = asking_reply(self._message(item, event), router.direct)
        written = router.send(message, pipelines)
        outcome = router.replies.expect(message, pipelines, written, urgent=False)
        succeeded = asyncio.get_running_loop().create_future()

        def tell(_: object) -> None:
            well = not outcome.cancelled() and outcome.exception() is None
            if not succeeded.done():
                succeeded.set_result(well)

        outcome.add_done_callback(tell)
        succeeded.add_done_callback(lambda _: outcome.cancel())
        await written
        return succeeded

    def on_success(self, listener: SuccessListener) -> None:
        self._environment.success_listeners[self.trigger.name] = listener

    async def call(self, pipeline: str, item: Item, *, outputs: bool = False, event: str | None = None) -> Outcome:
        keep = self.trigger.failed_calls != "answered"
        return await self._environment.call(pipeline, self._message(item, event), outputs=outputs, keep=keep)

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[Lease | None]:
        self._environment.without_letter.clear()  # another replica may have ticked
        async with self._router.direct.lease(self.trigger.name, wait=not self.once) as lease:
            if lease and self._router.has_peers:
                log.info("this replica now serves the trigger %r", self.trigger.name)
            yield lease

    def _message(self, item: Item, event: str | None) -> Message:
        name = self.trigger.name
        if self.stopping.is_set():
            raise UnavailableError(f"the trigger {name!r} is stopping")
        return Message(new_id() if event is None else stable_id(name, event), name, item, clock.now(), self._envelope)
