import asyncio
import json
import sys

import confluent_kafka
import pytest
from confluent_kafka import Producer
from hypothesis import given
from hypothesis import strategies as st

from foopipes.connectors.kafka.offsets import Progress
from foopipes.connectors.kafka.reader import KafkaReader
from foopipes.streams.client import Consumer
from foopipes.streams.inbox import Inbox
from tests.support.waiting import eventually, wait_until

WHEN = 'when: [{ service: bus, topic: "${IN}" }]'
TO_FILE = "to: [{ file: out, append: true }]"
UNTIL_GO = "{ command: sh, args: [-c, 'until [ -e go ]; do sleep 0.05; done'], keepResult: false, if: 'obj.held' }"


@pytest.fixture
def bus(bus_of):
    return bus_of("kafka")


def test_one_key_waits_and_holds_the_offset_back_while_others_pass_and_are_not_repeated(bus):
    bus.config(f"- {{ id: copy, {WHEN}, do: [{UNTIL_GO}], {TO_FILE} }}")
    bodies = [{"key": "a" if n in (1, 5) else f"other{n}", "n": n, "held": n == 1} for n in range(8)]
    producer = Producer(bus.server.settings)
    for body in bodies:
        producer.produce(bus.incoming, json.dumps(body), body["key"], partition=0)
    assert not producer.flush(60)
    daemon = bus.project.start("--grace=0")
    wait_until(lambda: len(bus.out()) == 6, 60)
    assert daemon.stop() == 0
    assert bus.server.committed(f"{bus.name}.copy")[bus.incoming, 0] == 1
    bus.project.write("go", "")
    bus.project.run_until_idle()
    assert [line["n"] for line in bus.out()][6:] == [1, 5]


def test_each_key_keeps_its_order_while_replicas_come_and_go(bus):
    slow = '{ command: sleep, args: "0.03", keepResult: false }'
    who = '{ select, key: "#{metadata:key}", n: "#{n}", who: "${WHO}" }'
    bus.config(f"- {{ id: copy, semaphore: 4, {WHEN}, do: [{slow}, {who}], {TO_FILE} }}")
    bus.send([{"n": n} for n in range(1200)], key=lambda body: f"k{body['n'] % 12}")
    bus.project.env["WHO"] = "first"
    first = bus.start()
    wait_until(bus.out, 60)
    bus.project.env["WHO"] = "second"
    bus.start(data_dir="second")
    wait_until(lambda: any(line["who"] == "second" for line in bus.out()), 60)
    assert first.stop() == 0
    wait_until(lambda: len(bus.out()) >= 1200, 90)
    for key in range(12):
        assert [line["n"] for line in bus.out() if line["key"] == f"k{key}"] == list(range(key, 1200, 12))


def test_a_full_pipeline_pauses_its_partitions_and_goes_on_where_it_was(bus):
    bus.config(f"""
        - {{ id: copy, semaphore: 1, {WHEN}, do: [{UNTIL_GO}], {TO_FILE} }}
        - {{ id: timer, when: [{{ queue: later }}], to: [{{ file: later, append: true }}] }}
    """)
    early = {partition: [b'{"n": -1, "held": false}'] for partition in range(4)}
    bus.server.send_to_partitions(bus.incoming, early)
    bus.project.run_until_idle()
    bus.send([{"n": n, "held": n == 0} for n in range(3000)])
    bus.start()
    wait_until(lambda: bus.server.members(f"{bus.name}.copy") == 1, 60)
    bus.project.cli("publish", "later", "{}", "--defer=3s")
    wait_until(lambda: bus.out("later"))
    bus.server.send_to_partitions(bus.incoming, {3: [b'{"n": 3000, "held": false}']})
    bus.project.write("go", "")
    wait_until(lambda: len(bus.out()) >= 3005, 60)
    assert sorted(line["n"] for line in bus.out()) == [-1] * 4 + list(range(3001))


def test_keys_go_where_javas_clients_put_them_and_null_is_a_tombstone(bus):
    murmur2 = {"21": -973932308, "foobar": -790332482, "a-little-bit-long-string": -985981536, "abc": 479470107}
    bus.config("""
        - when: [{ queue: start }]
          do: [{ set: "metadata:id", value: "#{id}" }, { select: "$.value" }]
          to: [{ publish: "${OUT}", service: bus, key: "#{metadata:id}" }]
    """)
    bus.project.publish("start", *({"id": key, "value": None if key == "abc" else 1} for key in murmur2))
    bus.project.run_until_idle()
    found = {each.key.decode(): each for each in bus.published()}
    assert {key: each.partition for key, each in found.items()} == {k: (h & 0x7FFFFFFF) % 4 for k, h in murmur2.items()}
    assert (found["abc"].body, found["21"].body) == (None, b"1")


def test_transactions_and_tombstones_are_read_as_they_were_meant(bus):
    producer = Producer(bus.server.settings | {"transactional.id": bus.name})
    producer.init_transactions(60)
    for body, end in ((b'"undone"', producer.abort_transaction), (None, producer.commit_transaction)):
        producer.begin_transaction()
        producer.produce(bus.incoming, body, "k")
        producer.flush(60)
        end(60)
    bus.config(f"- {{ id: copy, {WHEN}, {TO_FILE} }}")
    wait_until(lambda: bus.project.run_until_idle() and bus.out())
    assert bus.out() == [None]
    assert json.loads(bus.project.cli("queues", "--json").stdout)[0]["backlog"] == 0


