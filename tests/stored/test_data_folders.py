"""Every release must open all earlier ones' data folders and PostgreSQL schemas, whole. Never rewrite one."""

import asyncio
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from foopipes.admin.dead import DeadLetterOffice
from foopipes.admin.shapes import Selection
from foopipes.core import clock
from foopipes.core.documents import Address
from tests.stored.configs import CONFIG, on_postgres
from tests.support.postgres import postgres_url, psql  # noqa: F401
from tests.support.project import http

HERE = Path(__file__).parent
FOLDERS = sorted(file.parent.name for file in HERE.glob("*/foopipes.db"))
SCHEMAS = sorted(HERE.glob("schemas/*.sql"))


def restore(project, version):
    project.config(CONFIG)
    return Path(shutil.copytree(HERE / version, project.path / ".foopipes"))


def written_at(version):
    with closing(sqlite3.connect(f"{(HERE / version / 'foopipes.db').as_uri()}?immutable=1", uri=True)) as database:
        return database.execute("SELECT max(published) FROM messages").fetchone()[0]


@pytest.mark.parametrize("version", FOLDERS)
async def test_a_kept_folder_opens_whole(project, version):
    restore(project, version)
    two_hours_on = written_at(version) + 7200  # the deferred message is due
    with clock.replaced(lambda: two_hours_on):
        await check_messages_and_state(project)


async def check_messages_and_state(project):
    project.env["MENDED"] = "true"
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


@pytest.mark.parametrize("version", [dump.stem for dump in SCHEMAS])
async def test_its_open_groups_and_traces_are_whole(project, version):
    restore(project, version)
    with clock.replaced(lambda: written_at(version) + 7200):
        await check_groups_and_traces(project)


async def check_groups_and_traces(project):
    async with project.inside(mode="until-idle") as inside:
        await inside.publish("payment", {"id": "7"})
        await inside.idle()
        url, token = inside.daemon.admin_url, {"Authorization": f"Bearer {inside.daemon.settings.token}"}
        trace = await asyncio.to_thread(http, "GET", f"{url}/api/v1/traces?key=order-1", None, token)
    order = {"id": 7, "total": 19.9}
    assert project.lines("paid.jsonl") == [{"order": order, "payment": {"id": "7"}}]
    assert project.lines("bulk.jsonl") == [[order]]
    assert b'"total":19.90' in (project.path / "totals.jsonl").read_bytes()
    assert trace.json["runs"][0]["pipeline"] == "seed"


@pytest.mark.parametrize("dump", SCHEMAS, ids=lambda dump: dump.stem)
async def test_a_kept_postgres_schema_opens_whole(project, postgres_url, dump):  # noqa: F811
    psql(postgres_url, dump.read_text())
    psql(postgres_url, "update foopipes_stored.deferred set due = now()")  # the server's clock cannot be replaced
    project.config(on_postgres(postgres_url))
    assert project.cli("invoke", "made").stdout == '{"cursor":12345678901234567890123}\n'
    assert '"failing"' in project.cli("runs", "--json").stdout
    with clock.replaced(lambda: written_at(dump.stem) + 7200):
        await check_messages_and_state(project)
        await check_groups_and_traces(project)
