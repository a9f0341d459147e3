"""Everything that one campaign runs, all of it on loopback."""

import contextlib
import json
import random
import shutil
from pathlib import Path

from tests.chaos import topology
from tests.chaos.checker import FILES, INDICES, Evidence
from tests.chaos.disk import small_disk
from tests.chaos.index import Index
from tests.chaos.load import Api, Feed, Load
from tests.chaos.replica import Replica
from tests.support import opensearch, postgres, rabbitmq
from tests.support.brokers import KafkaServer
from tests.support.link import Link
from tests.support.project import Project


class Rig:
    def __init__(self, stack, folder, plan):
        """Closing `stack` ends it all."""
        self.random = random.Random(plan.seed)
        self.project = Project(folder)
        self.disk = folder / "disk"
        self.config = folder / "foopipes.yml"
        self.queue, replicated = plan.queue, plan.queue != "embedded"
        topology.write(self.project, queue=plan.queue, plugins=plan.plugins)
        stack.enter_context(small_disk(self.disk, 2**28 + 2048 * plan.messages))
        server = opensearch.shared_server()
        stack.callback(server.request, "DELETE", "/*")
        self.index = stack.enter_context(Index(server))
        self.index_link = stack.enter_context(Link(self.index.url))
        self.feed = stack.enter_context(Feed(self.index))
        self.api = stack.enter_context(Api())
        variables = {"INDEX_URL": self.index_link.url, "FEED_URL": self.feed.url, "API_URL": self.api.url}
        self.replicas, self.broker_links = [], []
        self.kafka = KafkaServer() if plan.queue == "kafka" else None
        if self.kafka:
            stack.callback(self.kafka.close)
            self.kafka.start().make_topics("order")
            variables["KAFKA_URL"] = self.kafka.link.url
        if replicated:
            self.broker = rabbitmq.new_server() if plan.queue == "rabbitmq" else postgres.PostgresServer().start()
            stack.callback(self.broker.close)
        for name in ("first", "second") if replicated else ("only",):
            link = stack.enter_context(Link(self.broker.url)) if replicated else None
            replica = Replica(self.project, name, {**variables, "BROKER_URL": link.url if link else ""})
            stack.callback(replica.close)
            self.replicas.append(replica)
            self.broker_links.append((replica, link))
        self.load = Load(self.replicas, self.kafka)
        stack.callback(self.load.close)

    def any_replica(self):
        return self.random.choice(self.replicas)

    def file(self, name):
        path = self.disk / f"out/{name}.jsonl"
        return path.read_bytes() if path.exists() else b""

    def processes(self):
        """The daemons and all that they started, known by their working folder."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "cwd").readlink() == self.project.path:
                    found.append(f"{process.name} {(process / 'comm').read_text().strip()}")
        return found

    def cli(self, replica, *arguments):
        self.project.env = replica.env
        return self.project.cli(*arguments, "--data-dir", replica.data_dir).stdout

    def dead_letters(self):
        """Asks the running daemons, each of which may also keep some in its data folder."""
        letters = {}
        for replica in self.replicas:
            listed = self.cli(replica, "dead", "list", "--json")
            letters |= {letter["id"]: letter for letter in json.loads(listed)}
        return list(letters.values())

    def count_open_joins(self):
        """While the daemons still run."""
        rows = json.loads(self.cli(self.replicas[0], "queues", "--json"))
        self.open_joins = next(row["groups"] for row in rows if row["pipeline"] == "joins")

    def keep_evidence(self):
        """Beside the logs, since the disk and the servers go with the campaign."""
        shutil.copytree(self.disk / "out", self.project.path / "out")
        if self.queue == "rabbitmq":
            self.project.write("queues.txt", str(self.broker.list("queues", "name", "messages", "messages_ready")))

    def evidence(self, dead):
        load, cursor = self.load, self.feed.cursor
        stored = {name: self.index.keys(name) for name in INDICES}
        files = {name: self.file(name) for name in FILES}
        sent = (load.accepted, load.in_order, load.tricks)
        kept = (stored, files, set(self.api.posted), dead)
        is_exact = self.queue in ("embedded", "postgres")
        return Evidence(*sent, *kept, cursor, self.feed.passed_over, is_exact, self.open_joins)
