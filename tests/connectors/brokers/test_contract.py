"""What every broker does, as a source and as a sink, on its real server."""

import json
import signal
import sys

import pytest

from foopipes.api import LOCK_SECONDS
from tests.support.postgres import postgres_url  # noqa: F401
from tests.support.project import http
from tests.support.waiting import wait_until

WHEN = 'when: [{ service: bus, topic: "${IN}" }]'
TO_FILE = "to: [{ file: out, append: true }]"
TO_BUS = 'to: [{ publish: "${OUT}", service: bus }]'
COPY = f"- {{ id: copy, {WHEN}, {TO_FILE} }}"
UNTIL_GO = """'echo "$0" >> begun; until [ -e go ]; do sleep 0.05; done'"""
HELD = f'{{ command: sh, args: [-c, {UNTIL_GO}, "#{{n}}"], keepResult: false }}'
# After each crash, Kafka and NATS keep the dead process's messages for a while.
IMPATIENT = """
from foopipes.runtime import crashes
crashes.QUARANTINE_AFTER, crashes.GIVE_UP_AFTER = 1, 2
from foopipes.cli import main
main()
"""
SLOW = '{ command: sleep, args: "0.01", keepResult: false }'


def numbered(count, start=0):
    return [{"n": n} for n in range(start, start + count)]


def queues(daemon):
    return {row["pipeline"]: row for row in daemon.api("GET", "queues").json["items"]}


def numbers(lines):
    return [line["n"] for line in lines]


def test_messages_come_in_order_and_each_pipeline_gets_its_own(bus):
    bus.config(f"""
        - {{ id: one, semaphore: 1, {WHEN}, {TO_FILE} }}
        - {{ id: two, semaphore: 1, {WHEN}, {TO_BUS} }}
    """)
    bus.subscribe()
    bus.send(numbered(200))
    bus.project.run_until_idle()
    assert bus.out() == numbered(200)
    published = wait_until(lambda: len(found := bus.published()) == 200 and found)
    assert sorted(numbers(each.json for each in published)) == list(range(200))
    bus.project.run_until_idle()
    assert len(bus.out()) == 200


def test_another_clients_bodies_are_decoded_and_a_bad_one_fails_alone(bus):
    about = 'topic: "#{metadata:topic}", by: "#{metadata:headers.by}", id: "#{metadata:messageId}"'
    shown = f'{{ select, data: "#{{$}}", {about} }}'
    bus.config(f"- {{ id: copy, semaphore: 1, {WHEN}, do: [{shown}], {TO_FILE} }}")
    bus.subscribe()
    bus.send([b'{"price": 19.90}', b'\xef\xbb\xbf{"name": "Zo\xc3\xab"}', b"7"], headers={"by": "å"})
    bus.send([b"caf\xe9"], headers={"by": "å", "content-type": "text/plain; charset=latin-1"})
    bus.send([b"{broken"], headers={"content-type": "application/json"})
    bus.project.run_until_idle(code=1)
    assert [line["data"] for line in bus.out()] == [{"price": 19.9}, {"name": "Zoë"}, 7, "café"]
    assert b"19.90" in (bus.project.path / "out").read_bytes()
    assert {(line["topic"], line["by"]) for line in bus.out()} == {(bus.incoming, "å")}
    assert len({line["id"] for line in bus.out()}) == 4
    [letter] = bus.project.dead()
    assert letter["error"]["type"] == "FormatError"
    bus.project.run_until_idle()


def test_what_is_published_is_plain_data_and_a_chain_keeps_the_rest(bus):
    bus.config(f"""
        - id: first
          when: [{{ queue: start }}]
          do: [{{ set: "metadata:note", value: "two\\nlines å" }}]
          to: [{{ publish: "${{OUT}}", service: bus, key: "#{{n}}", headers: {{ tries: 3, by: us }} }}]
        - id: second
          when: [{{ service: bus, topic: "${{OUT}}" }}]
          do: [{{ select, n: "#{{n}}", key: "#{{metadata:key}}", note: "#{{note}}", headers: "#{{metadata:headers}}" }}]
          {TO_FILE}
    """)
    bus.project.publish("start", {"n": 7})
    bus.project.run_until_idle()
    assert bus.out() == [{"n": 7, "key": "7", "note": "two\nlines å", "headers": {"tries": "3", "by": "us"}}]
    [published] = wait_until(bus.published)
    assert (published.body, published.headers["by"]) == (b'{"n":7}', "us")


