import asyncio
import socket

import pytest

from foopipes.api import FoopipesError
from foopipes.connectors import udplistener
from foopipes.connectors.udplistener import UdpListener
from tests.support.outlet import RecordingOutlet, hosting, opened, serving, until_idle
from tests.support.waiting import eventually, wait_until


@pytest.fixture
async def host(tmp_path):
    async with hosting(tmp_path) as host:
        yield host


@pytest.fixture
def port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def send(port, *datagrams):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for datagram in datagrams:
            sender.sendto(datagram, ("127.0.0.1", port))


async def test_each_datagram_is_one_binary_message(host, port):
    datagrams = [b"\xff\x00", b"", b"x" * 60_000]
    async with serving(await opened(UdpListener(port=port), host), RecordingOutlet()) as outlet:
        send(port, *datagrams)
        await eventually(lambda: outlet.data == datagrams)


async def test_what_does_not_fit_is_dropped_and_counted(host, port, monkeypatch, caplog):
    monkeypatch.setattr(udplistener, "_MOST_BYTES_WAITING", 5000)
    monkeypatch.setattr(udplistener, "_REPORT_SECONDS", 0.05)
    async with serving(await opened(UdpListener(port=port), host), RecordingOutlet()) as outlet:
        outlet.durable = False
        send(port, *[b"x" * 1000] * 10)
        await eventually(lambda: "8 in all" in caplog.text)
        outlet.confirm()
        await asyncio.sleep(0)
        send(port, b"later")
        await eventually(lambda: outlet.data == [b"x" * 1000] * 2 + [b"later"])


async def test_a_port_that_another_program_has_is_an_error_except_in_a_batch_job(host, port):
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        other.bind(("127.0.0.1", port))
        listener = await opened(UdpListener(port=port), host)
        with pytest.raises(FoopipesError, match=rf"127\.0\.0\.1:{port}: Address already in use"):
            await listener.start(RecordingOutlet())
        assert await until_idle(listener) == []


CONFIG = """
    services: { udp: { type: udplistener, port: %d, host: %s } }
    pipelines: [{ when: [udp], do: [lines], to: [{ file: out, append: true }] }]
"""


async def test_a_reload_hands_the_port_to_the_changed_listener(project, port, caplog):
    async with project.inside(CONFIG % (port, "127.0.0.1")) as inside:
        await inside.engine.apply(project.load(CONFIG % (port, "localhost"), inside.engine.project))
        await eventually(lambda: send(port, b"new") or project.lines("out"))
    assert "cannot listen" not in caplog.text


@pytest.mark.slow
def test_a_daemon_stores_what_it_is_sent_and_a_second_one_says_that_the_port_is_taken(project, port):
    project.config(CONFIG % (port, "127.0.0.1"))
    daemon = project.start()
    send(port, *[b"%d" % number for number in range(100)])
    wait_until(lambda: project.lines("out") == [str(number) for number in range(100)])
    assert "already in use" in project.cli("run", "--data-dir=second", "--admin-port=0", code=1).stderr
    assert daemon.stop() == 0
