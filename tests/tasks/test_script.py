import hashlib
import os
from fnmatch import fnmatch
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.support.waiting import eventually, wait_until


def pipeline(script, *, after="", options=""):
    """A config whose script starts on line 5."""
    body = "".join(f"          {line}\n" for line in script.splitlines())
    return (
        f"pipelines:\n  - when: [{{ queue: in }}]\n    do:\n      - script: |\n{body}"
        f"      - {after or '{ log, level: debug }'}\n    to: [{{ file: out.jsonl, append: true }}]\n    {options}\n"
    )


@pytest.mark.parametrize(
    ("script", "data", "expected"),
    [
        ("obj.a.b += 1; del obj.c; return obj;", {"a": {"b": 1}, "c": 0}, [{"a": {"b": 2}}]),
        ("obj.a = {}\nobj.a.b = obj.missing\nreturn obj", {}, [{"a": {"b": None}}]),
        ("yield from (i.n for i in obj.items)", {"items": [{"n": 1}, {"n": 2}]}, [1, 2]),
        ("return json.dumps(obj)", {"items": 1, "keys": 2}, ['{"items": 1, "keys": 2}']),
        ("import copy\nreturn {**copy.deepcopy(obj)}", {"items": 1, "keys": 2}, [{"items": 1, "keys": 2}]),
        ("return '{0.a}'.format(obj)", {"a": 1}, ["1"]),
        ("yield 0\nyield None\nyield False\nyield ''\nyield []", {}, [0, False, "", []]),
        ("obj.a = 1", {}, []),
        ("# nothing", {}, []),
        ('return """a\n  b ${HOME} #{x}\n"""', {}, ["a\n  b ${HOME} #{x}\n"]),
        ("row = {}\nfor row['n'] in range(300):\n    yield row", {}, [{"n": n} for n in range(300)]),
        ("def pair():\n    yield 1\n    yield 2\nreturn list(pair())", {}, [[1, 2]]),
        ("class A:\n    __x = 1\n    def x(self): return self.__x\nreturn A().x()", {}, [1]),
        ("match obj:\n    case {'a': math.pi}: return 'pi'", {"a": 3.141592653589793}, ["pi"]),
        ("return metadata.topic, datetime.date(2024, 1, 2), obj + 1", 2**70, [["in", "2024-01-02", 2**70 + 1]]),
    ],
)
async def test_a_script_is_the_body_of_a_function(project, script, data, expected):
    flow = await project.settle(pipeline(script), data)
    assert (flow.outputs, flow.dead) == (expected, [])


async def test_nothing_that_a_script_changes_is_seen_by_another_item(project):
    change = "obj.s.append(1); metadata.m.append(1); config.c.append(1); return [obj.s, metadata.m, config.c]"
    steps = f'{{ set: "metadata:m", value: [] }}, {{ select: "rows[*]", s: "#{{s}}" }}, {{ script: "{change}" }}'
    flow = await project.flow(steps, {"rows": [{}, {}], "s": []}, head="config: { c: [] }")
    assert flow.outputs == [[[1], [1], [1]]] * 2


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("x = 1\n\nreturn obj['sku']", "KeyError: 'sku' (*foopipes.yml:7)"),
        ("def f():\n    return json.loads('x')\nyield 1\nyield f()", "JSONDecodeError: *foopipes.yml:6)"),
        ("return (obj\n  .a\n  .b)", "AttributeError: *foopipes.yml:7)"),
        ("import sys\nsys.exit(3)", "SystemExit: 3 (*foopipes.yml:6)"),
        ("yield 1\nraise KeyboardInterrupt", "KeyboardInterrupt (*foopipes.yml:6)"),
        ("import asyncio\nraise asyncio.CancelledError", "CancelledError (*foopipes.yml:6)"),
        ("return next(iter([]))", "StopIteration (*foopipes.yml:5)"),
        ("run.positon = 1", "AttributeError: *positon*"),
        ("return {'a': math.nan}", "the result is not JSON at $.a: *"),
        ("run.attributes['seen'] = {1}", "run.attributes is not JSON at $.seen: a set*"),
    ],
)
async def test_a_failure_names_its_cause_and_costs_only_the_item(project, script, message):
    flow = await project.settle(pipeline(script), {})
    assert fnmatch(flow.error, message), flow.error


