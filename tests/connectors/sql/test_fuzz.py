"""The server is the judge of where a quote or a comment ends."""

import json
import random

from foopipes.config.nodes import ConfigError

HOSTILE = "x' \" ` \\ */ $$ ] \n; drop table t; -- %s ? $1 :v"
WRAPPERS = ["'{}'", "E'{}'", "$${}$$", "$a${}$a$", "1 /*{}*/", "1 -- {}\n", "1 #{}\n", '"{}"', "(select 1 as `{}`)"]
FILLINGS = ["''", "\\", "\\'", "'", '"', "--", "/*", "*/", "$$", "$1", "?", "%s", "%", ":v", ";", " ", "a", "#{v}"]


def statements(count):
    chance = random.Random(1)
    for _ in range(count):
        before, after = (
            chance.choice(WRAPPERS).format("".join(chance.choices(FILLINGS, k=chance.randrange(4)))) for _ in range(2)
        )
        yield f"select {before} as a, #{{v}} as v, {after} as b"


def is_valid(db, step):
    try:
        return bool(db.project.load(f"{db.head()}\npipelines: [{{ id: main, do: [{json.dumps(step)}] }}]"))
    except ConfigError:
        return False


async def test_a_value_arrives_whole_or_the_statement_fails_whatever_is_written_around_it(db):
    steps = [step for statement in statements(300) if is_valid(db, step := {"sql": statement, "retries": 0})]
    out = {"file": "out.jsonl", "append": True}
    pipelines = [{"id": f"p{n}", "when": [{"queue": "in"}], "do": [step], "to": [out]} for n, step in enumerate(steps)]
    flow = await db.project.settle(f"{db.head()}\npipelines: {json.dumps(pipelines)}", {"v": HOSTILE})
    assert len(flow.outputs) > 20
    assert [row for row in flow.outputs if row.get("v", HOSTILE) != HOSTILE] == []
    assert {letter.error.type for letter in flow.dead} <= {"TaskError", "SqlError", "ArgumentError"}
    assert db.rows("select count(*) from t") == ["0"]
