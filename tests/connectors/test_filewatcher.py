import asyncio
import errno
import hashlib
import os
import sys
from pathlib import Path

import pytest

from foopipes.api import Address, ArgumentError
from foopipes.connectors.filewatcher import FileWatcher, intake
from foopipes.connectors.filewatcher.pattern import Pattern
from foopipes.connectors.filewatcher.watched import Stamp
from tests.support.outlet import RecordingOutlet, hosting, opened, serving, until_idle
from tests.support.waiting import eventually


@pytest.fixture
async def host(tmp_path):
    async with hosting(tmp_path) as host:
        yield host


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def watcher(host, **arguments):
    return opened(FileWatcher(**{"path": "inbox", "stable_for": 0.01, **arguments}), host)


async def names(host, **arguments):
    return [data["name"] for data in await until_idle(await watcher(host, **arguments))]


async def remembered(host):
    return [key async for key in host.data.documents("filewatcher:trigger").keys("", "")]


def contents(folder):
    return sorted(path.read_text() for path in folder.rglob("*") if path.is_file())


async def outcome(outlet, number):
    await eventually(lambda: len(outlet.outcomes) > number)
    return outlet.outcomes[number]


async def test_a_file_is_described_once_and_again_only_when_it_is_saved_again(host, inbox):
    (inbox / "å.csv").write_text("one")
    described = {"path": "inbox/å.csv", "name": "å.csv", "size": 3, "sha256": hashlib.sha256(b"one").hexdigest()}
    assert await until_idle(await watcher(host)) == [described]
    (inbox / "å.csv").chmod(0o600)
    assert await names(host) == []
    (inbox / "å.csv").write_text("two")
    assert await names(host) == ["å.csv"]


async def test_the_path_of_a_file_outside_the_configs_folder_is_absolute(host, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "a").touch()
    [data] = await until_idle(await watcher(host, path=f"../{outside.name}"))
    assert (data["path"], data["name"]) == (str(outside / "a"), "a")


async def test_files_come_oldest_first_and_are_forgotten_once_gone(host, inbox):
    for age, name in enumerate("bca"):
        (inbox / name).touch()
        os.utime(inbox / name, (age, age))
    assert await names(host) == ["b", "c", "a"]
    (inbox / "b").unlink()
    assert await names(host, pattern="c") == []
    assert sorted(await remembered(host)) == ["a", "c"]


@pytest.mark.slow
async def test_a_file_that_is_still_growing_waits(host, inbox):
    async with serving(await watcher(host, stable_for=1), RecordingOutlet()) as outlet:
        with (inbox / "upload").open("wb", buffering=0) as upload:
            for _ in range(30):
                upload.write(b"x")
                await asyncio.sleep(0.05)
        await eventually(lambda: outlet.data)
    assert [data["size"] for data in outlet.data] == [30]


async def test_a_folder_may_come_later_and_a_name_that_is_not_text_blocks_nothing(host, tmp_path, caplog):
    async with serving(await watcher(host), RecordingOutlet()) as outlet:
        await eventually(lambda: "no folder" in caplog.text)
        (tmp_path / "inbox").mkdir()
        for count, name in enumerate("ab", 1):
            (tmp_path / "inbox" / os.fsdecode(b"\xe5" + name.encode())).touch()
            (tmp_path / "inbox" / name).touch()
            await eventually(lambda count=count: len(outlet.data) == count)
    assert [data["name"] for data in outlet.data] == ["a", "b"]
    assert "a name in UTF-8" in caplog.text


@pytest.mark.parametrize(
    ("pattern", "taken", "left"),
    [
        ("*", ["a", "a.csv"], [".a", "~$a.xlsx", "a.part", "a.TMP", "a.crdownload", "a~", "sub/a", "Thumbs.db"]),
        ("*.xlsx", ["a.xlsx", "A.XLSX"], ["~$a.xlsx", "._a.xlsx", "a.xlsx.part"]),
        ("*.tmp", ["a.tmp"], [".a.tmp"]),
        (".*", [".a"], ["a"]),
        ("**/*.csv", ["a.csv", "x/y/a.csv"], [".git/a.csv", "x/a.txt"]),
        ("*\\in\\*.csv", ["x/in/a.csv"], ["in/a.csv", "x/y/in/a.csv"]),
        ("x/**", ["x/a", "x/y/a"], ["x", "y/a"]),
    ],
)
def test_patterns(pattern, taken, left):
    assert [name for name in taken + left if Pattern(pattern).takes_file(name.split("/"))] == taken


@pytest.mark.parametrize("arguments", [{"pattern": "../*"}, {"pattern": "/in/*"}, {"archive": "./inbox/"}])
def test_wrong_arguments_are_refused_at_load(arguments):
    with pytest.raises(ArgumentError, match="`path`"):
        FileWatcher(path="inbox", **arguments).prepare(Path())


