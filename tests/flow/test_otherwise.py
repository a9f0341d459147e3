import json

import pytest

from foopipes.api import TaskError
from foopipes.flow.run import Run

ROWS = [{"id": 1}, {"id": "x"}, {"id": 3}, {}]
SCHEMA = {"required": ["id"], "properties": {"id": {"type": "integer"}}}
EACH = '{ select: "$[*]" }'


def pipeline(steps, options=""):
    to = "to: [{ file: out, append: true }]"
    return f"pipelines: [{{ id: main, when: [{{ queue: in }}], {options} do: [{steps}], {to} }}]"


@pytest.mark.parametrize("test", ["validate: row.json", "where: id, in: [1, 3]"])
async def test_rejects_and_the_rest_are_each_collected(project, test):
    project.write("row.json", json.dumps(SCHEMA))
    step = f"{{ {test}, otherwise: [collect, {{ file: rejects, append: true }}] }}"
    await project.settle(pipeline(f"{EACH}, {step}, collect"), ROWS)
    assert project.lines("out") == [[{"id": 1}, {"id": 3}]]
    assert project.lines("rejects") == [[{"id": "x"}, {}]]


async def test_a_rejected_item_goes_no_further_whatever_the_options(project):
    step = "{ where: id, equal: 1, into: same, otherwise: [{ file: rejects, append: true }] }"
    await project.settle(pipeline(f"{EACH}, {step}"), ROWS[:2])
    assert project.lines("out") == [{"id": 1, "same": {"id": 1}}]
    assert project.lines("rejects") == [{"id": "x"}]


async def test_a_csv_file_holds_all_the_rejects_with_their_reasons(project):
    project.write("row.json", json.dumps(SCHEMA))
    rejects = '[{ set: why, value: "#{metadata:error.message}" }, { file: rejects.csv, format: csv }]'
    await project.settle(pipeline(f"{EACH}, {{ validate: row.json, otherwise: {rejects} }}"), ROWS)
    assert (project.path / "rejects.csv").read_text().splitlines() == [
        "id,why",
        'x,"id: ""x"" is not of type ""integer"""',
        ',"""id"" is a required property"',
    ]


@pytest.mark.slow
def test_an_item_that_fails_in_otherwise_is_set_aside_and_tested_again(project):
    def config(field):
        step = f'{{ where: id, equal: 1, otherwise: [{{ text: "#{{{field}}}" }}, {{ file: rejects, append: true }}] }}'
        project.config(pipeline(f"{EACH}, {step}", "continueOnError: true,"))

    config("absent")
    project.publish("in", [{"id": 2}, {"id": 1}])
    project.run_until_idle(code=1)
    assert project.lines("out") == [{"id": 1}]
    config("id")
    project.cli("dead", "replay", "--all")
    project.run_until_idle()
    assert project.lines("out") == [{"id": 1}] and project.lines("rejects") == [2]


def test_collect_cannot_stand_in_the_otherwise_of_a_to_task(project):
    [problem] = project.problems("pipelines: [{ id: a, to: [{ where: id, otherwise: [collect] }] }]")
    assert "belongs at the end of `do`" in str(problem)


@pytest.mark.parametrize(
    "schema, data, fault",
    [
        ('{"properties": {"l": {"items": {"required": ["sku"]}}}}', '{"l": [{"sku": 1}, {}]}', 'l[1]: "sku" is a'),
        ('{"properties": {"d": {"format": "date"}}}', '{"d": "31.12.2026"}', 'd: "31.12.2026" is not a "date"'),
        ('{"maximum": 19.99}', "19.99000000000000000001", "greater than the maximum"),
        ('{"multipleOf": 0.01}', "19.990", None),
        ('{"$ref": "parts/id.json"}', "1", None),
        ('{"$id": "https://example.com/s/a.json", "$ref": "parts/id.json"}', '"1"', "is not of type"),
        ('\ufeff{"items": {"type": "string"}}', "[1, 2, 3, 4, 5, 6]", '[4]: 5 is not of type "string"; and more'),
    ],
)
def test_validation_names_the_field(project, schema, data, fault):
    project.write("s.json", schema)
    project.write("parts/id.json", '{"type": "integer"}')
    project.config("pipelines: [{ id: main, do: [{ validate: s.json }] }]")
    said = project.cli("invoke", "main", data, code=1 if fault else 0)
    assert fault in said.stderr if fault else said.stdout.strip() == data


@pytest.mark.parametrize(
    "schema, cause",
    [
        (None, "cannot read the schema s.json"),
        ("{", "the schema s.json is not valid JSON"),
        ('{"type": "nope"}', "the schema is not valid: type:"),
        ('{"$ref": "http://127.0.0.1:9/a.json"}', "never fetched"),
    ],
)
def test_a_bad_schema_is_refused_at_load(project, schema, cause):
    if schema:
        project.write("s.json", schema)
    [problem] = project.problems("pipelines: [{ id: main, do: [{ validate: s.json }] }]")
    assert cause in str(problem)


async def test_a_field_may_have_the_name_of_a_newer_task(project):
    await project.settle(pipeline("{ validate: x, select }"), {})
    assert project.lines("out") == [{"validate": "x"}]


async def test_a_plugin_keeps_a_name_that_a_newer_task_has(project):
    project.write(
        "plugins/mine.py",
        "from foopipes.api import Task\n"
        "class Mine(Task, names='validate'):\n"
        "    def run(self, item, run): return item.with_data('mine')\n",
    )
    await project.settle("plugins: [mine]\n" + pipeline("validate"), {})
    assert project.lines("out") == ["mine"]


async def test_no_item_is_set_aside_ahead_of_a_total_of_the_rejects(project):
    rejects = "{ where: id, in: [1], otherwise: [collect, { file: rejects, append: true }] }"
    done = await project.settle(pipeline(f"{EACH}, {{ assert: obj.id }}, {rejects}", "continueOnError: true,"), ROWS)
    assert ([letter.reason for letter in done.dead], project.lines("rejects")) == (["failed"], [])


async def test_a_collect_whose_last_read_fails_runs_error_and_frees_its_dedupe_keys(project, monkeypatch):
    fetch, reads = Run.fetch, []

    async def fail_at_the_end(run, wanted, item):
        reads.append(item)
        if len(reads) == 2:
            raise TaskError("the store refuses")
        await fetch(run, wanted, item)

    monkeypatch.setattr(Run, "fetch", fail_at_the_end)
    steps = '{ dedupe: "#{id}" }, { collect: "#{state:size|int:-5}" }'
    options = "semaphore: 1, error: [{ file: errors, append: true }],"
    done = await project.settle(pipeline(steps, options), {"id": 1}, {"id": 1})
    assert (done.error, project.lines("errors"), project.lines("out")) == (
        "the store refuses",
        [{"id": 1}],
        [[{"id": 1}]],
    )
