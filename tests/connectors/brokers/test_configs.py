"""What needs no server."""

import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from foopipes.api import Packet, Wildcards
from foopipes.streams.records import to_delivery, to_record


def config(kind, pipeline, options="group: shop"):
    return f'services: {{ bus: {{ type: {kind}, url: "{kind}://host", {options} }} }}\npipelines: [{{ {pipeline} }}]'


def reading(*topics):
    return "when: [" + ", ".join(f'{{ service: bus, topic: "{topic}" }}' for topic in topics) + "]"


@pytest.mark.parametrize(
    ("kind", "pipeline", "problem"),
    [
        ("kafka", "when: [{ queue: a }], to: [{ publish: b, service: bus, await: true }]", "`await` needs replies"),
        ("kafka", "when: [{ service: bus, existingQueue: a }]", "existingQueue is for RabbitMQ"),
        ("kafka", "when: [bus]", "name a topic too"),
        ("kafka", "when: [{ queue: a, from: end }]", "`from` needs a broker"),
        ("kafka", reading("orders.*"), "no wildcards"),
        ("redis", reading("orders.*"), "no wildcards"),
        ("nats", reading("orders.#"), "> for all that follow"),
        ("nats", reading("a.>.b"), "must come last"),
        ("nats", reading("a.*", "*.b"), "would run twice"),
        ("nats", "when: [{ queue: a }], to: [{ publish: $JS.API.STREAM.DELETE.x, service: bus }]", "server's own"),
        ("mqtt", reading("a/*"), "+ for one"),
        ("mqtt", reading("a/#", "a"), "would run twice"),
        ("mqtt", "when: [{ queue: a }], to: [{ publish: a/+, service: bus }]", "has a wildcard"),
    ],
)
def test_what_a_broker_cannot_do_is_refused_at_load(project, kind, pipeline, problem):
    [found] = project.problems(config(kind, pipeline))
    assert problem in found


def test_only_a_subscriber_needs_a_group_and_nobody_need_subscribe(project):
    assert not project.load(config("kafka", "when: [{ queue: a }], to: [{ publish: b, service: bus }]", "")).warnings
    assert "needs a `group`" in project.problems(config("kafka", reading("a"), ""))[0]


@pytest.mark.parametrize("url", ["host:9092", "kafka://", "kafka://a:x", "kafka://u:p/w@a", "kafka://a/topic"])
def test_a_wrong_url_is_not_repeated(project, url):
    [found] = project.problems(config("kafka", reading("a")).replace("kafka://host", url))
    assert "the url must be kafka://host:port" in found and "p/w" not in found


@pytest.mark.parametrize(
    ("kind", "driver"), [("kafka", "confluent_kafka"), ("nats", "nats"), ("redis", "redis"), ("mqtt", "paho.mqtt")]
)
def test_a_missing_driver_is_refused_with_the_command(project, monkeypatch, kind, driver):
    monkeypatch.setitem(sys.modules, driver, None)
    assert f"pip install '.[{kind}]'" in project.problems(config(kind, reading("a")))[0]


def test_a_config_test_stands_in_for_brokers_and_remote_files(project):
    project.config("""
        services:
          inbox: { type: filewatcher, service: partner, path: out, archive: done }
          partner: { type: sftp, url: "sftp://me@host/x", key: missing, knownHosts: missing }
          lake: { type: s3, bucket: b, path: rows }
          plant: { type: mqtt, url: "mqtts://host", group: g, caCerts: missing }
          events: { type: kafka, url: "kafka://host", group: g }
          cache: { type: redis, url: "redis://host" }
        pipelines:
          - id: pairs
            when: [{ service: plant, topic: a/+ }, { service: plant, topic: b/# }]
            join: { by: { a/+: "#{metadata:key}", b/#: "#{id}" }, within: 1h }
            to: [{ publish: out, service: events, key: k, defer: 1m }, { store: cache, key: last }]
          - when: [inbox]
            from: [{ readfile: "#{path}", format: csv }]
            to: [{ file: "#{id}.json", service: lake }]
    """)
    project.write("foopipes.test.yml", """
        cases:
          - name: joins
            when: [{ topic: a/1, service: plant, key: "7", data: 1 }, { topic: b/c/d, service: plant, data: { id: 7 } }]
            expect:
              published: [{ topic: out, service: events, key: k, defer: 1m, data: { a/+: 1, b/#: { id: 7 } } }]
              stored: [{ store: cache, key: last }]
          - name: files
            when: [{ drop: "partner:out/a.csv", content: "id\\n1\\n" }]
            expect:
              files: [{ file: "lake:1.json", data: { id: "1" } }, { file: "partner:done/a.csv" }]
    """)  # fmt: skip
    assert "2 passed" in project.cli("test").stdout


LEVELS = st.lists(st.sampled_from(["a", "b", ""]), min_size=1, max_size=4)


@given(LEVELS, st.lists(st.sampled_from(["a", "b", "+"]), max_size=4), st.booleans())
def test_wildcards_match_as_pahos_do(topic, levels, has_rest):
    pattern = "/".join([*levels, *["#"] * (has_rest or not levels)])
    wildcards = Wildcards("/", "+", "#", rest_may_be_empty=True)
    assert wildcards.overlap(pattern, "/".join(topic)) == topic_matches_sub(pattern, "/".join(topic))


@given(st.binary(), st.booleans(), st.dictionaries(st.sampled_from(["a", "B", "foopipes-key"]), st.text(), min_size=1))
def test_a_packet_comes_back_as_it_was_unless_its_body_was_changed(body, is_binary, headers):
    packet = Packet("an id", "topic", 1.5, body, is_binary, b'{"v":1}', headers)
    assert to_delivery(to_record(packet), None, 0).packet == packet
    (record := to_record(packet)).body = body + b" "
    changed = to_delivery(record, None, 0)
    assert changed.foreign and changed.packet.context is None


JOIN = reading("shop.orders", "shop.paid") + ', join: { by: { shop.orders: "#{id}", shop.paid: "#{id}" }, within: 1m }'


@pytest.mark.parametrize(
    "step", ['log: "#{shop.orders.id?}"', "select: $.shop.orders", 'log: "#{data:shop.orders[0]}"']
)
def test_a_joins_topic_is_not_taken_for_a_path(project, step):
    [problem] = project.problems(config("nats", f"{JOIN}, do: [{{ {step} }}]"))
    assert "write it as $['shop.orders']" in problem
    project.load(config("nats", f"""{JOIN}, do: [{{ log: "#{{$['shop.orders'].id}} #{{shop.orders_total?}}" }}]"""))


def test_a_wrong_trigger_is_not_blamed_on_the_join(project):
    [problem] = project.problems(config("nats", JOIN.replace("bus", "buss", 1)))
    assert "buss" in problem


def test_a_disabled_pipelines_stream_is_shown_as_uncounted_and_is_not_purged(project):
    project.config(config("nats", f"id: p, disabled: true, {reading('a')}").replace("//host", "//127.0.0.1:1"))
    assert re.search(r"p +disabled +0\+", project.cli("queues").stdout)
    assert "stays in the broker 'bus'" in project.cli("queues", "purge", "p", code=1).stderr


def test_a_config_test_that_leaves_out_the_service_is_told_which(project):
    project.config(config("nats", reading("a")))
    project.write("a.test.yml", "cases: [{ name: a, when: [{ topic: a }], expect: { status: completed } }]")
    done = project.cli("test", code=None)
    assert "write `service: bus`" in done.stdout + done.stderr
