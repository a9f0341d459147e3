import asyncio
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.project import http
from tests.support.waiting import eventually, wait_until

ONE_LISTENER = """
    services: {{ {name}: {{ type: httplistener, {arguments} }} }}
    pipelines: [{{ id: main, when: [{name}], do: [{steps}] }}]
"""


def config(arguments, steps="{ select: body }", name="hook"):
    return ONE_LISTENER.format(name=name, arguments=arguments, steps=steps)


async def post(inside, path, body=None, headers=None, method="POST"):
    return await asyncio.to_thread(http, method, f"{inside.engine.host.webhook_url}/{path}", body, headers)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("path: 'a/{id'", "is not a route"),
        ("methods: [fetch]", "not one of"),
        ("maxBodySize: 1GiB", "256MiB at most"),
        ("token: '${NO_SUCH_VARIABLE:-}'", "token is empty"),
        ("signature: { scheme: github }", "secret"),
        ("signature: { scheme: github, secret: '${NO_SUCH_VARIABLE:-}' }", "secret is empty"),
        ('contentType: "a\\nb"', "one line"),
    ],
)
def test_a_wrong_listener_is_a_load_error(project, arguments, cause):
    [problem] = project.problems(config(arguments))
    assert problem.startswith("1:") and cause in problem


def test_the_manuals_example_loads(project):
    page = (Path(__file__).parents[3] / "docs/webhooks.md").read_text()
    project.env |= {"STRIPE_WEBHOOK_SECRET": "whsec_test", "API_TOKEN": "token"}
    assert len(project.load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]).enabled) == 2


async def test_bytes_and_their_fields_come_through_the_queue(project):
    steps = '{ file: "#{route.name}-#{metadata:route.name}-#{headers.X-Kind}" }'
    async with project.inside(config('path: "up/{name}", methods: PUT', steps)) as inside:
        headers = {"Content-Type": "image/png", "x-kind": "b"}
        assert (await post(inside, "up/a", b"\x89PNG", headers, "PUT")).status == 202
        await eventually(lambda: inside.records)
    assert (project.path / "a-a-b").read_bytes() == b"\x89PNG"


async def test_a_failure_that_the_caller_is_told_of_is_a_failed_run_and_no_dead_letter(project):
    async with project.inside(config("responseBody: auto", '{ select, a: "#{body.private}" }')) as inside:
        answer = await post(inside, "", {})
        assert (answer.status, answer.json) == (500, {"runId": inside.records[0].id})
        assert await inside.dead() == []


async def test_a_script_may_type_the_answer_or_abort(project):
    script = "run.content_type = 'text/html'; return obj.body or run.stop()"
    async with project.inside(config("responseBody: auto", f'{{ script: "{script}" }}')) as inside:
        page = await post(inside, "", "<p>")
        assert (page.headers["Content-Type"], page.body) == ("text/html", b"<p>")
        assert (await post(inside, "")).status == 204


@pytest.mark.parametrize(("form", "status"), [("none", 202), ("auto", 200)])
async def test_no_request_is_refused_while_reloads_replace_the_listener(project, form, status):
    statuses = []

    async def keep_calling():
        while len(statuses) < 200:
            statuses.append((await post(inside, "a", [1])).status)

    async with project.inside(config(f"path: a, responseBody: {form}")) as inside:
        callers = asyncio.gather(*(keep_calling() for _ in range(4)))
        reloads = 0
        while not callers.done():
            reloads += 1
            text = config(f"path: a, responseBody: {form}, maxBodySize: {1000 + reloads}", name=f"h{reloads // 2}")
            await inside.engine.apply(project.load(text, inside.engine.project))
        await callers
        assert (set(statuses), inside.engine.problems) == ({status}, {})


async def test_a_reload_that_removes_the_last_listener_leaves_404(project):
    async with project.inside(config("path: a")) as inside:
        await inside.engine.apply(project.load("pipelines: [{ id: main, do: [log] }]", inside.engine.project))
        assert (await post(inside, "a")).status == 404


def test_two_listeners_on_one_route_are_refused_at_load(project):
    [said] = project.problems("""
        services:
          a: { type: httplistener, path: "x/{id}", methods: [get, post] }
          b: { type: httplistener, path: "X/{name}", methods: [post] }
          c: { type: httplistener, path: "x/{id}" }
        pipelines: [{ when: [a, b, c], do: [log] }]
    """)
    assert said.startswith("3:3: it has the same route and method as 'a'")


def test_a_port_in_use_stops_the_start_with_a_plain_message(project):
    project.config(config("path: a"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = project.cli("run", "--admin-port=0", f"--port={taken.getsockname()[1]}", code=1).stderr
    assert "--port" in said and "Traceback" not in said


@pytest.mark.slow
def test_what_was_answered_202_survives_a_kill(project):
    project.config(config("path: a", "{ command: sleep, args: '600' }"))
    daemon = project.start()
    assert daemon.hook("a", {"n": 1}).status == 202
    daemon.kill()
    project.config(config("path: a", "{ select: body }, { file: out, append: true }"))
    project.run_until_idle()
    assert project.lines("out") == [{"n": 1}]


@pytest.mark.slow
def test_at_shutdown_a_caller_gets_its_answer_within_the_grace_and_503_after(project):
    steps = """{ command: sh, args: [-c, 'touch $0.began; until [ -e $0.go ]; do sleep 0.02; done', "#{route.n}"] }"""
    project.config(config('path: "{n}", responseBody: auto', steps))
    daemon = project.start("--grace=2")
    with ThreadPoolExecutor() as threads:
        quick, stuck = threads.submit(daemon.hook, "quick"), threads.submit(daemon.hook, "stuck")
        wait_until(lambda: len(list(project.path.glob("*.began"))) == 2)
        stopped = threads.submit(daemon.stop)
        wait_until(lambda: daemon.hook("no/route").status == 503)
        project.write("quick.go", "")
        assert (quick.result().status, stuck.result().status, stopped.result()) == (200, 503, 0)
    assert "Traceback" not in daemon.log