@pytest.mark.parametrize(("script", "line"), [("return 1 +", 5), ("x = 1\nif x\n  pass", 6), ("x = 1\n\nbreak", 7)])
def test_a_syntax_error_is_found_at_load(project, script, line):
    [problem] = project.problems(pipeline(script))
    assert "SyntaxError" in problem and f"foopipes.yml:{line})" in problem


async def test_stop_aborts_the_run_whatever_the_script_catches(project):
    flow = await project.settle(pipeline("try:\n    run.stop('enough')\nexcept Exception:\n    return 1"), {})
    [record] = flow.records
    assert (record.status, record.abort_reason, flow.outputs, flow.dead) == ("aborted", "enough", [], [])


async def test_attributes_and_the_cache_are_shared_by_a_runs_items(project):
    script = "run.attributes.setdefault('ns', []).append(obj); run.cache.setdefault('s', set()).add(obj)"
    steps = f"""{{ select: "$[*]" }}, {{ script: "{script}; return len(run.cache['s'])" }},
        {{ select, size: "#{{$}}", ns: "#{{run:ns}}" }}, collect"""
    flow = await project.flow(steps, [5, 5], [6])
    assert flow.outputs == [[{"size": 1, "ns": [5]}, {"size": 1, "ns": [5, 5]}], [{"size": 1, "ns": [6]}]]


async def test_parallel_items_lose_no_change_to_an_attribute(project):
    script = "import time; ns = run.attributes.ns; time.sleep(0.01); ns.append(obj); return 1"
    steps = f"""{{ set: "run:ns", value: [] }}, {{ select: "$[*]", parallel: 8 }}, {{ script: "{script}" }},
        collect, {{ select: "run:ns" }}"""
    [ns] = (await project.flow(steps, list(range(40)))).outputs
    assert sorted(ns) == list(range(40))


async def test_a_long_generator_sees_what_later_steps_have_done(project):
    script = "yield from range(1000)\nyield {'last': run.attributes['last']}"
    flow = await project.settle(pipeline(script, after='{ set: "run:last", value: "#{$}" }'), {})
    assert flow.outputs[-1] == {"last": 999}


async def test_the_position_is_that_of_the_value_that_failed(project):
    script = "for n in range(2000):\n    run.position = f'row {n}'\n    yield n"
    flow = await project.settle(pipeline(script, after="{ assert: obj != 1234 }"), {})
    assert flow.dead[0].error.position.endswith("(row 1234)")


async def test_reports_and_addresses_reach_the_record(project):
    script = "run.position = 'row 3'\nrun.source_address = 'a.csv'\nrun.add_warning('W1', 'odd')\nreturn run.warnings"
    flow = await project.settle(pipeline(script), {})
    record = flow.records[0].to_json()
    [warning] = record["warnings"]
    assert (flow.outputs, record["sourceAddress"]) == ([[warning]], "a.csv")
    assert (warning["code"], warning["message"], warning["position"][-7:]) == ("W1", "odd", "(row 3)")


async def test_a_straight_line_script_keeps_runs_in_order(project):
    flow = await project.settle(pipeline("n = int(obj)\nreturn n"), *range(300))
    assert flow.outputs == list(range(300))


async def test_blocked_scripts_do_not_stall_another_pipeline(project):
    config = """
        pipelines:
          - when: [{ queue: slow }]
            do:
              - imports: os, time
                script: |
                  open(f"{config.folder}/{obj}.waits", "w").close()
                  while not os.path.exists(f"{config.folder}/go"):
                      time.sleep(0.05)
          - when: [{ queue: quick }]
            do: [{ script: "return [n for n in obj]" }]
            to: [{ file: go }]
        config: { folder: "${FOLDER}" }
    """
    project.env["FOLDER"] = str(project.path)
    async with project.inside(config) as inside:
        await inside.publish("slow", *range(64))
        await eventually(lambda: len(list(project.path.glob("*.waits"))) == 64)
        await inside.publish("quick", [1])
        await eventually(lambda: [record.status for record in inside.records] == ["completed"] * 65)


def test_a_blocked_script_does_not_keep_the_daemon_from_stopping(project):
    script = "import time; open('blocked', 'w').close(); time.sleep(3600)"
    project.config(f'pipelines: [{{ when: [{{ queue: started }}], do: [{{ script: "{script}" }}] }}]')
    daemon = project.start("--grace=100ms")
    wait_until((project.path / "blocked").exists)
    assert daemon.stop() == 0


