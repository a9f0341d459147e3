"""With `version`, a write that comes late leaves the newer row as it is."""

import random

import pytest

from tests.connectors.sql.test_values import AT

UPSERT = "{ upsert: v, key: [id], version: n }"


@pytest.mark.parametrize("is_whole", [True, False], ids=["in one statement", "row by row"])
async def test_the_greatest_version_of_each_row_wins_and_of_equals_the_last(db, is_whole):
    db.rows(
        f"create table v (id integer primary key, n integer, a text, more integer {'' if is_whole else 'not null'})"
    )
    db.rows(f"insert into v (id, more) values {', '.join(f'({id_}, 0)' for id_ in range(10))}")
    chance = random.Random(1)
    rows = [{"n": chance.randrange(15), "id": number % 10, "a": str(number)} for number in range(100)]
    done = await db.load(UPSERT, *rows)
    winners = {row["id"]: f"{row['n']}|{row['a']}" for row in sorted(rows, key=lambda row: row["n"])}
    assert (done.dead, db.rows("select n, a from v order by id")) == ([], [winners[id_] for id_ in range(10)])


async def test_times_are_compared_as_instants(db):
    db.rows(f"create table v (id integer primary key, n {AT[db.kind]}, a text)")
    db.rows("insert into v values (1, '2024-01-02T08:00:00', 'first')")
    times = {"newest": "2024-01-02T09:00:00.5Z", "stale": "2024-01-02T10:00:00+01:00"}
    await db.load(UPSERT, *({"id": 1, "n": time, "a": name} for name, time in times.items()))
    assert db.rows("select a from v") == ["newest"]


async def test_a_table_may_be_named_with_its_schema(pg):
    pg.rows('create schema "A b"; create table "A b".v (id integer primary key, n integer)')
    await pg.load("""{ upsert: '"A b".v', key: [id], version: n }""", {"id": 1, "n": 2}, {"id": 1, "n": 1})
    assert pg.rows('select n from "A b".v') == ["2"]


@pytest.mark.parametrize(
    ("sql_type", "row", "said"),
    [("integer", {}, "is missing"), ("integer", {"n": ""}, "is empty"), ("text", {"n": "9"}, "must be one of numbers")],
)
async def test_a_version_that_cannot_be_compared_fails(lite, sql_type, row, said):
    lite.rows(f"create table v (id integer primary key, n {sql_type})")
    assert said in (await lite.load(UPSERT, {"id": 1, **row})).error
