"""A CSV file in `to`, without `append`."""

import os
import tracemalloc

import pytest

from foopipes.admin.dead import DeadLetterOffice
from foopipes.admin.shapes import Selection
from foopipes.tasks.files import spool
from tests.support.waiting import eventually, wait_until

EXPORT = "{ file: out/export.csv, format: csv }"
CHECK = "{ assert: 'not obj.get(\"bad\")' }"
HOLD = """{ command: sh, args: [-c, 'echo 1 >> begun; until [ -e go ]; do sleep 0.02; done'], keepResult: false,
            if: 'obj.get("hold")' }"""


@pytest.fixture(autouse=True, params=["in memory", "on disk"])
def spooling(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(spool, "MOST_IN_MEMORY", 0)


def config(steps="", to=EXPORT, options="", more=""):
    main = f'{{ id: main, when: [{{ queue: in }}], {options} do: [{{ select: "$[*]" }}, {steps}], to: [{to}] }}'
    return f"pipelines: [{main}, {more}]"


def rows(*ids, **last):
    return [{"id": n} for n in ids[:-1]] + [{"id": ids[-1], **last}]


def written(project):
    return {file.name: file.read_text().split() for file in project.path.glob("out/*")}


def export(project):
    [lines] = written(project).values()
    return lines[1:]


async def replay(project, text):
    async with project.inside(text, mode="until-idle") as inside:
        await DeadLetterOffice(inside.control).replay(Selection(all=True))
        await inside.idle()
        return await inside.dead()


async def test_it_holds_the_rows_of_the_last_run_under_all_their_fields(project):
    await project.settle(config(), rows(1, 2, 3))
    assert export(project) == ["1", "2", "3"]
    await project.settle(config(), [{"id": 2**70}, [{"name": "=å", "id": 5}, {"id": 6.5}]])
    assert written(project) == {"export.csv": ["id,name", f"{2**70},", "5,'=å", "6.5,"]}


async def test_each_bound_name_gets_its_own_rows_and_a_bad_one_fails_alone(project):
    project.write("out/tool", "mine").chmod(0o755)
    to = '{ file: "#{id}", path: out, format: csv, delimiter: ";" }'
    data = [{"id": name, "n": n} for n, name in enumerate(["a", "b", "tool", "a"])]
    assert "is executable" in (await project.settle(config(to=to, options="continueOnError: true,"), data)).error
    assert written(project) == {"a": ["id;n", "a;0", "a;3"], "b": ["id;n", "b;1"], "tool": ["mine"]}


async def test_if_and_else_share_the_rows_out(project):
    to = "{ file: out/a, format: csv, if: obj.id < 3, else: [{ file: out/b, format: csv }] }"
    await project.settle(config(to=to), rows(1, 2, 3, 4))
    assert written(project) == {"a": ["id", "1", "2"], "b": ["id", "3", "4"]}


@pytest.mark.parametrize("ending", [CHECK, "{ abort: enough, if: 'obj.get(\"bad\")' }"])
async def test_a_run_that_ends_early_leaves_the_old_file_and_saves_no_key(project, ending):
    text = config(f'{{ dedupe: "#{{id}}" }}, {ending}')
    await project.settle(text, rows(1))
    await project.settle(text, rows(2, 3, 4, bad=True))
    assert export(project) == ["1"]
    await project.settle(text, rows(1, 2, 3, 2, 4))
    assert export(project) == ["2", "3", "4"]
    await project.settle(text, rows(4, 5))
    assert export(project) == ["5"]


async def test_keys_are_not_saved_if_the_file_cannot_be_replaced_in_the_end(project):
    text = config(
        '{ dedupe: "#{id}" }, { command: mkdir, args: [-p, out/export.csv], if: \'obj.get("bad")\', keepResult: false }'
    )
    flow = await project.settle(text, rows(1, 2, bad=True))
    assert "not a regular file" in flow.error
    (project.path / "out/export.csv").rmdir()
    await project.settle(text, rows(1, 2))
    assert export(project) == ["1", "2"]


@pytest.mark.parametrize("good", [[], [1]])
async def test_replayed_items_are_added_to_their_runs_file_and_not_to_an_older_one(project, good):
    os.utime(project.write("out/export.csv", "id\nold\n"), (0, 0))
    options = "continueOnError: true,"
    await project.settle(config("{ assert: obj.id < 2 }", options=options), rows(*good, 2, 3, 4))
    assert await replay(project, config("{ assert: obj.id < 9 }", options=options)) == []
    assert sorted(export(project)) == [*map(str, good), "2", "3", "4"]


async def test_an_item_that_is_replayed_before_its_run_has_ended_is_kept(project):
    text = config(
        f"{HOLD}, {{ command: test, args: [-e, mended], if: obj.id == 2, keepResult: false }}",
        options="continueOnError: true,",
    )
    async with project.inside(text) as inside:
        await inside.publish("in", rows(1, 2, 3, hold=True))
        await eventually(lambda: project.lines("begun"))
        project.write("mended", "")
        await DeadLetterOffice(inside.control).replay(Selection(all=True))
        await eventually(lambda: inside.records)
        project.write("go", "")
        await inside.idle()
    assert await replay(project, text) == []
    assert export(project) == ["1,", "3,true", "2,"]


async def test_a_called_pipeline_adds_its_rows_only_if_it_and_its_caller_succeed(project):
    callee = f'{{ id: save, do: [{{ select: "$[*]" }}, {{ dedupe: "#{{id}}" }}, {CHECK}], to: [{EXPORT}] }}'
    forgiving = config("{ pipeline: save, failOnError: false }", to="", more=callee)
    await project.settle(forgiving, [rows(1, 2), rows(3, 4, bad=True), rows(5)])
    assert export(project) == ["1", "2", "5"]
    await project.settle(config("{ pipeline: save }", to="", more=callee), [rows(6), rows(7, bad=True)])
    assert export(project) == ["1", "2", "5"]
    await project.settle(forgiving, [rows(1, 3), rows(5, 6)])
    assert export(project) == ["3", "6"]


READ = "{ readfile: out/export.csv, format: text }, { file: out.jsonl, append: true }"


@pytest.mark.parametrize(
    "text",
    [
        config(options=f"then: [{READ}],"),
        config(to=EXPORT.replace("}", ", publish: next }"), more=f"{{ when: [{{ queue: next }}], do: [{READ}] }}"),
        config(to=f"{{ log, if: 'false', else: [{EXPORT}, {READ}] }}"),
        config("{ pipeline: save }", to="", more=f"{{ id: save, to: [{EXPORT}], then: [{READ}] }}"),
        config(
            to="",
            options="then: [{ pipeline: save }, " + READ + "],",
            more=f'{{ id: save, do: [{{ select: "$[*]" }}], to: [{EXPORT}] }}',
        ),
    ],
)
async def test_what_comes_after_the_step_finds_the_rows_in_the_file(project, text):
    project.write("out/export.csv", "old\n")
    flow = await project.settle(text, rows(1, 2, 3))
    assert (flow.dead, max(flow.outputs), export(project)) == ([], "id\n1\n2\n3\n", ["1", "2", "3"])


@pytest.mark.parametrize(("later", "kept"), [(rows(3, 4), ["3", "4"]), (rows(3, 4, bad=True), ["1,", "2,true"])])
async def test_of_two_runs_that_overlap_the_later_ones_file_stays_if_it_succeeds(project, later, kept):
    async with project.inside(config(f"{HOLD}, {CHECK}")) as inside:
        await inside.publish("in", rows(1, 2, hold=True), later)
        await eventually(lambda: inside.records)
        project.write("go", "")
        await inside.idle()
    assert export(project) == kept


@pytest.mark.slow
@pytest.mark.parametrize("spooling", ["in a process"], indirect=True)
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_run_that_is_cut_short_leaves_the_old_file_and_nothing_else(project, how):
    project.config(config(f'{{ dedupe: "#{{id}}" }}, {HOLD}'))
    project.write("out/export.csv", "id\nold\n")
    project.publish("in", rows(*(f"{n:0500}" for n in range(1000)), hold=True))
    daemon = project.start("--grace", "0")
    wait_until(lambda: project.lines("begun"))
    getattr(daemon, how)()
    assert (export(project), list(project.path.glob(".foopipes/.rows*"))) == (["old"], [])
    project.write("go", "")
    project.run_until_idle()
    assert len(export(project)) == 1000


@pytest.mark.slow
@pytest.mark.parametrize("spooling", ["as it comes"], indirect=True)
async def test_memory_does_not_hold_the_rows(project):
    project.write("in.csv", "id,text\n" + "".join(f"{n},{'x' * 2000}\n" for n in range(10_000)))
    text = f"pipelines: [{{ when: [{{ queue: in }}], from: [{{ readfile: in.csv, format: csv }}], to: [{EXPORT}] }}]"
    async with project.inside(text, mode="until-idle") as inside:
        tracemalloc.start()
        await inside.publish("in", {})
        await inside.idle()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 8_000_000
    assert (project.path / "out/export.csv").read_bytes() == (project.path / "in.csv").read_bytes()


@pytest.mark.parametrize("spooling", ["in a process"], indirect=True)
def test_a_config_test_sees_the_same_file_and_writes_none(project):
    project.config(config(CHECK))
    project.write(
        "foopipes.test.yml",
        r"""
        cases:
          - name: all rows
            when: [{ topic: in, data: [{ id: 1 }, { id: 2 }] }]
            expect: { files: [{ file: out/export.csv, text: "id\n1\n2\n" }] }
        """,
    )
    assert "1 passed" in project.cli("test").stdout
    assert written(project) == {}


@pytest.mark.parametrize("section, after", [("do", ""), ("do", ", log"), ("then", "")])
async def test_a_file_in_otherwise_holds_every_reject(project, section, after):
    rejects = f"[{{ file: rejects.csv, format: csv }}{after}]"
    steps = f'[{{ select: "$[*]" }}, {{ where: id, equal: 2, otherwise: {rejects} }}]'
    config = f"pipelines: [{{ when: [{{ queue: in }}], {section}: {steps} }}]"
    await project.settle(config, [{"id": 1}, {"id": 2}, {"id": 3}])
    assert (project.path / "rejects.csv").read_text() == "id\n1\n3\n"
