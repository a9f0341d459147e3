"""Goes past each row of docs/limits.md, in a daemon whose memory is capped. `ONLY=zip` picks rows by name."""

import gzip
import json
import os
import re
import resource
import signal
import socket
import subprocess
import time
import zipfile
from pathlib import Path

from bench.measure import row, scratch
from bench.web import free_port
from foopipes.core.limits import MIB
from tests.support import opensearch
from tests.support.web import Reply, Web

CAP = 2048 * MIB
HELD_SECONDS = 10

_MODULES = {
    "modules/count.py": "def main(data):\n    yield from ({'n': n} for n in range(data['count']))",
    "modules/large.py": "def main(data):\n    yield from (f'{n} ' + 'x' * 2**20 for n in range(data['count']))",
    "modules/block.py": "import time\n\nasync def main(data):\n    time.sleep(100)",
    "modules/huge.js": "module.exports = () => 'x'.repeat(300 * 2 ** 20);",
}
_STUCK = "{ throttle: 1/h }"


def _flow(steps, options="", head="", more=""):
    return f"{head}\npipelines:\n  - {{ id: main, when: [{{ queue: in }}], {options} do: [{steps}] }}\n{more}"


def _zeros(stream, megabytes):
    for _ in range(megabytes):
        stream.write(b"0" * MIB)


def _packed(project):
    with gzip.open(project.path / "in.gz", "wb", 1) as stream:
        _zeros(stream, 3000)


def _zipped(project):
    with zipfile.ZipFile(project.path / "in.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/workbook.xml", "")
        with archive.open("xl/worksheets/sheet1.xml", "w", force_zip64=True) as stream:
            _zeros(stream, 3000)


def _file(content):
    return lambda project: project.write("in", content())


def _messages(count, body):
    def publish(project):
        for _ in range(count[0]):
            project.publish("in", *[body] * count[1])

    return publish


def _refusals(web, index):
    """Each is a name, a config, the message or what prepares the folder, and what the log must say."""
    laughs = "".join(f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(10))
    many, search = {"count": 1_100_000}, f"services: {{ es: {{ type: elasticsearch, url: '{index}' }} }}"
    deep, log = 100_000, "{ log: x }"
    return [
        ("aliases", _flow(log, head=f"x-0: &a0 lol\n{laughs}"), {}, "10 MiB"),
        ("nested config", f"config: {'[' * deep}{']' * deep}", {}, "200"),
        ("nested JSON", _flow("{ readfile: in, format: json }"), _file(lambda: b"[" * deep + b"]" * deep), "200"),
        ("nested XML", _flow("{ readfile: in }, parsexml"), _file(lambda: b"<a>" * deep + b"</a>" * deep), "200"),
        ("steps", _flow(", ".join([log] * 101)), {}, "100 steps"),
        ("integer", _flow("{ readfile: in, format: json }"), _file(lambda: b"9" * 10**7), "4,?000"),
        ("gzip", _flow("{ readfile: in.gz, format: text }"), _packed, "256 MiB"),
        ("file", _flow("{ readfile: in }"), _file(lambda: bytes(300 * MIB)), "256 MiB"),
        ("body", _flow(f"{{ httpget: '{web.url}/endless' }}"), {}, "256 MiB"),
        ("command", _flow("{ command: 'yes', stdout: true }"), {}, "256 MiB"),
        ("Node.js", _flow("{ module: huge }"), {}, "256 MiB"),
        ("zip", _flow("{ readfile: in.zip }, unzip"), _zipped, "256 MiB"),
        ("workbook", _flow("{ readfile: in.zip, format: xlsx }"), _zipped, "256 MiB"),
        ("sheet", _flow("{ module: count }", "to: [{ file: out.xlsx }],"), many, "1,048,575"),
        ("cell", _flow("{ file: out.xlsx }"), {"a": "x" * 40_000}, "32,767"),
        ("bindings", _flow(f"{{ log: '{'#{a:-' * 5000}{'}' * 5000}' }}"), {}, "20 levels"),
        ("row", _flow("{ readfile: in.gz, format: csv }"), _packed, "32 MiB"),
        ("topic", _flow("{ publish: 'a.#{$}' }"), "x" * MIB, "255"),
        ("correlation", _flow("{ correlate: '#{$}' }"), "x" * MIB, "255"),
        ("file name", _flow("{ file: 'out/#{$}' }"), "x" * MIB, "4,?096"),
        ("id", _flow(log).replace("main", "x" * 200), {}, "128"),
        ("key", _flow("{ store: es, index: a, key: '#{a}' }", head=search), {"a": "x" * MIB}, "512"),
        ("redirects", _flow(f"{{ httpget: '{web.url}/again' }}"), {}, "20"),
        ("pages", _flow(f"{{ httpget: '{web.url}/pages', paginate: {{ next: next }} }}"), {}, "10,?000"),
        ("search", _flow("{ where: a, matches: '^(a|aa)+(a|aa)+\\1$' }"), {"a": "a" * 5000 + "b"}, "limit of 1 s"),
        ("pattern", _flow("{ where: a, matches: '((a{1000}){1000}){1000}' }"), {}, "100,000"),
        ("collect", _flow("{ module: count }, { collect: all }"), many, "1,000,000"),
        ("groups", _flow("{ module: count }, { aggregate: { c: count }, by: { n: '#{n}' } }"), many, "1,000,000"),
        ("staged keys", _flow("{ module: count }, { set: 'state:k#{n}', value: 1, keep: max }"), many, "1,000,000"),
        ("batch", _flow("{ log: 'of #{$|length}' }", "batch: { size: 1000, wait: 1h },"), _megabytes(300), "of 6[34]"),
        ("reports", _flow("{ module: count }, { report: x }", "then: [{ log: over }],"), many, "over"),
        ("error", _flow("{ assert: 'false', message: '#{$}' }"), "x" * 50 * MIB, "(?<!x)x{1000,8000}(?!x)"),
        ("blocked loop", _flow("{ module: block }"), {}, "60|minute"),
    ]


