"""Each version of a watched file is delivered once, as it was, or its run fails saying so."""

import pytest

from tests.support.waiting import wait_until

CONFIG = """
    services: { inbox: { type: filewatcher, path: inbox, stableFor: 20ms, %s } }
    pipelines:
      - id: main
        when: [%s]
        semaphore: 1
        from: [{ %s, format: csv }]
        do: [%s]
        to: [{ file: out, append: true }]
        then: [{ file: finished, append: true }]
      - %s
"""
CHECK = """{ assert: "obj.day != 'bad'" }"""
HOLD = """{ command: sh, args: [-c, 'echo 1 >> begun; until [ -e go ]; do sleep 0.02; done'], keepResult: false }"""


def config(*, archive=False, when="inbox", read='readfile: "#{path}"', steps=CHECK, other="{ id: other, do: [log] }"):
    return CONFIG % ("archive: done" if archive else "", when, read, steps, other)


def drop(project, *days, name="a.csv"):
    project.write("inbox/.draft", "\n".join(["day", *days, ""])).replace(project.path / "inbox" / name)


def days(project):
    return [row["day"] for row in project.lines("out")]


def backlog(daemon):
    return {queue["pipeline"]: queue["backlog"] for queue in daemon.api("GET", "queues").json["items"]}.get("main")


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"read": 'readfile: "#{name}", path: inbox'},
        {"read": "readfile: ./inbox/a.csv"},
        {"when": "{ queue: import }", "other": "{ when: [inbox], to: [{ publish: import }] }"},
    ],
)
def test_a_replaced_version_fails_and_neither_it_nor_its_replay_reads_the_new_one(project, options):
    project.config(config(**options))
    daemon = project.start()
    daemon.api("POST", "pipelines/main/pause")
    for count, day in enumerate(["monday", "friday"], 1):
        drop(project, day)
        wait_until(lambda count=count: backlog(daemon) == count)
    daemon.api("POST", "pipelines/main/resume")
    wait_until(lambda: project.lines("finished"))
    [letter] = project.dead()
    assert "a.csv was replaced after it triggered" in letter["error"]["message"]
    project.cli("dead", "replay", "--all")
    wait_until(lambda: "has a run of its own" in project.cli("runs", "--json").stdout)
    assert (days(project), len(project.lines("finished")), project.dead()) == (["friday"], 1, [])


@pytest.mark.parametrize("in_place", [True, False])
def test_a_file_that_is_replaced_while_it_streams_gives_no_row_of_the_new_one(project, in_place):
    project.config(config(steps=HOLD.replace(" }", ", if: obj.day == 'first' }")))
    old, new = "o" * 999, "n" * 999
    drop(project, "first", *[old] * 1000)
    project.start()
    wait_until(lambda: project.lines("begun"))
    if in_place:
        project.write("inbox/a.csv", "\n".join(["day", "other", *[new] * 1000]))
    else:
        drop(project, "other", *[new] * 1000)
    project.write("go", "")
    wait_until(lambda: len(project.lines("finished")) == (1 if in_place else 2))
    first_run = days(project)[1 : days(project).index("other")]
    assert (set(first_run), len(first_run) == 1000, days(project).count(new)) == ({old}, not in_place, 1000)
    assert ["while this run was reading" in letter["error"]["message"] for letter in project.dead()] == [
        True
    ] * in_place


@pytest.mark.slow
@pytest.mark.parametrize("archive", [False, True])
@pytest.mark.parametrize("runs_between", [False, True])
def test_a_file_that_is_mended_and_replayed_is_delivered_once(project, archive, runs_between):
    project.config(config(archive=archive))
    drop(project, "bad")
    project.run_until_idle(code=1)
    drop(project, "good")
    if runs_between:
        project.run_until_idle()
    project.cli("dead", "replay", "--all")
    project.run_until_idle()
    assert (days(project), project.dead(), (project.path / "done/a.csv").exists()) == (["good"], [], archive)


@pytest.mark.slow
def test_with_no_watcher_to_take_a_mended_file_the_replay_reads_it(project):
    project.config(config())
    drop(project, "bad")
    project.run_until_idle(code=1)
    project.config(config(when="{ queue: other }"))
    drop(project, "good")
    project.cli("dead", "replay", "--all")
    project.run_until_idle()
    assert days(project) == ["good"]


@pytest.mark.slow
def test_the_replay_of_a_file_that_was_removed_fails(project):
    project.config(config(archive=True))
    drop(project, "bad")
    project.run_until_idle(code=1)
    (project.path / "inbox/a.csv").unlink()
    project.cli("dead", "replay", "--all")
    project.run_until_idle(code=1)
    assert "No such file" in project.dead()[0]["error"]["message"]


@pytest.mark.slow
@pytest.mark.parametrize("live", [False, True])
def test_a_file_is_archived_once_the_last_pipeline_has_succeeded_by_a_replay(project, live):
    other = "{ id: other, when: [inbox], to: [{ command: test, args: [-e, go] }, { set: 'state:a', value: 1 }] }"
    project.config(config(archive=True, other=other))
    drop(project, "bad")
    project.run_until_idle(code=1)
    project.config(config(archive=True, other=other, steps="log"))
    project.cli("dead", "replay", "--pipeline", "main")
    project.run_until_idle()
    assert (project.path / "inbox/a.csv").exists()
    project.write("go", "")
    if live:
        project.start()
    project.cli("dead", "replay", "--all")
    if not live:
        project.run_until_idle()
    wait_until((project.path / "done/a.csv").exists)
    assert days(project) == ["bad"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["stop", "kill", "reload"])
def test_files_that_wait_for_their_runs_are_not_sent_again(project, how):
    project.config(config(archive=True))
    daemon = project.start()
    daemon.api("POST", "pipelines/main/pause")
    for number in range(70):
        drop(project, str(number), name=f"{number}.csv")
    wait_until(lambda: backlog(daemon) == 64)
    if how == "reload":
        project.config(config(archive=True).replace("20ms", "30ms"))
        wait_until(lambda: backlog(daemon) == 70, 60)
    else:
        getattr(daemon, how)()
        daemon = project.start()
    daemon.api("POST", "pipelines/main/resume")
    wait_until(lambda: not any((project.path / "inbox").iterdir()) and not backlog(daemon))
    assert (sorted(map(int, days(project))), project.dead()) == (list(range(70)), [])


@pytest.mark.slow
def test_a_mended_row_of_an_archived_file_joins_its_export(project):
    project.config("""
        services: { inbox: { type: filewatcher, path: inbox, stableFor: 20ms, archive: done } }
        pipelines:
          - when: [inbox]
            continueOnError: true
            from: [{ readfile: "#{path}", format: csv }]
            to: [{ file: export.csv, format: csv }]
    """)
    project.write("inbox/a.csv", "sku;name\na;Lamp\nb;Rug; red\nc;Chair\n")
    project.run_until_idle(code=1)
    assert (project.path / "done/a.csv").exists()
    project.cli("dead", "replay", project.dead()[0]["id"], "--data", '"b;Rug"')
    project.run_until_idle()
    assert (project.path / "export.csv").read_text().split() == ["sku,name", "a,Lamp", "c,Chair", "b,Rug"]
