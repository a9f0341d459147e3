import asyncio
import gzip
import os
import shutil
import tempfile
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foopipes.api import Address, FoopipesError
from foopipes.connectors.tail import Tail
from foopipes.connectors.tail.follower import Follower
from foopipes.connectors.tail.reader import MAX_LINE_BYTES
from tests.support.outlet import RecordingOutlet, hosting, opened, serving, until_idle
from tests.support.waiting import eventually


@pytest.fixture
async def host(tmp_path):
    async with hosting(tmp_path) as host:
        yield host


@pytest.fixture
def log(tmp_path):
    return tmp_path / "app.log"


def tail(host, **arguments):
    return opened(Tail(**{"filename": "app.log", "from_": "start", **arguments}), host)


async def lines(host, **arguments):
    return await until_idle(await tail(host, **arguments))


def append(path, content):
    with path.open("ab") as file:
        file.write(content)


def rotate(log, move=Path.rename):
    for number in range(len(list(log.parent.glob("app.log.*"))), 0, -1):
        Path(f"{log}.{number}").rename(f"{log}.{number + 1}")
    move(log, f"{log}.1")
    log.write_bytes(b"")


def drain(follower):
    return [line for batch in iter(follower.read, None) for line in batch]


async def test_a_half_line_waits_also_across_a_restart(host, log):
    log.write_bytes(b"\xef\xbb\xbfone\r\n\r\n  two \n\xc3")
    assert await lines(host) == ["one", "  two "]
    append(log, b"\xa5\r\n")
    assert await lines(host) == ["å"]
    assert await lines(host) == []


async def test_from_the_end_skips_only_what_was_whole_at_the_first_start(host, log):
    log.write_bytes(b"old\nha")
    assert await lines(host, from_="end") == []
    append(log, b"lf\nnew\n")
    assert await lines(host, from_="end") == ["half", "new"]


async def test_a_file_that_comes_later_is_read_from_its_start(host, tmp_path):
    async with serving(await tail(host, filename="logs/a", from_="end"), RecordingOutlet()) as outlet:
        (tmp_path / "logs").mkdir()
        (tmp_path / "logs/a").write_text("one\n")
        await eventually(lambda: outlet.data == ["one"])
        append(tmp_path / "logs/a", b"two\n")
        await eventually(lambda: outlet.data == ["one", "two"])


async def test_a_rotated_file_is_finished_first_and_its_late_lines_are_not_lost(host, log):
    log.write_bytes(b"one\n")
    async with serving(await tail(host), RecordingOutlet()) as outlet:
        await eventually(lambda: outlet.data)
        rotate(log)
        append(Path(f"{log}.1"), b"two\nunfinished")
        await eventually(lambda: "two" in outlet.data)
        append(log, b"three\n")
        await eventually(lambda: "three" in outlet.data)
        append(Path(f"{log}.1"), b"late\n")
        await eventually(lambda: "late" in outlet.data)
    assert outlet.data == ["one", "two", "unfinished", "three", "late"]


async def test_late_lines_in_a_rotated_file_come_once_across_restarts(host, log):
    log.write_bytes(b"one\n")
    assert await lines(host) == ["one"]
    rotate(log)
    append(log, b"two\n")
    assert await lines(host) == ["two"]
    append(Path(f"{log}.1"), b"late\n")
    assert await lines(host) == ["late"]
    assert await lines(host) == []
    append(Path(f"{log}.1"), b"unfinished")
    rotate(log)
    append(log, b"three\n")
    assert await lines(host) == ["unfinished", "three"]
    Path(f"{log}.1").unlink()
    append(log, b"four\n")
    assert await lines(host) == ["four"]


def test_a_late_line_needs_no_line_break_once_its_file_is_let_go(log, monkeypatch):
    monkeypatch.setattr("foopipes.connectors.tail.follower._LINGER_SECONDS", 0)
    log.write_bytes(b"one\n")
    with closing(Follower(log, "utf-8")) as follower:
        assert drain(follower) == ["one"]
        rotate(log)
        append(log, b"two\n")
        assert follower.read() == []
        append(Path(f"{log}.1"), b"late")
        assert drain(follower) == ["late", "two"]
        assert follower.look_again_in is None


async def test_a_position_that_names_no_rotated_file_still_opens(host, log):
    log.write_bytes(b"one\n")
    await lines(host)
    positions = host.data.documents("tail:trigger")
    stored = await positions.get(Address("app.log"))
    fields = "v", "inode", "offset", "mark", "modified", "in_long_line"
    await positions.put(Address("app.log"), {field: stored[field] for field in fields})
    append(log, b"two\n")
    assert await lines(host) == ["two"]