def test_bytes_stay_bytes_even_if_they_look_like_json(bus):
    bus.project.write("in.bin", b"[1,  2]")
    bus.config("""
        - { when: [{ queue: start }], from: [{ readfile: in.bin }], to: [{ publish: "${OUT}", service: bus }] }
        - { when: [{ service: bus, topic: "${OUT}" }], to: [{ file: out.bin }] }
    """)
    bus.project.publish("start", {})
    bus.project.run_until_idle()
    assert (bus.project.path / "out.bin").read_bytes() == b"[1,  2]"


def test_after_a_kill_what_was_running_comes_first_and_with_the_same_id(bus):
    noted = '{ select, n: "#{n}", id: "#{metadata:messageId}" }, { file: ids, append: true }'
    bus.config(f"- {{ id: held, semaphore: 1, {WHEN}, do: [{noted}, {HELD}], {TO_FILE} }}")
    daemon = bus.start()
    bus.send(numbered(20))
    wait_until(lambda: bus.out("begun"), 60)
    if bus.kind == "mqtt":
        wait_until(lambda: queues(daemon)["held"]["backlog"] == 20)
    daemon.kill()
    bus.project.write("go", "")
    bus.start()
    wait_until(lambda: set(numbers(bus.out())) == set(range(20)), 90)
    assert list(dict.fromkeys(numbers(bus.out()))) == list(range(20))
    assert bus.out("ids")[0] == bus.out("ids")[1]


def test_a_slow_run_is_not_given_to_another_replica_and_its_lag_shows(bus, postgres_url):  # noqa: F811
    services = f'queue: {{ type: postgres, url: "{postgres_url}", group: shop }}' if bus.kind == "mqtt" else ""
    bus.config(
        f"""
        - {{ id: held, semaphore: 2, {WHEN}, do: [{HELD}], {TO_FILE} }}
        - {{ id: timer, when: [{{ queue: later }}], to: [{{ file: later, append: true }}] }}
        """,
        services=services,
    )
    first = bus.start()
    bus.start(data_dir="second")
    if bus.kind == "kafka":
        wait_until(lambda: bus.server.members(f"{bus.name}.held") == 2)
    bus.send(numbered(30))
    wait_until(lambda: bus.out("begun"), 60)
    wait_until(lambda: queues(first)["held"]["backlog"] == 30)
    bearer = {"Authorization": f"Bearer {first.contact['token']}"}
    assert 'pipeline="held"} 30.0' in http("GET", f"{first.contact['url']}/metrics", None, bearer).body.decode()
    bus.project.cli("publish", "later", "{}", f"--defer={1 if bus.kind == 'mqtt' else LOCK_SECONDS + 3}s")
    wait_until(lambda: bus.out("later"), 60)
    bus.project.write("go", "")
    wait_until(lambda: len(bus.out()) >= 30, 60)
    assert sorted(bus.out("begun")) == sorted(numbers(bus.out())) == list(range(30))


@pytest.mark.parametrize("fault", ["a cut link", "a restart"])
def test_an_outage_holds_the_work_and_loses_none(bus, fault):
    bus.config(f"- {{ id: copy, semaphore: 4, {WHEN}, do: [{SLOW}], {TO_BUS} }}", url=bus.server.link.url)
    daemon = bus.start()
    bus.send(numbered(400), key=lambda body: str(body["n"]))
    wait_until(bus.published, 60)
    begin, end = (
        (bus.server.link.cut, bus.server.link.mend) if fault == "a cut link" else (bus.server.stop, bus.server.start)
    )
    begin()
    try:
        wait_until(lambda: daemon.get("/readyz").status == 503, 60)
    finally:
        end()
    wait_until(lambda: daemon.get("/readyz").status == 200, 60)
    bus.send(numbered(10, 400))
    wait_until(lambda: {each.json["n"] for each in bus.published()} == set(range(410)), 90)
    assert not bus.project.dead() and "Traceback" not in daemon.log


def test_it_starts_and_stops_while_the_server_is_silent(bus):
    bus.config(COPY, url=bus.server.link.url)
    daemon = bus.start()
    bus.send(numbered(1))
    wait_until(bus.out, 60)
    bus.server.link.stall()
    assert daemon.stop() == 0
    bus.server.link.cut()
    daemon = bus.project.start()
    assert daemon.get("/readyz").status == 503
    assert "0+" in bus.project.cli("queues").stdout and not bus.project.dead()
    bus.server.link.mend()
    bus.send(numbered(1, 1))
    wait_until(lambda: 1 in numbers(bus.out()), 60)
    assert "Traceback" not in daemon.log


