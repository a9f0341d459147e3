"""The jobs that Node-RED does too."""

import contextlib
import http.client
import re
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

from bench.measure import cpu_seconds, daemon, fill, medians, megabytes, program, row, scratch, size_of, versus
from bench.orders import RESHAPE, check_equal, encoded, order, reshaped
from bench.peers import node_red
from tests.support.project import http as request
from tests.support.waiting import wait_until

ANSWERING = f"""
services: {{ hook: {{ type: httplistener, path: orders, responseBody: auto }} }}
pipelines: [{{ when: [hook], do: [{RESHAPE.replace("status", "body.status").replace("#{", "#{body.")}] }}]
"""
ACCEPTING = ANSWERING.replace(", responseBody: auto", "").replace(
    "] }]", "], to: [{ file: out.jsonl, append: true }] }]"
)
MAPPING = """
services: { hook: { type: httplistener, path: orders, responseBody: auto } }
pipelines:
  - when: [hook]
    do:
      - select: body
      - select:
          order: "#{id}"
          day: "#{created|format('%d.%m.%Y')}"
          customer: "#{customer.name|upper}"
          items:
            "#{each line in lines[*]}": { sku: "#{line.sku|lower}", net: "#{= line.quantity * line.price}" }
          net: "#{= sum(line.quantity * line.price for line in obj.lines)}"
"""
_MILLISECONDS = {"us": 0.001, "ms": 1, "s": 1000}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def first_answer(port):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if (answer := request("POST", f"http://127.0.0.1:{port}/orders", order(0))).status < 300:
                return answer
        time.sleep(0.005)
    raise TimeoutError(f"nothing answers on port {port}")


def wrk(project, port, seconds):
    """Requests, their rate, and the 99th percentile in milliseconds."""
    lua = 'wrk.method = "POST"\nwrk.headers["Content-Type"] = "application/json"\n'
    script = project.write("post.lua", f"{lua}wrk.body = [[{encoded(order(0)).decode()}]]")
    command = ["wrk", "-t1", "-c64", f"-d{seconds}s", "--latency", "-s", script, f"http://127.0.0.1:{port}/orders"]
    said = subprocess.check_output(command, text=True)
    assert "Non-2xx" not in said and "Socket errors" not in said, said
    p99 = re.search(r"99%\s+([\d.]+)(\w+)", said)
    requests, per_second = re.search(r"(\d+) requests in", said)[1], re.search(r"Requests/sec:\s+([\d.]+)", said)[1]
    return int(requests), float(per_second), float(p99[1]) * _MILLISECONDS[p99[2]]


def _serving(project, config, flow, port):
    """Foopipes or, with no config, Node-RED."""
    return daemon(project, port) if config else node_red.node_red(project, flow(), port)


def _under_load(config):
    port = free_port()
    with scratch(config) as project:
        with _serving(project, config, node_red.webhook, port):
            answer = first_answer(port)
            warming, *_ = wrk(project, port, 3)
            requests, *figures = wrk(project, port, 6)
        if config is ACCEPTING:
            project.run_until_idle()
            outputs = project.lines("out.jsonl")
            assert len(outputs) > warming + requests and all(output == reshaped(1)[0] for output in outputs)
        else:
            assert [answer.json] == reshaped(1)
        return tuple(figures)


def webhook():
    answering, accepting, peer = medians(*(lambda c=config: _under_load(c) for config in (ANSWERING, ACCEPTING, None)))
    versus("Webhook in, reshape, answer", answering[0], "Node-RED", peer[0], "req/s")
    row(
        "The same: 99th percentile",
        f"{answering[1]:.1f} ms",
        f"Node-RED: {peer[1]:.1f}",
        f"{answering[1] / peer[1]:.2f}x",
    )
    versus("Webhook answered 202 after a durable write", accepting[0], "Node-RED, writing nothing", peer[0], "req/s")


