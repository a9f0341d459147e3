# ruff: noqa: F811
"""The example of every task and service is run by the engine. Only its addresses are changed, to the test's own."""

import gzip
import io
import logging
import re
import socket
import sqlite3
import zipfile
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import pytest
import yaml

from foopipes.api import WriteOptions, write_format
from foopipes.config.docstrings import docstring_of
from foopipes.core import clock
from foopipes.core.documents import Address
from foopipes.core.ids import new_id
from foopipes.core.item import MISSING
from tests.support.brokers import shared_broker
from tests.support.examples import declarations, label
from tests.support.file_servers import shared_file_server
from tests.support.opensearch import opensearch  # noqa: F401
from tests.support.postgres import postgres_url, psql  # noqa: F401
from tests.support.rabbitmq import rabbitmq  # noqa: F401
from tests.support.waiting import eventually, wait_until
from tests.support.web import Reply, web  # noqa: F401

EXAMPLES = {label(declaration): docstring_of(declaration).example for declaration in declarations()}
COVERED = set()
SQL_EXAMPLES = ["service-sql", "task-sql", "task-insert", "task-upsert"]


def example_of(name):
    COVERED.add(name)
    return pytest.mark.parametrize("example", [EXAMPLES[name]], ids=[name])


@dataclass
class Case:
    """Messages for the example's first topic, what is there before them, and what must come of them."""

    messages: list[Any]
    files: dict = field(default_factory=dict)
    documents: dict = field(default_factory=dict)
    """By `service/index/key`."""
    logged: list = field(default_factory=list)
    written: dict = field(default_factory=dict)
    stored: dict = field(default_factory=dict)
    dead: list = field(default_factory=list)
    """The error of each dead letter."""


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


ORDER = {"id": 7, "lines": [{"sku": "a"}, {"sku": "b"}]}
CASES = {
    "task-abort": Case([{"test": True}, {"id": 7}], logged=['{"id":7}']),
    "task-aggregate": Case(
        [{"lines": [{"customer": "a", "amount": 0.1}] * 3}], logged=['{"customer":"a","lines":3,"total":0.3}']
    ),
    "task-assert": Case([{"id": 7, "total": 0}, {"id": 8, "total": 1}], dead=["order 7 has no total"]),
    "task-collect": Case([ORDER], written={"batches.jsonl": '[{"sku":"a"},{"sku":"b"}]\n'}),
    "task-correlate": Case([{"orders": [{"id": 7}, {"id": 8}]}], logged=["order 7", "order 8"]),
    "task-dedupe": Case([{"items": [{"guid": 1}, {"guid": 2}, {"guid": 1}]}], logged=['{"guid":1}', '{"guid":2}']),
    "task-delete": Case([{"id": 7}], documents={"state/orders/7": {}}, stored={"state/orders/7": MISSING}),
    "task-enumkeys": Case([{}], documents={"state/orders/7": {"id": 7}}, written={"orders.jsonl": '{"id":7}\n'}),
    "task-file": Case([{"id": 7}], written={"orders/7.json": '{"id":7}', "orders.csv": "id\n7\n"}),
    "task-foreach": Case(
        [{"clients": [{"id": 1, "born": "1990-01-02"}, {"id": 2}]}],
        logged=['{"total":2,"success":1,"failed":1}'],
        written={"incidents.jsonl": '{"id":2,"why":"no birth date"}\n'},
    ),
    "task-lines": Case([], logged=["foopipes.yml"]),
    "task-load": Case(
        [{"customerId": 3}],
        documents={"state/customers/3": {"vip": True}},
        logged=['{"customerId":3,"customer":{"vip":true}}'],
    ),
    "task-log": Case([ORDER], logged=["order 7 has arrived"]),
    "task-module": Case(
        [ORDER],
        files={"modules/shop.py": "def split(data, context):\n    return {'unit': context.args['unit']}"},
        logged=['{"unit":"kg"}'],
    ),
    "task-parsejson": Case([{"payload": '{"a": 1}'}], logged=['{"a":1}']),
    "task-parsexml": Case([b"<rss><channel><item><title>One</title></item></channel></rss>"], logged=["One"]),
    "task-pipeline": Case([ORDER], written={"lines.jsonl": '{"sku":"a","order":7}\n{"sku":"b","order":7}\n'}),
    "task-script": Case(
        [{"lines": [{"price": 2, "count": 3}]}], logged=['{"lines":[{"price":2,"count":3}],"total":6}']
    ),
    "task-select": Case([ORDER], logged=['{"sku":"a","order":7}', '{"sku":"b","order":7}']),
    "task-set": Case(
        [{"customer": {"name": "Acme"}, "created": 1704187800}],
        logged=['{"customer":{"name":"Acme","greeting":"Hello Acme"},"created":1704187800}'],
        stored={"state//newest": "2024-01-02T09:30:00Z"},
    ),
    "task-store": Case([ORDER], stored={"state/orders/7": ORDER}),
    "task-text": Case([ORDER], written={"7.txt": "Order 7 has arrived."}),
    "task-throttle": Case([1, 2], logged=["1", "2"]),
    "task-unzip": Case([{}], files={"orders.zip": zipped({"a.csv": "id\n7\n", "b.txt": "x"})}, logged=['{"id":"7"}']),
    "task-parsexlsx": Case([write_format([{"id": 7}], "xlsx", WriteOptions(sheet="Orders"))], logged=['{"id":7}']),
    "task-validate": Case(
        [{"id": 7}, {}],
        logged=['{"id":7}'],
        written={"rejects.jsonl": '{"order":{},"why":"\\"id\\" is a required property"}\n'},
    ),
    "task-where": Case(
        [{"total": total, "country": country} for total, country in [(99, "SE"), (100, "FI"), (100, "NO")]],
        logged=['{"total":100,"country":"NO"}'],
    ),
    "service-file": Case([{"id": 7}], written={"archive/orders/7": '{"id":7}'}),
    "service-inmemoryqueue": Case([{"celsius": 4}], logged=['{"celsius":4}']),
    "service-sqlite": Case([ORDER], stored={"archive/orders/7": ORDER, "state/orders/7": MISSING}),
}


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.INFO, "foopipes.pipeline")
    return lambda: [record.getMessage() for record in caplog.records if record.name == "foopipes.pipeline"]


