"""The jobs that work off a backlog."""

import asyncio
import contextlib
import itertools
import json
import sqlite3
import sys

import aio_pika

from bench.measure import PEERS, daemon, fill, medians, program, rate, scratch, size_of, versus
from bench.orders import RESHAPE, check_equal, encoded, order, reshaped
from tests.support import opensearch, rabbitmq

EMBEDDED = f"""
pipelines:
  - {{ id: main, when: [{{ queue: in }}], do: [{RESHAPE}], to: [{{ file: out.jsonl, append: true }}] }}
"""
_QUORUM = {"x-queue-type": "quorum"}
_names = (f"bench{n}" for n in itertools.count())


def into_file(project, count, expected):
    """The rate at which `out.jsonl` fills. Checks what is in it."""
    result = rate(size_of(project.path / "out.jsonl"), sum(len(encoded(output)) + 1 for output in expected), count)
    check_equal(project.lines("out.jsonl"), expected)
    return result


def embedded(count=100_000):
    expected = reshaped(count)

    def ours():
        with scratch(EMBEDDED) as project:
            fill(project, count)
            with daemon(project):
                return into_file(project, count, expected)

    def theirs():
        with scratch() as project:
            with contextlib.closing(sqlite3.connect(project.path / "queue.db")) as database, database:
                database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE messages (id INTEGER PRIMARY KEY, body)")
                database.executemany(
                    "INSERT INTO messages VALUES (?, ?)", ((n, encoded(order(n))) for n in range(count))
                )
            with program(project, sys.executable, PEERS / "sqlite_loop.py"):
                return into_file(project, count, expected)

    mine, peer = medians(ours, theirs)
    versus("Embedded queue in, reshape, append to a file, ack", mine, "sqlite3 loop", peer)


def recording(count=200_000):
    """The same job, with the history's hooks (which also feed the metrics) taken out."""
    expected = reshaped(count)
    unhook = "from foopipes.admin.history.recorder import History; History.started = History.finished = lambda *_: None"

    def run(first):
        with scratch(EMBEDDED) as project:
            fill(project, count)
            project.command = sys.executable, "-c", f"{first}; from foopipes.cli import main; main()"
            with daemon(project):
                return into_file(project, count, expected)

    recorded, bare = medians(lambda: run("pass"), lambda: run(unhook))
    versus("The same, with history and metrics", recorded, "with them taken out", bare)


def rabbit(count=30_000):
    server, expected = rabbitmq.new_server(), reshaped(count)

    def ours():
        name = next(_names)
        config = f"""
            services: {{ queue: {{ type: rabbitmq, url: "{server.url}", exchange: {name}, group: {name} }} }}
            pipelines:
              - {{ id: in, when: [{{ queue: in }}], do: [{RESHAPE}], to: [{{ publish: out }}] }}
        """
        with scratch(config) as project:
            project.run_until_idle()
            return asyncio.run(_through_broker(server, name, count, expected, lambda: daemon(project)))

    def theirs():
        name = next(_names)
        with scratch() as project:
            command = sys.executable, PEERS / "faststream_app.py", server.url, f"{name}.in", f"{name}-out"
            return asyncio.run(_through_broker(server, name, count, expected, lambda: program(project, *command), True))

    with contextlib.closing(server):
        mine, peer = medians(ours, theirs)
    versus("RabbitMQ quorum queue in, reshape, confirmed publish, ack", mine, "FastStream", peer)


async def _through_broker(server, name, count, expected, start, declare=False):
    async with rabbitmq.outsider(server.url) as channel:
        out = await channel.declare_queue(f"{name}-out", durable=True, arguments=_QUORUM)
        if declare:
            await channel.declare_queue(f"{name}.in", durable=True, arguments=_QUORUM)
        else:
            await out.bind(name, "out")
        for first in range(0, count, 1000):
            bodies = (encoded(order(n)) for n in range(first, first + 1000))
            messages = (aio_pika.Message(body, content_type="application/json", delivery_mode=2) for body in bodies)
            await asyncio.gather(*(channel.default_exchange.publish(message, f"{name}.in") for message in messages))
        loop = asyncio.get_running_loop()

        def depth():
            return asyncio.run_coroutine_threadsafe(out.declare(), loop).result().message_count

        with start():
            result = await asyncio.to_thread(rate, depth, len(expected), count, 0.05)
        outputs = asyncio.Queue()
        await channel.set_qos(2000)
        await out.consume(outputs.put, no_ack=True)
        check_equal([json.loads((await outputs.get()).body) for _ in expected], expected)
        return result


def index(count=50_000):
    server = opensearch.shared_server()

    def indexed(name, start):
        server.request("PUT", f"/{name}")

        def total():
            return server.request("GET", f"/{name}/_stats/indexing")["_all"]["primaries"]["indexing"]["index_total"]

        with start():
            result = rate(total, count, count, 0.05)
        server.request("POST", f"/{name}/_refresh")
        assert server.request("GET", f"/{name}/_count")["count"] == count
        assert server.search(name, {"range": {"id": {"lt": order(5000)["id"]}}}) == {
            str(document["id"]): document for document in map(order, range(5000))
        }
        server.request("DELETE", f"/{name}")
        return result

    def ours():
        name = next(_names)
        config = f"""
            services: {{ search: {{ type: elasticsearch, url: "{server.url}" }} }}
            pipelines:
              - when: [{{ queue: in }}]
                to: [{{ store: search, index: {name}, key: "#{{id}}" }}]
        """
        with scratch(config) as project:
            fill(project, count)
            return indexed(name, lambda: daemon(project))

    def theirs():
        name = next(_names)
        with scratch() as project:
            project.write("input.jsonl", b"".join(encoded(order(n)) + b"\n" for n in range(count)))
            return indexed(
                name, lambda: program(project, sys.executable, PEERS / "bulk_script.py", server.address, name)
            )

    theirs()  # warms the server's JIT
    mine, peer = medians(ours, theirs)
    versus("Embedded queue into OpenSearch", mine, "bulks of 500", peer, "docs/s")
