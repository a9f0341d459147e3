"""`python -m tests.stored.write_broker VERSION` keeps what a release leaves in RabbitMQ, with its data folder."""

import base64
import json
import sqlite3
import sys
import tempfile
import time
import zlib
from contextlib import closing
from pathlib import Path

from tests.support.project import Project
from tests.support.rabbitmq import RawClient, new_server, publish
from tests.support.waiting import wait_until

HERE = Path(__file__).parent
RETIRED = "  - { id: retired, when: [{ queue: retired }] }\n"


def fill(project, server):
    """Leaves one of everything, and kills the daemon while it runs a message that came with no id."""
    project.env["AMQP"] = server.url
    project.config((HERE / "broker.yml").read_text() + RETIRED)
    daemon = project.start()
    wait_until(lambda: daemon.get("/readyz").status == 200)
    for pipeline in "queued", "retired":
        daemon.api("POST", f"pipelines/{pipeline}/pause")
    project.cli("publish", "seed", '{"data": 1, "note": "small"}', "--await")
    project.cli("publish", "seed", "-", "--await", stdin=json.dumps({"data": 2, "note": "large" * 30_000}))
    publish(server.url, "stored", "queued.theirs", b"three", content_type="text/plain", headers={"tenant": "b"})
    for topic, data in ("later", 4), ("failing", 5), ("retired", 6):
        project.publish(topic, data)
    with RawClient(server) as client:
        for body in b"7", b"8":
            client.publish("stored", "anonymous", body)
    wait_until(lambda: len(project.dead()) == 2 and project.lines("ticks.jsonl") and project.lines("anonymous.jsonl"))
    daemon.kill()
    for written in project.path.glob("*.jsonl"):
        written.unlink()


def messages_of(client, queue):
    while found := client.get(queue):
        answer, body, properties = found
        yield {
            "exchange": answer.exchange,
            "routingKey": answer.routing_key,
            "redelivered": answer.redelivered,
            "properties": base64.b64encode(properties).decode(),
            "body": base64.b64encode(zlib.compress(body)).decode(),
        }


def capture(server):
    queues = {}
    with RawClient(server) as client:
        for queue in sorted(server.list("queues", "name", "arguments", "durable"), key=lambda queue: queue["name"]):
            arguments = {name: value for name, _, value in queue["arguments"]}
            is_lock = not queue["durable"] or "x-single-active-consumer" in arguments
            if not is_lock:
                queues[queue["name"]] = {"arguments": arguments, "messages": list(messages_of(client, queue["name"]))}
    bindings = server.list("bindings", "source_name", "destination_name", "routing_key")
    bindings = sorted([each["destination_name"], each["routing_key"]] for each in bindings if each["source_name"])
    return {"time": time.time(), "queues": queues, "bindings": bindings}


def main(version):
    target, server = HERE / "brokers" / version, new_server()
    target.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder:
        fill(Project(Path(folder)), server)
        (target / "broker.json").write_text(json.dumps(capture(server), indent=1) + "\n")
        with closing(sqlite3.connect(Path(folder, ".foopipes/foopipes.db"))) as database:
            database.backup(copy := sqlite3.connect(target / "foopipes.db"))
            copy.close()


if __name__ == "__main__":
    main(sys.argv[1])
