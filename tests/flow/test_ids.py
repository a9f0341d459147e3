"""An id names the item: it repeats for the same work, and never for other work."""

import pytest

from tests.flow.test_set_aside import GO_ON, OUT, replay
from tests.flow.test_state import pipelines
from tests.support.held import HELD, Held
from tests.support.waiting import eventually

ID = "{ select, id: '#{itemId}', v: '#{v}' }"
GATE = "{ assert: config.open, if: obj.v == 'end' }"


async def twice(project, steps, before, after, more=()):
    """The outputs of a run that fails at its end, and of its replay, with `source.json` changed between them."""

    def config(is_open):
        main = f"id: main, when: [{{ queue: in }}], do: [{{ readfile: source.json }}, {steps}], to: [{GATE}]"
        return pipelines(main, *more, head=f"config: {{ open: {is_open} }}")

    project.write("source.json", before)
    first = await project.settle(config("false"), {})
    project.write("source.json", after)
    return first.outputs, (await replay(project, config("true")))[0]


async def test_an_item_keeps_its_id_through_later_steps_and_no_other_takes_it(project):
    steps = f"{{ select: '$[*]' }}, {{ set: at, value: '#{{now}} #{{runId}}' }}, {ID}, {OUT}"
    first, second = await twice(project, steps, '[{"v":1},{"v":2},{"v":"end"}]', '[{"v":1},{"v":3},{"v":"end"}]')
    assert [a["id"] == b["id"] for a, b in zip(first, second, strict=True)] == [True, False, True]


async def test_a_list_has_the_id_of_its_members(project):
    steps = f"{{ select: '$[*]' }}, {{ collect: 2 }}, {{ select, id: '#{{itemId}}', v: '#{{$[1].v}}' }}, {OUT}"
    source = '[{"v":1},{"v":2},{"v":%d},{"v":"end"}]'
    first, second = await twice(project, steps, source % 3, source % 4)
    assert [a["id"] == b["id"] for a, b in zip(first, second, strict=True)] == [True, False]


@pytest.mark.parametrize("publish", ["{ publish: a }", "{ where: v, publish: a }", "{ module: send }"])
async def test_a_published_message_repeats_its_id_and_each_hop_has_its_own(project, publish):
    project.write(
        "modules/send.py", "async def main(data, context):\n    await context.publish('a', data)\n    return data"
    )
    note = "{ select, id: '#{messageId}', v: '#{v}' }"
    hops = (
        f"when: [{{ queue: a }}], do: [{note}, {OUT}, {{ publish: b }}]",
        f"when: [{{ queue: b }}], do: [{note}, {OUT}]",
    )
    source = '[{"v":1},{"v":1},{"v":"end"}]'
    first, second = await twice(project, f"{{ select: '$[*]' }}, {publish}", source, source, hops)
    assert len({line["id"] for line in first}) == 6
    assert {line["id"] for line in first} == {line["id"] for line in second}


async def test_two_failed_messages_with_one_id_and_other_data_are_both_kept(project):
    fails = "when: [{ queue: a }], do: [{ assert: 'False' }]"
    config = pipelines(
        "when: [{ queue: in }], do: [{ select, r: '#{runId}' }, { publish: a }, { assert: 'False' }]", fails
    )
    async with project.inside(config) as inside:
        await inside.publish("in", {})
        await inside.idle()
        [parent] = [letter for letter in await inside.dead() if letter.message.topic == "in"]
        await inside.engine.router.publish(parent.message)
        await inside.idle()
        letters = [letter for letter in await inside.dead() if letter.message.topic == "a"]
    assert len(letters) == 2
    assert letters[0].message.id == letters[1].message.id


async def test_a_replayed_item_keeps_its_id_unless_it_gets_new_data(project):
    steps = "{ select: '$[*]' }, { set: 'metadata:first', value: '#{itemId}' }, { select, v: '#{v}' }, %s, "
    steps += "{ select, first: '#{metadata:first}', id: '#{itemId}' }"
    for data, same in ((), True), (({"v": 2},), False):
        await project.flow(steps % "{ assert: 'False' }", [{"v": 1, "more": 0}], options=GO_ON)
        project.config((project.path / "foopipes.yml").read_text().replace("'False'", "'True'"))
        [output], _, _ = await replay(project, None, *data)
        assert (output["first"] == output["id"]) == same


async def test_a_file_that_comes_again_has_the_same_id_until_it_is_saved_again(project):
    project.write("inbox/a.txt", "a")
    services = "services: { inbox: { type: filewatcher, path: inbox, stableFor: 10ms } }"
    config = pipelines(f"when: [inbox], do: [{{ text: '\"#{{itemId}}\"' }}], to: [{OUT}]", head=services)
    first = (await project.settle(config)).outputs
    for file in (project.path / ".foopipes").glob("foopipes.db*"):
        file.unlink()
    assert (await project.settle(config)).outputs == first
    project.write("inbox/a.txt", "a")
    assert len({*first, *(await project.settle(config)).outputs}) == 2


async def test_a_tick_that_was_cut_short_keeps_its_id(project):
    held = Held(project)
    services = f"{HELD}\nservices: {{ often: {{ type: scheduler, cron: '* * * * * *', catchUp: true }} }}"
    for count in 1, 2:
        config = pipelines("when: [often], do: [{ held: '#{time} #{itemId}' }]", head=services)
        async with project.inside(config, grace=0):
            await eventually(lambda count=count: len(held.arrivals) == count)
    assert held.arrivals[0] == held.arrivals[1]
