import pytest

from tests.flow.test_set_aside import GO_ON, OUT, replay

IDS = "{ select, id: '#{itemId}' }"


async def test_the_list_of_a_replayed_item_has_an_id_of_its_own(project):
    steps = "{ select: '$[*]' }, { assert: obj }, { collect: 2 }, " + IDS
    [first] = (await project.flow(steps, [1, 2, 0], options=GO_ON)).outputs
    [replayed], _, _ = await replay(project, None, 3)
    assert replayed != first


@pytest.mark.parametrize(
    "collect",
    [
        "{ collect: 2, if: obj > 1 }",
        "{ collect: 2, if: obj > 1, else: [{ collect: 2 }] }",
        "{ collect, if: obj > 1, else: [collect] }",
    ],
)
async def test_the_lists_of_a_conditional_collect_have_ids_of_their_own(project, collect):
    one, other = (await project.flow(f"{{ select: '$[*]' }}, {collect}, {IDS}", [1, 2, 3])).outputs
    assert one != other


async def test_the_last_list_is_published_to_a_bound_topic_and_no_input_goes_on_twice(project):
    steps = "{ select: '$[*]' }, { collect: 2, publish: '#{config:t}', keepResult: false }"
    flow = await project.flow(steps, [1, 2, 3], head="config: { t: lists }")
    assert (flow.outputs, [letter.message.item.data for letter in flow.dead]) == ([1, 2, 3], [[1, 2], [3]])


async def test_a_to_task_that_fails_does_not_keep_the_item_from_the_others(project):
    to = f"[{{ file: '#{{name}}' }}, {OUT}]"
    flow = await project.settle(f"pipelines: [{{ when: [{{ queue: in }}], to: {to} }}]", {"a": 1})
    assert (flow.outputs, len(flow.dead)) == ([{"a": 1}], 1)
