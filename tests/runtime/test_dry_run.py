import json

import pytest

from foopipes.api import Task
from foopipes.daemon import built_ins
from tests.support.web import Reply, web  # noqa: F401

HARMLESS = """
    abort aggregate assert collect correlate dedupe delete enumkeys exit foreach insert lines load log parsecsv
    parsejson parsexlsx parsexml pipeline publish readfile report select set sql store text throttle unzip upsert
    validate where
"""
COUNTING = """
    pipelines:
      - id: main
        do:
          - dedupe: "#{id}"
          - { set: n, value: "#{state:n|int:-0}" }
          - { script: "obj.n += 1; return obj" }
          - { set: "state:n", value: "#{n}" }
          - { store: state, index: orders, key: "#{id}" }
          - { load: state, index: orders, key: "#{id}" }
        then: [{ set: "state:done", value: true }]
      - { id: read, do: [{ select, n: "#{state:n}", done: "#{state:done}" }] }
"""


def test_state_and_dedupe_keys_are_read_but_not_saved(project):
    project.config(COUNTING)
    project.start()
    for _ in range(2):
        said = project.cli("invoke", "main", '{"id": 7}', "--dry-run")
        assert json.loads(said.stdout) == {"id": 7, "n": 1}
        assert said.stderr.splitlines()[:6] == [
            "would store '7' in state/orders",
            '    {"id":7,"n":1}',
            "would store 'n' in state",
            "    1",
            "would store 'done' in state",
            "    true",
        ]
        assert "Scripts and modules did run" in said.stderr
    assert json.loads(project.cli("invoke", "read").stdout) == {"n": None, "done": None}
    assert json.loads(project.cli("invoke", "main", '{"id": 7}').stdout) == {"id": 7, "n": 1}
    assert project.cli("invoke", "main", '{"id": 7}', "--dry-run").stdout == ""
    assert json.loads(project.cli("invoke", "main", '{"id": 8}', "--dry-run").stdout)["n"] == 2


@pytest.mark.slow
def test_every_kind_of_write_is_printed_and_none_is_made(project, web):  # noqa: F811
    web.on("/a", Reply({"n": 1}))
    project.env["API_TOKEN"] = "a-long-secret-value"
    project.write(
        "plugins/mine.py",
        "from foopipes.api import Task\n"
        "class Mine(Task, names='mine', default='to'):\n"
        "    to: str\n"
        "    def run(self, item, run): open('touched', 'w').close()\n",
    )
    project.write("modules/m.py", "async def main(obj, context):\n    await context.publish('m', 5)\n    return obj\n")
    project.config(f"""
        plugins: [mine]
        pipelines:
          - id: main
            from: [{{ httpget: "{web.url}/a", publish: next, await: true }}]
            do:
              - {{ http: "{web.url}/b", method: post, headers: {{ X-Key: "${{API_TOKEN}}" }} }}
              - {{ command: touch, args: [touched] }}
              - {{ mine: "n#{{n}}" }}
              - {{ module: m }}
              - {{ pipeline: other }}
            to: [{{ file: touched }}, {{ delete: state, key: k }}]
          - {{ id: other, when: [{{ queue: next }}], to: [{{ file: touched, format: csv, append: true }}] }}
    """)
    said = project.cli("invoke", "main", "--dry-run")
    assert json.loads(said.stdout) == {"n": 1}
    assert [line.replace(f"{project.path}/", "") for line in said.stderr.splitlines() if line.startswith("would")] == [
        "would publish to 'next' on queue",
        f"would POST {web.url}/b",
        "would run the command touch",
        "would run the task mine",
        "would publish to 'm' on queue",
        "would append to touched",
        "would write touched",
        "would delete 'k' in state",
    ]
    assert 'to: "n1"' in said.stderr and "a-long-secret-value" not in said.stderr
    project.run_until_idle()
    assert [request.path for request in web.requests] == ["/a"]
    assert not (project.path / "touched").exists() and project.dead() == []


@pytest.mark.slow
def test_failures_leave_no_letter_and_earlier_writes_are_still_shown(project):
    project.config("""
        pipelines:
          - id: main
            continueOnError: true
            do: [{ select: "$[*]" }, { assert: obj > 1 }]
            to: [{ publish: out }]
            finally: [{ assert: "len(obj) < 3" }]
    """)
    said = project.cli("invoke", "main", "[1, 2]", "--dry-run", code=1)
    assert "would keep a dead letter" in said.stderr and "1 item failed" in said.stderr
    said = project.cli("invoke", "main", "[2, 3, 4]", "--dry-run", code=1)
    assert said.stderr.count("would publish") == 3 and "the run failed" in said.stderr
    assert project.dead() == []


def test_no_built_in_task_is_forgotten():
    """A new task either says what it would change, or is listed here because it changes things only through its run."""
    tasks = set(built_ins().tasks.values())
    assert {task.names[0] for task in tasks if task.effect is Task.effect and not task.runs_code} == set(
        HARMLESS.split()
    )