async def test_imports_come_from_modules_and_references(project):
    project.write("modules/rates.py", "VAT = 25")
    project.write("a/helper.py", "def name(obj): return 'a' + obj.x")
    project.write("b/helper.py", "def name(text): return 'b' + text")
    steps = """{ script: "return helper.name(obj)", imports: helper, references: a },
        { script: "return helper.name(obj), r.VAT, os.path.sep",
          imports: "helper, rates as r, os.path", references: b }"""
    assert (await project.flow(steps, {"x": "!"})).outputs == [["ba!", 25, os.sep]]


async def test_replaced_imports_are_gone(project):
    flow = await project.flow('{ script: "return math.pi", imports: os, replaceImports: true }')
    assert "NameError" in flow.error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("script: pass, imports: statistic", "did you mean 'statistics'"),
        ("script: pass, imports: os sys", "put commas"),
        ("script: pass, imports: rates, replaceReferences: true", "cannot import rates"),
        ("script: pass, references: nowhere", "no folder 'nowhere'"),
        ("script: pass, file: a.py", "exactly one"),
        ("script, file: missing.py", "missing.py"),
        ("script, src: 'ftp://127.0.0.1/a.py'", "only over https or from loopback"),
    ],
)
def test_bad_arguments_are_refused_at_load(project, arguments, message):
    project.write("modules/rates.py", "")
    [problem] = project.problems(f"pipelines: [{{ id: a, do: [{{ {arguments} }}] }}]")
    assert message in problem


async def test_a_file_as_windows_saves_it_runs_and_is_named_in_failures(project):
    project.write("scripts/a.py", '\ufeffyield """å\r\nb"""\r\nyield 1 / 0\r\n'.encode())
    flow = await project.flow(r"{ script, file: 'scripts\a.py' }, { file: seen, append: true }")
    assert project.lines("seen") == ["å\nb"]
    assert flow.error.endswith("a.py:3)")


@pytest.fixture
def served(project):
    """The URL of a server for the project's folder."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=project.path)) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


async def test_src_is_fetched_once_and_checked(project, served):
    file = project.write("a.py", "return obj + 1")
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    [wrong, missing] = project.problems(f"""
        pipelines:
          - {{ id: a, do: [{{ script, src: "{served}/a.py", sha256: {"f" * 64} }}] }}
          - {{ id: b, do: [{{ script, src: "{served}/b.py" }}] }}
    """)
    assert digest in wrong and "404" in missing
    step = f'{{ script, src: "{served}/a.py", sha256: {digest} }}'
    assert (await project.flow(step, 1)).outputs == [2]
    file.unlink()
    assert (await project.flow(step, 2)).outputs == [3]


@pytest.mark.parametrize(
    ("wrong", "is_pinned"), [(b"return 0", True), (b"<h1>Back soon</h1>", False), (b"\xff", False)]
)
async def test_src_that_was_refused_is_fetched_again(project, served, wrong, is_pinned):
    pin = f", sha256: {hashlib.sha256(b'return obj + 1').hexdigest()}" * is_pinned
    step = f'{{ script, src: "{served}/mended.py"{pin} }}'
    project.write("mended.py", wrong)
    assert project.problems(f"pipelines: [{{ id: a, do: [{step}] }}]")
    project.write("mended.py", b"return obj + 1")
    assert (await project.flow(step, 1)).outputs == [2]


@pytest.mark.parametrize(
    "steps",
    [
        r"""{ script: "for n in obj:\n  run.position = f'row {n}'\n  yield n" }""",
        """{ select: "$[*]" }, { script: "run.position = f'row {obj}'; return obj" }""",
    ],
)
async def test_a_slow_failure_in_to_names_its_own_position(project, steps):
    late = "import time; time.sleep(0.2 * (obj == 2)); assert obj != 2"
    config = f'pipelines: [{{ when: [{{ queue: in }}], do: [{steps}], to: [{{ script: "{late}" }}] }}]'
    assert (await project.settle(config, [1, 2, 3, 4])).dead[0].error.position.endswith("(row 2)")


async def test_items_that_are_set_aside_keep_their_own_positions(project):
    script = "run.position = f'row {obj}'; assert obj != 2; return obj"
    steps = f'{{ select: "$[*]" }}, {{ script: "{script}" }}, {{ assert: obj != 3 }}'
    flow = await project.flow(steps, [1, 2, 3, 4], options="continueOnError: true,")
    places = {letter.message.item.data: letter.error.position[-7:] for letter in flow.dead}
    assert places == {2: "(row 2)", 3: "(row 3)"}
