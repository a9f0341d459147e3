import asyncio
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from foopipes.api import TaskError
from tests.support.waiting import eventually

REPLICA = """
import asyncio, pathlib, resource, signal, tempfile
from foopipes.api import Host
from foopipes.backends.sqlite.folder import open_data_folder
from foopipes.connectors.file import FileService

def die_at_byte(size):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

async def main():
    files = FileService().named("file")
    data = await open_data_folder(pathlib.Path(tempfile.mkdtemp(dir="..")))
    await files.open(Host(pathlib.Path.cwd(), data, None))
    {}
    await data.close()

asyncio.run(main())
"""


def replica(folder, statement):
    return subprocess.Popen([sys.executable, "-B", "-c", REPLICA.format(statement)], cwd=folder)


@pytest.fixture
def synced(monkeypatch):
    inodes, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: (inodes.append(os.fstat(descriptor).st_ino), fsync(descriptor)))
    return lambda path: inodes.count(path.stat().st_ino)


async def test_appends_land_in_order_with_one_sync_however_the_file_is_named(tmp_path, files, open_service, synced):
    (tmp_path / "sub").mkdir()
    (tmp_path / "link").symlink_to("sub/out")
    ways = [(files, "sub/out"), (await open_service(path="sub"), "out"), (files, "link"), (files, "sub/../sub/out")]
    await asyncio.gather(*(service.append(name, b"%d\n" % n) for n, (service, name) in enumerate(ways * 100)))
    assert (tmp_path / "sub/out").read_text().split() == [str(n) for n in range(400)]
    assert (synced(tmp_path / "sub/out"), synced(tmp_path / "sub")) == (1, 1)


async def test_a_read_sees_the_writes_that_started_before_it(files):
    files.append("out", b"gone\n")
    files.replace("out", b"gone too\n")
    files.replace("./out", b"this as well\n")
    files.replace("out", b"a\n")
    files.append("out", b"b\n")
    assert [chunk async for chunk in files.read("out")] == [b"a\nb\n"]


async def test_a_read_ends_where_the_file_ended_when_it_began(files):
    await files.append("out", b"a\n")
    async for chunk in files.read("out"):
        await files.append("out", chunk)
    assert [chunk async for chunk in files.read("out")] == [b"a\na\n"]


async def test_a_replaced_file_and_its_new_folders_are_synced(tmp_path, files, synced):
    await files.replace("a/b/out", b"x")
    assert [synced(tmp_path / path) for path in ("", "a", "a/b", "a/b/out")] == [1, 1, 1, 1]
    assert [path.name for path in (tmp_path / "a/b").iterdir()] == ["out"]


async def test_replacing_keeps_permissions_and_links(tmp_path, files):
    (tmp_path / "usual").touch()
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    await asyncio.gather(files.replace("link", b"x"), files.replace("new", b"x"))
    assert (tmp_path / "link").readlink() == Path("private")
    assert ((tmp_path / "private").read_bytes(), (tmp_path / "private").stat().st_mode & 0o777) == (b"x", 0o600)
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


@pytest.mark.parametrize("write", ["append", "replace"])
@pytest.mark.parametrize(
    ("name", "message"),
    [("pipe", "not a regular file"), ("plain/x", "is a file"), ("x" * 300, "too long"), ("folder", "cannot write")],
)
async def test_a_write_that_cannot_be_made_fails_alone(tmp_path, files, write, name, message):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "plain").touch()
    (tmp_path / "folder").mkdir()
    bad, good = getattr(files, write)(name, b"x\n"), getattr(files, write)("out", b"x\n")
    with pytest.raises(TaskError, match=message):
        await bad
    await good
    assert (tmp_path / "out").read_bytes() == b"x\n"


async def test_folders_are_not_made_when_that_is_turned_off(open_service):
    files = await open_service(create_missing_folders=False)
    with pytest.raises(TaskError, match="createMissingFolders"):
        await files.append("a/out", b"x\n")


@pytest.mark.parametrize("last_line", [b'{"a":1}', b"[INFO] started", b"{name}", b'"quoted', b"x" * 20_000])
async def test_a_last_line_that_only_lacks_its_line_break_is_kept(tmp_path, files, last_line):
    await files.append("out", b"1\n")
    with (tmp_path / "out").open("ab") as file:
        file.write(last_line)
    await files.append("out", b"{}\n")
    assert (tmp_path / "out").read_bytes() == b"1\n" + last_line + b"\n{}\n"


