"""Which id a pipeline with none gets after an edit. A pipeline is written as `topics: steps`."""

import json
import re

import pytest

from foopipes.core.errors import FoopipesError

STEPS = {"d": '{ dedupe: "#{id}" }', "l": "log"}
NEW = None


def config(pipelines):
    def pipeline(text):
        topics, steps, *keys = text.split(":", 2)
        when = ", ".join(f"{{ queue: {topic} }}" for topic in topics.split())
        do = ", ".join(STEPS.get(step) or f"{{ file: {step} }}" for step in steps.split())
        return f"{{ when: [{when}], do: [{do}], {''.join(keys)} }}"

    return f"pipelines: [{', '.join(map(pipeline, filter(None, pipelines.split(';'))))}]"


def history(project, edits):
    loads = []
    for pipelines in edits:
        loads.append(project.load(config(pipelines), loads[-1] if loads else None))
    return [load.identities for load in loads]


@pytest.mark.parametrize(
    ("edits", "origins"),
    [
        (["a: x", "a: y; a: x"], [NEW, 0]),
        (["a: x", "a: x; a: y", "a: z; a: y"], [0, NEW]),
        (["a: x; a: y", "a: y; a: x"], [1, 0]),
        (["a: x; a: y", "a: y"], [1]),
        (["a: x; a: y", "a: y", "a: z"], [1]),
        (["a: d x", "a: l; a: d y"], [NEW, 0]),
        (["a: x; a: y", "a: d y; a: d x"], [1, 0]),
        (["a: d x; b: d y", "a: d z; b: d x w"], [0, 1]),
        (["a: x", "a b: y"], [0]),
        (["a: x", "b: x"], [0]),
        (["a: l", "b: l"], [0]),
        (["a: l", "b: l; a: x"], [NEW, 0]),
        (["a: x", "b: x", "b: x; a: y"], [0, NEW]),
        (["a: d x", "b: d y"], [NEW]),
        (["a: x; a b: y", "a b: z; a: w"], [1, 0]),
        ([": x; : y", ": y; : z"], [1, 0]),
        (["a: x: name: m; a: y: name: n", "a: z: name: n; a: w: name: m"], [1, 0]),
        ([": x: name: m", "a: y: name: m"], [0]),
        (["a: x", "", "a: y"], [0]),
        (["a: x; a: y", "a: y", "a: y; a: x"], [1, 0]),
        (["a: x; a: y", "a: y", "a: y; a: d x"], [1, 0]),
        (["a: x; a: y", "a: y", "a: y; a: z"], [1, NEW]),
        (["a: x; a: y", "a: z; a: y", "a: z; a: w", "a: y; a: x"], [1, 0]),
        (["a: x", "a: y: id: queue-a; a: x"], [0, NEW]),
        (["a: x", "a: x: id: mine; a: y"], [NEW, NEW]),
    ],
)
def test_a_pipeline_keeps_its_id(project, edits, origins):
    first, *_, last = loads = history(project, [*edits, edits[-1]])
    assert not any(load.doubts for load in loads)
    assert [first.ids.index(id_) if id_ in first.ids else NEW for id_ in last.ids] == origins
    assert len(set(last.ids)) == len(last.ids)
    assert last == loads[-2]


@pytest.mark.parametrize(
    "edits",
    [
        ["a: x", "a: y; a: z"],
        ["a: d x", "a: d y; a: d z"],
        ["a: x l", "a: y; a: l"],
        ["a: x; a: y", "a: z; a: w"],
        ["a: x; a: y", "a: z"],
        ["a: x; b: y", "a: y; b: x"],
        ["a: x", "a: y; b: x"],
        ["a b: x", "a: x; b: x"],
        ["a: d x y", "b: d x z"],
        ["a: x; a: y", "a: y", "a: x"],
        [": x: name: m", ": x: name: n", ": x: name: n; : y: name: m"],
    ],
)
def test_where_it_cannot_be_told_an_id_is_asked_for(project, edits):
    *before, last = history(project, edits)
    assert not any(load.doubts for load in before)
    assert last.doubts
    assert all("give it an id" in doubt.message for doubt in last.doubts)


def test_with_nothing_remembered_ids_are_those_of_the_first_release(project):
    [load] = history(project, ["a: x; a: y; b c: x; d: x; : x; : y: name: m"])
    assert load.ids == (
        "queue-a-c8ec5080",
        "queue-a-5ceffb04",
        "queue-b_queue-c-fd462e99",
        "queue-d",
        "pipeline-c8ec5080",
        "m",
    )


@pytest.mark.slow
def test_validate_reads_the_data_folder_and_writes_nothing(project):
    project.config(config("a: x"))
    project.cli("validate")
    assert not (project.path / ".foopipes").exists()
    project.publish("a", 1)
    record = (project.path / ".foopipes/pipeline-ids.json").read_bytes()
    project.config(config("a: y; a: z"))
    for command in ["validate"], ["queues"], ["run", "--until-idle"]:
        assert re.match(r"foopipes.yml:1:13: cannot tell .* `id: queue-a`", project.cli(*command, code=2).stderr)
    project.cli("validate", "--data-dir", "elsewhere")
    project.config(config("a: y: id: queue-a; a: z"))
    project.cli("validate")
    assert (project.path / ".foopipes/pipeline-ids.json").read_bytes() == record
    assert json.loads(project.cli("queues", "--json").stdout)[0]["backlog"] == 1


@pytest.mark.parametrize(("content", "said"), [("{", "damaged"), ('{"v": 1}', "damaged"), ('{"v": 2}', "newer")])
async def test_a_record_that_cannot_be_read_is_an_error(project, content, said):
    project.write(".foopipes/pipeline-ids.json", content)
    with pytest.raises(FoopipesError, match=said):
        await project.settle(config("a: x"))
