"""What the tests' own servers share: private loopback ports, a folder, a certificate and a process."""

import atexit
import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import trustme

from tests.support.waiting import wait_until

_NOBODY = 65534
_IS_ROOT = os.geteuid() == 0


def free_ports(count):
    """Below those that outgoing connections are given, or one of them could take a port while its server restarts."""
    ports = set()
    while len(ports) < count:
        with (
            contextlib.suppress(OSError),
            socket.create_server(("127.0.0.1", 10_000 + secrets.randbelow(22_000))) as probe,
        ):
            ports.add(probe.getsockname()[1])
    return list(ports)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def require(program, package, install="apt-get install"):
    """Skips the test if the program is not there. In CI that fails it."""
    if not Path(program).exists():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{Path(program).name} is not installed: {install} {package}")


class Server:
    """A server on `port`, whose certificate for 127.0.0.1 is signed by `ca_file`.

    A subclass gives `_command` and `_is_ready`. It is ended when the tests are, if not closed before.
    """

    user = _NOBODY

    def __init__(self, name):
        # Not pytest's own temporary folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix=f"foopipes-{name}-"))
        [self.port] = free_ports(1)
        self.process = None
        atexit.register(self.close)
        self._hand_over(self.folder)
        self.authority = trustme.CA()
        self.ca_file = self._write("ca.pem", self.authority.cert_pem.bytes().decode())
        issued = self.authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        self._certificate = self._write("server.pem", issued.bytes().decode())
        self._log_file = self._write("server.log", "")

    @property
    def log(self):
        return self._log_file.read_text(errors="replace")

    def start(self):
        self.process = self._launch(*self._command())

        def is_up():
            assert self.process.poll() is None, self.log[-3000:]
            return listens(self.port) and self._is_ready()

        wait_until(is_up, 120)
        return self

    def stop(self, how=signal.SIGTERM):
        """What it has committed is there at the next `start`."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
            self.process.wait(120)

    def crash(self):
        self.stop(signal.SIGKILL)

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.crash()
        shutil.rmtree(self.folder, ignore_errors=True)

    def client_certificate(self):
        """A file with one that it trusts, and its key."""
        return self._write(
            "client.pem", self.authority.issue_cert("client").private_key_and_cert_chain_pem.bytes().decode()
        )

    def _command(self):
        raise NotImplementedError

    def _is_ready(self):
        return True

    def _write(self, name, text):
        file = self.folder / name
        file.write_text(text)
        file.chmod(0o600)
        self._hand_over(file)
        return file

    def _hand_over(self, path):
        if _IS_ROOT:
            os.chown(path, self.user, self.user)

    def _launch(self, *command):
        # These servers refuse to run as root.
        user = {"user": self.user, "group": self.user, "extra_groups": []} if _IS_ROOT else {}
        with self._log_file.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            environment = {"PATH": os.defpath + ":/usr/sbin", "LANG": "C.UTF-8"}
            return subprocess.Popen(
                command, cwd=self.folder, env=environment, start_new_session=True, **streams, **user
            )

    def _run(self, *command):
        assert self._launch(*command).wait() == 0, self.log[-3000:]


def installed_folder(name):
    """Where the scripts in .ci put what Debian does not have."""
    parent = Path("/opt") if _IS_ROOT else Path.home() / ".cache"
    return parent / f"foopipes-{name}"
