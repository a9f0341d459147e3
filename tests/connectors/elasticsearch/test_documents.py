import asyncio

import pytest

from foopipes.api import MISSING, Address, TaskError, clock
from foopipes.connectors.elasticsearch import TermMapping
from tests.support.waiting import eventually
from tests.support.web import Reply


async def listed(store, index="jobs", data_type=""):
    return sorted([key async for key in store.keys(index, data_type)])


@pytest.mark.parametrize(
    ("index", "data_type", "name"), [("Jobs", "", "jobs"), ("Jobs", "sv-SE", "jobs-sv-se"), ("", "Job", "job")]
)
async def test_a_document_is_stored_as_it_is_under_its_key(store, opensearch, index, data_type, name):
    await store.put(Address("a/1", index, data_type), {"title": "Smörgås"})
    assert opensearch.search(name) == {"a/1": {"title": "Smörgås"}}


@pytest.mark.parametrize("index", ["a+b", "50%2f", "länd", "a;b=c&d", "a..b"])
async def test_an_odd_index_name_stays_one_name(store, opensearch, index):
    await store.put(Address("..", index), {"n": 1})
    assert list(opensearch.request("GET", "/_alias")) == [index]
    assert await store.get(Address("..", index)) == {"n": 1}
    assert await listed(store, index) == [".."]


@pytest.mark.parametrize("index", ["*", "jo*", "a,b", "_all", "-a", "a/_doc", "..", "far:a", "<a>", "a\n", "é" * 128])
async def test_an_index_name_cannot_be_a_wildcard_a_list_or_a_path(proxy, connect, index):
    store, address = await connect(proxy.url), Address("k", index)
    for call in store.put(address, {}), store.delete(address), store.get(address), listed(store, index):
        with pytest.raises(TaskError, match="index name"):
            await call
    assert {request.path for request in proxy.requests} <= {"/"}


async def test_a_missing_index_is_empty_and_is_not_made_by_looking(store, opensearch):
    assert await store.get(Address("k", "jobs")) is MISSING
    assert await store.get(Address("k")) is MISSING
    await store.delete(Address("k", "jobs"))
    await store.delete(Address("k"))
    assert await listed(store) == await listed(store, "") == []
    assert opensearch.request("GET", "/_alias") == {}


@pytest.mark.parametrize(
    ("key", "document", "said"),
    [
        ("bad", {"n": "seven"}, r"mapper_parsing_exception: failed to parse field \[n\].*seven"),
        ("é" * 257, {"n": 1}, "514 bytes"),
        ("bad", [1], "must be a JSON object, and the data is a list"),
        ("bad", b"{}", "the data is bytes"),
    ],
)
async def test_a_rejected_document_fails_alone_with_the_reason(store, opensearch, key, document, said):
    before = store.put(Address("before", "jobs"), {"n": 1})
    rejected = store.put(Address(key, "jobs"), document)
    after = store.put(Address("é" * 256, "jobs"), {"n": 2})
    with pytest.raises(TaskError, match=said) as raised:
        await rejected
    await asyncio.gather(before, after)
    assert not raised.value.transient
    assert set(opensearch.search("jobs")) == {"before", "é" * 256}


async def test_state_holds_any_value_under_any_key_and_maps_no_field(store, opensearch):
    values = {"text": "a", "null": None, "": [1, {"": 2}], "long" * 200: {"a": 1, "a.b": 2}, "big": 10**3999 + 1}
    await asyncio.gather(*(store.put(Address(key), value) for key, value in values.items()))
    assert {key: await store.get(Address(key)) for key in values} == values
    assert await listed(store, "") == sorted(values)
    assert opensearch.request("GET", "/_mapping") == {"foopipes-state": {"mappings": {"enabled": False}}}


async def test_state_from_a_newer_version_is_refused(store, opensearch):
    opensearch.request("PUT", "/foopipes-state/_doc/cursor", {"v": 2})
    with pytest.raises(TaskError, match="format 2"):
        await store.get(Address("cursor"))


async def test_big_integers_in_a_document_keep_their_digits(store, opensearch):
    opensearch.request("PUT", "/jobs", {"mappings": {"properties": {"longer": {"type": "keyword"}}}})
    document = {"long": 2**63 - 1, "longer": 10**30 + 1}
    await store.put(Address("k", "jobs"), document)
    assert await store.get(Address("k", "jobs")) == document


