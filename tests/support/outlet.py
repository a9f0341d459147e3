"""An outlet that records what a trigger gives it, for the cases that a real daemon cannot be steered into."""

import asyncio
from contextlib import asynccontextmanager

from foopipes.api import Host, Lease, Outlet, Secrets
from foopipes.backends.sqlite.folder import open_data_folder


class Election:
    """One lease, shared by the replicas of a test."""

    def __init__(self):
        self.value = None
        self.lock = asyncio.Lock()
        self.holder = None


class HeldLease(Lease):
    def __init__(self, election):
        self.value = election.value
        self.election = election
        self.gone = asyncio.Event()

    async def save(self, value):
        assert not self.gone.is_set()
        self.value = self.election.value = value

    async def lost(self):
        await self.gone.wait()


class RecordingOutlet(Outlet):
    pipelines = ("main",)
    problem = None

    def __init__(self, *, once=False, election=None):
        self.once = once
        self.stopping = asyncio.Event()
        self.election = election or Election()
        self.data = []
        self.outcomes = []
        self.durable = True
        self.unconfirmed = []

    def send(self, item, *, event=None):
        self.data.append(item.data)
        future = asyncio.get_running_loop().create_future()
        if self.durable:
            future.set_result(None)
        else:
            self.unconfirmed.append(future)
        return future

    def confirm(self):
        self.durable = True
        while self.unconfirmed:
            self.unconfirmed.pop(0).set_result(None)

    async def send_and_wait(self, item, *, event=None):
        outcome = asyncio.get_running_loop().create_future()
        self.outcomes.append(outcome)
        await self.send(item)
        return outcome

    def on_success(self, listener):
        self.succeeded = listener

    async def call(self, pipeline, item, *, outputs=False, event=None):
        self.data.append(item.data)

    @asynccontextmanager
    async def lease(self):
        if self.once and self.election.lock.locked():
            yield None
            return
        async with self.election.lock:
            self.election.holder = HeldLease(self.election)
            yield self.election.holder


@asynccontextmanager
async def serving(trigger, outlet):
    await trigger.start(outlet)
    task = asyncio.create_task(trigger.serve(outlet))
    try:
        yield outlet
    finally:
        outlet.stopping.set()
        await task


@asynccontextmanager
async def hosting(folder):
    host = Host(folder, await open_data_folder(folder / ".foopipes"), Secrets())
    try:
        yield host
    finally:
        await host.close()
        await host.data.close()


async def opened(trigger, host):
    trigger.named("trigger").prepare(host.folder)
    await trigger.open(host)
    return trigger


async def until_idle(trigger):
    """What the trigger sends in a batch job."""
    outlet = RecordingOutlet(once=True)
    await trigger.start(outlet)
    await trigger.serve(outlet)
    return outlet.data
