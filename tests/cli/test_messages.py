import json
import signal
import subprocess
import tracemalloc

import pytest

from foopipes.cli.data import checked_lines
from tests.support.waiting import wait_until

CONFIG = """
pipelines:
  - { id: main, when: [{ queue: in }], do: [{ assert: "obj != 'bad'" }], to: [{ file: out.jsonl, append: true }] }
  - { id: rows, name: Split rows, continueOnError: true, do: [{ select: "$[*]" }, { assert: "obj != 'bad'" }] }
  - { id: stuck, do: [{ file: began }, { select: "$[*]" }, { throttle: 1/h }] }
"""


@pytest.fixture(autouse=True)
def config(project):
    project.config(CONFIG)


@pytest.mark.slow
def test_lines_saved_on_windows_arrive_exactly_and_in_order(project):
    project.write("in.jsonl", '\ufeff{"a": "å\u2028"}\r\n\r\n18446744073709551617\r\n"no line break"'.encode())
    project.cli("publish", "in", "@in.jsonl", "--lines")
    project.run_until_idle()
    assert project.lines("out.jsonl") == [{"a": "å\u2028"}, 2**64 + 1, "no line break"]


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (["-", "--lines"], b"1\n\n{oops}\n4\n", "standard input: not valid JSON at line 3"),
        (["-", "--lines"], b'1\n"\xe5"\n', "line 2"),
        (["-", "--lines"], b"1\n" + b"[" * 300 + b"]" * 300, "line 2"),
        (["{oops"], b"", "DATA: not valid JSON"),
        (["-"], b"", "it is empty"),
        (["@none.json"], b"", "cannot read none.json"),
        (["--defer", "5"], b"", "needs a unit"),
        (["--lines", "--binary"], b"", "cannot go together"),
    ],
)
def test_bad_data_is_a_bad_call_and_nothing_is_sent(project, arguments, stdin, cause):
    assert cause in project.cli("publish", "in", *arguments, stdin=stdin, code=2).stderr
    assert not (project.path / ".foopipes").exists()


def test_a_big_input_is_checked_and_batched_in_bounded_memory(project):
    line = json.dumps({"text": "x" * 1000}).encode() + b"\n"
    file = project.write("big.jsonl", line * 60_000)
    tracemalloc.start()
    with checked_lines(f"@{file}") as batches:
        counts = [divmod(len(batch), len(line)) for batch in batches]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert tuple(map(sum, zip(*counts, strict=True))) == (60_000, 0)
    assert peak < file.stat().st_size / 3


@pytest.mark.slow
def test_a_message_that_nothing_would_take_is_refused_and_not_kept(project):
    assert "did you mean 'in'" in project.cli("publish", "inn", code=1).stderr
    assert project.dead() == []
    project.config("services: { queue: { type: inmemoryqueue } }" + CONFIG)
    assert "kept in memory" in project.cli("publish", "in", code=1).stderr


@pytest.mark.slow
def test_an_awaited_failure_fails_the_command_and_the_other_lines_still_run(project):
    said = project.cli("publish", "in", "-", "--lines", "--await", stdin='"bad"\n2\n', code=1).stderr
    assert "the awaited pipeline 'main' failed" in said
    assert (project.lines("out.jsonl"), [letter["data"] for letter in project.dead()]) == ([2], ["bad"])


@pytest.mark.slow
def test_invoke_prints_exact_outputs_and_fails_if_an_item_did(project):
    project.env["API_TOKEN"] = "hunter2"
    project.config('config: { token: "${API_TOKEN}" }' + CONFIG)
    done = project.cli("invoke", "Split rows", '["hunter2", "bad", {"a": "\\u009b"}]', code=1)
    assert done.stdout == '"hunter2"\n{"a":"\\u009b"}\n'
    assert "1 item failed" in done.stderr
    assert "foopipes.yml:3" in project.cli("invoke", "main", '"bad"', code=1).stderr


def test_ctrl_c_ends_a_command_that_works_directly(project):
    command = [*project.command, "invoke", "stuck", "[1, 2]"]
    with subprocess.Popen(command, cwd=project.path, env=project.env, stderr=subprocess.PIPE) as invoking:
        wait_until((project.path / "began").exists)
        invoking.send_signal(signal.SIGINT)
        assert b"Traceback" not in invoking.communicate(timeout=30)[1]
    assert invoking.returncode == 1
