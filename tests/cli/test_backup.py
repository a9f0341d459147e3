import json
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

from tests.support.examples import ROOT
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

COUNTER = """
pipelines:
  - id: count
    when: [{ queue: in }]
    do: [{ assert: obj }, { select, n: "#{state:n|int:-0}" }, { set: "state:n", value: "#{= obj.n + 1}" }]
  - { id: read, do: [{ select, n: "#{state:n}" }] }
"""


@pytest.fixture
def backed_up(project):
    project.config(COUNTER)
    project.publish("in", 1)
    project.cli("backup", "copy.zip")
    return project.path / "copy.zip"


def test_a_backup_of_a_busy_daemon_is_of_one_moment(project):
    project.config(COUNTER)
    daemon = project.start()
    project.publish("in", 0)
    wait_until(project.dead)
    daemon.api("POST", "pipelines/count/pause")
    project.publish("in", *[1] * 20_000)
    daemon.api("POST", "pipelines/count/resume")
    project.cli("backup", "copy.zip")
    daemon.kill()
    assert stat.S_IMODE((project.path / "copy.zip").stat().st_mode) == 0o600
    shutil.rmtree(project.path / ".foopipes")
    project.cli("restore", "copy.zip")
    project.run_until_idle()
    assert (json.loads(project.cli("invoke", "read").stdout), len(project.dead())) == ({"n": 20_000}, 1)


def test_a_folder_that_holds_anything_is_not_restored_into(project, backed_up):
    assert "not empty" in project.cli("restore", "copy.zip", code=1).stderr
    project.start()
    assert "in use" in project.cli("restore", "copy.zip", code=1).stderr


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:300] + bytes(50) + b[350:], lambda b: b""])
def test_a_damaged_backup_is_refused_and_leaves_the_folder_fit_for_a_whole_one(project, backed_up, damage):
    project.write("bad.zip", damage(backed_up.read_bytes()))
    assert "not a whole backup" in project.cli("restore", "bad.zip", "--data-dir=new", code=1).stderr
    project.cli("restore", "copy.zip", "--data-dir=new")


def test_only_an_earlier_backup_is_overwritten(project, backed_up):
    project.cli("backup", "copy.zip")
    assert "left alone" in project.cli("backup", "foopipes.yml", code=1).stderr


def test_a_backup_of_an_old_folder_is_whole_and_can_be_rolled_back_to(project):
    project.config(COUNTER)
    old = shutil.copytree(ROOT / "tests/stored/0.1", project.path / ".foopipes")
    project.cli("backup", "copy.zip")
    project.cli("restore", "copy.zip", "--data-dir=new")
    for folder in (old, project.path / "new"):
        with closing(sqlite3.connect(folder / "foopipes.db")) as database:
            assert database.execute("PRAGMA user_version").fetchone() == (1,)
    assert '"failing"' in project.cli("runs", "--json", "--data-dir=new").stdout
