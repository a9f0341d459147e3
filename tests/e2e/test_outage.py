"""A real daemon, and an API that goes away."""

import socket
import threading

import pytest

from tests.support.waiting import wait_until
from tests.support.web import Reply, web  # noqa: F401

CONFIG = """
services: { hook: { type: httplistener } }
pipelines:
  - { id: main, when: [hook], to: [{ http: "%s/orders", method: post }] }
  - { when: [{ queue: service.down }, { queue: service.up }], to: [{ file: alerts.jsonl, append: true }] }
  - { id: all, when: [{ queue: "#" }], to: [{ file: all.jsonl, append: true }] }
"""


@pytest.mark.slow
def test_an_outage_is_told_everywhere_while_webhooks_are_taken_and_outlasts_a_restart(project, web):  # noqa: F811
    web.on("/orders", Reply(status=503))
    project.config(CONFIG % web.url)
    daemon = project.start("--grace=10ms")
    assert [daemon.hook("", n).status for n in range(3)] == [202] * 3
    [outage] = wait_until(lambda: daemon.api("GET", "status").json["outages"])
    assert (outage["service"], outage["origin"], "answered 503" in outage["reason"]) == ("http", web.url, True)
    assert f'foopipes_service_down{{origin="{web.url}",service="http"}} 1' in daemon.get("/metrics").body.decode()
    assert (daemon.get("/readyz").status, daemon.hook("", 3).status, "is down" in daemon.log) == (200, 202, True)
    assert wait_until(lambda: project.lines("alerts.jsonl"))[0]["origin"] == web.url
    assert daemon.stop() == 0

    delivered = []
    web.on("/orders", lambda request: delivered.append(request.json["body"]) or Reply())
    project.run_until_idle()
    assert (sorted(delivered), project.dead(), project.lines("all.jsonl")) == ([0, 1, 2, 3], [], [])


@pytest.mark.slow
def test_an_outage_that_nobody_subscribes_to_leaves_no_letter(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        project.config(f"pipelines: [{{ when: [{{ queue: in }}], from: [{{ httpget: '{url}' }}] }}]")
        project.publish("in", {})
        daemon = project.start()
        [outage] = wait_until(lambda: daemon.api("GET", "status").json["outages"])
        assert ("cannot connect" in outage["reason"], project.dead()) == (True, [])


def test_a_reload_lets_a_waiting_webhook_finish_once(project, web):  # noqa: F811
    config = """
        services:
          hook: { type: httplistener, responseBody: auto }
          api: { type: http, baseUrl: "%s", headers: { Version: "%d" } }
        pipelines:
          - { id: main, when: [hook], do: [{ httpget: "#{body}", service: api }, { httpget: next, service: api }] }
    """
    reloaded, answers = threading.Event(), []
    web.on("/slow", lambda _: reloaded.wait(60) and Reply())
    web.on("*", lambda request: Reply(request.headers["Version"]))
    project.config(config % (web.url, 1))
    daemon = project.start("--grace=10ms")
    caller = threading.Thread(target=lambda: answers.append(daemon.hook("", "slow")))
    caller.start()
    wait_until(lambda: web.requests)
    project.config(config % (web.url, 2))
    wait_until(lambda: "reloaded" in daemon.log)
    assert daemon.hook("", "fast").json == "2"
    reloaded.set()
    caller.join()
    assert ([answer.json for answer in answers], [r.path for r in web.requests].count("/slow")) == (["1"], 1)