async def test_the_archive_overwrites_nothing_and_is_not_watched(host, inbox):
    (inbox / "sub").mkdir()
    async with serving(await watcher(host, pattern="**/*", archive="inbox/done"), RecordingOutlet()) as outlet:
        for number in range(3):
            (inbox / "sub/.draft").write_text(str(number))
            (inbox / "sub/.draft").rename(inbox / "sub/a.csv")
            (await outcome(outlet, number)).set_result(True)
            await eventually(lambda: not (inbox / "sub/a.csv").exists())
    assert contents(inbox / "done/sub") == ["0", "1", "2"]
    assert (inbox / "done/sub/a.csv").read_text() == "0"
    assert await names(host, pattern="**/*", archive="inbox/done") == []
    assert await remembered(host) == []


async def test_a_newer_file_of_the_same_name_is_not_archived_for_the_older_ones_success(host, inbox, tmp_path):
    (inbox / "a").write_text("old")
    async with serving(await watcher(host, archive="done"), RecordingOutlet()) as outlet:
        first = await outcome(outlet, 0)
        (inbox / "a").write_text("newer")
        first.set_result(True)
        second = await outcome(outlet, 1)
        assert contents(tmp_path / "done") == []
        second.set_result(True)
    assert contents(tmp_path / "done") == ["newer"]


async def test_a_failed_file_stays_until_it_is_saved_again(host, inbox, tmp_path):
    (inbox / "a").write_text("bad")
    async with serving(await watcher(host, archive="done"), RecordingOutlet()) as outlet:
        (await outcome(outlet, 0)).set_result(False)
    assert await names(host, archive="done") == []
    (inbox / "a").write_text("good")
    async with serving(await watcher(host, archive="done"), RecordingOutlet()) as outlet:
        (await outcome(outlet, 0)).set_result(True)
    assert contents(tmp_path / "done") == ["good"]


async def test_a_failed_file_from_the_first_format_is_archived_by_a_replay(host, inbox, tmp_path):
    (inbox / "a").write_text("a")
    sha256 = hashlib.sha256(b"a").hexdigest()
    record = {"v": 1, "stamp": list(Stamp.of((inbox / "a").stat())), "sha256": sha256, "to_archive": False}
    await host.data.documents("filewatcher:trigger").put(Address("a"), record)
    async with serving(await watcher(host, archive="done"), RecordingOutlet()) as outlet:
        await outlet.succeeded({"name": "a", "sha256": sha256}, "main")
        await eventually(lambda: contents(tmp_path / "done") == ["a"])
    assert outlet.data == []


async def test_a_move_that_fails_is_tried_again_without_another_run(host, inbox, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(intake, "_RETRY_SECONDS", 0.05)
    (inbox / "a").write_text("a")
    (tmp_path / "done").touch()
    async with serving(await watcher(host, archive="done"), RecordingOutlet()) as outlet:
        (await outcome(outlet, 0)).set_result(True)
        await eventually(lambda: caplog.text.count("cannot archive inbox/a") > 1)
    (tmp_path / "done").unlink()
    assert await names(host, archive="done") == []
    assert contents(tmp_path / "done") == ["a"]


async def test_the_archive_may_be_on_another_disk(host, inbox, tmp_path, monkeypatch):
    def replace(source, target):
        if source.parent != target.parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        source.rename(target)

    monkeypatch.setattr(Path, "replace", replace)
    (inbox / "a").write_text("a")
    async with serving(await watcher(host, archive="done"), RecordingOutlet()) as outlet:
        (await outcome(outlet, 0)).set_result(True)
    assert (contents(inbox), contents(tmp_path / "done")) == ([], ["a"])


@pytest.mark.parametrize("disk", ["same", "other"])
async def test_a_file_that_comes_just_before_the_move_is_not_archived_unread(host, inbox, tmp_path, monkeypatch, disk):
    def upload_before_removal_of(path):
        if path == inbox / "a" and (inbox / ".newer").exists():
            (inbox / ".newer").rename(path)

    def replace(source, target):
        if disk == "other" and source.parent != target.parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        upload_before_removal_of(source)
        source.rename(target)

    def unlink(path, *, real=Path.unlink, **options):
        upload_before_removal_of(path)
        real(path, **options)

    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(Path, "unlink", unlink)
    (inbox / "a").write_text("old")
    (inbox / ".newer").write_text("new")
    async with serving(await watcher(host, archive="done"), RecordingOutlet()) as outlet:
        (await outcome(outlet, 0)).set_result(True)
        second = await outcome(outlet, 1)
        assert contents(inbox) == ["new"] and "new" not in contents(tmp_path / "done")
        second.set_result(True)
    assert contents(inbox) == [] and "new" in contents(tmp_path / "done")


@pytest.mark.skipif(sys.platform != "linux", reason="it takes Linux's leases")
async def test_an_upload_that_stalls_waits_until_it_is_closed(host, inbox):
    async with serving(await watcher(host), RecordingOutlet()) as outlet:
        with (inbox / "upload").open("wb", buffering=0) as upload:
            upload.write(b"12")
            (inbox / "whole").write_bytes(b"1")
            await eventually(lambda: outlet.data)
            upload.write(b"34")
        await eventually(lambda: len(outlet.data) > 1)
    assert [(data["name"], data["size"]) for data in outlet.data] == [("whole", 1), ("upload", 4)]
