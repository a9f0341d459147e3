"""`python -m tests.stored.write VERSION` keeps the data folder and PostgreSQL schema of a release."""

import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.stored.configs import CONFIG, on_postgres
from tests.support.postgres import BIN, PostgresServer
from tests.support.project import Project
from tests.support.waiting import wait_until

HERE = Path(__file__).parent


def fill(folder, config):
    project = Project(Path(folder))
    project.config(config.replace("{ file: ticks.jsonl, append: true }", "log"))  # or the history holds its path
    daemon = project.start()
    made = {"name": "made", "do": [{"select": None, "cursor": "#{state:cursor}"}]}
    assert daemon.api("POST", "pipelines", made).status == 201
    daemon.api("POST", "pipelines/queued/pause")
    project.cli("publish", "seed", '{"id": 1}', "--await")
    project.cli("publish", "order", '{"id": 7, "total": 19.90}')
    project.publish("failing", {"rows": []}, {"rows": ["row"]})
    wait_until(lambda: len(project.dead()) == 3 and '"tick"' in project.cli("runs", "--json").stdout)
    wait_until(lambda: sum(row["groups"] for row in daemon.api("GET", "queues").json["items"]) == 3)
    assert daemon.stop() == 0
    return project


def write_folder(version):
    with tempfile.TemporaryDirectory() as folder:
        project = fill(folder, CONFIG)
        with closing(sqlite3.connect(project.path / ".foopipes/foopipes.db")) as database:
            assert folder.encode().hex().upper() not in "".join(database.iterdump())
        leave_out = shutil.ignore_patterns("lock", ".gitignore", "running")
        shutil.copytree(project.path / ".foopipes", HERE / version, ignore=leave_out)


def write_schema(version):
    with tempfile.TemporaryDirectory() as folder, closing(PostgresServer(timezone="UTC").start()) as server:
        fill(folder, on_postgres(server.url))
        dump = subprocess.check_output([BIN / "pg_dump", "--no-owner", "--inserts", server.url], text=True)
    assert folder not in dump and folder.encode().hex() not in dump
    (HERE / f"schemas/{version}.sql").write_text(re.sub(r"(?m)^(--.*|\\.*|)\n", "", dump))


write_folder(sys.argv[1])
write_schema(sys.argv[1])