def mapping():
    answers = []

    def run(config):
        port = free_port()
        with scratch(config) as project, _serving(project, config, node_red.mapping, port):
            answers.append(first_answer(port).json)
            wrk(project, port, 3)
            return wrk(project, port, 6)[1]

    mine, peer = medians(lambda: run(MAPPING), lambda: run(None))
    assert answers[0]["net"] == 195 and all(answer == answers[0] for answer in answers), answers
    versus("Webhook in, map with `each`, sums and a date, answer", mine, "Node-RED's JSONata", peer, "req/s")


def httpget(count=20_000):
    port = free_port()
    url = f"http://127.0.0.1:{port}/orders/"
    expected = [{**reshaped(1)[0], "id": order(n)["id"]} for n in range(count)]
    config = f"""
        pipelines:
          - when: [{{ queue: in }}]
            do: [{{ httpget: "{url}#{{id}}" }}, {RESHAPE}]
            to: [{{ file: out.jsonl, append: true }}]
    """

    def fetched(project):
        """Timed from a request, since a flow's writing may lag and then catch up in a rush."""
        size, goal = size_of(project.path / "out.jsonl"), sum(len(encoded(output)) + 1 for output in expected)
        wait_until(warm.exists, 60)
        began = time.monotonic()
        wait_until(lambda: size() >= goal, 600)
        seconds = time.monotonic() - began
        warm.unlink()
        check_equal(project.lines("out.jsonl"), expected)
        return (count - 1000) / seconds

    def ours():
        with scratch(config) as project:
            fill(project, count)
            with daemon(project):
                return fetched(project)

    def theirs():
        with scratch() as project, node_red.node_red(project, node_red.fetching(url, count), free_port()):
            return fetched(project)

    with scratch() as project:
        warm = project.path / "warm"
        project.env["PYTHONPATH"] = str(Path(__file__).parents[1])
        with program(project, sys.executable, "-m", "bench.peers.upstream", port):
            mine, peer = medians(ours, theirs)
    versus("One `httpget` for each message, 64 at once", mine, "Node-RED", peer)


def latency(count=300):
    config = """
        pipelines:
          - { when: [{ queue: in }], to: [{ publish: next, await: true }] }
          - { when: [{ queue: next }], to: [{ file: out.jsonl, append: true }] }
    """
    with scratch(config) as project:
        contact, times = project.start().contact, []
        headers = {"Authorization": f"Bearer {contact['token']}", "Content-Type": "application/json"}
        with contextlib.closing(http.client.HTTPConnection(contact["url"].removeprefix("http://"))) as connection:
            for n in range(count):
                time.sleep(0.02)
                began = time.perf_counter()
                connection.request("POST", "/api/v1/topics/in?await=true", encoded(order(n)), headers)
                connection.getresponse().read()
                times.append(time.perf_counter() - began)
        assert project.lines("out.jsonl") == list(map(order, range(count)))
    row("One message through two idle pipelines, to a file", f"{statistics.median(times) * 1000:.1f} ms", "", "")


def idle():
    def started(config):
        port = free_port()
        with scratch(config) as project:
            began = time.monotonic()
            with _serving(project, config, node_red.webhook, port) as process:
                first_answer(port)
                if config:
                    wait_until((project.path / ".foopipes/admin.json").exists)
                seconds = time.monotonic() - began
                time.sleep(3)
                before = cpu_seconds(process.pid)
                time.sleep(5)
                return seconds, megabytes(process.pid), (cpu_seconds(process.pid) - before) / 5 * 100

    mine, peer = medians(lambda: started(ANSWERING), lambda: started(None))
    row("Start to ready", f"{mine[0]:.2f} s", f"Node-RED: {peer[0]:.2f}", f"{mine[0] / peer[0]:.2f}x")
    versus("Idle memory", mine[1], "Node-RED", peer[1], "MB")
    row("Idle CPU", f"{mine[2]:.2f}%", f"Node-RED: {peer[2]:.2f}", "")