async def test_an_index_with_no_source_is_not_taken_for_empty(store, opensearch):
    opensearch.request("PUT", "/jobs", {"mappings": {"_source": {"enabled": False}}})
    await store.put(Address("k", "jobs"), {})
    with pytest.raises(TaskError, match="_source"):
        await store.get(Address("k", "jobs"))


async def test_expired_dedupe_keys_are_forgotten_on_a_later_write(store, opensearch):
    def remember(key, ttl):
        return store.put(Address(key, "foopipes-dedupe"), {"seen": True}, ttl=ttl)

    await asyncio.gather(remember("old", 60), remember("fresh", 86400))
    assert await listed(store, "foopipes-dedupe") == ["fresh", "old"]
    later = clock.now() + 7200
    with clock.replaced(lambda: later):
        await remember("new", 60)
        await eventually(lambda: set(opensearch.search("foopipes-dedupe")) == {"fresh", "new"})


async def test_keys_go_past_ten_thousand_and_need_no_scroll_while_the_caller_dawdles(store, opensearch):
    keys = sorted(map(str, range(10_500)))
    writes = [store.put(Address(key, "jobs"), {}) for key in keys]
    listing = store.keys("jobs", "")
    first = await anext(listing)
    assert all(write.done() for write in writes)
    assert opensearch.request("GET", "/jobs/_stats/search")["_all"]["total"]["search"]["open_contexts"] == 0
    assert sorted([first] + [key async for key in listing]) == keys


async def test_a_listing_whose_scroll_is_lost_still_gives_each_key_once(proxy, connect, opensearch):
    def lose_the_scroll(request):
        opensearch.request("DELETE", "/_search/scroll/_all")
        return proxy.forward(request)

    store = await connect(proxy.url)
    await asyncio.gather(*(store.put(Address(key, "jobs"), {}) for key in "abc"))
    proxy.on("/_search/scroll", lose_the_scroll, proxy.forward)
    assert await listed(store) == ["a", "b", "c"]


async def test_a_listing_from_only_some_shards_is_not_believed(proxy, connect):
    store = await connect(proxy.url)
    await store.put(Address("a", "jobs"), {})
    partial = {"_shards": {"total": 2, "successful": 1, "failed": 1}, "timed_out": False, "hits": {"hits": []}}
    proxy.on("/jobs/_search", Reply(partial), proxy.forward)
    assert await listed(store) == ["a"]


@pytest.fixture
def with_term_mapping(opensearch, connect):
    return lambda: connect(opensearch.url, term_mappings=[TermMapping(index="Jobs", data_type="Ad", field="link.url")])


async def is_found_by_term(store, opensearch):
    await store.put(Address("k", "Jobs", "Ad"), {"link": {"url": "/Two Words"}})
    return "k" in opensearch.search("jobs-ad", {"term": {"link.url": "/Two Words"}})


async def test_a_field_is_not_found_by_term_without_a_term_mapping(store, opensearch):
    assert not await is_found_by_term(store, opensearch)


async def test_a_term_mapping_holds_for_a_new_index_and_after_it_is_deleted(with_term_mapping, opensearch):
    replicas = [await with_term_mapping() for _ in range(3)]
    assert all(await asyncio.gather(*(is_found_by_term(store, opensearch) for store in replicas)))
    opensearch.request("DELETE", "/jobs-ad")
    assert await is_found_by_term(replicas[0], opensearch)


@pytest.mark.parametrize("properties", [{}, {"link.url": {"type": "keyword", "normalizer": "lowercase"}}])
async def test_a_term_mapping_holds_for_an_existing_index(with_term_mapping, opensearch, properties):
    opensearch.request("PUT", "/jobs-v1", {"mappings": {"properties": properties}, "aliases": {"jobs-ad": {}}})
    assert await is_found_by_term(await with_term_mapping(), opensearch)


async def test_a_term_mapping_that_comes_too_late_fails_documents_but_not_deletions(with_term_mapping, opensearch):
    opensearch.request("PUT", "/jobs-ad/_doc/old", {"link": {"url": "text"}})
    store = await with_term_mapping()
    written, deleted = store.put(Address("new", "jobs", "ad"), {}), store.delete(Address("old", "jobs", "ad"))
    with pytest.raises(TaskError, match="already has it as text"):
        await written
    await deleted
    assert opensearch.search("jobs-ad") == {}
