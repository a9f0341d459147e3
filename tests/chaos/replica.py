"""A daemon under a supervisor that starts it again when it exits, and helps it in no other way."""

import contextlib
import json
import signal
import subprocess
import threading
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from tests.chaos.topology import CRASH_CODE
from tests.support.waiting import wait_until

_ANSWER_SECONDS = 3


class Replica:
    def __init__(self, project, name, variables):
        self.data_dir = project.path / "disk" / name
        self.exits = []
        self.surprises = []
        """Exits that no fault accounts for."""
        self._project = project
        self._log = project.path / f"{name}.log"
        self.env = {**project.env, **variables}
        self._expected = CRASH_CODE
        self._closing = threading.Event()
        self._launch()
        self._supervisor = threading.Thread(target=self._supervise, daemon=True)
        self._supervisor.start()

    def _launch(self):
        (self.data_dir / "admin.json").unlink(missing_ok=True)
        options = ["--data-dir", self.data_dir, "--port=0", "--admin-port=0", "--grace=1s"]
        with self._log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command = [*self._project.command, "run", *options]
            self.process = subprocess.Popen(command, cwd=self._project.path, env=self.env, **streams)

    def _supervise(self):
        while True:
            code = self.process.wait()
            if code != self._expected:
                self.surprises.append(f"{self.data_dir.name} exited with {code}, not {self._expected}")
            self._expected = CRASH_CODE
            self.exits.append(code)
            if self._closing.wait(1 if self.surprises else 0):
                return
            self._launch()

    def stop(self, how):
        before = len(self.exits)
        self._expected = 0 if how == signal.SIGTERM else -how
        self.process.send_signal(how)
        wait_until(lambda: len(self.exits) > before)

    def close(self):
        self._closing.set()
        self._expected = 0
        for how in (signal.SIGTERM, signal.SIGKILL):
            self.process.send_signal(how)
            self._supervisor.join(30)

    def logged(self, text):
        return self._log.read_text(errors="replace").count(text)

    def readiness(self):
        return self._request("GET", "url", "/readyz")

    def hook(self, message):
        return self._request("POST", "webhookUrl", "/in", json.dumps(message)) == 202

    def publish(self, messages, defer=0, service="queue", patience=_ANSWER_SECONDS):
        """The request that `foopipes publish --lines` makes."""
        path = f"/api/v1/topics/order?service={service}" + (f"&defer={defer}" if defer else "")
        lines = "\n".join(map(json.dumps, messages))
        return self._request("POST", "url", path, lines, "application/x-ndjson", patience) == 202

    def _request(self, method, listener, path, body=None, kind="application/json", patience=_ANSWER_SECONDS):
        """The status, or None if there is no answer."""
        with contextlib.suppress(OSError, HTTPException):
            process, contact = self.process, json.loads((self.data_dir / "admin.json").read_text())
            if process.returncode is None:  # a dead daemon's port is no longer ours
                address = urlsplit(contact[listener]).netloc
                with contextlib.closing(HTTPConnection(address, timeout=patience)) as connection:
                    headers = {"Content-Type": kind, "Authorization": f"Bearer {contact['token']}"}
                    connection.request(method, path, body, headers)
                    return connection.getresponse().status
