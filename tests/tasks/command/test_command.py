import asyncio
import os
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from foopipes.api import Host, Item, LimitError, Secrets, TaskError, limits
from foopipes.tasks.command import Command, processes
from foopipes.tasks.command.launch import Exit
from tests.support.waiting import eventually


@pytest.fixture
async def run(tmp_path):
    host = Host(tmp_path, None, Secrets())

    async def run(command, *args, data=None, declaration=Command, **arguments):
        task = declaration(command=command, args=args, **arguments)
        task.prepare(SimpleNamespace(folder=tmp_path))
        return (await task.run(Item(data), SimpleNamespace(host=host))).data

    yield run
    await host.close()


def state(pid):
    """As `ps` gives it: Z for a zombie, and nothing once it is gone."""
    return subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()[:1]


async def pids_in(file):
    await eventually(lambda: file.exists() and file.read_text().endswith("\n"))
    return [int(word) for word in file.read_text().split()]


@pytest.mark.parametrize(
    ("data", "options", "written"),
    [
        ({"a": "å"}, {}, '{"a":"å"}'.encode()),
        ("a\r\nb", {}, b"a\r\nb"),
        (b"\xff\n", {}, b"\xff\n"),
        (b"", {}, b""),
        (b"a\nb\r\nc\r", {"line_endings": "CRLF"}, b"a\r\nb\r\nc\r\n"),
        ("a\r\nb", {"line_endings": "LFCR"}, b"a\n\rb"),
        ("å\n".encode(), {"line_endings": "CR", "encoding": "utf-16-le"}, b"\xe5\0\r\0"),
    ],
)
async def test_the_data_is_written_to_stdin_and_passes_on(run, tmp_path, data, options, written):
    assert await run("tee", "got", data=data, stdin=True, **options) == data
    assert (tmp_path / "got").read_bytes() == written


async def test_stdout_is_the_output_and_is_converted_to_utf8(run):
    assert await run("printf", r"\345", stdout=True) == b"\xe5"
    assert await run("printf", r"\345", stdout=True, encoding="latin-1") == "å".encode()


@pytest.mark.parametrize(("data", "cause"), [(b"\xff", "not UTF-8"), ("€", "cannot hold '€'")])
async def test_data_that_cannot_be_converted_fails(run, data, cause):
    with pytest.raises(TaskError, match=cause):
        await run("cat", data=data, stdin=True, encoding="latin-1")


async def test_a_program_can_open_its_pipes_by_name(run):
    assert await run("sh", "-c", "cat /dev/stdin >/dev/stdout", data="a", stdin=True, stdout=True) == b"a"


async def test_a_program_need_not_read_its_input_and_gets_none_by_default(run):
    assert await run("echo", "a", data=bytes(5_000_000), stdin=True, stdout=True) == b"a\n"
    assert await run("cat", data="unsent", stdout=True) == b""


async def test_all_three_pipes_may_flood(run):
    data = os.urandom(5_000_000)
    assert await run("sh", "-c", "head -c 5000000 /dev/zero >&2; cat", data=data, stdin=True, stdout=True) == data


async def test_output_past_the_limit_fails_and_ends_the_program(run, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODY_BYTES", limits.MIB)
    assert len(await run("head", "-c", str(limits.MIB), "/dev/zero", stdout=True)) == limits.MIB
    with pytest.raises(LimitError, match="1 MiB"):
        await run("sh", "-c", "echo $$ >pid; yes; sleep 600", stdout=True)
    assert state(*await pids_in(tmp_path / "pid")) == ""


async def test_a_failure_tells_the_code_and_the_end_of_stderr(run):
    with pytest.raises(TaskError, match=r"(?s)^sh exited with code 3: .*99999\n100000$") as raised:
        await run("sh", "-c", "seq 100000 >&2; exit 3")
    assert len(str(raised.value)) < 2100
    assert not raised.value.transient
    with pytest.raises(TaskError, match="ended by signal 9"):
        await run("sh", "-c", "kill -9 $$")


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        (["no-such-program"], {}, "on the PATH"),
        (["echo a"], {}, "go in `args`"),
        (["./plain"], {}, "not executable"),
        (["./windows"], {}, "CRLF"),
        (["true"], {"cwd": "nowhere"}, "`cwd`.*nowhere"),
        (["true", "a\0b"], {}, "null byte"),
        (["true", "x" * 5_000_000], {}, "too long"),
        (["true"], {"env": {"A=B": "c"}}, "environment variable name"),
    ],
)
async def test_a_program_that_cannot_start_names_the_cause(run, tmp_path, command, options, cause):
    (tmp_path / "plain").write_text("#!/bin/sh\n")
    (tmp_path / "windows").write_bytes(b"#!/bin/sh\r\n")
    (tmp_path / "windows").chmod(0o755)
    with pytest.raises(TaskError, match=cause):
        await run(*command, **options)


@pytest.mark.parametrize("command", ["bin/where", r".\bin\where"])
async def test_a_relative_command_starts_at_the_configs_folder_whatever_the_cwd(run, tmp_path, command):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/where").write_text("#!/bin/sh\npwd\n")
    (tmp_path / "bin/where").chmod(0o755)
    assert await run(command, stdout=True) == f"{tmp_path}\n".encode()
    assert await run(command, stdout=True, cwd="bin") == f"{tmp_path}/bin\n".encode()


