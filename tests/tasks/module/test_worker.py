import os
import signal
import subprocess

import pytest

from foopipes.tasks.module.node import worker
from foopipes.testing.virtual_time import run_virtually
from tests.support.node import needs_node
from tests.support.waiting import eventually, wait_until

pytestmark = needs_node

MODULE = """
    const fs = require("fs");
    const waiting = [];
    const began = () => { fs.writeFileSync("pid.new", `${process.pid}\\n`); fs.renameSync("pid.new", "pid"); };
    const actions = {
      pid: () => process.pid,
      meet: () => new Promise((resolve) => {
        if (waiting.push(resolve) === 20) waiting.forEach((go) => go(process.pid));
      }),
      dieOnce: () => (fs.existsSync("pid") ? "again" : (began(), process.exit(3))),
      never: () => new Promise(began),
      spin: () => { began(); for (;;); },
      untilGo: () => new Promise((resolve) => {
        began();
        setInterval(() => fs.existsSync("go") && resolve("done"), 20);
      }),
    };
    exports.main = (action) => actions[action]();
"""
CONFIG = """
    pipelines:
      - when: [{ queue: in }]
        do: [{ module: m, retryInterval: 1ms }]
        to: [{ file: out.jsonl, append: true }]
      - { when: [{ queue: brief }], do: [{ module: m, timeout: 500ms, retries: 0 }] }
"""


@pytest.fixture(autouse=True)
def module(project):
    project.write("modules/m.js", MODULE)


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


async def ask(project, inside, action):
    before = len(project.lines("out.jsonl"))
    await inside.publish("in", action)
    return (await eventually(lambda: project.lines("out.jsonl")[before:]))[0]


async def test_one_worker_serves_calls_at_once_and_ends_with_the_daemon(project):
    pids = (await project.settle(CONFIG, *["meet"] * 20)).outputs
    assert pids == pids[:1] * 20
    assert not alive(pids[0])


async def test_a_call_whose_worker_dies_is_retried_on_a_new_one(project):
    assert (await project.settle(CONFIG, "dieOnce")).outputs == ["again"]


async def test_a_timeout_spares_a_worker_that_is_not_blocked(project, monkeypatch):
    monkeypatch.setattr(worker, "_AFTER_CANCELLING", (30, 30))
    async with project.inside(CONFIG) as inside:
        pid = await ask(project, inside, "pid")
        await inside.publish("brief", "never")
        await eventually(inside.dead)
        assert await ask(project, inside, "pid") == pid


@pytest.mark.slow
async def test_a_hung_worker_is_killed_and_its_other_calls_are_retried(project):
    async with project.inside(CONFIG) as inside:
        hung = await ask(project, inside, "pid")
        await inside.publish("in", "untilGo")
        await eventually((project.path / "pid").exists)
        await inside.publish("brief", "spin")
        await eventually(inside.dead)
        assert await ask(project, inside, "pid") != hung
        project.write("go", "")
        await eventually(lambda: "done" in project.lines("out.jsonl"))
        await eventually(lambda: not alive(hung))
        assert len(await inside.dead()) == 1


async def test_a_worker_that_hangs_with_no_timeout_is_killed_in_the_end(project, monkeypatch):
    monkeypatch.setattr(worker, "_SECONDS_BETWEEN_CHECKS", 0.05)
    monkeypatch.setattr(worker, "_WHILE_WORKING", (0.1, 0.5))
    assert "event loop was blocked" in (await project.flow("{ module: m, retries: 0 }", "spin")).error


def test_a_virtual_clock_waits_for_the_worker(project):
    assert run_virtually(project.flow("{ module: m, timeout: 30s, retries: 0 }", "pid"), 0).outputs


def test_a_busy_worker_ends_when_the_daemon_is_killed(project):
    project.config(CONFIG)
    daemon = project.start()
    project.publish("in", "spin")
    [pid] = wait_until(lambda: project.lines("pid"))
    daemon.kill()
    wait_until(lambda: not alive(pid))


def test_a_call_finishes_in_the_grace_period_after_ctrl_c(project):
    project.config(CONFIG)
    daemon = project.start("--grace=60s")
    project.publish("in", "untilGo")
    [pid] = wait_until(lambda: project.lines("pid"))
    assert os.getpgid(pid) != os.getpgid(daemon.process.pid)  # A terminal signals the daemon's whole group.
    daemon.process.send_signal(signal.SIGINT)
    project.write("go", "")
    assert daemon.process.wait(60) == 0
    assert (project.lines("out.jsonl"), project.lines("pid"), alive(pid)) == (["done"], [pid], False)


def test_an_edit_to_a_file_that_a_module_requires_is_picked_up(project):
    project.write("modules/m.js", "const word = require('./lib/word'); exports.main = () => word;")
    project.write("modules/lib/word.js", "module.exports = 'old';")
    project.config(CONFIG)
    project.start()

    def answers(word):
        project.publish("in", {})
        return word in project.lines("out.jsonl")

    wait_until(lambda: answers("old"))
    project.write("modules/lib/word.js", "module.exports = 'new';")
    wait_until(lambda: answers("new"))
