import asyncio

import pytest

from foopipes.api import TaskError
from foopipes.backends.sqlite.backend import SqliteBackend
from foopipes.core import clock
from foopipes.flow import pending
from tests.flow.test_set_aside import OUT, replay
from tests.flow.test_state import pipelines, stored
from tests.support.held import HELD, Held

ITEMS = "{ select: '$[*]' }, { dedupe: '#{id}' }"


async def test_a_key_is_kept_once_its_item_is_delivered_even_if_the_run_fails_later(project):
    steps = ITEMS + ", { select: v }, { assert: obj != 0 }"
    first = await project.flow(steps, [{"id": 1, "v": 1}, {"id": 1, "v": 9}, {"id": 2, "v": 0}])
    second = await project.flow(steps, [{"id": 1, "v": 3}, {"id": 2, "v": 4}])
    assert (first.outputs, second.outputs) == ([1], [4])


async def test_a_key_is_not_kept_while_its_item_waits_in_collect_or_is_set_aside(project):
    await project.flow(ITEMS + ", { assert: obj.id == 1 }, collect", [{"id": 1}, {"id": 2}])
    await project.flow(ITEMS + ", { assert: obj.id == 3 }", [{"id": 2}, {"id": 3}], options="continueOnError: true,")
    assert (await project.flow(ITEMS, [{"id": n} for n in (1, 2, 3)])).outputs == [{"id": 1}, {"id": 2}]


async def test_the_default_key_is_the_data_in_any_order_and_is_forgotten_in_time(project):
    assert len((await project.flow("{ dedupe, for: 1d }", {"a": 1, "b": 2}, {"b": 2, "a": 1})).outputs) == 1
    later = clock.now() + 2 * 86400
    with clock.replaced(lambda: later):
        assert len((await project.flow("{ dedupe, for: 1d }", {"a": 1, "b": 2})).outputs) == 1


async def test_a_duplicate_waits_for_the_item_in_flight_and_goes_on_if_that_fails(project):
    held = Held(project)
    config = f"""{HELD}
pipelines:
  - when: [{{ queue: in }}]
    do: [{{ dedupe: "#{{id}}" }}, {{ held: "#{{n}}" }}, {{ assert: obj.n > 1 }}]
    to: [{{ file: out.jsonl, append: true }}]
"""
    async with project.inside(config) as inside:
        await inside.publish("in", *({"id": "x", "n": n} for n in (1, 2, 3)))
        for n in 1, 2:
            await held.reached(n)
            await asyncio.sleep(0)
            assert held.arrivals == list(range(1, n + 1))
            held.release(n)
        await inside.idle()
    assert project.lines("out.jsonl") == [{"id": "x", "n": 2}]


async def test_two_runs_that_hold_each_others_keys_both_finish(project):
    config = (
        f"pipelines: [{{ when: [{{ queue: in }}], do: [{ITEMS}, collect], to: [{{ file: out.jsonl, append: true }}] }}]"
    )
    flow = await project.settle(config, [{"id": 1}, {"id": 2}], [{"id": 2}, {"id": 1}])
    assert {item["id"] for batch in flow.outputs for item in batch} == {1, 2}


async def test_a_field_name_written_as_a_constant_key_fails_rather_than_drops(project):
    assert '"#{id}"' in (await project.flow("{ dedupe: id }", {"id": 1})).error


async def test_a_key_waits_for_the_publish_of_its_own_step(project, monkeypatch):
    async def refuse(*_):
        raise TaskError("the queue refuses")

    config = pipelines(
        "when: [{ queue: in }], do: [{ select: '$[*]' }, { dedupe: '#{$}', publish: out }]",
        f"when: [{{ queue: out }}], to: [{OUT}]",
    )
    async with project.inside(config, mode="command") as inside:
        await inside.publish("in", [1, 2])
    with monkeypatch.context() as patch:
        patch.setattr(SqliteBackend, "write", refuse)
        assert "refuses" in (await project.settle(None)).error
    assert await replay(project) == ([1, 2], [], 0)


