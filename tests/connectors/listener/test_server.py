import asyncio
import socket

import pytest

from foopipes.api import FoopipesError, limits
from foopipes.connectors.listener import HttpListener, intake
from tests.support.outlet import RecordingOutlet
from tests.support.waiting import eventually


async def test_a_port_in_use_is_named_with_the_option_that_changes_it(hooks):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        hooks.host.webhook_port = taken.getsockname()[1]
        with pytest.raises(FoopipesError, match=f"{hooks.host.webhook_port} is in use.*--port"):
            await hooks.listen()


async def test_the_url_of_a_server_on_every_address_can_be_connected_to(hooks):
    hooks.host.webhook_host = "0.0.0.0"
    await hooks.listen()
    assert hooks.host.webhook_url.startswith("http://127.0.0.1:")
    assert (await hooks.send()).status == 202


async def test_until_idle_a_listener_holds_nothing_up_and_still_serves(hooks):
    listener, outlet = HttpListener().named("hook"), RecordingOutlet(once=True)
    listener.prepare(hooks.host.folder)
    await listener.open(hooks.host)
    await listener.start(outlet)
    await listener.serve(outlet)
    assert (await hooks.send()).status == 202


async def test_a_reload_hands_over_even_a_request_that_is_half_sent(hooks):
    old = await hooks.listen(path="a/{old}")
    half = await hooks.begin(b"POST /a/1 HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue")
    assert await half.status() == 100
    new = await hooks.listen(path="a/{new}")
    assert (await hooks.send("a/2")).status == 202
    old.stopping.set()
    half.write(b"xy")
    assert await half.status() == 202
    assert (old.items, [item.json["route"] for item in new.items]) == ([], [{"new": "2"}, {"new": "1"}])


async def test_a_route_is_gone_when_its_listener_stops_and_unavailable_when_all_do(hooks):
    outlet, other = await hooks.listen(), await hooks.listen("other", path="other")
    outlet.stopping.set()
    assert (await hooks.send()).status == 404
    other.stopping.set()
    assert ((await hooks.send()).status, outlet.items) == (503, [])


async def test_closing_answers_503_to_whoever_still_waits(hooks):
    outlet = await hooks.listen()
    outlet.durable = False
    idle = await hooks.begin(b"GET /elsewhere HTTP/1.1")
    unfinished = await hooks.begin(b"POST / HTTP/1.1\r\nContent-Length: 2")
    unconfirmed = await hooks.begin(b"GET / HTTP/1.1")
    await eventually(lambda: outlet.unconfirmed)
    await hooks.host.close()
    assert [await connection.status() for connection in (idle, unfinished, unconfirmed)] == [404, 503, 503]


async def test_a_body_past_the_limit_gets_413_before_it_is_all_sent(hooks):
    await hooks.listen(max_body_size=10)
    assert [(await hooks.send(body=b"x" * size)).status for size in (10, 11)] == [202, 413]
    announced = await hooks.begin(b"POST / HTTP/1.1\r\nContent-Length: 1000000000000\r\nExpect: 100-continue")
    chunked = await hooks.begin(b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked")
    chunked.write(b"6\r\nxxxxxx\r\n" * 2)
    assert [await announced.status(), await chunked.status()] == [413, 413]


async def test_a_body_that_stalls_gets_408(hooks, monkeypatch):
    monkeypatch.setattr(intake, "PATIENCE_SECONDS", 0.05)
    await hooks.listen()
    connection = await hooks.begin(b"POST / HTTP/1.1\r\nContent-Length: 1000000")
    connection.write(b"x" * 900_000)
    assert await connection.status() == 408


async def test_a_body_that_trickles_gets_408(hooks, monkeypatch):
    monkeypatch.setattr(intake, "PATIENCE_SECONDS", 0.2)
    await hooks.listen()
    connection = await hooks.begin(b"POST / HTTP/1.1\r\nContent-Length: 1000000")
    answered = asyncio.create_task(connection.status())
    await eventually(lambda: answered.done() or connection.write(b"x"))
    assert answered.result() == 408


async def test_the_bytes_of_all_requests_in_flight_are_bounded(hooks, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES_IN_FLIGHT", 1_000_000)
    outlet = await hooks.listen()
    outlet.durable = False
    first = asyncio.create_task(hooks.send(body=b"x" * 600_000))
    await eventually(lambda: outlet.unconfirmed)
    assert (await hooks.send(body=b"x" * 600_000)).status == 503
    outlet.confirm()
    assert (await first).status == 202
    assert (await hooks.send(body=b"x" * 900_000)).status == 202


async def test_broken_http_starts_no_run_and_logs_no_traceback(hooks, caplog):
    outlet = await hooks.listen(path="{*any}")
    cut = await hooks.begin(b"POST / HTTP/1.1\r\nContent-Length: 9\r\nExpect: 100-continue")
    assert await cut.status() == 100
    cut.write(b"half")
    cut.close()
    for head in (b"POST / HTTP/1.1\r\nContent-Length: many", b"GET /\xff HTTP/1.1", b"GET /?\xff HTTP/1.1"):
        assert await (await hooks.begin(head)).status() == 400
    assert outlet.items == []
    assert not [record for record in caplog.records if record.exc_info]
