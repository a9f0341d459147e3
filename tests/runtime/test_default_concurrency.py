"""How many runs go at once when no `semaphore` is written."""

import pytest

from foopipes.core.limits import MIB

APPEND = "{ file: out, append: true }"


@pytest.mark.parametrize(
    ("keys", "most"),
    [
        (f"do: [{{ where: a }}, {{ select, b: '#{{a}}' }}, {{ set: c, value: 1 }}], to: [{APPEND}]", 1024),
        ("to: [{ store: state, key: '#{id}' }, { publish: next }]", 1024),
        (f"semaphore: 8, to: [{APPEND}]", 8),
        (f"timeout: 1s, to: [{APPEND}]", 64),
        ("to: [{ http: 'https://example.com' }]", 64),
        ("error: [{ command: notify }]", 64),
        ("to: [{ log: a, if: obj, else: [{ command: notify }] }]", 64),
        ("do: [{ script: 'return obj' }]", 64),
        ("do: [{ readfile: a }]", 64),
        ("to: [{ file: '#{id}', append: true }]", 64),
        ("to: [{ store: file }]", 64),
        ("to: [{ publish: next, await: true }]", 64),
        ("do: [{ select: a, publish: next, await: true }]", 64),
        ("to: [{ log: '#{state:a}' }]", 64),
    ],
)
def test_only_a_pipeline_that_burdens_nothing_gets_more_places(project, keys, most):
    config = f"pipelines: [{{ id: main, when: [{{ queue: in }}], {keys} }}, {{ when: [{{ queue: next }}], to: log }}]"
    assert project.load(config).pipeline("main").most_runs == most


@pytest.mark.slow
@pytest.mark.parametrize(("size", "count", "least", "most"), [(10, 6000, 65, 1024), (MIB // 4, 300, 1, 64)])
async def test_the_extra_places_are_for_small_messages(project, monkeypatch, size, count, least, most):
    at_once = []
    async with project.inside(f"pipelines: [{{ id: main, when: [{{ queue: in }}], to: [{APPEND}] }}]") as inside:
        monkeypatch.setattr(inside, "started", lambda _: at_once.append(len(inside.engine.workers["main"].running)))
        inside.control.pause("main", True)
        await inside.publish("in", *["x" * size] * count)
        inside.control.pause("main", False)
        await inside.idle()
    assert len(at_once) == count
    assert least <= max(at_once) <= most