@pytest.mark.parametrize("move", [Path.rename, shutil.copy])
async def test_rotations_while_the_daemon_was_down_lose_nothing(host, log, move):
    Path(f"{log}.1").write_text("ancient\n")
    log.write_text("one\n")
    assert await lines(host) == ["one"]
    for line in (b"two\n", b"three\n"):
        append(log, line)
        rotate(log, move)
    append(log, b"four\n")
    log.with_name("app-2.log").write_text("another log\n")
    assert await lines(host) == ["two", "three", "four"]


async def test_a_rotated_file_that_was_compressed_is_reported_and_the_newer_ones_are_read(host, log, caplog):
    log.write_text("one\n")
    os.utime(log, (1, 1))
    await lines(host)
    Path(f"{log}.2.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()
    Path(f"{log}.1").write_text("two\n")
    log.write_text("three\n")
    assert await lines(host) == ["two", "three"]
    assert "truncated or replaced" in caplog.text


@pytest.mark.parametrize(
    "content", ["2\n", "two\n", "longer than before\n", "\0" * 100_000 + "after a hole\n"], ids=len
)
async def test_a_truncated_file_is_read_from_its_start_however_long_it_has_become(host, log, content):
    log.write_text("one\n")
    async with serving(await tail(host), RecordingOutlet()) as outlet:
        await eventually(lambda: outlet.data)
        log.write_text(content)
        await eventually(lambda: outlet.data == ["one", content.strip("\0\n")])


@pytest.mark.parametrize(
    ("saved_as", "encoding"),
    [("utf-16-le", "utf-16"), ("utf-16-be", "UTF16"), ("utf-32-be", "utf-32"), ("utf-8", "utf-8-sig")],
)
async def test_wide_encodings_resume_in_the_middle_of_a_file(host, log, saved_as, encoding):
    log.write_bytes("\ufeffone\r\n".encode(saved_as))
    assert await lines(host, encoding=encoding) == ["one"]
    append(log, "\u0a05\u0100\u0a05\r\n".encode(saved_as))
    assert await lines(host, encoding=encoding) == ["\u0a05\u0100\u0a05"]


async def test_a_line_that_does_not_decode_is_a_string_with_its_odd_bytes_escaped(host, log, caplog):
    log.write_bytes(b"one\n\xe5\r\ntwo\n")
    assert await lines(host) == ["one", r"\xe5", "two"]
    assert "`encoding`" in caplog.text
    append(log, b"\xe5\n")
    assert await lines(host, encoding="windows-1252") == ["å"]


async def test_a_line_that_is_too_long_goes_on_in_pieces(host, log, caplog):
    log.write_bytes(b"y" * 100_000 + b"\n" + b"x" * (MAX_LINE_BYTES + 3) + b"\nafter\n")
    assert await lines(host) == ["y" * 100_000, b"x" * MAX_LINE_BYTES, b"xxx", "after"]
    assert "longer than 8 MiB" in caplog.text


async def test_lines_go_in_one_batch_and_come_again_unless_they_became_durable(host, log):
    log.write_text("a\nb\nc\n")
    outlet = RecordingOutlet()
    outlet.durable = False
    crashing = asyncio.create_task((await tail(host)).serve(outlet))
    await eventually(lambda: outlet.data == ["a", "b", "c"])
    crashing.cancel()
    await asyncio.wait([crashing])
    assert await lines(host) == ["a", "b", "c"]


async def test_a_folder_is_refused_by_name(host, log):
    log.mkdir()
    with pytest.raises(FoopipesError, match=r"app\.log: it is not a regular file"):
        await lines(host)


def test_memory_does_not_grow_with_the_file(log):
    log.write_bytes((b"x" * 999 + b"\n") * 20_000)
    tracemalloc.start()
    with closing(Follower(log, "utf-8")) as follower:
        count = sum(map(len, iter(follower.read, None)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 20_000
    assert peak < 2_000_000


@given(st.lists(st.sampled_from(["write", "write", "rotate", "read", "restart"]), max_size=25))
def test_every_line_comes_once_and_in_order_whatever_rotates_and_restarts(steps):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "app.log")
        log.touch()
        follower, written, read = Follower(log, "utf-8"), [], []
        follower.position = follower.first_position(at_end=False)
        for number, step in enumerate([*steps, "read"]):
            if step == "write":
                written.append(f"line {number}")
                append(log, f"line {number}\n".encode())
            elif step == "rotate":
                rotate(log)
            elif step == "read":
                read += drain(follower)
            else:
                follower.close()
        follower.close()
    assert read == written
