import json
import subprocess

import pytest

from tests.support.waiting import wait_until

CONFIG = """
pipelines:
  - id: main
    when: [{ queue: in }]
    do: [{ report: seen, level: warning }, { assert: obj.ok, message: "#{why}" }]
    to: [{ file: out.jsonl, append: true }]
"""
WHY = "[bold]no[/bold] :smile: \x1b[2J\nsecond"


@pytest.fixture
def failed(project):
    project.config(CONFIG)
    project.publish("in", {"why": WHY, "big": "x" * 100_000}, {"why": "other"})
    project.run_until_idle(code=1)
    return project.dead()


@pytest.mark.slow
def test_a_table_shows_whole_ids_and_text_as_text(project, failed):
    project.env["COLUMNS"] = "40"
    _, first, _ = project.cli("dead", "list").stdout.splitlines()
    assert first.startswith(failed[0]["id"]) and first.endswith("[bold]no[/bold] :smile: \\u001b[2J second")
    assert failed[0]["data"] == {"why": WHY, "big": "x" * 100_000}
    assert json.loads(project.cli("dead", "show", failed[0]["id"][:6]).stdout) == failed[0]


@pytest.mark.slow
def test_a_letter_is_replayed_with_new_data_and_the_rest_are_dropped(project, failed):
    project.cli("dead", "replay", "--all", "--data", "{}", code=2)
    project.cli("dead", "replay", failed[0]["id"], "--data", "{oops", code=2)
    project.cli("dead", "drop", "0" * 32, code=1)
    project.cli("dead", "replay", failed[0]["id"], "--data", '{"ok": true, "why": ""}')
    assert project.cli("dead", "drop", "--pipeline", "main").stdout == "dropped 1 dead letter\n"
    project.run_until_idle()
    assert (project.lines("out.jsonl"), project.dead()) == ([{"ok": True, "why": ""}], [])


def test_a_webhooks_letter_is_not_mended_with_a_bare_body_which_its_pipeline_would_drop(project):
    config = CONFIG.replace("{ queue: in }", "hook").replace("do: [", "do: [{ select: body }, ")
    project.config("services: { hook: { type: httplistener, path: in } }" + config)
    daemon = project.start()
    daemon.hook("in", {"why": "no"})
    [letter] = wait_until(project.dead)
    assert "whole request" in project.cli("dead", "replay", letter["id"], "--data", '{"ok": true}', code=1).stderr
    project.cli("dead", "replay", letter["id"], "--data", '{"body": {"ok": true, "why": ""}}')
    assert wait_until(lambda: project.lines("out.jsonl")) == [{"ok": True, "why": ""}]


def test_a_replay_refuses_options_that_it_would_not_use(project, failed):
    for options in ("--data={}", "--pipeline=other"), ("--data={}", "--ql=topic==other"), ("--binary",):
        assert "--data" in project.cli("dead", "replay", failed[0]["id"], *options, code=2).stderr
    assert project.dead() == failed


@pytest.mark.slow
def test_no_stray_variable_chooses_letters_or_their_data(project, failed):
    project.env.update(FOOPIPES_ALL="1", FOOPIPES_PIPELINE="main", FOOPIPES_DATA="5", FOOPIPES_QL="id==*")
    project.cli("dead", "drop", code=2)
    project.cli("dead", "replay", failed[1]["id"])
    project.run_until_idle(code=1)
    assert [letter["data"] for letter in project.dead()] == [letter["data"] for letter in failed]


@pytest.mark.slow
def test_runs_are_listed_and_shown_with_no_daemon(project, failed):
    runs = json.loads(project.cli("runs", "--json").stdout)
    assert {run["id"] for run in runs} == {letter["runId"] for letter in failed}
    assert project.cli("runs", "--ql", "error.message==other").stdout.count("failed") == 1
    shown = project.cli("runs", failed[1]["runId"]).stdout
    assert all(part in shown for part in ("foopipes.yml:4", "warning", "seen", "other"))
    assert "no field 'nope'" in project.cli("runs", "--ql", "nope==1", code=2).stderr


@pytest.mark.slow
def test_a_backlog_left_behind_is_shown_and_purged_in_the_data_folder_that_was_named(project):
    project.config(CONFIG)
    project.cli("publish", "in", "--data-dir", "named")
    project.config(CONFIG.replace("main", "new"))
    project.env["FOOPIPES_DATA_DIR"] = "stray"
    assert ["main", "removed", "1", "0"] in [
        line.split()[:4] for line in project.cli("queues", "--data-dir", "named").stdout.splitlines()
    ]
    assert project.cli("queues", "--data-dir", "named", "purge", "main").stdout == "purged 1 message\n"
    assert "no backlog" in project.cli("queues", "move", "main", "new", "--data-dir", "named", code=1).stderr


def test_tap_and_console_need_a_daemon_and_find_it(project):
    project.config(CONFIG)
    assert "no daemon is running" in project.cli("console", code=1).stderr
    project.env["FOOPIPES_ADMIN_TOKEN"] = "a&b#c/å"
    daemon = project.start()
    assert project.cli("console").stdout == f"{daemon.contact['url']}/#token=a%26b%23c%2F%C3%A5\n"
    command, pipe = [*project.command, "tap", "main", "--json"], subprocess.PIPE
    with subprocess.Popen(command, cwd=project.path, env=project.env, stdout=pipe, stderr=pipe) as tap:
        assert b"tapping" in tap.stderr.readline()
        project.cli("publish", "in", '{"ok": true, "why": ""}')
        tasks = [json.loads(tap.stdout.readline())["task"] for _ in range(3)]
        assert (daemon.stop(), tap.wait(30), tasks) == (0, 0, ["report", "assert", "file"])
