import subprocess
import sys
from collections import defaultdict

import pytest

from foopipes.api import Address
from foopipes.backends.sqlite.folder import open_data_folder
from foopipes.testing.queue_node import data_of, take

WRITER = """
import asyncio, itertools, os, pathlib, sys, time
from foopipes.api import Address, DeadLetter, Item, Message
from foopipes.backends.sqlite.folder import open_data_folder
from foopipes.testing.queue_node import read, send

async def main():
    folder = await open_data_folder(pathlib.Path(sys.argv[1]))
    queue, numbers = folder.backend, itertools.count(int(sys.argv[2]))
    message = lambda n: Message(str(n), "topic", Item(n), time.time())
    writes = {
        "message": lambda n: send(queue, message(n), ["p"]),
        "deferred": lambda n: send(queue, message(n), ["later"], defer=0.01),
        "letter": lambda n: queue.dead_letters.add(DeadLetter.unrouted(message(n), "queue")),
        "document": lambda n: folder.documents("state").put(Address(str(n)), [n] * 500),
        "consumed": lambda n: send(queue, message("x" * 5000), ["busy"]),
    }

    async def write(kind):
        for n in numbers:
            await writes[kind](n)
            os.write(1, f"{kind} {n}\\n".encode())

    async def consume():
        source = queue.source("busy", 100)
        while True:
            for delivery in await read(source, 100):
                source.ack(delivery.tag)

    await asyncio.gather(consume(), *(write(kind) for kind in writes for _ in range(8)))

asyncio.run(main())
"""


@pytest.mark.slow
async def test_every_confirmed_write_survives_being_killed(tmp_path):
    confirmed = defaultdict(list)
    for life, writes in enumerate([1, 700, 3000]):
        command = [sys.executable, "-c", WRITER, tmp_path, str(life * 10**9)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
            lines = [writer.stdout.readline() for _ in range(writes)]
            writer.kill()
            lines += writer.stdout
        assert writer.returncode == -9
        for kind, number in map(str.split, lines):
            confirmed[kind].append(int(number))
    assert len(confirmed) == 5

    folder = await open_data_folder(tmp_path)
    counts = {backlog.pipeline: backlog.waiting + backlog.deferred for backlog in await folder.backend.backlogs()}
    for kind, pipeline in ("message", "p"), ("deferred", "later"):
        found = data_of(await take(folder.backend.source(pipeline, 100), counts[pipeline]))
        assert len(found) == len(set(found))
        assert set(found) >= set(confirmed[kind])
    assert {found.message.item.data async for found in folder.backend.dead_letters.browse()} >= set(confirmed["letter"])
    for n in confirmed["document"]:
        assert await folder.documents("state").get(Address(str(n))) == [n] * 500
    await folder.close()
