import asyncio
import json
import random
from dataclasses import replace

import pytest

from foopipes.api import MISSING, Address, TaskError, limits
from tests.support.web import Reply

BUSY = {"status": 429, "error": {"type": "es_rejected_execution_exception", "reason": "the queue is full"}}


def put_all(store, documents):
    writes = [store.put(Address(str(n), "jobs"), document) for n, document in enumerate(documents)]
    return asyncio.gather(*writes, return_exceptions=True)


def refusing_items(proxy, is_refused):
    """A route that answers 429 for some items of a bulk request, and passes the others on."""

    def answer(request):
        lines = iter(request.body.splitlines(keepends=True))
        items = [line + (next(lines) if line.startswith(b'{"index"') else b"") for line in lines]
        refused = [is_refused(item) for item in items]
        rest = b"".join(item for item, is_out in zip(items, refused, strict=True) if not is_out)
        outcomes = iter(json.loads(proxy.forward(replace(request, body=rest)).body)["items"] if rest else [])
        return Reply({"items": [{"index": BUSY} if is_out else next(outcomes) for is_out in refused]})

    return answer


async def test_concurrent_writes_go_as_one_request_and_so_do_reads(proxy, connect):
    store = await connect(proxy.url)
    documents = [{"n": n} for n in range(500)]
    assert await put_all(store, documents) == [None] * 500
    assert await asyncio.gather(*(store.get(Address(str(n), "jobs")) for n in range(500))) == documents
    assert [request.path for request in proxy.requests] == ["/", "/jobs/_bulk", "/jobs/_mget"]


async def test_a_request_is_bounded_in_bytes(proxy, connect, opensearch):
    opensearch.request("PUT", "/jobs", {"mappings": {"enabled": False}})
    assert await put_all(await connect(proxy.url), [{"text": "x" * limits.MIB}] * 6) == [None] * 6
    assert [len(request.body) // limits.MIB for request in proxy.bulks] == [4, 2]


async def test_413_splits_until_only_a_document_that_is_too_large_fails(proxy, connect, opensearch):
    proxy.on("/jobs/_bulk", lambda r: Reply(b"<h1>Too large</h1>", 413) if len(r.body) > 1000 else proxy.forward(r))
    results = await put_all(await connect(proxy.url), [{"text": "x" * (2000 if n == 7 else 50)} for n in range(40)])
    assert "larger than the server takes" in str(results.pop(7))
    assert results == [None] * 39
    assert len(opensearch.search("jobs")) == 39


@pytest.mark.parametrize("megabytes", [60, 110])
async def test_a_document_past_the_servers_memory_or_request_limit_fails_alone(store, megabytes):
    results = await put_all(store, [{}, {"text": "x" * megabytes * 10**6}, {}])
    assert "larger than the server takes" in str(results.pop(1))
    assert results == [None, None]


async def test_a_document_that_spoils_a_whole_request_fails_alone(proxy, connect, opensearch):
    spoiled = Reply({"error": {"type": "illegal_argument_exception", "reason": "spoiled"}}, 400)
    proxy.on("/jobs/_bulk", lambda request: spoiled if b"poison" in request.body else proxy.forward(request))
    results = await put_all(await connect(proxy.url), [{}, {"poison": 1}, {}, {}])
    assert [result is None for result in results] == [True, False, True, True]
    assert set(opensearch.search("jobs")) == {"0", "2", "3"}


async def test_requests_grow_back_after_one_was_too_large(proxy, connect):
    proxy.on("/jobs/_bulk", *[Reply(b"", 413)] * 8, proxy.forward)
    assert await put_all(await connect(proxy.url), [{"n": n} for n in range(1000)]) == [None] * 1000
    sizes = [len(request.body) for request in proxy.bulks[8:]]
    assert max(sizes) > 20 * sizes[0]


async def test_429_backs_off_for_longer_each_time_and_honours_retry_after(proxy, connect, monkeypatch):
    store, pauses, sleep = await connect(proxy.url), [], asyncio.sleep

    async def note(seconds):
        pauses.append((seconds, store.problem))
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", note)
    proxy.on("/jobs/_bulk", *[Reply(BUSY, 429)] * 7, Reply(b"", 429, {"Retry-After": "20"}), proxy.forward)
    await store.put(Address("k", "jobs"), {})
    monkeypatch.undo()
    seconds = [pause for pause, _ in pauses]
    assert len(proxy.bulks) == len(seconds) + 1 == 9
    assert seconds == sorted(seconds) and seconds[0] > 0 and seconds[-1] == 20
    assert "the queue is full" in pauses[0][1]
    assert store.problem is None


async def test_only_the_items_that_got_429_are_sent_again(proxy, connect, opensearch):
    proxy.on("/jobs/_bulk", refusing_items(proxy, lambda item: b"late" in item), proxy.forward)
    assert await put_all(await connect(proxy.url), [{"n": 0}, {"late": 1}, {"n": 2}]) == [None] * 3
    assert proxy.bulks[1].body == b'{"index":{"_id":"1"}}\n{"late":1}\n'
    assert len(opensearch.search("jobs")) == 3


async def test_a_held_write_lands_when_the_write_after_it_is_rejected(proxy, connect, opensearch):
    opensearch.request("PUT", "/jobs", {"mappings": {"properties": {"n": {"type": "long"}}}})
    proxy.on("/jobs/_bulk", refusing_items(proxy, lambda item: b"seven" not in item), proxy.forward)
    store, address = await connect(proxy.url), Address("k", "jobs")
    held, rejected = store.put(address, {"n": 1}), store.put(address, {"n": "seven"})
    with pytest.raises(TaskError):
        await rejected
    await held
    assert await store.get(address) == {"n": 1}


@pytest.mark.parametrize("seed", range(3))
async def test_writes_to_one_key_keep_their_order_whichever_get_429(proxy, connect, seed):
    chance = random.Random(seed)
    flaky = refusing_items(proxy, lambda _: chance.random() < 0.5)
    proxy.on("/jobs/_bulk", flaky, flaky, proxy.forward)
    store, last, writes = await connect(proxy.url), {}, []
    for n in range(200):
        address = Address(str(chance.randrange(30)), "jobs")
        last[address] = MISSING if chance.random() < 0.3 else {"n": n}
        writes.append(store.delete(address) if last[address] is MISSING else store.put(address, last[address]))
    assert await asyncio.gather(*map(store.get, last)) == list(last.values())
    await asyncio.gather(*writes)