def replaced(example, pattern, address):
    changed, count = re.subn(pattern, address, example)
    assert count, f"the example no longer holds {pattern}"
    return changed


def document(inside, place):
    service, index, key = place.split("/")
    return inside.engine.project.services[service].service, Address(key, index=index)


@pytest.mark.parametrize("name", SQL_EXAMPLES)
async def test_an_sql_example_does_what_it_says(project, logged, name):
    with closing(sqlite3.connect(project.path / "shop.db")) as database:
        database.executescript("create table orders (id integer primary key, total); insert into orders values (1, 5)")
        is_lookup = name == "task-sql"
        done = await project.settle(
            EXAMPLES[name], {"ids": [1]} if is_lookup else {"id": 7}, topic="lookup" if is_lookup else "orders"
        )
        stored = [id_ for (id_,) in database.execute("select id from orders")]
    assert (done.dead, logged(), stored) == (([], ['{"id":1,"total":5}'], [1]) if is_lookup else ([], [], [1, 7]))


@example_of("service-postgres")
async def test_the_postgres_example_keeps_its_state_there(project, example, postgres_url):
    await project.settle(replaced(example, r'postgresql://[^"]+', postgres_url), {"id": 7}, topic="orders")
    assert psql(postgres_url, "select encode(body, 'escape') from foopipes_shop.documents") == ['{"id":7}']


def test_every_example_is_run():
    assert set(EXAMPLES) == {*CASES, *SQL_EXAMPLES, *COVERED}


@pytest.mark.parametrize("name", CASES)
async def test_an_example_does_what_it_says(project, logged, name):
    case = CASES[name]
    for file, content in case.files.items():
        project.write(file, content)
    async with project.inside(EXAMPLES[name], mode="until-idle") as inside:
        for place, value in case.documents.items():
            store, address = document(inside, place)
            await store.put(address, value)
        topic = next(when.topic for pipeline in inside.engine.project.pipelines for when in pipeline.triggers)
        await inside.publish(topic, *case.messages)
        await inside.idle()
        assert [letter.error.message for letter in await inside.dead()] == case.dead
        for place, value in case.stored.items():
            store, address = document(inside, place)
            assert await store.get(address) == value
    assert logged() == case.logged
    assert {file: (project.path / file).read_text("utf-8-sig") for file in case.written} == case.written


@example_of("task-parsecsv")
async def test_parsecsv_publishes_each_row(project, example):
    flow = await project.settle(example, "Orders\nid;total\n7;5\n", topic="uploads")
    assert [(dead.message.topic, dead.message.item.data) for dead in flow.dead] == [
        ("order", {"id": "7", "total": "5"})
    ]


@example_of("task-readfile")
async def test_readfile_publishes_each_row(project, example):
    project.write("inbox/a.csv", "id\n7\n")
    flow = await project.settle(example, {"name": "a.csv"}, topic="import")
    assert [(dead.message.topic, dead.message.item.data) for dead in flow.dead] == [("order", {"id": "7"})]


@example_of("task-command")
async def test_command_compresses_the_data(project, example):
    await project.settle(example, {"id": 7}, topic="reports")
    assert gzip.decompress((project.path / "archive/7.json.gz").read_bytes()).strip() == b'{"id":7}'


@example_of("task-exit")
async def test_exit_stops_the_daemon(project, example):
    async with project.inside(example) as inside:
        await inside.publish("shutdown", {})
        assert await inside.daemon.wait() == 0


@example_of("task-report")
async def test_report_adds_a_warning(project, example):
    [record] = (await project.settle(example, {"id": 7}, topic="orders")).records
    assert [(w["code"], w["message"]) for w in record.to_json()["warnings"]] == [("NO_EMAIL", "order 7 has no email")]


@example_of("task-publish")
async def test_publish_reaches_the_other_pipeline(project, logged, example):
    await project.settle(replaced(example, "defer: 2d", "defer: 10ms"), {"id": 7}, topic="orders")
    assert logged() == ['{"id":7}']


