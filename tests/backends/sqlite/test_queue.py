import asyncio
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from foopipes.api import MISSING, Address, Change, DeadLetter, TaskError, UnavailableError, clock
from foopipes.backends.sqlite.folder import open_data_folder
from foopipes.core.codec import pack
from foopipes.testing.dead_letter_contract import agree, letter
from foopipes.testing.queue_node import data_of, message, read, send, take


@pytest.mark.parametrize(
    ("damage", "data"),
    [("x'00ff'", b"\0\xff"), ("x''", b""), ("CAST(replace(record, '[1,2]', '[1,2,') AS BLOB)", b"[1,2,")],
)
async def test_a_row_that_cannot_be_read_is_delivered_with_its_problem(folder, sql, damage, data):
    await asyncio.gather(send(folder.backend, message([1, 2]), ["p"]), send(folder.backend, message("behind"), ["p"]))
    await sql(f"UPDATE messages SET record = {damage} WHERE position = 1")
    bad, good = await take(folder.backend.source("p", 2), 2)
    assert "cannot be read" in bad.problem
    assert (data_of([bad, good]), good.problem) == ([data, "behind"], None)


async def test_a_write_that_sqlite_refuses_fails_alone(folder):
    sends = [send(folder.backend, message(n), ["\ud800" if n == 3 else "p"]) for n in range(6)]
    results = await asyncio.gather(*sends, return_exceptions=True)
    assert isinstance(results.pop(3), TaskError)
    assert results == [None] * 5
    assert data_of(await read(folder.backend.source("p", 9), 9)) == [0, 1, 2, 4, 5]


async def test_data_that_is_not_json_is_refused_by_name(folder):
    with pytest.raises(TaskError, match="cannot be written as JSON"):
        await send(folder.backend, message("\ud800"), ["p"])


async def test_a_consumer_is_woken_by_a_commit_whose_publisher_has_given_up(folder):
    taking = asyncio.create_task(take(folder.backend.source("p", 1), 1))
    await folder.backend.backlogs()
    sending = send(folder.backend, message(1), ["p"])
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    sending.cancel()
    assert data_of(await taking) == [1]


async def test_closing_writes_what_was_started_and_refuses_the_rest(folder):
    started = send(folder.backend, message(1), ["p"])
    await asyncio.sleep(0)
    await folder.close()
    assert started.result() is None
    with pytest.raises(UnavailableError):
        await send(folder.backend, message(2), ["p"])


async def test_deferred_messages_come_in_the_order_they_are_due_across_pages(folder):
    now = clock.now()
    with clock.replaced(lambda: now):
        await asyncio.gather(*(send(folder.backend, message(n), ["p"], defer=5000 - n) for n in range(1200)))
    await folder.close()
    with clock.replaced(lambda: now + 5000):
        reopened = await open_data_folder(folder.path)
        assert data_of(await take(reopened.backend.source("p", 100), 1200)) == list(reversed(range(1200)))
        await reopened.close()


async def test_moving_and_dropping_take_deferred_messages_along(folder):
    await send(folder.backend, message(1), ["old", "dropped"], defer=3600)
    assert [await folder.backend.move("old", "new"), await folder.backend.move("dropped", None)] == [1, 1]
    assert [(b.pipeline, b.waiting, b.deferred) for b in await folder.backend.backlogs()] == [("new", 0, 1)]


async def test_a_deferred_message_follows_a_clock_that_jumps(folder):
    now = clock.now()
    with clock.replaced(lambda: now):
        await send(folder.backend, message(1), ["p"], defer=3600)
        await send(folder.backend, message(2), ["p"], defer=7200)
        now += 3600
        assert data_of(await take(folder.backend.source("p", 100), 1)) == [1]
        assert [backlog.deferred for backlog in await folder.backend.backlogs()] == [1]


async def test_an_unrouted_letter_is_kept_however_old(folder):
    letters = folder.backend.dead_letters
    await letters.add(replace(DeadLetter.unrouted(message("old"), "queue"), time=0))
    assert [found.message.item.data async for found in letters.browse()] == ["old"]
    assert await letters.counts() == {None: 1}


async def test_a_letter_that_cannot_be_read_is_listed_and_can_be_dropped(folder, sql):
    letters = folder.backend.dead_letters
    await asyncio.gather(letters.add(letter(1)), letters.add(letter(2)))
    await sql("UPDATE dead_letters SET record = x'ff' WHERE position = 1")
    bad, good = [found async for found in letters.browse()]
    assert "cannot be read" in bad.error.message
    assert (bad.message.item.data, good.message.item.data) == (b"\xff", 2)
    assert await letters.remove(agree, ids=[bad.id]) == 1


async def test_a_letter_that_fails_again_under_its_id_during_its_replay_is_kept(folder):
    letters = folder.backend.dead_letters
    await letters.add(letter(1))

    async def fail_again(found):
        await letters.add(found)
        return True

    assert await letters.remove(fail_again) == 1
    assert await letters.counts() == {"first": 1}


async def test_two_replays_at_once_send_each_letter_once(folder):
    letters = folder.backend.dead_letters
    await asyncio.gather(*(letters.add(letter(n)) for n in range(1200)))

    async def replay(found):
        await send(folder.backend, found.message, ["p"])
        return True

    assert sum(await asyncio.gather(letters.remove(replay), letters.remove(replay))) == 1200
    assert [backlog.waiting for backlog in await folder.backend.backlogs()] == [1200]


STEPS = st.tuples(st.sampled_from(["send", "send", "take", "acknowledge", "close", "restart"]), st.integers(0, 5))


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(STEPS, min_size=10, max_size=40))
def test_any_sequence_of_calls_behaves_as_a_list_would(steps):
    async def check(path):
        folder = await open_data_folder(path)
        source = folder.backend.source("p", 9)
        kept, held, sends = [], [], []
        for number, (step, n) in enumerate([*steps, ("restart", 0), ("take", len(steps))]):
            if step == "send":
                kept.append([number, "x" * 8**n])
                sends.append(send(folder.backend, message(kept[-1]), ["p"]))
            elif step == "take":
                held += await take(source, min(n, len(kept) - len(held)))
                assert data_of(held) == kept[: len(held)]
            elif step == "acknowledge" and n < len(held):
                source.ack(held.pop(n).tag)
                del kept[n]
            elif step in ("close", "restart"):
                await source.close()
                if step == "restart":
                    await folder.close()
                    folder = await open_data_folder(path)
                source, held = folder.backend.source("p", 9), []
        await asyncio.gather(*sends)
        assert sum(backlog.waiting for backlog in await folder.backend.backlogs()) == len(kept)
        await folder.close()

    with tempfile.TemporaryDirectory() as path:
        asyncio.run(check(Path(path)))


async def test_a_commit_changes_state_and_settles_its_message_or_does_neither(folder):
    def refuse(_):
        raise TaskError("no order")

    backend, state = folder.backend, folder.documents("state")
    await send(backend, message(1), ["p"])
    [taken] = await take(backend.source("p", 1), 1)
    count = "state", Change(Address("count"), 1)
    with pytest.raises(TaskError, match="no order"):
        await backend.commit([count, ("state", Change(Address("cursor"), 1, accepts=refuse))], taken.tag)
    assert (await state.get(Address("count")), await backend.is_empty(["p"])) == (MISSING, False)
    await backend.commit([count], taken.tag, pack(message("the rest")))
    assert (await state.get(Address("count")), data_of(await take(backend.source("p", 1), 1))) == (1, ["the rest"])
    await backend.commit([], taken.tag)
    assert await backend.is_empty(["p"])
