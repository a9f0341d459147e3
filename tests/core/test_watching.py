import asyncio
import logging
import shutil

from foopipes.core.watching import Watch


async def changed(watch):
    assert await asyncio.wait_for(watch.wait(), 20)


async def settle(watch):
    """Returns once nothing more is announced, which an idle watch must come to."""
    for _ in range(20):
        try:
            await asyncio.wait_for(watch.wait(), 0.35)
        except TimeoutError:
            return
    raise AssertionError("the watch keeps waking")


async def test_a_change_right_after_entering_is_seen(tmp_path):
    async with Watch([tmp_path]) as watch:
        (tmp_path / "a").touch()
        await changed(watch)


async def test_a_folder_is_followed_as_it_is_made_removed_and_made_again(tmp_path):
    folder = tmp_path / "a" / "b"
    async with Watch([folder], recursive=True) as watch:
        for _ in range(2):
            (folder / "deep").mkdir(parents=True)
            await settle(watch)
            (folder / "deep" / "file").touch()
            await changed(watch)
            shutil.rmtree(tmp_path / "a")


async def test_a_link_is_watched_where_it_leads(tmp_path):
    for name in ("here", "there"):
        (tmp_path / name).mkdir()
    (tmp_path / "here/link").symlink_to(tmp_path / "there/file")
    async with Watch([tmp_path / "here/link"]) as watch:
        await changed(watch)
        await settle(watch)
        (tmp_path / "there/file").touch()
        await changed(watch)


async def test_waiting_ends_with_the_event_or_the_timeout(tmp_path):
    stopping = asyncio.Event()
    async with Watch([tmp_path], until=stopping) as watch:
        assert await watch.wait(0)
        stopping.set()
        assert not await watch.wait()


async def test_polling_wakes_without_any_event(tmp_path, monkeypatch):
    monkeypatch.setenv("FOOPIPES_POLL_FILES", "1")
    async with Watch([tmp_path]) as watch:
        for _ in range(2):
            await changed(watch)


async def test_a_mount_that_sends_no_notices_is_looked_at_all_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr("foopipes.core.watching._LONGEST_SILENCE_SECONDS", 0.01)
    async with Watch([tmp_path]) as watch:
        for _ in range(3):
            await changed(watch)


async def test_a_log_in_the_watched_folder_does_not_feed_itself(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    handler = logging.FileHandler(tmp_path / "log")
    handler.addFilter(logging.Filter("watchfiles"))
    logging.root.addHandler(handler)
    try:
        async with Watch([tmp_path]) as watch:
            await changed(watch)
            (tmp_path / "a").touch()
            await changed(watch)
            await settle(watch)
    finally:
        logging.root.removeHandler(handler)
        handler.close()
    assert (tmp_path / "log").read_text() == ""
