import shutil

import pytest

from tests.support.waiting import wait_until

TO_FILE = "to: [{ file: out, append: true }]"
COPY = f'- {{ id: copy, when: [{{ service: bus, topic: "${{NAME}}/%s" }}], {TO_FILE} }}'


@pytest.fixture
def bus(bus_of):
    return bus_of("mqtt")


def test_a_paused_pipeline_takes_in_more_than_the_broker_would_keep(bus):
    bus.config(COPY % "+")
    daemon = bus.start()
    daemon.api("POST", "pipelines/copy/pause")
    bus.send(range(5000))
    wait_until(lambda: daemon.api("GET", "queues").json["items"][0]["backlog"] == 5000)
    daemon.api("POST", "pipelines/copy/resume")
    wait_until(lambda: sorted(bus.out()) == list(range(5000)))


def test_a_retained_message_comes_once_and_a_removed_filter_no_more(bus):
    bus.server.retain(f"{bus.name}/a/b", b"1")
    bus.config(COPY % "a/#")
    bus.project.run_until_idle()
    bus.project.run_until_idle()
    bus.config(COPY % "c")
    bus.project.run_until_idle()
    bus.server.send(f"{bus.name}/a/b", [2])
    bus.server.send(f"{bus.name}/c", [3])
    bus.project.run_until_idle()
    assert bus.out() == [1, 3]


def test_no_message_goes_to_a_replica_that_is_gone(bus):
    bus.config(COPY % "in")
    gone = bus.start(data_dir="gone")
    bus.start()
    gone.kill()
    shutil.rmtree(bus.project.path / "gone")
    bus.send(range(50))
    wait_until(lambda: sorted(bus.out()) == list(range(50)))
