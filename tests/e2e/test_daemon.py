import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import wait_until
from tests.support.web import Reply, Web

pytestmark = pytest.mark.slow

ECHO = "pipelines: [{ id: echo, when: [{ queue: in }], to: [{ file: out, append: true }] }]"


def test_kills_at_any_moment_lose_nothing(project):
    with Web() as web:
        web.on("/", Reply())
        project.config(f"""
            pipelines:
              - {{ id: split, when: [{{ queue: in }}], do: [{{ select: "$[*]" }}], to: [{{ publish: part }}] }}
              - {{ id: send, semaphore: 4, when: [{{ queue: part }}], to: [{{ http: "{web.url}/", method: post }}] }}
        """)
        project.publish("in", *(list(range(n, n + 10)) for n in range(0, 1000, 10)))
        for mark in 100, 400, 700:
            daemon = project.start()
            wait_until(lambda mark=mark: len(web.requests) >= mark)
            daemon.kill()
        project.run_until_idle()
        assert {request.json for request in web.requests if request.body} == set(range(1000))


def test_a_message_that_kills_the_process_ends_as_a_dead_letter_and_spares_the_rest(project):
    project.config("""
        pipelines:
          - when: [{ queue: in }]
            do: [{ script: "os._exit(9)", imports: os, if: obj == 3 }]
            to: [{ file: out, append: true }]
    """)
    project.publish("in", *range(6))
    codes = [project.run_until_idle(code=None).returncode for _ in range(11)]
    assert (codes, set(project.lines("out"))) == ([9] * 10 + [1], {0, 1, 2, 4, 5})
    assert [(letter["reason"], letter["data"]) for letter in project.dead()] == [("crashes", 3)]


def test_one_process_owns_a_data_folder_and_its_contact_file_is_private(project):
    project.config(ECHO)
    daemon = project.start()
    assert f"process {daemon.process.pid}" in project.cli("run", "--admin-port=0", code=1).stderr
    contact = project.path / ".foopipes/admin.json"
    assert contact.stat().st_mode & 0o777 == 0o600
    assert (daemon.stop(signal.SIGINT), contact.exists()) == (0, False)


def test_a_long_synchronous_fan_out_does_not_hold_up_a_stop(project):
    steps = "{ file: began }, { select: '$[*]' }, { select: 'event:$[*]' }, { select: 'event:$[*]' }, { where: no }"
    project.config(f"pipelines: [{{ when: [{{ queue: in }}], do: [{steps}] }}]")
    project.publish("in", list(range(5000)))
    daemon = project.start("--grace=0.1")
    wait_until((project.path / "began").exists)
    assert (daemon.get("/healthz").status, daemon.stop()) == (200, 0)


def test_sighup_picks_up_a_rotated_secret_file(project):
    project.write("secret", "first")
    project.config("pipelines: [{ when: [{ queue: in }], do: [{ text: '${file:secret}' }], to: [{ file: out }] }]")
    daemon = project.start()
    project.write("secret", "second")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in daemon.log)
    project.cli("publish", "in", "--await")
    assert (project.path / "out").read_text() == "second"


def test_json_logs_name_the_run_and_mask_secrets(project):
    project.env["API_TOKEN"] = "hunter2hunter2"
    project.config("pipelines: [{ id: a, when: [{ queue: started }], do: [{ log: '#{runId} #{env:API_TOKEN}' }] }]")
    logged = project.cli("run", "--until-idle", "--log-format=json").stderr
    [line] = [line for line in map(json.loads, logged.splitlines()) if line.get("pipeline") == "a"]
    assert line["message"] == f"{line['runId']} ***"


def test_a_backlog_that_was_left_behind_is_reported(project):
    project.config(ECHO)
    project.publish("in", 1, 2)
    project.config(ECHO.replace("id: echo", "id: renamed"))
    assert "2 messages are kept for 'echo'" in project.run_until_idle().stderr


@pytest.mark.parametrize("arguments", [("run",), ("validate",), ("publish", "in"), ("validate", "nowhere")])
def test_a_bad_config_exits_with_2_and_no_traceback(project, arguments):
    project.config("pipelines: [{ do: [lgo] }]")
    said = project.cli(*arguments, code=2).stderr
    assert said.startswith("foopipes: there is no config" if "nowhere" in arguments else "foopipes.yml:1:20: unknown")


def test_loading_a_plain_config_imports_no_heavy_library(project):
    project.config(ECHO)
    script = (
        "import sys, pathlib; from foopipes import daemon, Secrets; "
        "daemon.load(pathlib.Path('.'), Secrets()); print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=project.path, text=True).split()
    assert not {"aiohttp", "aiormq", "elasticsearch", "lxml", "pydantic", "rich"} & set(imported)


def test_the_quick_start_works_as_it_says(project):
    sample = Path(__file__).parents[2] / "samples/quickstart"
    for name in "foopipes.yml", "orders.json":
        project.write(name, (sample / name).read_bytes())
    daemon = project.start()
    project.cli("publish", "import")
    assert daemon.hook("orders", {"id": 7, "total": 500, "lines": [{"sku": "sofa", "quantity": 1}]}).status == 202
    project.cli("publish", "import", '{"file": "missing.json"}')
    stored = {"1001-lamp.json", "1001-desk.json", "1003-chair.json", "7-sofa.json"}
    wait_until(lambda: {file.name for file in project.path.glob("out/lines/*")} == stored)
    wait_until(lambda: "missing.json" in json.dumps(project.dead()))


def test_a_listener_that_a_reload_adds_is_announced(project):
    project.config(ECHO)
    project.start()
    project.config("services: { hook: { type: httplistener } }\npipelines: [{ when: [hook] }]")
    wait_until(lambda: json.loads((project.path / ".foopipes/admin.json").read_text())["webhookUrl"])
