import pytest

from foopipes.admin.dead import DeadLetterOffice
from foopipes.admin.shapes import Selection
from tests.support.held import HELD, Held

OUT = "{ file: out.jsonl, append: true }"


def mark(text):
    return f"{{ select, at: '{text}' }}, {{ select: at }}, {OUT}"


def sections(do="", then="", finally_="", options="", head=""):
    return f"""{head}
pipelines:
  - {{ id: main, when: [{{ queue: in }}], semaphore: 1, {options}
      do: [{do}], to: [{OUT}],
      then: [{then}{mark("then")}],
      error: [{mark("error #{metadata:error.task?}")}],
      finally: [{finally_}{mark("finally")}] }}
"""


@pytest.mark.parametrize(
    ("parts", "trace", "status"),
    [
        ({"do": "{ select: '$[*]' }"}, [1, 2, "then", "finally"], "completed"),
        ({"do": "{ select: '$[*]' }, { assert: obj == 1 }"}, [1, "error assert", "finally"], "failed"),
        ({"do": "{ select: '$[*]' }, { abort, if: obj == 2 }"}, [1, "then", "finally"], "aborted"),
        ({"do": "{ where: no }", "then": "{ assert: 'False' }, "}, ["error assert", "finally"], "failed"),
        ({"do": "{ where: no }", "finally_": "{ assert: 'False' }, "}, ["then", "error assert"], "failed"),
        ({"do": "{ where: no }", "then": "{ where: no, empty: false }, "}, ["then", "finally"], "completed"),
        ({"do": "abort", "then": "{ where: no, aborted: true }, "}, ["finally"], "aborted"),
    ],
)
async def test_sections_run_in_their_order(project, parts, trace, status):
    flow = await project.settle(sections(**parts), [1, 2])
    assert (flow.outputs, flow.records[0].status, len(flow.dead)) == (trace, status, status == "failed")


@pytest.mark.parametrize(("section", "trace"), [("then", ["then", "finally"]), ("finally_", ["finally"])])
async def test_a_run_that_failed_late_is_replayed_from_that_section(project, section, trace):
    do = "{ set: 'run:kept', value: 1 }"
    await project.settle(sections(do, **{section: "{ assert: 'False' }, "}), 5)
    (project.path / "out.jsonl").unlink()
    async with project.inside(sections(do, **{section: "{ where: 'run:kept' }, "})) as inside:
        assert (await DeadLetterOffice(inside.control).replay(Selection(all=True)))["count"] == 1
        await inside.idle()
        assert (project.lines("out.jsonl"), await inside.dead()) == (trace, [])


async def test_a_timeout_names_the_step_and_still_cleans_up(project):
    Held(project)
    flow = await project.settle(sections("{ held: 1 }", options="timeout: 300ms,", head=HELD), 1)
    assert (flow.outputs, flow.error) == (["error held", "finally"], "the run timed out after 0.3 s")


async def test_each_to_task_gets_the_item_as_it_left_do(project):
    to = f"[{{ set: a, value: 2 }}, {{ where: no }}, {OUT}]"
    assert (await project.settle(f"pipelines: [{{ when: [{{ queue: in }}], to: {to} }}]", {"a": 1})).outputs == [
        {"a": 1}
    ]


async def test_order_is_kept_across_runs_and_through_a_long_fan_out(project):
    config = f"pipelines: [{{ when: [{{ queue: in }}], do: [{{ select: '$[*]' }}], to: [{OUT}] }}]"
    assert (await project.settle(config, *([n, n] for n in range(300)))).outputs == sorted([*range(300)] * 2)
    assert (await project.settle(config, list(range(5000)))).outputs == list(range(5000))


async def test_a_failed_write_fails_the_run_and_holds_the_cursor(project):
    project.write("taken/x", "")
    config = "pipelines: [{ when: [{ queue: in }], do: [{ set: 'state:c', value: 1 }], to: [{ file: taken }] }]"
    assert (await project.settle(config, {})).dead[0].error.task == "file"
    assert (await project.flow("{ select: 'state:c' }")).outputs == [None]


@pytest.mark.parametrize(
    ("ending", "saved"), [("log", [1, 1]), ("abort", [None, 1]), ("{ assert: 'False' }", [None, 1])]
)
async def test_state_waits_for_delivery_unless_it_is_immediate(project, ending, saved):
    await project.flow(f"{{ set: 'state:a', value: 1 }}, {{ set: 'state:b', value: 1, immediately: true }}, {ending}")
    assert (await project.flow("{ select, v: ['#{state:a}', '#{state:b}'] }, { select: v }")).outputs == [saved]


async def test_keep_max_holds_across_runs_that_finish_out_of_order(project):
    held = Held(project)
    steps = "{ set: 'state:c', value: '#{$}', keep: max }, { held: '#{$}' }"
    async with project.inside(
        f"{HELD}\npipelines: [{{ when: [{{ queue: in }}], semaphore: 2, do: [{steps}] }}]"
    ) as inside:
        await inside.publish("in", 5, 9)
        await held.reached(5, 9)
        held.release(9, 5)
        await inside.idle()
    assert (await project.flow("{ select: 'state:c' }")).outputs == [9]


async def test_the_record_counts_each_step(project):
    flow = await project.flow("{ select: '$[*]' }, { where: $, gt: 1 }, { log: x, if: obj == 3 }", [1, 2, 3])
    counts = [(row["task"], row["in"], row["out"], row["skipped"]) for row in flow.records[0].to_json()["steps"]]
    assert counts == [("select", 1, 3, 0), ("where", 3, 2, 0), ("log", 1, 1, 1), ("file", 2, 2, 0)]


async def test_runs_are_announced_but_not_those_that_announcements_cause(project):
    config = f"""
        pipelines:
          - {{ id: a, when: [{{ queue: in }}], do: [{{ assert: obj }}] }}
          - {{ id: all, when: [{{ queue: "pipeline.*" }}], do: [{{ assert: "False" }}] }}
          - id: watch
            when: [{{ queue: pipeline.started }}, {{ queue: pipeline.completed }}, {{ queue: pipeline.failed }}]
            do: [{{ select: status, publish: told }}]
          - {{ id: tell, when: [{{ queue: told }}], to: [{OUT}] }}
    """
    assert sorted((await project.settle(config, 1, 0)).outputs) == ["completed", "failed", "running", "running"]
