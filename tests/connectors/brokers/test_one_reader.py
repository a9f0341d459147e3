"""A pipeline that one replica at a time may read, when its messages come through several brokers."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from foopipes.backends.memory import MemoryBackend
from foopipes.core.broker import Backlog
from foopipes.runtime.gather.deadlines import Deadlines
from tests.support.postgres import postgres_url  # noqa: F401
from tests.support.rabbitmq import rabbitmq  # noqa: F401
from tests.support.waiting import wait_until


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "backend"), [("kafka", "postgres"), ("redis", "rabbitmq")])
def test_one_replica_reads_them_all_and_gives_way_when_it_is_cut_off_from_one(request, bus_of, kind, backend):
    bus, numbers = bus_of(kind), itertools.count()
    project = bus.project
    url = request.getfixturevalue("postgres_url") if backend == "postgres" else request.getfixturevalue("rabbitmq").url
    bus.config(
        """
        - id: both
          when: [{ service: bus, topic: "${IN}" }, { queue: "${NAME}" }]
          orderBy: "#{n}"
          do: [{ set: by, value: "${WHO}" }]
          to: [{ file: out, append: true }]
        """,
        url="${BUS_URL}",
        services=f'queue: {{ type: {backend}, url: "{url}", group: {bus.name} }}',
    )

    def readers(daemon):
        """Of one new message on the bus, and of one on the queue."""
        sent = next(numbers), next(numbers)
        bus.send([{"n": sent[0]}])
        assert daemon.api("POST", f"topics/{bus.name}", {"n": sent[1]}).status == 202
        wait_until(lambda: {*sent} <= {line["n"] for line in bus.out()}, 90)
        return [line["by"] for n in sent for line in bus.out() if line["n"] == n]

    project.env |= {"WHO": "first", "BUS_URL": bus.server.link.url}
    first = bus.start()
    assert readers(first) == ["first", "first"]
    project.env |= {"WHO": "second", "BUS_URL": bus.server.url}
    second = bus.start(data_dir="second")
    assert readers(second) == ["first", "first"]
    bus.server.link.cut()
    wait_until(lambda: readers(second) == ["second", "second"], 60)
    bus.server.link.mend()
    wait_until(lambda: first.get("/readyz").status == 200, 60)
    assert readers(first) == ["second", "second"]
    assert second.stop() == 0
    assert readers(first)[-1] == "first"


async def test_messages_from_the_queue_do_not_count_towards_a_streams_backlog_before_a_deadline():
    looks, markers = asyncio.Queue(), []

    class Stream:
        async def backlogs(self):
            looks.put_nowait(None)
            return [Backlog("join", 2)]

    async def send(marker, *_):
        markers.append(marker)

    queue, stream = MemoryBackend(None, None), Stream()
    pipeline = SimpleNamespace(id="join", definition=SimpleNamespace(triggers=()))
    deadlines = Deadlines(SimpleNamespace(router=SimpleNamespace(send=send)), pipeline, [queue, stream], lambda: 0)
    deadlines.expect(0)
    watching = asyncio.create_task(deadlines.watch())
    async with asyncio.timeout(10):
        await looks.get()
        for _ in range(5):
            deadlines.count_read(queue)
        for _ in range(3):
            await looks.get()
        assert not markers
        for _ in range(2):
            deadlines.count_read(stream)
        while not markers:
            await asyncio.sleep(0.01)
    watching.cancel()
