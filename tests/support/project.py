"""A project folder, driven as a user would (`cli`, `start`) or, much faster, inside the test's own loop (`flow`)."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import urllib.error
import urllib.request
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass

import pytest

from foopipes import daemon
from foopipes.config.loader import load_project
from foopipes.config.nodes import ConfigError
from foopipes.core import clock
from foopipes.core.ids import new_id
from foopipes.core.item import Item
from foopipes.core.lock import FolderLock
from foopipes.core.message import Message
from foopipes.core.secrets import Secrets
from tests.support.waiting import wait_until


@dataclass
class Answer:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def http(method, url, body=None, headers=None):
    if body is not None and not isinstance(body, bytes):
        body, headers = json.dumps(body).encode(), {"Content-Type": "application/json", **(headers or {})}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = direct.open(urllib.request.Request(url, body, headers or {}, method=method), timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Answer(response.status, response.headers, response.read())


class Process:
    """`foopipes run`, once it has written `admin.json`."""

    def __init__(self, project, options, data_dir):
        self._log = project.path / f"{new_id()}.log"
        contact = project.path / data_dir / "admin.json"
        contact.unlink(missing_ok=True)
        command = [*project.command, "run", "--data-dir", data_dir, "--port=0", "--admin-port=0", *options]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=project.path, env=project.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        project.processes.append(self)
        wait_until(lambda: contact.exists() or self.process.poll() is not None, 60)
        assert contact.exists(), self.log
        self.contact = json.loads(contact.read_text())

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def hook(self, path, body=None, headers=None, method="POST"):
        return http(method, f"{self.contact['webhookUrl']}/{path}", body, headers)

    def get(self, path):
        """Without the token."""
        return http("GET", self.contact["url"] + path)

    def api(self, method, path, body=None, headers=None):
        headers = {"Authorization": f"Bearer {self.contact['token']}", **(headers or {})}
        return http(method, f"{self.contact['url']}/api/v1/{path}", body, headers)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)


class Inside:
    """A daemon in the test's own loop."""

    def __init__(self):
        self.daemon = self.engine = self.control = None
        self.records = []

    def started(self, record):
        pass

    def handed_back(self, record, *, queued):
        pass

    def finished(self, record):
        self.records.append(record)

    async def publish(self, topic, *bodies, defer=0):
        messages = [Message(new_id(), topic, Item(body), clock.now()) for body in bodies]
        for written in [self.engine.router.publish(message, defer=defer) for message in messages]:
            await written

    async def idle(self):
        await self.engine.until_idle()

    async def dead(self):
        return [letter for place in self.control.dead_letters async for letter in place.browse()]


@dataclass
class Flow:
    outputs: list
    dead: list
    records: list

    @property
    def error(self):
        """The message of the one dead letter."""
        [letter] = self.dead
        return letter.error.message


class Project:
    command = (sys.executable, "-P", "-m", "foopipes")

    def __init__(self, path):
        self.path = path
        self.env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        self.processes = []

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return file

    def config(self, text):
        return self.write("foopipes.yml", text)

    def lines(self, name):
        """The whole lines of a JSON Lines file, or none if it is not there."""
        file = self.path / name
        return [json.loads(line) for line in file.read_bytes().split(b"\n")[:-1]] if file.exists() else []

    def cli(self, *arguments, stdin=b"", code=0):
        stdin = stdin.encode() if isinstance(stdin, str) else stdin
        done = subprocess.run(
            [*self.command, *arguments], cwd=self.path, env=self.env, input=stdin, capture_output=True
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
        return done

    def publish(self, topic, *bodies):
        self.cli("publish", topic, "-", "--lines", stdin="\n".join(map(json.dumps, bodies)))

    def run_until_idle(self, code=0):
        return self.cli("run", "--until-idle", "--port=0", code=code)

    def dead(self):
        return json.loads(self.cli("dead", "list", "--json").stdout)

    def start(self, *options, data_dir=".foopipes"):
        return Process(self, options, data_dir)

    def load(self, text=None, previous=None):
        if text is not None:
            self.config(text)
        secrets = previous.namespaces.secrets if previous else Secrets()
        return load_project(self.path, daemon.built_ins(), secrets, previous=previous, variables=self.env)

    def problems(self, text=None):
        """What is wrong with a config, each as `line:column: message`."""
        with pytest.raises(ConfigError) as refused:
            self.load(text)
        return [str(problem).partition(":")[2] for problem in refused.value.problems]

    @asynccontextmanager
    async def inside(self, text=None, **settings):
        with closing(FolderLock(self.path / ".foopipes")) as lock:
            assert lock.try_acquire("daemon")
            inside = Inside()
            async with daemon.running(self.load(text), lock, daemon.Settings(**settings), inside) as running:
                inside.daemon, inside.engine, inside.control = running, running.engine, running.control
                yield inside

    async def settle(self, text, *bodies, topic="in"):
        """Runs a whole config on these messages until it is idle. `outputs` is what it appended to `out.jsonl`."""
        (self.path / "out.jsonl").unlink(missing_ok=True)
        async with self.inside(text, mode="until-idle") as inside:
            await inside.publish(topic, *bodies)
            await inside.idle()
            return Flow(self.lines("out.jsonl"), await inside.dead(), inside.records)

    async def flow(self, steps, *bodies, head="", options=""):
        """Sends messages (one `{}` by default) through `do` steps in flow style, one at a time.

        `head` holds more top-level lines, and `options` more keys of the pipeline, each with a comma after it.
        """
        pipeline = f"{{ id: main, when: [{{ queue: in }}], semaphore: 1, {options} do: [{steps}], to: [{_OUT}] }}"
        return await self.settle(f"{textwrap.dedent(head).strip()}\npipelines:\n  - {pipeline}\n", *(bodies or [{}]))


_OUT = "{ file: out.jsonl, append: true }"


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path / "project")
    made.path.mkdir()
    yield made
    for started in made.processes:
        started.process.kill()
        started.process.wait()
