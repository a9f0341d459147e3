import asyncio
import gzip
import socket
import ssl
import subprocess
import sys
import threading

import pytest
import trustme

from foopipes.api import ArgumentError, HttpRequest, HttpResponse, LimitError, TaskError, read_whole
from foopipes.connectors.http import HttpService
from foopipes.connectors.http.transport import Transport
from tests.support.waiting import eventually
from tests.support.web import Reply, Web

pytestmark = pytest.mark.usefixtures("web")  # which takes away any proxy


@pytest.fixture
def go():
    """Holds a reply back until it is set."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
async def raw_server():
    """Starts a server that answers with exactly these bytes."""
    servers = []

    async def start(answer, hold=False):
        async def serve(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(answer)
            if hold:
                await reader.read()
            writer.close()

        servers.append(await asyncio.start_server(serve, "127.0.0.1", 0))
        return f"http://127.0.0.1:{servers[-1].sockets[0].getsockname()[1]}/"

    yield start
    for server in servers:
        server.close()


def test_the_client_is_not_imported_before_the_first_request():
    code = (
        "import asyncio, sys, foopipes.connectors.http as http, foopipes.api as api\n"
        "asyncio.run(http.HttpService().open(api.Host(None, None, api.Secrets())))\n"
        "print({'httpx', 'aiohttp'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


async def test_what_is_encoded_is_sent_as_it_is_and_the_rest_is_encoded(opened, fetch, web):
    await fetch(await opened(), f"{web.url}/a%2Fb/%7e/å ä?q=a%26b+c&r=[1] 2#top")
    assert web.requests[0].target == "/a%2Fb/%7e/%C3%A5%20%C3%A4?q=a%26b+c&r=[1]%202"


async def test_max_connections_holds_for_each_host_and_connections_are_reused(opened, fetch, web, other, go):
    web.on("/", lambda _: go.wait() and Reply(b"x"))
    service = await opened(max_connections=2)
    held = asyncio.gather(*(fetch(service, web.url) for _ in range(10)))
    await eventually(lambda: len(web.requests) == 2)
    assert await fetch(service, other.url) == (404, b"")
    go.set()
    assert await held == [(200, b"x")] * 10
    assert len({request.client_port for request in web.requests}) == 2


async def test_the_timeout_counts_neither_the_wait_for_a_slot_nor_the_readers_own_time(opened, fetch, web):
    web.on("/", Reply(b"x" * 2_000_000, hang_up=True))
    service = await opened(max_connections=1, timeout=1.0)
    async with service.send(HttpRequest("GET", web.url)) as response:
        waiting = asyncio.create_task(fetch(service, f"{web.url}/second"))
        start = await anext(response.chunks)
        assert not (await asyncio.wait([waiting], timeout=1.2))[0]
        assert len(start + await read_whole(response.chunks)) == 2_000_000
    assert await waiting == (404, b"")


async def test_a_streamed_body_does_not_keep_other_requests_waiting(opened, fetch, web):
    web.on("/", Reply(b"x" * 2_000_000))
    service = await opened(max_connections=1)
    async with service.send(HttpRequest("GET", web.url, streamed=True)):
        assert await fetch(service, f"{web.url}/second") == (404, b"")


async def test_a_429_holds_back_other_callers(opened, fetch, web):
    web.on("/", Reply(status=429, headers={"Retry-After": 30}))
    service = await opened(rate=1000.0)
    await fetch(service, web.url)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(fetch(service, f"{web.url}/second"), 0.2)
    assert len(web.requests) == 1


@pytest.mark.parametrize("trickles", [False, True])
async def test_a_silent_or_trickling_server_times_out_and_frees_its_slot(opened, fetch, web, go, trickles):
    drops = iter(lambda: b"" if go.wait(0.02) else b"x", b"")
    web.on("/", Reply(drops) if trickles else lambda _: go.wait() and Reply())
    service = await opened(max_connections=1)
    with pytest.raises(TaskError, match=r"GET http://\S+ timed out after 0.2 s") as raised:
        await fetch(service, web.url, timeout=0.2)
    assert raised.value.transient
    assert await fetch(service, f"{web.url}/second") == (404, b"")


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf", "cut short"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", "cut short"),
        (b"SSH-2.0\r\n\r\n", "not valid HTTP"),
        (b"", "without an answer"),
    ],
)
async def test_a_broken_answer_fails_and_may_be_retried(opened, fetch, raw_server, answer, said):
    with pytest.raises(TaskError, match=said) as raised:
        await fetch(await opened(), await raw_server(answer))
    assert raised.value.transient


async def test_a_body_that_is_announced_as_too_large_is_refused_without_being_read(opened, fetch, raw_server, web):
    service = await opened(max_body_size=100)
    with pytest.raises(LimitError, match=r"maxBodySize \(100 bytes\)"):
        await fetch(service, await raw_server(b"HTTP/1.1 200 OK\r\nContent-Length: 101\r\n\r\nstart", hold=True))
    web.on("/", Reply(bytes(101)))
    assert await fetch(service, web.url, "HEAD") == (200, b"")
    assert await fetch(service, web.url, streamed=True) == (200, bytes(101))


async def test_the_size_limit_counts_what_is_unpacked(opened, fetch, web):
    web.on("/", *(Reply(gzip.compress(bytes(size)), headers={"Content-Encoding": "gzip"}) for size in (100, 101)))
    service = await opened(max_body_size=100)
    assert await fetch(service, web.url) == (200, bytes(100))
    with pytest.raises(LimitError, match="maxBodySize"):
        await fetch(service, web.url)


async def test_an_unusual_but_whole_answer_is_read(opened, raw_server):
    head = b"HTTP/1.0 404 Non trouv\xe9\r\nA: 1\r\na: caf\xe9\r\nLong: " + b"x" * 20_000
    async with (await opened()).send(HttpRequest("GET", await raw_server(head + b"\r\n\r\nbody"))) as response:
        assert (response.status, response.headers["a"], await read_whole(response.chunks)) == (404, "1, café", b"body")


async def test_a_refused_connection_may_be_retried_and_shows_no_secret(opened, fetch, secrets):
    secrets.add("hunter2")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(TaskError, match=r"GET http://127\S+key=\*\*\* failed: cannot connect") as raised:
            await fetch(await opened(), f"http://me:pw@127.0.0.1:{unused.getsockname()[1]}/?key=hunter2")
    assert raised.value.transient


async def test_a_private_authority_is_trusted_only_through_ca_certs(opened, fetch, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Web(tls) as web:
        with pytest.raises(TaskError, match=r"not trusted.*caCerts") as raised:
            await fetch(await opened(), web.url)
        assert not raised.value.transient
        trusting = await opened(ca_certs="ca.pem")
        assert await fetch(trusting, web.url) == (404, b"")
        with pytest.raises(TaskError, match="mismatch"):
            await fetch(trusting, web.url.replace("127.0.0.1", "localhost"))


@pytest.mark.parametrize(
    "arguments", [{"ca_certs": "missing.pem"}, {"base_url": "a.test"}, {"headers": {"A": "1\r\nB: 2"}}]
)
async def test_a_wrong_argument_is_named_at_load(opened, arguments):
    with pytest.raises(ArgumentError) as raised:
        await opened(**arguments)
    assert [raised.value.argument] == list(arguments)


async def test_the_proxy_in_the_environment_is_used_except_for_no_proxy(opened, fetch, web, other, monkeypatch):
    with Web() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//a:b@"))
        monkeypatch.setenv("NO_PROXY", other.url.removeprefix("http://"))
        service = await opened()
        await fetch(service, f"{web.url}/x")
        await fetch(service, other.url)
    assert [(r.target, r.headers["Proxy-Authorization"]) for r in proxy.requests] == [(f"{web.url}/x", "Basic YTpi")]
    assert (web.requests, other.requests[0].headers["Proxy-Authorization"]) == ([], None)


async def test_a_subclass_can_answer_in_place_of_the_network(opened, fetch, web):
    class Canned(Transport):
        async def exchange(self, request, cleanup):
            async def body():
                yield request.headers["Authorization"].encode()

            status, headers = (200, {}) if request.url.endswith("/new") else (302, {"location": "/new"})
            return HttpResponse(request, status, headers, body())

        async def close(self):
            pass

    class Offline(HttpService):
        def connect(self):
            return Canned()

    assert await fetch(await opened(Offline, user="a:b"), web.url) == (200, b"Basic YTpi")
    assert web.requests == []
