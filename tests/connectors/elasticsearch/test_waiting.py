import asyncio
import ssl
from base64 import b64encode
from dataclasses import replace

import pytest
import trustme

from foopipes.api import MISSING, Address
from foopipes.connectors.elasticsearch import connection
from tests.support.link import Link
from tests.support.waiting import eventually
from tests.support.web import Reply

JOB = Address("k", "jobs")
BASIC = "Basic " + b64encode("ann:p@ss:wörd/1".encode()).decode()


@pytest.fixture
def link(opensearch):
    with Link(opensearch.url) as opened:
        yield opened


def says(store, words):
    return eventually(lambda: words in (store.problem or ""))


async def test_a_server_that_is_down_at_start_is_noticed_and_so_is_its_return(link, connect):
    link.cut()
    store = await connect(link.url)
    assert link.url in store.problem
    link.mend()
    await eventually(lambda: store.problem is None)


async def test_an_outage_holds_every_kind_of_call_and_fails_none(link, connect):
    store = await connect(link.url)
    await store.put(Address("gone", "jobs"), {})
    link.cut()
    calls = asyncio.gather(
        store.put(JOB, {"n": 1}), store.delete(Address("gone", "jobs")), store.get(JOB), anext(store.keys("jobs", ""))
    )
    await says(store, link.url)
    assert not calls.done()
    link.mend()
    assert await calls == [None, None, {"n": 1}, "k"]
    assert store.problem is None


async def test_a_link_that_falls_silent_is_given_up_and_tried_again(link, connect, monkeypatch):
    store = await connect(link.url)
    await store.put(JOB, {"n": 1})
    monkeypatch.setattr(connection, "_ANSWER_SECONDS", 0.2)
    link.stall()
    read = asyncio.create_task(store.get(JOB))
    await says(store, "timed out")
    monkeypatch.undo()
    link.mend()
    assert await read == {"n": 1}


async def test_closing_does_not_wait_for_a_server_that_is_down(link, connect):
    link.cut()
    store = await connect(link.url)
    write = store.put(JOB, {})
    await store.close()
    assert write.cancelled()


@pytest.mark.parametrize(
    ("block", "unblock"),
    [
        (("PUT", "/jobs/_settings", {"blocks.write": True}), ("PUT", "/jobs/_settings", {"blocks.write": False})),
        (("POST", "/jobs/_close"), ("POST", "/jobs/_open")),
    ],
)
async def test_a_blocked_index_holds_its_own_work_only(store, opensearch, block, unblock):
    await store.put(JOB, {"n": 1})
    opensearch.request(*block)
    write = store.put(JOB, {"n": 2})
    await says(store, "_exception")
    await store.put(Address("k", "others"), {})
    assert store.problem and not write.done()
    opensearch.request(*unblock)
    await write
    assert store.problem is None
    assert await store.get(JOB) == {"n": 2}


async def test_an_index_whose_shard_is_away_is_not_taken_for_empty(store, opensearch):
    opensearch.request("PUT", "/jobs?wait_for_active_shards=0", {"settings": {"routing.allocation.enable": "none"}})
    read = asyncio.create_task(store.get(JOB))
    await says(store, "no_shard_available")
    opensearch.request("PUT", "/jobs/_settings", {"routing.allocation.enable": "all"})
    assert await read is MISSING


async def test_a_read_only_index_can_be_read_and_listed(store, opensearch):
    await store.put(JOB, {"n": 1})
    opensearch.request("PUT", "/jobs/_settings", {"blocks.read_only_allow_delete": True})
    assert await store.get(JOB) == {"n": 1}
    assert [key async for key in store.keys("jobs", "")] == ["k"]


@pytest.mark.parametrize(
    "reply", [Reply(b"no backend", 404), Reply(b"", 502), Reply(b"<p>Sign in</p>"), Reply({"error": "no handler"}, 400)]
)
async def test_an_answer_from_something_else_is_not_taken_for_the_servers(proxy, connect, reply):
    store = await connect(proxy.url)
    for action in "_bulk", "_mget", "_refresh":
        proxy.on(f"/jobs/{action}", reply, proxy.forward)
    await store.put(JOB, {"n": 1})
    assert await store.get(JOB) == {"n": 1}
    assert [key async for key in store.keys("jobs", "")] == ["k"]


@pytest.mark.parametrize(
    ("in_url", "arguments", "header"),
    [
        ("", {"user": "ann:p@ss:wörd/1"}, BASIC),
        ("ann:p%40ss:w%C3%B6rd%2F1@", {}, BASIC),
        ("", {"api_key": "aWQ6c2VjcmV0\n"}, "ApiKey aWQ6c2VjcmV0"),
        ("", {"api_key": "id:secret"}, "ApiKey aWQ6c2VjcmV0"),
    ],
)
async def test_credentials_go_with_every_request_and_are_masked(proxy, connect, host, in_url, arguments, header):
    store = await connect(proxy.url.replace("//", f"//{in_url}"), **arguments)
    await store.put(Address("cursor"), 1)
    assert {request.headers["Authorization"] for request in proxy.requests} == {header}
    assert host.secrets.mask(header).endswith(" ***")


async def test_refused_credentials_are_noticed_at_start_and_hold_the_work(proxy, connect):
    proxy.on("*", Reply(b"Unauthorized", 401))
    store = await connect(proxy.url.replace("//", "//ann:hunter2@"))
    await says(store, "credentials are refused")
    write = store.put(JOB, {})
    await eventually(lambda: len(proxy.bulks) > 1)
    assert "hunter2" not in store.problem and not write.done()
    proxy.on("*", proxy.forward)
    await write
    await eventually(lambda: store.problem is None)


async def test_credentials_need_no_right_to_the_servers_front_page(proxy, connect):
    proxy.on("/", Reply({"error": {"type": "security_exception", "reason": "no monitor privilege"}}, 403))
    store = await connect(proxy.url)
    await eventually(lambda: store.problem is None)


async def test_a_path_in_the_url_goes_before_every_request(proxy, connect):
    proxy.on("*", lambda request: proxy.forward(replace(request, target=request.target.removeprefix("/es"))))
    store = await connect(f"{proxy.url}/es/")
    await store.put(Address("cursor"), 1)
    assert [key async for key in store.keys("", "")] == ["cursor"]
    assert all(request.path.startswith("/es/") for request in proxy.requests)


async def test_an_index_written_into_the_url_is_a_problem(opensearch, connect):
    await says(await connect(f"{opensearch.url}/jobs"), "path is not the server's root")


@pytest.mark.parametrize(
    ("certified", "ca_certs", "is_trusted"),
    [("127.0.0.1", "ca.pem", True), ("127.0.0.1", None, False), ("search.example", "ca.pem", False)],
)
async def test_tls_trusts_ca_certs_for_the_right_host_only(start_proxy, connect, host, certified, ca_certs, is_trusted):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(certified).configure_cert(tls)
    authority.cert_pem.write_to_path(host.folder / "ca.pem")
    with start_proxy(tls) as proxy:
        store = await connect(proxy.url, ca_certs=ca_certs)
        if is_trusted:
            await store.put(JOB, {"n": 1})
            assert await store.get(JOB) == {"n": 1}
        else:
            await says(store, "CERTIFICATE_VERIFY_FAILED")
            assert proxy.requests == []
