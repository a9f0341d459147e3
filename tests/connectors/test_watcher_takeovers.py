"""A watcher that is killed, or that hands its folder to another replica."""

import json
import os
from pathlib import Path

import pytest

from tests.connectors.remote.conftest import Far, far  # noqa: F401
from tests.support.file_servers import shared_file_server
from tests.support.opensearch import opensearch  # noqa: F401
from tests.support.postgres import postgres_url  # noqa: F401
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

WATCHER = "inbox: { type: filewatcher, path: in, stableFor: 0.1s, %s }"
REMOTE = "service: far, interval: 0.1s"
IMPORT = """
    - id: import
      when: [inbox]
      from: [{ readfile: "#{path}", format: json }]
      do: [%s]
      to: [{ file: out, append: true }]
"""

# The daemon dies right after the file has left its name. If `newer` is there, it was uploaded right before.
DIE_IN_THE_MOVE = """
import errno, os, pathlib, asyncssh

def upload(path):
    if os.path.exists("newer"):
        pathlib.Path(path).write_bytes(pathlib.Path("newer").read_bytes())

def replace(source, target, real=pathlib.Path.replace):
    if not str(source).endswith("in/a"):
        return real(source, target)
    if os.environ["ARCHIVE"] == "another disk" and source.parent != target.parent:
        raise OSError(errno.EXDEV, "Invalid cross-device link")
    upload(source)
    real(source, target)
    os._exit(9)

async def rename(sftp, path, target, real=asyncssh.SFTPClient.rename):
    upload(path)
    await real(sftp, path, target)
    os._exit(9)

pathlib.Path.replace, asyncssh.SFTPClient.rename = replace, rename
"""


@pytest.mark.parametrize("versions", [[1], [1, 22]])
@pytest.mark.parametrize("archive", ["this disk", "another disk", "sftp"])
def test_a_move_that_a_crash_cut_short_is_finished_and_no_upload_goes_unread(project, archive, versions):
    if archive == "sftp":
        server = Far(project, shared_file_server("sftp"))
        server.config(IMPORT % "", WATCHER % f"{REMOTE}, archive: done")
        server.put("in/a", b"1")
        folder = Path(server.place)
    else:
        project.config(f"services: {{ {WATCHER % 'archive: done'} }}\npipelines:{IMPORT % ''}")
        project.write("in/a", "1")
        folder = project.path
    if len(versions) > 1:
        project.write("newer", "22")
    fault = project.write("fault/sitecustomize.py", DIE_IN_THE_MOVE).parent
    healthy = dict(project.env)
    project.env |= {"ARCHIVE": archive, "PYTHONPATH": os.pathsep.join([str(fault), healthy.get("PYTHONPATH", "")])}
    project.run_until_idle(code=9)
    project.env = healthy
    project.run_until_idle()
    assert project.lines("out") == versions
    archived = {file.name: int(file.read_text()) for file in (folder / "done").iterdir()}
    assert versions[-1] in archived.values() and all(name.startswith("a") for name in archived)
    assert list((folder / "in").iterdir()) == []


def shared(url):
    return f"queue: {{ type: postgres, url: {json.dumps(url)}, group: shop }}, "


def run_as(project, replica, code=0):
    project.cli("run", "--until-idle", "--port=0", "--data-dir", replica, code=code)


def test_replicas_that_watch_by_turns_send_each_file_once(far, postgres_url):  # noqa: F811
    far.config(IMPORT % "", shared(postgres_url) + WATCHER % REMOTE)
    far.put("in/0", b"0")
    watching = far.project.start(data_dir="a")
    for number, replica in enumerate("ba", 1):
        wait_until(lambda: len(far.project.lines("out")) == number)  # noqa: B023
        standing_by = far.project.start(data_dir=replica)
        assert watching.stop() == 0
        far.put(f"in/{number}", b"%d" % number)
        watching = standing_by
    wait_until(lambda: 2 in far.project.lines("out"))
    assert watching.stop() == 0 and "this replica now serves the trigger 'inbox'" in watching.log
    run_as(far.project, "c")
    assert far.project.lines("out") == [0, 1, 2]


def test_a_file_whose_run_ends_after_a_takeover_is_archived_and_not_sent_again(far, postgres_url):  # noqa: F811
    far.config(IMPORT % "", shared(postgres_url) + WATCHER % f"{REMOTE}, archive: done")
    first = far.project.start(data_dir="a")
    first.api("POST", "pipelines/import/pause")
    far.put("in/a", b"1")
    wait_until(lambda: json.loads(far.project.cli("queues", "--json", "--data-dir", "a").stdout)[0]["backlog"])
    second = far.project.start(data_dir="b")
    assert first.stop() == 0
    second.api("POST", "pipelines/import/resume")
    wait_until(lambda: far.names() == ["done/a"])
    assert second.stop() == 0
    run_as(far.project, "c")
    assert far.project.lines("out") == [1]


def test_a_failed_file_is_archived_by_a_replay_on_another_replica(far, postgres_url):  # noqa: F811
    services = shared(postgres_url) + WATCHER % f"{REMOTE}, archive: done"
    far.put("in/a", b"1")
    far.config(IMPORT % "{ assert: 'obj > 1' }", services)
    run_as(far.project, "a", code=1)
    run_as(far.project, "b")
    far.config(IMPORT % "", services)
    far.project.cli("dead", "replay", "--all", "--data-dir", "c")
    run_as(far.project, "c")
    assert (far.project.lines("out"), far.names()) == ([1], ["done/a"])


def test_what_was_seen_moves_to_postgres_with_the_state(far, postgres_url):  # noqa: F811
    far.put("in/a", b"1")
    far.config(IMPORT % "", WATCHER % REMOTE)
    far.project.run_until_idle()
    (far.project.path / "foopipes.yml").rename(far.project.path / "old.yml")
    far.config(IMPORT % "", shared(postgres_url) + WATCHER % REMOTE)
    far.project.cli("migrate", "--from", "old.yml")
    run_as(far.project, "b")
    assert far.project.lines("out") == [1]


def test_elasticsearch_keeps_what_was_seen_under_any_name(project, opensearch):  # noqa: F811
    server = Far(project, shared_file_server("sftp"))
    server.put(f"in/{'ä' * 120}/{'ö' * 120}/{'ü' * 120}", b"1")
    server.put("in/bad", b"{")
    state = f"state: {{ type: elasticsearch, url: {json.dumps(opensearch.url)} }}, "
    server.config(IMPORT % "", state + WATCHER % f'{REMOTE}, pattern: "**/*", archive: done')
    run_as(project, "a", code=1)
    run_as(project, "b")
    assert project.lines("out") == [1] and [name[:4] for name in server.names()] == ["done", "in/b"]