@example_of("task-httpget")
async def test_httpget_copies_every_page(project, web, example):
    web.on("*", Reply({}))
    as_json = {"Content-Type": "application/json"}
    pages = [{"orders": [{"id": 1}], "next": "b"}, {"orders": [{"id": 2}]}]
    web.on("/api/orders", *(Reply(page, headers=as_json) for page in pages))
    await project.settle(replaced(example, r"https://[\w.]+", web.url), {}, topic="sync")
    assert sorted((request.method, request.target) for request in web.requests) == [
        ("GET", "/api/orders"),
        ("GET", "/api/orders?after=b"),
        ("PUT", "/orders/1"),
        ("PUT", "/orders/2"),
    ]


@example_of("service-http")
async def test_http_gives_its_base_url(project, web, logged, example):
    web.on("/api/v2/orders/7", Reply({"total": 5}, headers={"Content-Type": "application/json"}))
    await project.settle(replaced(example, r"https://[\w.]+", web.url), {"id": 7}, topic="order")
    assert logged() == ['{"total":5}']


@example_of("service-httplistener")
def test_httplistener_takes_an_order(project, example):
    project.config(example)
    assert project.start().hook("orders/7", {"total": 5}).status == 202
    assert wait_until(lambda: project.lines("orders.jsonl")) == [{"id": "7", "total": 5}]


@example_of("service-filewatcher")
async def test_filewatcher_imports_and_archives_a_file(project, example):
    project.write("inbox/a.csv", "id\n7\n")
    async with project.inside(example):
        await eventually((project.path / "done/a.csv").exists)
    assert project.lines("orders.jsonl") == [{"id": "7"}]


@example_of("service-tail")
async def test_tail_keeps_the_errors(project, example):
    async with project.inside(example):
        project.write("logs/app.log", "INFO fine\nERROR broken\n")
        assert await eventually(lambda: project.lines("errors.jsonl")) == ["ERROR broken"]


@example_of("service-udplistener")
async def test_udplistener_takes_a_datagram(project, example):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    async with project.inside(replaced(example, r"port: \d+", f"port: {address[1]}")):
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.sendto(b"hello\n", address)
        assert await eventually(lambda: project.lines("syslog.jsonl")) == ["hello"]


@example_of("service-scheduler")
async def test_scheduler_makes_up_for_a_missed_morning(project, logged, monkeypatch, example):
    for day in (9, 12):  # a Friday, and the Monday after it
        noon = datetime(2026, 1, day, 12, tzinfo=ZoneInfo("Europe/Stockholm"))
        monkeypatch.setattr(clock, "now", noon.timestamp)
        await project.settle(example)
    assert logged() == ["It is 2026-01-12T06:30:00.000Z"]


@example_of("service-elasticsearch")
async def test_elasticsearch_indexes_an_order(project, opensearch, example):
    await project.settle(replaced(example, r'url: ".*"', f"url: {opensearch.url}"), ORDER, topic="order")
    assert opensearch.search("orders") == {"7": ORDER}


@example_of("service-rabbitmq")
async def test_rabbitmq_carries_an_order(project, rabbitmq, logged, example):
    own = f'url: "{rabbitmq.url}", group: g{new_id()}, exchange: x{new_id()}'
    async with project.inside(replaced(example, r'url: ".*", group: shop', own)) as inside:
        await inside.publish("order.placed", {"id": 7})
        assert await eventually(logged) == ['{"id":7}']


@pytest.mark.parametrize(
    ("kind", "sent_to", "published_to"),
    [
        ("kafka", "orders", "orders.enriched"),
        ("nats", "orders.new", "audit.orders"),
        ("redis", "orders", None),
        ("mqtt", "sensors/1/temperature", None),
    ],
)
async def test_a_broker_carries_an_order(project, kind, sent_to, published_to):
    server, order = shared_broker(kind), {"id": 7, "customer": "c"}
    server.make_topics(*filter(None, (sent_to, published_to)))
    async with project.inside(replaced(EXAMPLES[f"service-{kind}"], r'url: "[^"]*"', f'url: "{server.url}"')) as inside:
        server.send(sent_to, [order])
        assert [record.status for record in await eventually(lambda: inside.records)] == ["completed"]
    assert not published_to or [each.json for each in server.seen(published_to)] == [order]


@pytest.mark.parametrize(("kind", "name"), [("s3", "orders/7.json"), ("sftp", "in/7.json")])
async def test_a_file_service_on_another_server_gets_an_order(project, kind, name):
    server = shared_file_server(kind)
    config, place = yaml.safe_load(EXAMPLES[f"service-{kind}"]), server.new_place()
    [service] = config["services"].values()
    service |= server.arguments(place) | ({"region": "us-east-1"} if kind == "s3" else {})
    await project.settle(yaml.safe_dump(config, sort_keys=False), {"id": 7}, topic="orders")
    assert server.get(place, name) == b'{"id":7}'


COVERED.update(f"service-{kind}" for kind in ("kafka", "nats", "redis", "mqtt", "s3", "sftp"))
