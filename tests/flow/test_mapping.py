"""`each`, bound paths, `with` and the hints at letter case, in whole pipelines."""

import pytest

ORDER = {"id": 7, "lines": [{"sku": "a", "parts": [1, 2]}, {"sku": "b.c", "parts": []}]}


async def test_select_builds_just_what_follows_its_name(project):
    steps = '{ select: { path: "#{id}", timeout: x, fields: [1] } }, { select: ["#{$}", 2] }'
    assert (await project.flow(steps, ORDER)).outputs == [[{"path": 7, "timeout": "x", "fields": [1]}, 2]]


async def test_each_nests_and_sees_the_names_around_it(project):
    parts = '{ "#{each part in line.parts[*]}": "#{id}/#{line.sku}/#{= part * 2}" }'
    step = f'{{ select: {{ "#{{each line in lines[*]}}": {{ parts: {parts} }} }} }}'
    assert (await project.flow(step, ORDER, {})).outputs == [[{"parts": ["7/a/2", "7/a/4"]}, {"parts": []}], []]


async def test_each_looks_up_constants_and_store_keys_for_every_match(project):
    member = '["#{config:names.#{line.sku}}", "#{state:price.#{line.sku}}"]'
    steps = f'{{ set: "state:price.a", value: 5 }}, {{ select: {{ "#{{each line in lines}}": {member} }} }}'
    done = await project.flow(steps, ORDER, head="config: { names: { a: A, b.c: B } }")
    assert done.outputs == [[["A", 5], ["B", None]]]


async def test_a_failure_names_the_match(project):
    done = await project.flow('{ select: { "#{each line in lines[*]}": "#{line.parts[0]}" } }', ORDER)
    assert "in match 2 of #{each line in lines[*]}" in done.error


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ('{ select: { "#{each a in b}": 1, c: 2 } }', "must be the only key"),
        ('{ select: { c: "#{each a in b}" } }', "only as the one key"),
        ('{ select: { "#{each obj in b}": 1 } }', "choose another name"),
        ("{ select: { a: 1 }, b: 2 }", "move 'b' in there"),
    ],
)
def test_a_misplaced_part_is_refused_at_load(project, step, said):
    [problem] = project.problems(f"pipelines: [{{ id: a, do: [{step}] }}]")
    assert said in problem


async def test_arguments_reach_the_called_pipeline_alone(project):
    config = """
        pipelines:
          - when: [{ queue: in }]
            do: [{ pipeline: outer, with: { n: "#{id}" } }, { set: caller, value: "#{with:n?}" }]
            to: [{ file: out.jsonl, append: true }]
          - { id: outer, do: [{ pipeline: inner }, { set: outer, value: "#{= with.n + #{with:n}}", if: with.n == 7 }] }
          - { id: inner, do: [{ select: { inner: "#{with:n?}" } }] }
    """
    assert (await project.settle(config, ORDER)).outputs == [{"inner": None, "outer": 14, "caller": None}]


@pytest.mark.slow
async def test_an_item_that_is_set_aside_in_a_call_is_replayed_with_its_arguments(project):
    config = """
        pipelines:
          - when: [{ queue: in }]
            do: [{ pipeline: lines, with: { order: "#{id}" } }]
            to: [{ file: out.jsonl, append: true }]
          - id: lines
            continueOnError: true
            do: [{ select: "lines[*]" }, { select: ["#{with:order}", "#{parts[0]%s}"] }]
    """
    project.config(config % "")
    project.publish("in", ORDER)
    project.run_until_idle(code=None)
    project.config(config % "?")
    project.cli("dead", "replay", "--all")
    project.run_until_idle()
    assert project.lines("out.jsonl") == [[7, 1], [7, None]]


@pytest.mark.parametrize("step", ['{ select: "Lines[*]" }', "{ where: ID, gt: 0 }", '{ select, a: "#{ID?}" }'])
async def test_a_field_in_another_letter_case_is_pointed_out(project, step):
    [warning] = (await project.flow(step, ORDER)).records[0].reports["warning"]
    assert "differs in letter case" in warning["message"]


def test_eval_prints_a_value_or_why_there_is_none(project):
    project.config("config: { vat: 1.25 }\npipelines: [{ do: [unfinished] }]")
    assert project.cli("eval", "#{= obj.net * config.vat}", '{"net": 19.90}').stdout == "24.8750\n"
    assert "letter case" in project.cli("eval", "#{Net}", '{"net": 1}', code=1).stderr
    assert "unknown filter" in project.cli("eval", "#{net|no}", code=2).stderr


async def test_a_second_name_counts_the_matches(project):
    assert (await project.flow('{ select: { "#{each x, n in $}": "#{n}#{= str(x) * n}" } }', ["a", "a"])).outputs == [
        ["1a", "2aa"]
    ]