def test_a_poison_message_ends_as_a_dead_letter_and_the_others_run(bus):
    crash = """{ command: sh, args: [-c, 'kill -9 "$(cat pid)"'], if: "obj.n == 2" }"""
    bus.config(f"- {{ id: copy, semaphore: 1, {WHEN}, do: [{crash}], {TO_FILE} }}")
    bus.subscribe()
    bus.send(numbered(5))
    bus.project.command = ("sh", "-c", 'echo $$ > pid; exec "$@"', "-", sys.executable, "-c", IMPATIENT)
    codes = []
    while not codes or codes[-1] == -signal.SIGKILL:
        codes.append(bus.project.run_until_idle(code=None).returncode)
        assert len(codes) < 10
    assert set(numbers(bus.out())) == {0, 1, 3, 4}
    assert [(letter["data"], letter["reason"]) for letter in bus.project.dead()] == [({"n": 2}, "crashes")]


def test_a_failed_message_is_kept_and_can_be_replayed(bus):
    bus.config(f"- {{ id: copy, {WHEN}, do: [{{ readfile: needed.json, keepResult: false }}], {TO_FILE} }}")
    bus.subscribe()
    bus.send(numbered(1))
    bus.project.run_until_idle(code=1)
    bus.project.write("needed.json", "{}")
    bus.project.cli("dead", "replay", "--all")
    bus.project.run_until_idle()
    assert (bus.out(), bus.project.dead()) == (numbered(1), [])


def test_from_end_leaves_what_was_there_and_misses_nothing_after(bus):
    bus.send(numbered(3))
    bus.config(f'- {{ id: copy, when: [{{ service: bus, topic: "${{IN}}", from: end }}], {TO_FILE} }}')
    bus.project.run_until_idle()
    bus.send(numbered(2, 3))
    bus.project.run_until_idle()
    assert sorted(numbers(bus.out())) == [3, 4]


def test_a_deferred_message_waits_in_the_backend_through_a_kill(bus):
    bus.config('- { id: wait, when: [{ queue: start }], to: [{ publish: "${OUT}", service: bus, key: k, defer: 3s }] }')
    daemon = bus.start()
    bus.project.publish("start", {"n": 1})
    wait_until(
        lambda: queues(daemon).get("deferred:bus", {}).get("deferred") == 1 and not queues(daemon)["wait"]["backlog"]
    )
    assert queues(daemon)["deferred:bus"]["state"] == "active"
    daemon.kill()
    bus.project.run_until_idle()
    assert [each.json for each in wait_until(bus.published)] == [{"n": 1}]


def test_a_message_that_is_too_large_fails_alone(bus):
    if bus.kind == "redis":
        pytest.skip("it takes more than Foopipes does")
    bus.config(f"- {{ id: copy, when: [{{ queue: start }}], {TO_BUS} }}")
    bus.project.publish("start", {"n": "x" * 2_000_000}, {"n": 1})
    bus.project.run_until_idle(code=1)
    assert [letter["error"]["type"] for letter in bus.project.dead()] == ["LimitError"]
    assert [each.json for each in wait_until(bus.published)] == [{"n": 1}]


def test_a_reload_and_a_pause_lose_and_repeat_nothing(bus):
    pipeline = f"- {{ id: copy, semaphore: 4, {WHEN}, do: [{SLOW}], {TO_FILE}, description: %s }}"
    bus.config(pipeline % "before")
    daemon = bus.start()
    bus.send(numbered(300), key=lambda body: str(body["n"] % 7))
    wait_until(bus.out, 60)
    assert daemon.api("POST", "pipelines/copy/pause").status < 300
    assert daemon.api("POST", "pipelines/copy/resume").status < 300
    bus.config(pipeline.replace("semaphore: 4", "semaphore: 8") % "after")
    wait_until(lambda: len(bus.out()) >= 300, 60)
    assert daemon.stop() == 0
    bus.project.run_until_idle()
    assert sorted(numbers(bus.out())) == list(range(300))