@pytest.mark.parametrize("set_", ["{ set: 'state:p.#{id}', value: '#{id}' }", "{ pipeline: setter }"])
async def test_a_key_waits_for_what_its_item_has_set(project, set_):
    def config(check):
        steps = (
            f"{{ select: '$[*]' }}, {{ dedupe: '#{{id}}' }}, {set_[:-1]}, if: obj.id != 'b' }}, {{ assert: {check} }}"
        )
        setter = "id: setter, do: [{ set: 'state:p.#{id}', value: '#{id}' }]"
        return pipelines(f"id: main, when: [{{ queue: in }}], do: [{steps}], to: [{OUT}]", setter)

    flow = await project.settle(config("obj.id != 'c'"), [{"id": id_} for id_ in "abc"])
    assert flow.outputs == [{"id": "a"}, {"id": "b"}]
    assert await replay(project, config("obj.id")) == ([{"id": "a"}, {"id": "c"}], [], 0)
    async with project.inside() as inside:
        assert await stored(inside, "p.a", "p.c") == ["a", "c"]


async def test_keys_do_not_pile_up_behind_a_cursor(project, monkeypatch):
    monkeypatch.setattr(pending, "MAX_GATHERED_ITEMS", 10)
    steps = "{ select: '$[*]' }, { dedupe: '#{$}' }, { set: 'state:since', value: '#{$}', keep: max }"
    assert (await project.flow(steps, list(range(100)), list(range(101)))).outputs == list(range(101))


async def test_runs_that_hold_each_others_keys_until_their_commits_deliver_each_item_once(project):
    held = Held(project)
    steps = "{ select: '$[*]' }, { held: '#{$[1]}' }, { dedupe: '#{$[0]}' }, { set: 'state:p.#{$[0]}', value: 1 }"
    async with project.inside(pipelines(f"when: [{{ queue: in }}], do: [{steps}, {OUT}]", head=HELD)) as inside:
        held.release(1, 2)
        await inside.publish("in", [["a", 1], ["b", 3]], [["b", 2], ["a", 4]])
        await held.reached(3, 4)
        held.release(3, 4)
        await inside.idle()
    assert sorted(line[0] for line in project.lines("out.jsonl")) == ["a", "b"]


def test_two_unnamed_steps_that_would_share_their_keys_are_refused(project):
    steps = "{ dedupe: '#{id}' }, { foreach: 'lines[*]', onProcess: [{ dedupe: '#{id}'%s }] }"
    [problem] = project.problems(pipelines(f"id: main, do: [{steps % ''}]"))
    assert "give this one a `name`" in problem
    assert project.load(pipelines(f"id: main, do: [{steps % ', name: lines'}]")).pipelines


def failing_for(condition, to=OUT):
    steps = f"do: [{ITEMS}, {{ assert: 'not ({condition})' }}], to: [{to}]"
    return pipelines(f"id: main, when: [{{ queue: in }}], continueOnError: true, {steps}")


async def test_a_duplicate_does_not_repeat_the_siblings_of_a_part_that_was_set_aside(project):
    steps, order = "{ dedupe: '#{id}' }, { select: 'lines[*]' }, { assert: obj.n }", {"id": 1, "lines": [{"n": 1}, {}]}
    await project.flow(steps, order, options="continueOnError: true,")
    flow = await project.settle(None, order)
    assert (flow.outputs, len(flow.dead), flow.records[0].failed_items) == ([], 1, 0)
    assert await replay(project, None, {"n": 2}) == ([{"n": 2}], [], 0)


async def test_the_letters_of_an_item_that_came_several_times_deliver_it_once(project):
    await project.settle(failing_for("obj.id == 2"), *[[{"id": 1}, {"id": 2}]] * 3)
    assert await replay(project) == ([], [], 3)
    assert await replay(project, failing_for("False")) == ([{"id": 2}], [], 0)
    assert (await project.settle(None, [{"id": 2}, {"id": 3}])).outputs == [{"id": 3}]


async def test_a_letter_is_the_duplicate_once_its_item_has_come_through_again(project):
    await project.settle(failing_for("True"), [{"id": 1}])
    assert (await project.settle(failing_for("False"), [{"id": 1}])).outputs == [{"id": 1}]
    assert await replay(project) == ([], [], 0)


async def test_each_to_task_that_failed_gets_its_replay(project):
    to = "{ file: a/out, append: true }, { file: b/out, append: true }"
    blockers = [project.write(name, "") for name in "ab"]
    first, second = (await project.settle(failing_for("False", to), [{"id": 1}])).dead
    for blocker in blockers:
        blocker.unlink()
    for letter in first, second:
        project.cli("dead", "replay", letter.id)
        await project.settle(None)
        await project.settle(None, [{"id": 1}])
    assert [project.lines(f"{name}/out") for name in "ab"] == [[{"id": 1}]] * 2