@pytest.mark.parametrize("before", [b"", b"{}\n"])
@pytest.mark.parametrize("torn", [b'{"a":', b'{"a":"\xc3', b'[{"a":"' + b"x" * 20_000])
async def test_json_that_was_cut_short_is_removed(tmp_path, files, before, torn):
    (tmp_path / "out").write_bytes(before + torn)
    await files.append("out", b"{}\n")
    assert (tmp_path / "out").read_bytes() == before + b"{}\n"


@pytest.mark.parametrize(("before", "size"), [(b"", 2), (b"a,b\n1,2", 12), (b"a,b\n1,2\n", 13)])
async def test_a_crash_in_the_middle_of_an_append_leaves_no_half_row(tmp_path, files, before, size):
    (tmp_path / "out").write_bytes(before)
    try:
        os.setxattr(tmp_path, "user.probe", b"")
    except (OSError, AttributeError):
        pytest.skip("this file system has no extended attributes")
    statement = f"die_at_byte({size}); await files.append_csv('out', [dict(a='two\\nlines', b=4)], None)"
    assert replica(tmp_path, statement).wait() == -signal.SIGXFSZ
    assert (tmp_path / "out").stat().st_size == size
    await files.append_csv("out", [{"a": 5, "b": 6}], None)
    assert (tmp_path / "out").read_bytes() == (b"a,b\n1,2\n5,6\n" if before else b"a,b\n5,6\n")


async def test_a_crash_in_the_middle_of_a_replace_keeps_the_old_content(tmp_path, files):
    (tmp_path / "out").write_bytes(b"old")
    assert replica(tmp_path, "die_at_byte(9); await files.replace('out', bytes(99))").wait() == -signal.SIGXFSZ
    assert (tmp_path / "out").read_bytes() == b"old"
    await files.replace("out", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("out", b"new")]


def test_two_replicas_share_a_file(tmp_path):
    writes = "files.append_csv('out', [dict(who={0!r}, n=n)], None), files.replace('last', {0!r}.encode() * 9999)"
    statement = f"for n in range(100): await asyncio.gather({writes})"
    assert [each.wait() for each in [replica(tmp_path, statement.format(who)) for who in "ab"]] == [0, 0]
    header, *lines = (tmp_path / "out").read_text().splitlines()
    assert header == "who,n"
    assert sorted(lines, key=lambda line: line[0]) == [f"{who},{n}" for who in "ab" for n in range(100)]
    assert (tmp_path / "last").read_text() in ("a" * 9999, "b" * 9999)


async def test_a_row_that_does_not_fit_the_header_fails_alone(tmp_path, files):
    writes = [files.append_csv("out", [row], None) for row in ({"a": 1}, {"b": 2}, {"a": 3})]
    first, second, third = await asyncio.gather(*writes, return_exceptions=True)
    assert (first, third, (tmp_path / "out").read_bytes()) == (None, None, b"a\n1\n3\n")
    assert "'b' is not in the file's header" in str(second)


@pytest.mark.parametrize(("write", "expected"), [("append", b"old\nfirst\nsecond\n"), ("replace", b"first\nsecond\n")])
async def test_a_full_disk_holds_writes_until_there_is_room(tmp_path, files, disk, write, expected):
    await files.append("out", b"old\n")
    disk.full = True
    held = getattr(files, write)("out", b"first\n"), files.append("out", b"second\n")
    assert "the disk is full" in await eventually(lambda: files.problem)
    await eventually(lambda: [path.read_bytes() for path in tmp_path.iterdir()] == [b"old\n"])
    assert not any(future.done() for future in held)
    disk.full = False
    await asyncio.gather(*held)
    assert ((tmp_path / "out").read_bytes(), files.problem) == (expected, None)


async def test_a_held_write_can_be_withdrawn(tmp_path, files, disk):
    disk.full = True
    held = files.append("out", b"first\n")
    await eventually(lambda: files.problem)
    held.cancel()
    await eventually(lambda: not files.problem)
    assert (tmp_path / "out").read_bytes() == b""


async def test_a_replacement_that_is_cancelled_midway_leaves_the_one_before_it(files, tmp_path):
    loop = asyncio.get_running_loop()

    async def cancel():
        newer.cancel()
        content.close()

    class Cancelled(io.BytesIO):
        def read(self, size):
            asyncio.run_coroutine_threadsafe(cancel(), loop).result()
            return super().read(size)

    older, newer = files.replace("a", b"older"), files.replace_from("a", content := Cancelled(b"newer"))
    await older
    assert (tmp_path / "a").read_bytes() == b"older"