def _megabytes(count):
    return _messages((count // 100, 100), "x" * MIB)


def _waits(web, port):
    """Each is a name, a config, and what prepares the folder. The daemon must live, with far more on offer."""
    small, many = _messages((2, 100_000), {"a": "x" * 500}), {"count": 10**8}
    down = f"es: {{ type: elasticsearch, url: 'http://127.0.0.1:{free_port()}' }}"
    stuck = f"  - {{ id: stuck, when: [{{ queue: next }}], do: [{_STUCK}] }}"
    in_memory = "services: { queue: { type: inmemoryqueue }, tick: { type: scheduler, interval: 1h } }"
    no_queue = f"queue: {{ type: rabbitmq, url: 'amqp://127.0.0.1:{free_port()}', group: g }}"
    udp = f"u: {{ type: udplistener, port: {port} }}"
    tail = "services: { t: { type: tail, filename: in, from: start } }\npipelines: [{ when: [t], do: [{ log: x }] }]"
    return [
        ("tail", tail, _file(lambda: b"x" * 1000 * MIB)),
        ("bytes in flight", _flow(_STUCK, "semaphore: 5000,"), _megabytes(2500)),
        ("writes", _flow("{ module: count }", "to: [{ store: es, index: a }],", f"services: {{ {down} }}"), many),
        ("tasks", _flow("{ module: count }", f"to: [{{ http: '{web.url}/slow', method: post }}],"), many),
        ("orderBy", _flow(_STUCK, "orderBy: '#{a}',"), small),
        ("retries", _flow("{ assert: 'false', retries: 5, retryInterval: 1h }"), small),
        ("commands", _flow("{ command: sleep 60 }", "semaphore: 5000,"), small),
        (
            "inmemoryqueue",
            _flow("{ select, count: 5000 }, { module: large }, { publish: next }", "", in_memory, stuck).replace(
                "{ queue: in }", "tick"
            ),
            lambda _: None,
        ),
        (
            "UDP",
            _flow("log", head=f"services: {{ {udp}, {no_queue} }}").replace("{ queue: in }", "u"),
            lambda _: None,
        ),
    ]


def _run(config, given, meanwhile=None):
    """The log, the seconds, and the peak in MB."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))

    with scratch(_flow("log")) as project, (project.path / "log").open("w+", errors="replace") as log:
        for name, source in _MODULES.items():
            project.write(name, source)
        project.run_until_idle()
        if callable(given):
            given(project)
        if not meanwhile or not callable(given):
            project.cli("publish", "in", "-", stdin=json.dumps({} if callable(given) else given))
        project.config(config)
        options = ["--admin-port=0", "--grace=0.1s"] if meanwhile else ["--until-idle"]
        # Through `time`, since a child's own peak would start from that of this process.
        command = ["/usr/bin/time", "-f", "%e %M", *project.command, "run", "--port=0", *options]
        process = subprocess.Popen(command, cwd=project.path, env=project.env, stdout=log, stderr=log, preexec_fn=cap)
        if meanwhile:
            meanwhile()
            if process.poll() is None:
                os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()), signal.SIGTERM)
        process.wait()
        log.seek(0)
        said, _, figures = log.read().rstrip().rpartition("\n")
        return said, float(figures.split()[0]), int(figures.split()[1]) / 1000


def _flood(port):
    until = time.monotonic() + HELD_SECONDS
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        while time.monotonic() < until:
            sender.sendto(b"x" * 30_000, ("127.0.0.1", port))
            time.sleep(0.0001)


def limits():
    row("limit", "held", "seconds", "peak MB")
    row(*["---"] * 4)
    only, port, failures = os.environ.get("ONLY", ""), free_port(), []
    with Web() as web:
        web.on("/endless", lambda _: Reply(iter(lambda: bytes(MIB), None)))
        web.on("/again", lambda _: Reply(status=302, headers={"Location": f"/again?{time.time()}"}))
        web.on("/pages", lambda _: Reply({"next": f"/pages?{time.time()}"}))
        web.on("/slow", lambda _: time.sleep(HELD_SECONDS) or Reply())
        cases = [(*case, None) for case in _refusals(web, opensearch.shared_server().url)]
        cases += [(*case, "stopping", lambda: _flood(port)) for case in _waits(web, port)]
        for name, config, given, expected, meanwhile in cases:
            if re.search(only, name):
                said, seconds, peak = _run(config, given, meanwhile)
                is_held = re.search(expected, said) and not re.search("MemoryError|Foopipes itself", said)
                row(name, "yes" if is_held else f"NO: {said[-300:]!r}", f"{seconds:.1f}", f"{peak:.0f}")
                failures += [] if is_held else [name]
    assert not failures, failures
