"""Three real nodes with RabbitMQ's own settings. It takes too long for `make test`: `make cluster` runs it."""

import itertools
import signal
import threading
import time

import pytest

from tests.support.rabbitmq import RabbitServer
from tests.support.server import installed_folder, require
from tests.support.waiting import wait_until

PROGRAMS = installed_folder("rabbitmq-4") / "bin"
CONFIG = """
services:
  queue: { type: rabbitmq, url: "amqp://guest:guest@${HOSTS}/", group: "${GROUP}" }
  clock: { type: scheduler, interval: 1s }
pipelines:
  - { id: tick, when: [clock], to: [{ file: ticks, append: true }] }
  - { id: ordered, when: [{ queue: "${GROUP}" }], orderBy: "#{key}", to: [{ file: out, append: true }] }
"""


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    require(PROGRAMS, "", install="make cluster")
    started = []
    try:
        for _ in range(3):
            started.append(node := RabbitServer(tmp_path_factory.mktemp("node"), PROGRAMS, started and started[0]))
            node.start()
            if node is not started[0]:
                node.join(started[0])
        yield started
    finally:
        for node in started:
            node.close()


@pytest.mark.timeout(600)
@pytest.mark.parametrize("faulty", range(3))
@pytest.mark.parametrize("fault", ["dead", "stalled"])
def test_ticks_go_on_order_holds_and_nothing_is_lost(project, nodes, fault, faulty):
    """The first replica is on node 0, and holds the locks. The second is on node 1."""
    hosts = [f"127.0.0.1:{node.port}" for node in nodes]
    project.config(CONFIG)
    project.env |= {"GROUP": (group := f"{fault}{faulty}"), "HOSTS": ",".join(hosts)}
    project.start()
    wait_until(lambda: project.lines("ticks"), 60)
    project.env["HOSTS"] = ",".join(hosts[1:] + hosts[:1])
    publisher, accepted, stopping = project.start(data_dir="second"), [], threading.Event()

    def publish():
        for n in itertools.takewhile(lambda _: not stopping.wait(0.02), itertools.count()):
            try:
                if publisher.api("POST", f"topics/{group}", {"key": n % 3, "n": n}).status == 202:
                    accepted.append(n)
            except TimeoutError:
                continue

    (publishing := threading.Thread(target=publish)).start()
    try:
        wait_until(lambda: len(project.lines("out")) > 50, 60)
        nodes[faulty].signal(signal.SIGKILL if fault == "dead" else signal.SIGSTOP)
        began, ticks, count = time.monotonic(), len(project.lines("ticks")), len(accepted)
        wait_until(lambda: len(project.lines("ticks")) > ticks + 20, 240)
        wait_until(lambda: len(accepted) > count + 50 and project.lines("out")[-1]["n"] > accepted[count + 20], 240)
        print(f"{fault} node {faulty}: 20 more ticks and new messages after {time.monotonic() - began:.0f} s")
        stopping.set()
        publishing.join()
        wait_until(lambda: {line["n"] for line in project.lines("out")} >= set(accepted), 120)
    finally:
        stopping.set()

        nodes[faulty].kill()
        nodes[faulty].start()
    for key in range(3):
        firsts = dict.fromkeys(line["n"] for line in project.lines("out") if line["key"] == key)
        assert [n for n in firsts if n in accepted] == [n for n in accepted if n % 3 == key]