def test_a_window_waits_for_the_partition_that_is_furthest_behind(bus):
    def readings(count):
        times = (f"2024-01-01T00:{n * 10 // count:02}:30Z" for n in range(count))
        return [json.dumps({"at": at, "padding": "x" * 200}).encode() for at in times]

    bus.server.send_to_partitions(bus.incoming, {0: readings(20_000), 1: readings(10), 2: readings(5000)})
    bus.config(
        f'- {{ id: count, {WHEN}, window: {{ size: 1m, time: "#{{at}}", compute: {{ n: count }} }}, {TO_FILE} }}'
    )
    bus.project.run_until_idle()
    assert [line["n"] for line in bus.out()] == [2501] * 9


@given(
    st.integers(0, 100),
    st.lists(st.sampled_from(["finished", "unfinished", "absent"]), max_size=40),
    st.integers(0, 40),
)
def test_the_next_readers_run_exactly_what_was_unfinished(start, fates, seen_by_second):
    log = [start + n for n, fate in enumerate([*fates, "new", "new"]) if fate != "absent"]
    unfinished = [start + n for n, fate in enumerate(fates) if fate == "unfinished"]
    first = Progress(start)
    assert all(first.take(offset) for offset in log[:-2])
    second = Progress(*first.to_commit(unfinished))
    ran = [
        offset for offset in [each for each in log if each >= second.position][:seen_by_second] if second.take(offset)
    ]
    third = Progress(*second.to_commit([]))
    ran += [offset for offset in [each for each in log if each >= third.position] if third.take(offset)]
    assert ran == [*unfinished, *log[-2:]]


TALKATIVE = """
from foopipes.api import Task
from foopipes.connectors.kafka import reader

class Nothing(Task, names="nothing"):
    "A plugin has to declare something."

    def run(self, item, run):
        return item

reader._SETTINGS["debug"] = "all"
"""


def test_the_client_library_may_call_back_right_after_an_ordered_pipeline_is_given_its_partitions(bus):
    bus.project.write("plugins/talkative.py", TALKATIVE)
    bus.project.config("plugins: [talkative]\n" + bus.text(f"- {{ id: copy, orderBy: '#{{n}}', {WHEN}, {TO_FILE} }}"))
    bus.send([{"n": 1}])
    bus.project.run_until_idle()
    assert bus.out() == [{"n": 1}]


class Unhurried(Inbox):
    """Its runs never end."""

    flush = close = None

    def __init__(self):
        super().__init__(100)
        self.is_revoking = False

    def on_revoked(self, only=None):
        self.is_revoking = True
        return []


async def test_a_reader_that_is_closed_in_the_middle_of_a_rebalance_commits_nothing_unfinished(bus):
    bus.send([{"n": n} for n in range(5)])
    consumer, inboxes = Consumer(bus.name, (bus.incoming,), lock="one"), [Unhurried(), Unhurried()]

    async def partitions_of(topics):
        return [(topic, number) for topic in topics for number in range(4)]

    first, second = (KafkaReader(bus.server.settings.copy, partitions_of, consumer, inbox, {}) for inbox in inboxes)

    async def keep_fetching(reader):
        while True:
            await reader.fetch(100)

    fetching = [asyncio.create_task(keep_fetching(first))]
    await eventually(lambda: len(inboxes[0].held()) == 5, 60)
    inboxes[0].ack((await inboxes[0].read(5))[0].tag)
    fetching.append(asyncio.create_task(keep_fetching(second)))
    await eventually(lambda: inboxes[0].is_revoking, 60)
    fetching[0].cancel()
    await first.close(inboxes[0].forget(lambda _: True))
    committed = bus.server.committed(bus.name)
    fetching[1].cancel()
    await second.close(inboxes[1].forget(lambda _: True))
    assert committed[bus.incoming, 0] == 1


@pytest.mark.parametrize("lock", [None, "one"])
async def test_no_rebalance_is_left_for_the_clients_close_where_it_could_hang(bus, monkeypatch, lock):
    events = []

    class Watched(confluent_kafka.Consumer):
        def subscribe(self, topics, *callbacks):
            def noted(callback):
                return lambda *arguments: events.append("rebalance") or callback(*arguments)

            super().subscribe(topics, *map(noted, callbacks))

        def close(self):
            events.append("close")
            super().close()

    monkeypatch.setattr(confluent_kafka, "Consumer", Watched)
    reader = KafkaReader(lambda: bus.server.settings, None, Consumer(bus.name, (bus.incoming,), (), lock), None, {})
    kafka = reader._connect()
    await asyncio.to_thread(wait_until, lambda: kafka.memberid() and bus.server.members(bus.name), 60)
    await reader.close([])
    assert events[0] == "rebalance" and events[-1] == "close"


@pytest.mark.slow
def test_a_pipeline_with_no_room_stays_in_its_group_past_the_poll_interval(bus):
    shorten = "reader._SETTINGS.update({'session.timeout.ms': 6000, 'max.poll.interval.ms': 6000})"
    start = f"from foopipes.connectors.kafka import reader; {shorten}; from foopipes.cli import main; main()"
    bus.project.command = sys.executable, "-c", start
    bus.config(f"""
        - {{ id: copy, semaphore: 1, {WHEN}, do: [{UNTIL_GO}], {TO_FILE} }}
        - {{ id: timer, when: [{{ queue: later }}], to: [{{ file: later, append: true }}] }}
    """)
    bus.send([{"n": n, "held": True} for n in range(20)])
    bus.start()
    wait_until(lambda: bus.server.members(f"{bus.name}.copy"), 60)
    bus.project.cli("publish", "later", "{}", "--defer=8s")
    wait_until(lambda: bus.out("later"), 60)
    assert bus.server.members(f"{bus.name}.copy") == 1
    bus.project.write("go", "")
    wait_until(lambda: len(bus.out()) >= 20, 60)
    assert sorted(line["n"] for line in bus.out()) == list(range(20))
