"""The scheduler, filewatcher and tail behind real configs and processes."""

import re
from pathlib import Path

import pytest

from foopipes.core.ids import new_id
from tests.support.rabbitmq import rabbitmq  # noqa: F401
from tests.support.waiting import wait_until

# A run notes that it has begun, and goes on once the file `go` is there.
HELD = '{ file: begun, append: true }, { command: sh, args: [-c, "until [ -e go ]; do sleep 0.05; done"] }'
MANUAL = (Path(__file__).parents[2] / "docs/triggers.md").read_text()


@pytest.mark.parametrize("example", re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL), ids=len)
def test_the_manuals_examples_load(project, example):
    assert project.load(example).enabled


@pytest.mark.slow
def test_a_tick_that_a_stop_cut_short_is_due_again_and_a_failed_one_is_not(project):
    project.config(f"""
        services: {{ daily: {{ type: scheduler, interval: 1d }} }}
        pipelines:
          - {{ id: held, when: [daily], do: [{HELD}], to: [{{ file: out, append: true }}] }}
          - {{ id: failing, when: [daily], do: [{{ file: failed, append: true }}, {{ log: "#{{missing}}" }}] }}
    """)
    daemon = project.start("--grace=100ms")
    wait_until(lambda: project.lines("begun") and "the run failed" in daemon.log)
    assert daemon.stop() == 0
    project.write("go", "")
    project.run_until_idle()
    project.run_until_idle()
    assert [len(project.lines(name)) for name in ("begun", "out", "failed")] == [2, 1, 1]
    assert [letter["pipeline"] for letter in project.dead()] == ["failing"]


def test_another_replica_goes_on_from_the_last_tick(project, rabbitmq):  # noqa: F811
    project.config(f"""
        services:
          queue: {{ type: rabbitmq, url: "{rabbitmq.url}", group: g{new_id()} }}
          poll: {{ type: scheduler, cron: "* * * * * *", catchUp: true }}
        pipelines:
          - when: [poll]
            do: [{{ select, time: "#{{time}}", by: "#{{env:REPLICA}}" }}]
            to: [{{ file: out, append: true }}]
    """)
    project.env["REPLICA"] = "a"
    first = project.start(data_dir="a")
    wait_until(lambda: project.lines("out"))
    project.env["REPLICA"] = "b"
    project.start(data_dir="b")
    assert first.stop() == 0
    ticks = wait_until(lambda: (lines := project.lines("out"))[-1]["by"] == "b" and lines)
    seconds = [int(tick["time"][17:19]) for tick in ticks]
    assert seconds == [(seconds[0] + n) % 60 for n in range(len(ticks))]


@pytest.mark.slow
def test_a_batch_job_archives_the_good_file_and_leaves_the_bad_one_for_a_replay(project):
    config = """
        services: { inbox: { type: filewatcher, path: in\\box, archive: done, stableFor: 10ms } }
        pipelines: [{ id: main, when: [inbox], do: [{ readfile: "#{path}" }, %s], to: [{ file: out, append: true }] }]
    """
    project.config(config % "{ assert: obj > 0 }")
    good, bad = project.write("in/box/good.json", "1"), project.write("in/box/bad.json", "-1")
    project.run_until_idle(code=1)
    assert (good.exists(), bad.exists(), (project.path / "done/good.json").exists()) == (False, True, True)
    project.config(config % "log")
    project.cli("dead", "replay", "--all")
    project.run_until_idle()
    assert project.lines("out") == [1, -1]


@pytest.mark.slow
def test_a_file_is_archived_although_the_daemon_was_killed_during_its_run(project):
    project.config(f"""
        services: {{ inbox: {{ type: filewatcher, path: inbox, archive: done }} }}
        pipelines: [{{ when: [inbox], do: [{HELD}, {{ readfile: "#{{path}}" }}], to: [{{ file: out, append: true }}] }}]
    """)
    project.write("inbox/a.json", "1")
    daemon = project.start()
    wait_until(lambda: project.lines("begun"))
    daemon.kill()
    project.write("go", "")
    project.run_until_idle()
    assert (project.path / "done/a.json").exists()
    assert set(project.lines("out")) == {1}


@pytest.mark.slow
def test_no_line_is_lost_to_a_kill(project):
    project.config("""
        services: { log: { type: tail, filename: app.log, from: start } }
        pipelines: [{ when: [log], to: [{ file: out, append: true }] }]
    """)
    written = [f"line {number} ".ljust(100, ".") for number in range(5000)]
    project.write("app.log", "\n".join([*written, ""]))
    daemon = project.start()
    wait_until(lambda: project.lines("out"))
    daemon.kill()
    project.run_until_idle()
    assert list(dict.fromkeys(project.lines("out"))) == written