def test_order_by_holds_across_replicas_and_a_handover(bus, postgres_url):  # noqa: F811
    services = f'queue: {{ type: postgres, url: "{postgres_url}", group: shop }}' if bus.kind == "mqtt" else ""
    bus.config(f'- {{ id: copy, orderBy: "#{{g}}", {WHEN}, do: [{SLOW}], {TO_FILE} }}', services=services)
    first = bus.start()
    bus.send([{"g": 0, "n": -1}])
    wait_until(bus.out, 60)
    bus.start(data_dir="second")
    bus.send([{"g": n % 2, "n": n} for n in range(200)])
    wait_until(lambda: len(bus.out()) > 20, 60)
    assert first.stop() == 0
    wait_until(lambda: len(bus.out()) >= 201, 90)
    for group in 0, 1:
        assert [line["n"] for line in bus.out()[1:] if line["g"] == group] == list(range(group, 200, 2))


def test_a_batch_closes_when_its_time_is_up(bus):
    bus.config(f"- {{ id: bulk, {WHEN}, batch: {{ size: 100, wait: 1s }}, {TO_FILE} }}")
    bus.start()
    bus.send(numbered(250))
    wait_until(lambda: sum(map(len, bus.out())) >= 250, 60)
    assert sorted(numbers(row for batch in bus.out() for row in batch)) == list(range(250))


@pytest.mark.parametrize("kind", ["kafka", "nats", "redis"])
def test_until_idle_ends_at_what_was_there_at_its_start(bus_of, kind):
    bus = bus_of(kind)
    bus.config(f"""
        - id: again
          {WHEN}
          do: [{{ select, n: "#{{= obj.n + 10}}" }}]
          to: [{{ file: out, append: true }}, {{ publish: "${{IN}}", service: bus }}]
    """)
    bus.send(numbered(3))
    bus.project.run_until_idle()
    bus.project.run_until_idle()
    assert sorted(numbers(bus.out())) == [10, 11, 12, 20, 21, 22]


@pytest.mark.parametrize("kind", ["kafka", "nats", "redis"])
def test_a_topic_that_is_made_later_is_read_from_its_start(bus_of, kind):
    bus = bus_of(kind)
    bus.config(f'- {{ id: copy, when: [{{ service: bus, topic: "${{NAME}}.later", from: end }}], {TO_FILE} }}')
    bus.project.run_until_idle()
    daemon = bus.start()
    bus.server.make_topics(f"{bus.name}.later")
    bus.server.send(f"{bus.name}.later", numbered(3))
    wait_until(lambda: len(bus.out()) == 3)
    assert daemon.get("/readyz").status == 200


def test_it_can_be_the_service_queue(bus):
    bus.project.config(bus.text(f'- {{ when: [{{ queue: "${{IN}}" }}], {TO_FILE} }}').replace("bus:", "queue:"))
    bus.project.publish(bus.incoming, {"n": 1})
    bus.project.run_until_idle()
    assert bus.out() == [{"n": 1}]
    assert json.loads(bus.project.cli("queues", "--json").stdout)[0]["backlog"] == 0


@pytest.mark.parametrize("kind", ["kafka", "nats"])
def test_a_publish_that_nothing_would_keep_fails(bus_of, kind):
    bus = bus_of(kind)
    bus.config('- { when: [{ queue: start }], to: [{ publish: "${NAME}.nowhere", service: bus }] }')
    bus.project.publish("start", {})
    bus.project.run_until_idle(code=1)
    assert f"'{bus.name}.nowhere'" in bus.project.dead()[0]["error"]["message"]


@pytest.mark.parametrize("kind", ["redis", "mqtt"])
def test_a_subscription_can_say_how_bodies_are_read(bus_of, kind):
    bus = bus_of(kind)
    bus.config(f'- {{ id: copy, semaphore: 1, when: [{{ service: bus, topic: "${{IN}}", format: text }}], {TO_FILE} }}')
    bus.subscribe()
    bus.send([b"21.5", b"ON", b"007"])
    bus.project.run_until_idle()
    assert bus.out() == ["21.5", "ON", "007"]


def test_a_trace_and_its_key_cross_the_broker(bus):
    bus.config("""
      - { id: first, when: [{ queue: in }], correlate: "#{id}", to: [{ publish: "${IN}", service: bus }] }
      - { id: second, when: [{ service: bus, topic: "${IN}" }], to: [{ file: out, append: true }] }
    """)
    daemon = bus.start()
    daemon.api("POST", "topics/in", {"id": 7})
    wait_until(lambda: [run["status"] for run in daemon.api("GET", "traces?key=7").json["runs"]] == ["completed"] * 2)
    first, second = daemon.api("GET", "traces?key=7").json["runs"]
    assert (second["parentRunId"], second["traceId"], bus.out()) == (first["id"], first["traceId"], [{"id": 7}])
