import asyncio
import json
from types import SimpleNamespace

import aiohttp
import pytest
from yarl import URL

from foopipes.api import Host, Item, Outcome, RunRecord, Secrets
from foopipes.connectors.listener import HttpListener
from tests.support.outlet import RecordingOutlet


class AnsweringOutlet(RecordingOutlet):
    """Keeps whole items, and answers a call with `outputs` once `release` is set."""

    def __init__(self):
        super().__init__()
        self.items = []
        self.outputs = []
        self.record = {"status": "completed"}
        self.release = asyncio.Event()
        self.release.set()
        self.finished = 0

    def send(self, item):
        self.items.append(item)
        return super().send(item)

    async def call(self, pipeline, item, *, outputs=False):
        self.items.append(item)
        await self.release.wait()
        self.finished += 1
        if isinstance(self.outputs, Exception):
            raise self.outputs
        return Outcome(RunRecord("run-1", pipeline, "hook", **self.record), [Item(data) for data in self.outputs])


class Hooks:
    """Real listeners on a real port, with outlets that a test can steer."""

    def __init__(self, host, session):
        self.host = host
        self.session = session
        self.writers = []

    async def listen(self, name="hook", **arguments):
        listener = HttpListener(**arguments).named(name)
        listener.prepare(self.host.folder)
        await listener.open(self.host)
        outlet = AnsweringOutlet()
        await listener.start(outlet)
        return outlet

    async def send(self, path="", body=None, content_type=None, headers=(), method="POST"):
        headers = {**dict(headers), **({"Content-Type": content_type} if content_type else {})}
        url = URL(f"{self.host.webhook_url}/{path}", encoded=True)
        async with self.session.request(method, url, data=body, headers=headers) as response:
            content = await response.read()
        return SimpleNamespace(
            status=response.status, headers=response.headers, body=content, json=lambda: json.loads(content)
        )

    async def begin(self, head):
        """Sends a request line and headers as they are, and returns the connection."""
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(self.host.webhook_url).port)
        self.writers.append(writer)
        writer.write(head + b"\r\nHost: test\r\n\r\n")

        async def status():
            return int((await reader.readuntil(b"\r\n\r\n")).split()[1])

        return SimpleNamespace(write=writer.write, close=writer.close, status=status)


@pytest.fixture
async def hooks(tmp_path):
    host = Host(tmp_path, None, Secrets())
    async with aiohttp.ClientSession(skip_auto_headers=["Content-Type"]) as session:
        hooks = Hooks(host, session)
        yield hooks
    for writer in hooks.writers:
        writer.close()
    await host.close()
