"""A RabbitMQ of the tests' own, on private loopback ports, and a client that has nothing to do with Foopipes.

from tests.support.rabbitmq import rabbitmq  # noqa: F401

def test_something(rabbitmq): ...  # rabbitmq.url, rabbitmq.tls_url, rabbitmq.ca_file
"""

import asyncio
import atexit
import contextlib
import functools
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

import aio_pika
import pytest
import trustme
from pamqp import commands, frame

from tests.support.server import free_ports, listens, require
from tests.support.waiting import wait_until

BIN = Path(os.environ.get("FOOPIPES_TEST_RABBITMQ_BIN", "/usr/lib/rabbitmq/bin"))
MAX_MESSAGE_BYTES = 16 * 2**20
"""As RabbitMQ 4 has by default."""


class RabbitServer:
    def __init__(self, folder, programs=BIN, peer=None):
        """With a `peer` that has started, it can join that one's cluster."""
        self._folder, self._programs = folder, programs
        self.port, tls_port, dist_port, self._epmd_port = free_ports(4)
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}/"
        self.tls_url = f"amqps://guest:guest@127.0.0.1:{tls_port}/"
        self.ca_file = folder / "ca.pem"
        self._log_file = folder / "server.log"
        self._node = f"test{self.port}@localhost"
        self._server = self._epmd = None
        if peer:
            self._epmd, self._epmd_port = peer._epmd, peer._epmd_port
            shutil.copy2(peer._folder / ".erlang.cookie", folder)
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        settings = {
            "listeners.tcp.1": f"127.0.0.1:{self.port}",
            "listeners.ssl.1": f"127.0.0.1:{tls_port}",
            "ssl_options.cacertfile": self.ca_file,
            "ssl_options.certfile": folder / "server.pem",
            "ssl_options.keyfile": folder / "server.pem",
            "ssl_options.verify": "verify_none",
            "max_message_size": MAX_MESSAGE_BYTES,
            "disk_free_limit.absolute": "10MB",
        }
        (folder / "rabbitmq.conf").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
        loopback = "-kernel inet_dist_use_interface {127,0,0,1} -start_epmd false"
        self._environment = {
            "PATH": os.pathsep.join([str(programs), os.environ["PATH"]]),
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self._epmd_port),
            "RABBITMQ_NODENAME": self._node,
            "RABBITMQ_DIST_PORT": str(dist_port),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "absent.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": loopback,
            "RABBITMQ_CTL_ERL_ARGS": loopback,
        }

    @property
    def log(self):
        return self._log_file.read_text(errors="replace")

    def _launch(self, *command):
        with self._log_file.open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            return subprocess.Popen(command, env=self._environment, cwd=self._folder, **options)

    def start(self):
        if self._epmd is None:
            self._epmd = self._launch("epmd")
            wait_until(lambda: listens(self._epmd_port))
        self._server = self._launch(self._programs / "rabbitmq-server")

        def is_up():
            assert self._server.poll() is None, self.log[-3000:]
            return listens(self.port)

        wait_until(is_up, 120)

    def crash(self):
        """What it has confirmed is there at the next `start`."""
        # RabbitMQ 3.10 writes down that a quorum queue exists only some time after declaring it.
        self.control("eval", "[dets:sync(Table) || Table <- dets:all()], mnesia:sync_log().")
        self.kill()

    def kill(self):
        if self._server and self._server.poll() is None:
            os.killpg(self._server.pid, signal.SIGKILL)
            self._server.wait()
            wait_until(lambda: not listens(self.port))

    def join(self, peer):
        self.control("join_cluster", peer._node)

    def signal(self, number):
        os.killpg(self._server.pid, number)

    def restart(self):
        self.crash()
        self.start()

    def close(self):
        self.kill()
        if self._epmd:
            self._epmd.kill()
            self._epmd.wait()

    def list(self, what, *columns):
        return json.loads(self.control(f"list_{what}", "--formatter", "json", *columns))

    def control(self, *arguments):
        """Runs rabbitmqctl, and gives what it prints."""
        command = [self._programs / "rabbitmqctl", "--quiet", "--node", self._node, *arguments]
        done = subprocess.run(command, env=self._environment, cwd=self._folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @contextlib.contextmanager
    def memory_alarm(self):
        self.control("set_vm_memory_high_watermark", "0")
        try:
            yield
        finally:
            self.control("set_vm_memory_high_watermark", "0.4")

    @contextlib.contextmanager
    def consumer_timeout(self, seconds):
        """For the channels that are opened meanwhile."""
        setting = "application:set_env([{{rabbit, [{{consumer_timeout, {}}}, {{channel_tick_interval, {}}}]}}])."
        self.control("eval", setting.format(round(seconds * 1000), 200))
        try:
            yield
        finally:
            self.control("eval", setting.format(1_800_000, 60_000))


def new_server():
    """Started, with no data. It is ended when the tests are, if not closed before."""
    require(BIN / "rabbitmq-server", "rabbitmq-server")
    folder = Path(tempfile.mkdtemp(prefix="foopipes-rabbitmq-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    server = RabbitServer(folder)
    atexit.register(server.close)
    server.start()
    return server


# pytest makes a session fixture anew for each module that imports it.
_shared_server = functools.cache(new_server)


@pytest.fixture(scope="session")
def rabbitmq():
    return _shared_server()


@contextlib.asynccontextmanager
async def outsider(url):
    """An aio-pika channel."""
    async with await aio_pika.connect(url) as connection:
        yield await connection.channel()


class RawClient:
    """Sends and gets properties as bytes. aio-pika would add an id, round floats, and refuse much."""

    def __init__(self, server):
        self._socket = socket.create_connection(("127.0.0.1", server.port))
        self._reader = self._socket.makefile("rb")
        self._socket.sendall(b"AMQP\0\0\x09\x01")
        self._read()
        self._call(commands.Connection.StartOk(response="\0guest\0guest"), 0)
        self._socket.sendall(frame.marshal(commands.Connection.TuneOk(1, 131072), 0))
        self._call(commands.Connection.Open(), 0)
        self._call(commands.Channel.Open())
        self._call(commands.Confirm.Select())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Hands back what it got."""
        self._call(commands.Connection.Close(200, "", 0, 0), 0)
        self._reader.close()
        self._socket.close()

    def publish(self, exchange, routing_key, body, properties=b"\0\0"):
        parts = [(3, body[at : at + 100_000]) for at in range(0, len(body), 100_000)]
        self._socket.sendall(frame.marshal(commands.Basic.Publish(exchange=exchange, routing_key=routing_key), 1))
        for kind, payload in [(2, struct.pack(">HHQ", 60, 0, len(body)) + properties), *parts]:
            self._socket.sendall(struct.pack(">BHI", kind, 1, len(payload)) + payload + b"\xce")
        assert frame.unmarshal(self._read())[2].name == "Basic.Ack"

    def get(self, queue):
        """The `Basic.GetOk`, the body and the properties, or None."""
        answer = self._call(commands.Basic.Get(queue=queue))
        if answer.name == "Basic.GetEmpty":
            return None
        header, body = self._read()[7:-1], b""
        while len(body) < int.from_bytes(header[4:12]):
            body += self._read()[7:-1]
        return answer, body, header[12:]

    def _call(self, request, channel=1):
        self._socket.sendall(frame.marshal(request, channel))
        return frame.unmarshal(self._read())[2]

    def _read(self):
        head = self._reader.read(7)
        return head + self._reader.read(int.from_bytes(head[3:]) + 1)


def publish(url, exchange, topic, *bodies, **properties):
    """From a test that has no event loop."""

    async def send():
        async with outsider(url) as channel:
            target = await channel.get_exchange(exchange) if exchange else channel.default_exchange
            messages = (aio_pika.Message(body, delivery_mode=2, **properties) for body in bodies)
            await asyncio.gather(*(target.publish(message, topic) for message in messages))

    asyncio.run(send())
