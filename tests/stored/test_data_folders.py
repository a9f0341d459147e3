"""Every release must open the data folders of all earlier ones, whole. Never rewrite one that is kept here."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from foopipes.admin.dead import DeadLetterOffice
from foopipes.admin.shapes import Selection
from foopipes.core import clock
from foopipes.core.documents import Address

HERE = Path(__file__).parent
FOLDERS = sorted(file.parent.name for file in HERE.glob("*/foopipes.db"))


def restore(project, version):
    project.config((HERE / "foopipes.yml").read_bytes())
    return Path(shutil.copytree(HERE / version, project.path / ".foopipes"))


def written_at(version):
    with closing(sqlite3.connect(f"{(HERE / version / 'foopipes.db').as_uri()}?immutable=1", uri=True)) as database:
        return database.execute("SELECT max(published) FROM messages").fetchone()[0]


@pytest.mark.parametrize("version", FOLDERS)
async def test_a_kept_folder_opens_whole(project, version):
    restore(project, version)
    project.env["MENDED"] = "true"
    two_hours_on = written_at(version) + 7200  # the deferred message is due
    with clock.replaced(lambda: two_hours_on):
        async with project.inside(mode="until-idle") as inside:
            engine = inside.engine
            assert [letter.reason for letter in await inside.dead()] == ["unrouted", "failed", "item"]
            assert await engine.project.services["state"].service.get(Address("a/å", "docs")) == {"id": 1}
            assert engine.project.pipeline("made").from_api
            assert engine.workers["queued"].paused
            inside.control.pause("queued", False)
            assert (await DeadLetterOffice(inside.control).replay(Selection(pipeline="failing")))["count"] == 2
            await inside.publish("seed", {"id": 1})
            await inside.idle()
    assert project.lines("queued.jsonl") == [{"data": {"id": 1}, "note": "carried"}] * 2
    assert (project.lines("failing.jsonl"), project.lines("ticks.jsonl")) == (["row"], [])


@pytest.mark.parametrize("version", FOLDERS)
def test_its_state_and_history_are_there_for_commands(project, version):
    restore(project, version)
    assert project.cli("invoke", "made").stdout == '{"cursor":12345678901234567890123}\n'
    assert '"failing"' in project.cli("runs", "--json").stdout


@pytest.mark.parametrize("version", FOLDERS)
async def test_its_unrouted_letter_outlives_any_expiry_that_it_was_stored_with(project, version):
    folder = restore(project, version)
    with clock.replaced(lambda: written_at(version) + 365 * 86400):
        async with project.inside(mode="command") as inside:
            assert "unrouted" in [letter.reason for letter in await inside.dead()]
    with closing(sqlite3.connect(folder / "foopipes.db")) as database:
        assert database.execute("SELECT count(expires) FROM dead_letters").fetchone() == (0,)


def test_a_folder_from_a_newer_version_is_refused_untouched(project):
    folder = restore(project, FOLDERS[-1])
    with closing(sqlite3.connect(folder / "foopipes.db")) as database:
        database.execute("PRAGMA user_version = 9999")

    def contents():
        return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != "lock"}

    before = contents()
    assert "newer" in project.run_until_idle(code=1).stderr
    assert contents() == before
