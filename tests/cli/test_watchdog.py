import signal
import sys
import time

import pytest

from tests.support.waiting import wait_until

LIMIT = 1
HASTY = f"from foopipes import cli; from foopipes.core import limits; limits.BLOCKED_LOOP_SECONDS = {LIMIT}; cli.main()"
MODULE = """
    import re, time
    async def sleeps(data): time.sleep(600)
    def searches(data): re.match("(a|aa)+$", "a" * 90 + "!")
    async def sums(data): sum(range(10**15))
    async def dawdles(data): time.sleep(0.1); return data
"""


def configure(project, step):
    project.command = (sys.executable, "-P", "-c", HASTY)
    project.write("modules/m.py", MODULE)
    project.config(
        f"pipelines:\n  - when: [{{ queue: in }}]\n    do: [{step}]\n    to: [{{ file: out, append: true }}]"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "code", "where"),
    [
        ("{ module: m, function: sleeps }", 70, "m.py:2 in sleeps"),
        ("""{ log: x, if: "re.match('(a|aa)+$', 'a' * 90 + '!')" }""", 70, "foopipes.yml:3"),
        ("{ module: m, function: searches }", -signal.SIGPROF, 'm.py", line 3 in searches'),
        ("{ module: m, function: sums }", -signal.SIGPROF, 'm.py", line 4 in sums'),
    ],
)
def test_a_blocked_daemon_says_where_and_exits_with_nothing_settled(project, step, code, where):
    configure(project, step)
    project.publish("in", {"n": 1})
    assert where in project.run_until_idle(code=code).stderr
    configure(project, "log")
    project.run_until_idle()
    assert (project.lines("out"), project.dead()) == ([{"n": 1}], [])


@pytest.mark.slow
def test_the_crash_count_finds_the_message(project):
    configure(project, "{ module: m, function: sleeps, if: obj.bad }")
    project.publish("in", {"bad": True}, {"bad": False})
    while project.run_until_idle(code=None).returncode == 70:
        pass
    assert [(letter["reason"], letter["data"]) for letter in project.dead()] == [("crashes", {"bad": True})]
    assert {"bad": False} in project.lines("out")


@pytest.mark.slow
@pytest.mark.parametrize("step", ["{ module: m, function: dawdles }", "{ log: x, if: 'sum(range(500_000)) < 0' }"])
def test_many_short_blocks_are_not_one_long_one(project, step):
    configure(project, step)
    project.publish("in", *range(1, 41))
    project.run_until_idle()
    assert sorted(project.lines("out")) == list(range(1, 41))


@pytest.mark.slow
def test_a_daemon_that_was_stopped_goes_on(project):
    configure(project, "log")
    daemon = project.start()
    daemon.process.send_signal(signal.SIGSTOP)
    time.sleep(4 * LIMIT)
    daemon.process.send_signal(signal.SIGCONT)
    project.publish("in", 1)
    wait_until(lambda: project.lines("out") == [1])
    assert daemon.stop() == 0
