import asyncio

from foopipes.api import MISSING, Address, Host, Secrets, clock
from foopipes.backends.sqlite import Sqlite, sweeper
from tests.support.waiting import eventually


async def test_services_share_the_queue_and_keep_their_documents_apart(folder):
    one, two = Sqlite().named("one"), Sqlite().named("two")
    for service in one, two:
        await service.open(Host(folder.path, folder, Secrets()))
    await one.put(Address("a"), 1)
    assert one.broker is two.broker is folder.backend
    assert [await one.get(Address("a")), await two.get(Address("a"))] == [1, MISSING]


async def test_keys_that_other_stores_cannot_hold_round_trip(folder):
    store, keys = folder.documents("state"), ["", "\0", "\0\0", "k" * 100_000, "\ud800"]
    await asyncio.gather(*(store.put(Address(key, key, key), 1) for key in keys))
    for key in keys:
        assert [found async for found in store.keys(key, key)] == [key]
        assert await store.get(Address(key, key, key)) == 1


async def test_bytes_that_spell_json_stay_bytes(folder):
    await folder.documents("state").put(Address("a"), b"42")
    assert await folder.documents("state").get(Address("a")) == b"42"


async def test_an_expired_document_is_missing_at_once(folder):
    store = folder.documents("state")
    await asyncio.gather(store.put(Address("brief"), 1, ttl=100), store.put(Address("lasting"), 2, ttl=1000))
    later = clock.now() + 101
    with clock.replaced(lambda: later):
        assert await store.get(Address("brief")) is MISSING
        assert [key async for key in store.keys("", "")] == ["lasting"]


async def test_expired_documents_are_purged(folder, sql, monkeypatch):
    monkeypatch.setattr(sweeper, "PURGE_DELAY_SECONDS", 0)
    store = folder.documents("state")
    await store.put(Address("lasting"), 1, ttl=3600)
    await asyncio.gather(*(store.put(Address(str(n)), n, ttl=0.05) for n in range(1200)))

    async def purged():
        return await sql("SELECT key FROM documents") == [(b"lasting",)]

    await eventually(purged)
