import asyncio
import resource
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from foopipes.api import Address, Host, Secrets, UnavailableError, limits
from foopipes.backends.sqlite import Sqlite, disk, schema
from foopipes.backends.sqlite.folder import FILE_NAME, open_data_folder
from foopipes.testing.dead_letter_contract import agree, letter
from foopipes.testing.queue_node import data_of, message, read, send, take
from tests.support.waiting import eventually

LARGE = b"x" * limits.MIB
"""Enough to have the free space measured again."""


@contextmanager
def files_limited_to(size):
    """The kernel refuses to write past this size, in any file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def space(monkeypatch):
    space = SimpleNamespace(free=10**12, asked=0)

    def disk_usage(path):
        space.asked += 1
        return space

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    return space


@pytest.fixture
def quick_recheck(monkeypatch):
    monkeypatch.setattr(disk, "RECHECK_SECONDS", 0.01)


async def test_an_io_error_holds_the_writes_in_order_until_it_passes(folder):
    service = Sqlite().named("state")
    await service.open(Host(folder.path, folder, Secrets()))
    large = b"x" * 3 * limits.MIB
    with files_limited_to(2 * limits.MIB):
        writes = [send(folder.backend, message(large), ["p"])]
        assert "cannot write" in await eventually(lambda: service.problem)
        writes += [send(folder.backend, message("behind"), ["p"]), service.put(Address("a"), 1)]
        reading = asyncio.create_task(service.get(Address("a")))
        assert await folder.backend.backlogs() == []
        assert not any(write.done() for write in writes)
    await asyncio.gather(*writes)
    assert (service.problem, await reading) == (None, 1)
    assert [backlog.waiting for backlog in await folder.backend.backlogs()] == [2]
    assert data_of(await take(folder.backend.source("p", 2), 2)) == [large, "behind"]


async def test_a_log_that_cannot_grow_is_used_again_from_its_start(folder):
    with files_limited_to(limits.MIB):
        async with asyncio.timeout(30):
            for n in range(200):
                await folder.documents("state").put(Address("a"), n)


async def test_acknowledging_makes_room_for_a_write_that_waits(folder, sql):
    await asyncio.gather(*(send(folder.backend, message(b"x" * 100_000), ["p"]) for _ in range(10)))
    await sql("PRAGMA max_page_count = 1")
    held = send(folder.backend, message(b"y" * 500_000), ["p"])
    assert "full" in await eventually(lambda: folder.problem)
    source = folder.backend.source("p", 10)
    for delivery in await take(source, 10):
        source.ack(delivery.tag)
    await held
    assert folder.problem is None


async def test_closing_does_not_wait_for_the_disk_and_keeps_what_was_confirmed(folder):
    await send(folder.backend, message("confirmed"), ["p"])
    source = folder.backend.source("p", 1)
    [delivery] = await take(source, 1)
    with files_limited_to(0):
        held = send(folder.backend, message("held"), ["p"])
        source.ack(delivery.tag)
        await eventually(lambda: folder.problem)
        await source.close()
        await folder.close()
    with pytest.raises(UnavailableError):
        await held
    reopened = await open_data_folder(folder.path)
    assert data_of(await read(reopened.backend.source("p", 9), 9)) == ["confirmed"]
    await reopened.close()


async def test_a_nearly_full_disk_is_reported_while_runs_can_still_finish(space, quick_recheck, folder):
    space.free = limits.MIN_FREE_DISK_BYTES - 1
    await folder.documents("state").put(Address("a"), LARGE)
    assert "less than 64 MiB free" in folder.problem
    space.free += 1
    await eventually(lambda: folder.problem is None)


async def test_the_last_of_the_disk_is_kept_for_what_frees_space(space, quick_recheck, folder):
    queue = folder.backend
    await asyncio.gather(send(queue, message(1), ["p", "removed"]), queue.dead_letters.add(letter(1)))
    space.free = disk.RESERVE_BYTES
    held = send(queue, message(LARGE), ["p"])
    await eventually(lambda: folder.problem)

    source = queue.source("p", 1)
    source.ack((await take(source, 1))[0].tag)
    assert await queue.move("removed", None) == 1
    assert await queue.dead_letters.remove(agree) == 1
    assert await queue.backlogs() == []
    assert not held.done()

    space.free = 10**12
    assert data_of(await take(source, 1)) == [LARGE]
    assert folder.problem is None


async def test_free_space_is_not_asked_for_with_every_write(space, folder, monkeypatch):
    monkeypatch.setattr(disk, "RECHECK_SECONDS", 3600)
    for n in range(50):
        await send(folder.backend, message(n), ["p"])
    assert space.asked == 1
    await send(folder.backend, message(LARGE), ["p"])
    assert space.asked == 2


async def test_the_space_of_a_backlog_is_given_back(folder):
    def size():
        return sum(file.stat().st_size for file in folder.path.glob(f"{FILE_NAME}*"))

    await asyncio.gather(*(send(folder.backend, message(b"x" * 10_000), ["p"]) for _ in range(5000)))
    assert size() > 50_000_000
    source = folder.backend.source("p", 100)
    for _ in range(50):
        for delivery in await take(source, 100):
            source.ack(delivery.tag)
    await eventually(lambda: size() < schema.WAL_BYTES + 6 * limits.MIB)
