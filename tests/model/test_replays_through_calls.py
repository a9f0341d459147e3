"""An item that was set aside in a callee, and fails again further on."""

from tests.flow.test_set_aside import GO_ON, OUT, replay
from tests.flow.test_state import pipelines


async def test_a_replayed_item_is_never_given_to_the_start_of_its_callee(project):
    def config(inner, middle):
        return pipelines(
            f"when: [{{ queue: in }}], {GO_ON} do: [{{ select: '$[*]' }}, {{ pipeline: middle }}], to: [{OUT}]",
            f"id: middle, do: [{{ pipeline: inner }}, {{ assert: '{middle}' }}]",
            f"id: inner, {GO_ON} do: [{{ select: 'lines[*]' }}, {{ assert: '{inner}' }}]",
        )

    assert len((await project.settle(config(False, False), [{"lines": [{"sku": 1}]}])).dead) == 1
    assert await replay(project, config(True, False)) == ([], [], 1)
    assert await replay(project, config(True, True)) == ([{"sku": 1}], [], 0)
