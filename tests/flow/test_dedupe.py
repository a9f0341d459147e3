import asyncio

import pytest

from foopipes.admin.dead import DeadLetterOffice
from foopipes.admin.shapes import Selection
from foopipes.api import TaskError
from foopipes.backends.sqlite.backend import SqliteBackend
from foopipes.core import clock
from foopipes.core.item import Item
from foopipes.core.message import Message
from foopipes.flow import pending
from tests.flow.test_set_aside import OUT, replay
from tests.flow.test_state import pipelines, stored
from tests.support.held import HELD, Held
from tests.support.waiting import eventually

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


@pytest.mark.slow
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


def crossing(ending):
    """Each item is its key, and the names of the gates before and after `dedupe`."""
    steps = "{ select: '$[*]' }, { held: '#{$[1]}' }, { dedupe: '#{$[0]}' }, { held: '#{$[2]}' }"
    return pipelines(f"id: main, when: [{{ queue: in }}], do: [{steps}, {ending}], to: [{OUT}]", head=HELD)


FIRST, SECOND = [["a", 0, "has a"], ["b", "wants b", 0]], [["b", 0, "has b"], ["a", "wants a", 0]]
COLLECTED = "{ select: '$[0]' }, collect, { select: '$[*]' }"
WITH_A_SET = "{ select: '$[0]' }, { set: 'state:p.#{$}', value: 1 }"


async def cross(held, inside):
    """The second run waits for `a`, and gives it up when the first wants `b`."""
    held.release(0, "has a", "has b")
    await held.reached("wants a", "wants b")
    held.release("wants a")
    await eventually(lambda: any(claim.duplicates for claim in inside.engine.environment.claims.values()))
    held.release("wants b")


async def test_two_runs_that_hold_each_others_keys_deliver_each_item_once(project):
    held = Held(project)
    async with project.inside(crossing(COLLECTED)) as inside:
        await inside.publish("in", FIRST, SECOND)
        await cross(held, inside)
        await inside.idle()
        assert (sorted(project.lines("out.jsonl")), await inside.dead()) == (["a", "b"], [])


@pytest.mark.parametrize("holding", [COLLECTED, WITH_A_SET])
@pytest.mark.parametrize("ending", ["abort: no", "assert: 'False'"])
async def test_a_copy_that_was_left_to_another_run_is_kept_if_that_does_not_deliver_it(project, holding, ending):
    held = Held(project)
    async with project.inside(crossing(f"{{ {ending}, if: \"obj[0] == 'c'\" }}, {holding}")) as inside:
        await inside.publish("in", [*FIRST, ["c", 0, 0]], SECOND)
        await cross(held, inside)
        await inside.idle()
        [letter] = [letter for letter in await inside.dead() if "left to another run" in letter.error.message]
        assert project.lines("out.jsonl").count("b") == 1
        (project.path / "out.jsonl").unlink()
        await DeadLetterOffice(inside.control).replay(Selection(ids=[letter.id]))
        await inside.idle()
    assert project.lines("out.jsonl") == ["a"]


async def test_an_item_is_not_left_to_a_run_that_a_crash_would_end_for_good(project):
    held = Held(project)
    async with project.inside(crossing(COLLECTED)) as inside:
        invoked = inside.engine.environment.call("main", Message("id", "in", Item(FIRST), clock.now()))
        await inside.publish("in", SECOND)
        await cross(held, inside)
        await invoked
        await inside.idle()
        [letter] = await inside.dead()
    assert "no queue" in letter.error.message
    assert project.lines("out.jsonl") == ["a", "b"]


def awaiting(steps):
    return pipelines(
        f"id: main, when: [{{ queue: in }}], do: [{steps}], to: [{OUT}]",
        f"when: [{{ queue: next }}], do: [{SHARED}], to: [{{ file: next.jsonl, append: true }}]",
    )


SHARED, AWAIT = "{ dedupe: '#{$}', name: both }", "{ publish: next, await: true }"


async def test_an_item_goes_on_through_the_run_that_it_awaits_and_its_key_waits_for_both(project):
    await project.settle(awaiting(f"{SHARED}, {AWAIT}, {{ assert: 'False' }}"), "a")
    assert project.lines("next.jsonl") == ["a"]
    assert await replay(project, awaiting(f"{SHARED}, {AWAIT}")) == (["a"], [], 0)


async def test_an_awaited_run_drops_the_duplicate_of_another_item_of_its_publisher(project):
    other = "{ publish: next, await: true, if: obj == 'a' }"
    steps = f"{{ select: '$[*]' }}, {SHARED}, {{ script: \"return 'a' if obj == 'b' else 'x'\" }}, {other}, collect"
    flow = await project.settle(awaiting(steps), ["a", "b"])
    assert (flow.outputs, project.lines("next.jsonl"), flow.dead) == ([["x", "a"]], [], [])
