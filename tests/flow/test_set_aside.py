import pytest

from foopipes.admin.dead import DeadLetterOffice
from foopipes.admin.shapes import Edit, Selection

GO_ON = "continueOnError: true,"
OUT = "{ file: out.jsonl, append: true }"


async def replay(project, config=None, *data, **edit):
    (project.path / "out.jsonl").unlink(missing_ok=True)
    async with project.inside(config) as inside:
        refused = (await DeadLetterOffice(inside.control).replay(Selection(all=True), Edit(*data, **edit)))["refused"]
        await inside.idle()
        return project.lines("out.jsonl"), list(refused.values()), len(await inside.dead())


async def test_an_item_resumes_at_its_step_with_its_event_and_run(project):
    steps = "{ set: 'run:r', value: 1 }, { select: 'a[*]' }, { select, v: '#{v}', e: '#{event:e}', r: '#{run:r}' }"
    flow = await project.flow(steps, {"e": "x" * 70000, "a": [{}, {"v": 1}]}, options=GO_ON)
    assert (len(flow.outputs), flow.records[0].status, flow.records[0].failed_items) == (1, "completed", 1)
    assert await replay(project) == ([], [], 1)
    assert await replay(project, None, {"v": 2}) == ([{"v": 2, "e": "x" * 70000, "r": 1}], [], 0)


async def test_a_large_event_that_nothing_reads_is_not_stored_with_each_item(project):
    flow = await project.flow("{ select: 'a[*]' }, { assert: obj }", {"e": "x" * 70000, "a": [0]}, options=GO_ON)
    assert flow.dead[0].message.envelope.resume.event is None


@pytest.mark.parametrize(
    "steps",
    [
        "{ assert: 'False' }, { select: '$[*]' }",
        "{ select: '$[*]' }, { assert: obj }, collect",
        "{ select: '$[*]', a: 1 }",
    ],
)
async def test_a_failure_outside_a_fan_out_or_ahead_of_collect_all_fails_the_run(project, steps):
    flow = await project.flow(steps, [1, 0], options=GO_ON)
    assert (flow.outputs, [letter.reason for letter in flow.dead]) == ([], ["failed"])


async def test_a_failed_to_task_is_replayed_alone_and_error_runs_for_its_item(project):
    config = f"""pipelines:
      - {{ id: main, when: [{{ queue: in }}], {GO_ON} do: [{{ select: '$[*]' }}],
          to: [{{ file: '#{{name}}' }}, {OUT}], error: [{{ file: errors, append: true }}], then: [{OUT}] }}"""
    flow = await project.settle(config, [{}])
    assert (flow.outputs, project.lines("errors")) == ([{}, [{}]], [{}])
    assert await replay(project, None, {"name": "made"}) == ([], [], 0)
    assert (project.path / "made").exists()


async def test_a_malformed_row_needs_new_data_and_goes_on_after_the_reader(project):
    project.write("in.jsonl", "1\n{oops\n3\n")
    flow = await project.flow("{ readfile: in.jsonl, format: jsonl }", options=GO_ON)
    assert (flow.outputs, "line 2" in flow.dead[0].error.position) == ([1, 3], True)
    outputs, [reason], kept = await replay(project)
    assert (outputs, kept) == ([], 1)
    assert reason.startswith("its data could not be read, so it needs new data: in.jsonl: not valid JSON at line 2")
    assert await replay(project, None, 2) == ([2], [], 0)


async def test_an_item_set_aside_in_a_callee_comes_back_through_its_caller(project):
    config = f"""pipelines:
      - {{ id: sub, {GO_ON} do: [{{ select: '$[*]' }}, {{ select, v: '#{{v}}' }}] }}
      - {{ id: main, when: [{{ queue: in }}], do: [{{ pipeline: sub }}, {{ select: v }}], to: [{OUT}] }}"""
    flow = await project.settle(config, [{}, {"v": 1}])
    assert (flow.outputs, flow.dead[0].pipeline) == ([1], "main")
    assert await replay(project) == ([], [], 1)
    assert await replay(project, None, {"v": 2}) == ([2], [], 0)


@pytest.mark.parametrize("key", ["since", "since.#{shop}"])
async def test_a_replayed_item_sees_the_cursor_that_its_run_saw(project, key):
    newer = f"{{ where: at, gt: '#{{state:{key}:-0}}' }}, {{ set: 'state:{key}', value: '#{{at}}', keep: max }}"
    steps = f"{{ select: '$[*]' }}, {{ assert: obj.ok }}, {newer}"
    rows = [{"shop": "a", "at": at, "ok": at == 3} for at in (2, 3)]
    assert (await project.flow(steps, rows, options=GO_ON)).outputs == rows[1:]
    assert await replay(project) == ([], [], 1)
    mended = {**rows[0], "ok": True}
    assert await replay(project, None, mended) == ([mended], [], 0)
    assert (await project.settle(None, [mended, rows[1]])).outputs == []
