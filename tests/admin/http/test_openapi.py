import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi import checks

from tests.support.waiting import wait_until

CONFIG = """
services: { hook: { type: httplistener, path: hook } }
pipelines:
  - { id: main, when: [{ queue: in }, hook], do: [{ report: seen }, { assert: "obj != 'bad'" }] }
  - { id: stuck, do: [{ select: "$[*]" }, { throttle: 1/h }] }
"""
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


@pytest.mark.slow
def test_every_operation_answers_as_the_document_says(project):
    project.config(CONFIG)
    daemon = project.start()
    schema = schemathesis.openapi.from_dict(daemon.api("GET", "openapi.json").json)
    schema.validate()
    operations = [found.ok() for found in schema.get_all_operations() if not found.ok().path.endswith("/tap")]
    headers = {"Authorization": f"Bearer {daemon.contact['token']}"}

    def ask(case):
        return case.call_and_validate(daemon.contact["url"], headers=dict(headers), checks=CHECKS, proxies={"http": ""})

    for operation in operations:
        assert ask(operation.Case(**valid_request(daemon, operation))).status_code < 300, operation.label

    for operation in operations:

        @settings(max_examples=10, suppress_health_check=list(HealthCheck))
        @given(st.one_of(*(operation.as_strategy(mode) for mode in schemathesis.GenerationMode)))
        def conforms(case):
            case.headers.pop("Authorization", None)
            ask(case)

        conforms()


def valid_request(daemon, operation):
    """Random ids would only ever meet a 404."""
    method, (area, *rest) = operation.method.upper(), operation.path.removeprefix("/api/v1/").split("/")
    action, id_, body = rest[1:], "main", None
    if area == "runs":
        id_ = daemon.api("POST", "pipelines/stuck/invocation", [1, 2]).json["id"]
        wait_until(lambda: daemon.api("GET", f"runs/{id_}").json["status"] == "running")
    elif area.startswith("dead-letters"):
        daemon.api("POST", "topics/in?await=true", "bad")
        id_ = daemon.api("GET", "dead-letters").json["items"][-1]["id"]
        body = {"all": True} if ":" in area else None
    elif area == "queues" and action:
        id_ = daemon.api("POST", "pipelines", {"name": "gone", "when": [{"queue": "gone"}]}).json["id"]
        daemon.api("POST", "topics/gone?defer=3600")
        daemon.api("DELETE", f"pipelines/{id_}")
        body = {"to": "main"} if action == ["move"] else None
    elif area == "pipelines" and method != "GET" and not action:
        id_ = daemon.api("POST", "pipelines", {"name": method}).json["id"]
        body = None if method == "DELETE" else {"id": id_, "name": f"{method}-2", "do": ["log"]}
    names = {"topic": "in"} if area == "topics" else {"id": id_} if rest else {}
    return {"path_parameters": names, **({"body": body, "media_type": "application/json"} if body else {})}
