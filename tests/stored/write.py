"""`python -m tests.stored.write VERSION` keeps a data folder for a release that changes a stored format."""

import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.project import Project
from tests.support.waiting import wait_until

HERE = Path(__file__).parent

with tempfile.TemporaryDirectory() as folder:
    project = Project(Path(folder))
    project.config((HERE / "foopipes.yml").read_bytes())
    daemon = project.start()
    made = {"name": "made", "do": [{"select": None, "cursor": "#{state:cursor}"}]}
    assert daemon.api("POST", "pipelines", made).status == 201
    daemon.api("POST", "pipelines/queued/pause")
    project.cli("publish", "seed", '{"id": 1}', "--await")
    project.publish("failing", {"rows": []}, {"rows": ["row"]})
    wait_until(lambda: len(project.dead()) == 3 and project.lines("ticks.jsonl"))
    assert daemon.stop() == 0
    with closing(sqlite3.connect(project.path / ".foopipes/foopipes.db")) as database:
        assert folder.encode().hex().upper() not in "".join(database.iterdump())
    leave_out = shutil.ignore_patterns("lock", ".gitignore", "running")
    shutil.rmtree(HERE / sys.argv[1], ignore_errors=True)
    shutil.copytree(project.path / ".foopipes", HERE / sys.argv[1], ignore=leave_out)
