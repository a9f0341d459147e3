"""A `then` that is resumed finishes the run that failed there, and so reads what that run would have."""

FACTS = (
    '{ select, id: "#{runId}", started: "#{run:startedAt}", bad: "#{run:failedItems}", also: "#{= run.failed_items }" }'
)
CONFIG = f"""
pipelines:
  - when: [{{ queue: in }}]
    continueOnError: true
    do: [{{ select: "$[*]" }}, {{ assert: obj }}]
    then: [{FACTS}, {{ file: out.jsonl, append: true }}, {{ readfile: ready }}]
"""


def test_it_reads_the_id_start_and_failed_items_of_the_run_that_it_follows(project):
    project.config(CONFIG)
    project.publish("in", [1, 0])
    project.run_until_idle(code=1)
    for code in 1, 0:
        [letter] = [letter for letter in project.dead() if letter["reason"] != "item"]
        if not code:
            project.write("ready", "")
        project.cli("dead", "replay", letter["id"])
        project.run_until_idle(code)
    first, *replayed = project.lines("out.jsonl")
    assert (first["bad"], first["also"], replayed) == (1, 1, [first, first])
