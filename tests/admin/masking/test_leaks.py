import json
import shutil

import pytest

from tests.support.history import stored_history
from tests.support.waiting import wait_until

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
HOOK = """
    services: { hook: { type: httplistener, path: in } }
    pipelines:
      - { id: main, when: [hook], continueOnError: true, do: [%s], to: [{ file: out, append: true }] }
      - { when: [{ queue: pipeline.failed }, { queue: pipeline.completed }], to: [{ file: alerts, append: true }] }
"""
TELLS = """log, { log: "got #{query.api_key}" }, { report: "got #{body.token}" },"""
FAILS = """{ script: "raise ValueError(str(obj))" }"""


def everything_shown(project, daemon):
    wait_until(lambda: project.lines("alerts") and project.dead())
    shown = [project.dead(), project.lines("alerts"), daemon.api("GET", "runs").json]
    daemon.stop()
    return repr([shown, daemon.log, stored_history(project)])


@pytest.mark.slow
def test_a_webhooks_secret_parameters_are_masked_and_replayed_whole(project):
    project.config(HOOK % (TELLS + FAILS))
    daemon = project.start()
    daemon.hook("in?api_key=hunter2q&page=seven&Key=ab", b"token=hunter2f&text=hello", FORM)
    assert "hunter2" not in everything_shown(project, daemon)
    [letter] = project.dead()
    data = letter["data"]
    assert data["query"] == {"api_key": "***", "page": "seven", "Key": "***"}
    assert data["body"] == {"token": "***", "text": "hello"}

    project.config(HOOK % "log")
    data["body"]["text"] = "edited"
    project.cli("dead", "replay", letter["id"], "--data", json.dumps(data))
    project.run_until_idle()
    [replayed] = project.lines("out")
    assert replayed["query"] == {"api_key": "hunter2q", "page": "seven", "Key": "ab"}
    assert replayed["body"] == {"token": "hunter2f", "text": "edited"}


@pytest.mark.slow
def test_they_are_masked_in_an_item_that_was_reshaped_and_set_aside(project):
    steps = """{ select: "body.rows[*]" }, { select, key: "#{key}", who: "#{event:query.token}" }, """
    project.config(HOOK % (steps + FAILS))
    daemon = project.start()
    daemon.hook("in?token=hunter2q", {"rows": [{"key": "plain"}]})
    assert "hunter2" not in everything_shown(project, daemon)
    [letter] = project.dead()
    assert letter["data"] == {"key": "plain", "who": "***"}

    project.config(HOOK % (steps + "{ script: return obj }"))
    project.cli("dead", "replay", letter["id"], "--data", '{"key": "edited", "who": "***"}')
    project.run_until_idle()
    assert project.lines("out") == [{"key": "edited", "who": "hunter2q"}]


@pytest.mark.slow
def test_a_number_is_masked_and_its_mask_is_never_replayed(project):
    config = "pipelines: [{ when: [{ queue: in }], do: [log, { assert: obj.ok }], to: [{ file: out, append: true }] }]"
    project.config(config)
    project.env["DOOR_PIN"] = "48151623"
    project.publish("in", {"pin": 48151623})
    assert "48151623" not in project.run_until_idle(code=1).stderr
    [letter] = project.dead()
    assert letter["data"] == {"pin": "***"}

    replay = ("dead", "replay", letter["id"], "--data", '{"pin": "***", "ok": true}')
    del project.env["DOOR_PIN"]
    assert "holds the mask" in project.cli(*replay, code=1).stderr
    project.env["DOOR_PIN"] = "48151623"
    project.cli(*replay)
    project.run_until_idle()
    assert project.lines("out") == [{"pin": 48151623, "ok": True}]


async def test_what_only_a_child_prints_is_masked_before_it_is_cut(project, monkeypatch):
    project.env["SERVICE_PASS"] = "hunter2hunter2"
    monkeypatch.setenv("SERVICE_PASS", "hunter2hunter2")
    script = """printf "$SERVICE_PASS%1980s$DB_PASS" x >&2; exit 1"""
    flow = await project.flow(f"{{ command: sh, args: [-c, '{script}'], env: {{ DB_PASS: '#{{$}}' }} }}", "swordfish")
    assert flow.error.split() == ["sh", "exited", "with", "code", "1:", "***", "x***"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [
        "{ command: env, stdout: true }",
        """{ script: "import subprocess; return subprocess.getoutput('env')" }""",
        pytest.param("{ module: m }", marks=pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")),
    ],
)
def test_no_child_gets_the_admin_token_though_the_config_may_name_it(project, step):
    project.env.update(FOOPIPES_ADMIN_TOKEN="admin-admin", KEPT="inherited")
    project.write("modules/m.js", "exports.main = async () => JSON.stringify(process.env);")
    project.config(
        f'pipelines: [{{ id: child, do: [{step}] }}, {{ id: own, do: [text: "${{FOOPIPES_ADMIN_TOKEN}}"] }}]'
    )
    seen = project.cli("invoke", "child").stdout
    assert "inherited" in seen and "admin-admin" not in seen
    assert json.loads(project.cli("invoke", "own").stdout) == "admin-admin"


def test_a_parameter_cannot_garble_the_announcement_of_its_run(project):
    project.config(HOOK % FAILS)
    project.start().hook("in?sort_key=status&key=main", {})
    wait_until(lambda: project.lines("alerts"))
    assert [(alert["pipeline"], alert["status"]) for alert in project.lines("alerts")] == [("main", "failed")]