async def test_the_environment_is_the_daemons_and_what_is_added(run, monkeypatch):
    monkeypatch.setenv("KEPT", "1")
    script = 'echo "$KEPT,$ADDED"'
    assert await run("sh", "-c", script, env={"ADDED": "2"}, stdout=True) == b"1,2\n"


async def test_a_background_process_that_holds_the_pipes_does_not_hang_the_step(run, monkeypatch):
    monkeypatch.setattr(processes, "LATE_OUTPUT_SECONDS", 0.05)
    pid = int(await run("sh", "-c", "sleep 600 <&0 & echo $!", data=bytes(1_000_000), stdin=True, stdout=True))
    assert state(pid) not in ("", "Z")
    os.kill(pid, signal.SIGKILL)


async def test_output_that_comes_just_after_the_exit_is_kept(run, monkeypatch):
    monkeypatch.setattr(processes, "LATE_OUTPUT_SECONDS", 60)
    assert await run("sh", "-c", "(sleep 0.1; echo late) &", stdout=True) == b"late\n"


async def test_cancelling_lets_the_whole_group_clean_up(run, tmp_path):
    child = "trap 'touch cleaned; exit' TERM; echo $$ >pid; while :; do sleep 0.01; done"
    step = asyncio.create_task(run("sh", "-c", 'sh -c "$0" & wait', child))
    await pids_in(tmp_path / "pid")
    step.cancel()
    await asyncio.wait([step])
    await eventually((tmp_path / "cleaned").exists)


@pytest.mark.parametrize("cancels", [1, 2])
async def test_a_group_that_ignores_term_is_killed_and_leaves_no_zombie(run, tmp_path, monkeypatch, cancels):
    monkeypatch.setattr(processes, "TERM_SECONDS", 0.1 if cancels == 1 else 600)
    step = asyncio.create_task(run("sh", "-c", "trap '' TERM; sleep 600 & echo $$ $! >pids; wait"))
    leader, child = await pids_in(tmp_path / "pids")
    for _ in range(cancels):
        step.cancel()
        await asyncio.wait([step], timeout=0.02)
    await eventually(lambda: step.cancelled() and state(leader) == "" and state(child) in ("", "Z"))


async def test_only_so_many_programs_run_at_once_and_none_leaks_a_descriptor(run, monkeypatch):
    monkeypatch.setattr(processes, "MAX_PROCESSES", 3)
    await run("true")
    descriptors = len(list(Path("/dev/fd").iterdir()))
    script = "touch $$.on; sleep 0.05; ls | wc -l; rm $$.on"
    counts = await asyncio.gather(*(run("sh", "-c", script, stdin=True, stdout=True) for _ in range(20)))
    assert 1 < max(map(int, counts)) <= 3
    assert len(list(Path("/dev/fd").iterdir())) <= descriptors


async def test_bound_values_stay_inside_their_arguments(project):
    steps = """{ command: printf, args: "'[\\"%s\\", \\"%s\\"]' #{a} x#{b}", stdout: true }, parsejson"""
    assert (await project.flow(steps, {"a": "a b; $(id)", "b": "' '"})).outputs == [["a b; $(id)", "x' '"]]


@pytest.mark.parametrize("step", ['{ command: "bin/#{name}" }', '{ command: "true", cwd: "bin/#{name}" }'])
async def test_a_bound_value_does_not_lead_out_of_a_folder(project, step):
    assert "../../x" in (await project.flow(step, {"name": "../../x"})).error


async def test_a_timeout_ends_the_whole_group(project):
    step = "{ command: sh, args: [-c, 'sleep 600 & echo $$ $! >pids; wait'], timeout: 1s, retries: 0 }"
    assert (await project.flow(step)).dead
    leader, child = await pids_in(project.path / "pids")
    assert state(leader) == ""
    await eventually(lambda: state(child) in ("", "Z"))


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
async def test_running_programs_end_with_the_daemon_and_one_left_in_the_background_stays(project, how):
    # A program's input is written after the watchdog has been told of it, so `cat` waits for that.
    project.config("""
        pipelines:
          - when: [{ queue: started }]
            do: [{ command: sh, args: [-c, "sleep 600 & echo $! >kept"] }]
            to:
              - { command: sh, stdin: true, args: [-c, "cat; sleep 600 & echo $$ $! >first; wait"] }
              - { command: sh, stdin: true, args: [-c, "cat; sleep 600 & echo $$ $! >second; wait"] }
    """)
    daemon = project.start("--grace=0")
    [kept], first, second = [await pids_in(project.path / name) for name in ("kept", "first", "second")]
    daemon.stop(how)
    await eventually(lambda: all(state(pid) in ("", "Z") for pid in first + second))
    assert state(kept) not in ("", "Z")
    os.kill(kept, signal.SIGKILL)


async def test_a_subclass_can_give_canned_answers(run, tmp_path):
    class Canned(Command):
        async def execute(self, launch, run):
            return Exit(0, f"{launch.program} {launch.args[0]} {launch.stdin}".encode())

    assert await run("deploy", "now", data=1, declaration=Canned, stdin=True, stdout=True) == b"deploy now b'1'"
