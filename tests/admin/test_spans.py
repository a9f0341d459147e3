# ruff: noqa: F811
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.waiting import wait_until
from tests.support.web import Reply, other, web  # noqa: F401

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
INCOMING = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
CONFIG = """
services: { hook: { type: httplistener, path: /orders } }
pipelines:
  - { id: intake, when: [hook], correlate: "#{body.id}", do: [{ select: body }], to: [{ publish: bill }] }
  - id: billing
    when: [{ queue: bill }]
    do: [{ assert: obj.id, message: "no id, with ${API_TOKEN}" }]
    to: [{ http: "${API}", method: post }]
"""


@pytest.fixture(autouse=True)
def shop(project, web, other):
    web.on("*", Reply())
    other.on("*", Reply({}))
    project.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": web.url, "API": other.url, "API_TOKEN": "hunter2-hunter2"}
    project.config(CONFIG)


def spans(collector):
    batches = [ExportTraceServiceRequest.FromString(request.body) for request in collector.requests]
    scopes = [scope for batch in batches for each in batch.resource_spans for scope in each.scope_spans]
    return {span.name: span for scope in scopes for span in scope.spans}


def test_runs_and_steps_are_spans_of_the_callers_trace(project, web, other):
    daemon = project.start()
    daemon.hook("orders", {"id": 7}, INCOMING)
    wait_until(lambda: other.requests)
    assert daemon.stop() == 0
    found = spans(web)
    names = {span.span_id.hex(): name for name, span in found.items()} | {CALLER: "caller"}
    assert {name: names[span.parent_span_id.hex()] for name, span in found.items()} == {
        "intake": "caller",
        "select": "intake",
        "publish": "intake",
        "billing": "intake",
        "assert": "billing",
        "http": "billing",
    }
    assert {span.trace_id.hex() for span in found.values()} == {TRACE}
    assert other.requests[0].headers["traceparent"] == f"00-{TRACE}-{found['billing'].span_id.hex()}-01"


def test_a_failure_marks_its_span_and_tells_no_secret(project, web):
    daemon = project.start()
    daemon.hook("orders", {"id": 0})
    wait_until(project.dead)
    assert daemon.stop() == 0
    assert "no id, with ***" in spans(web)["billing"].status.message
    assert not any(b"hunter2" in request.body for request in web.requests)


@pytest.mark.slow
def test_a_collector_that_is_down_costs_no_message(project, web, other):
    web.on("*", Reply(status=503))
    project.env["OTEL_BSP_SCHEDULE_DELAY"] = "10"
    daemon = project.start()
    for number in range(1, 51):
        daemon.hook("orders", {"id": number})
    wait_until(lambda: len(other.requests) == 50 and "spans are not delivered" in daemon.log)
    assert (daemon.stop(), daemon.log.count("spans are not delivered")) == (0, 1)


def test_with_no_endpoint_only_a_trace_that_came_in_is_passed_on(project, other):
    del project.env["OTEL_EXPORTER_OTLP_ENDPOINT"]
    daemon = project.start()
    for number, headers in enumerate([INCOMING, {}, {"traceparent": "00-nonsense"}], 1):
        daemon.hook("orders", {"id": number}, headers)
    wait_until(lambda: len(other.requests) == 3)
    sent = {request.json["id"]: request.headers["traceparent"] for request in other.requests}
    assert sent == {1: INCOMING["traceparent"], 2: None, 3: None}


async def test_without_the_sdk_it_warns_and_runs(project, web, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", web.url)
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    monkeypatch.delitem(sys.modules, "foopipes.admin.spans", raising=False)
    assert (await project.flow("log")).outputs == [{}]
    assert "pip install '.[otel]'" in caplog.text
