"""Text for a JSON column is a string or spells a document, as its source says; where none does, the item fails."""

import csv
import io
import json
import random

import pytest

from tests.connectors.sql.conftest import Database

SOURCES = [
    '"[1,2]"',
    '""',
    "null",
    None,
    '"{not json"',
    '"5"',
    "5",
    "true",
    '"null"',
    '"\\"a\\""',
    '{"a":[null]}',
    "[]",
]
CELLS = {'{"a": 1}': '{"a":1}', "": None, "null": "null", "5": "5", '"5"': '"5"', "007": '"007"', "dark": '"dark"'}
WRITES = {
    "upsert": "{ upsert: copy, key: [id] }",
    "collected": "{ collect: 5 }, { insert: copy }",
    "reshaped": '{ select, id: "#{id}", v: "#{v}" }, { collect: all }, { insert: copy }',
    "looked up": '{ sql: "select 1 as one", into: found }, { select, id: "#{id}", v: "#{v}" }, { insert: copy }',
    "insert": '{ sql: "insert into copy values (#{id}, #{v})" }',
    "insert … select": '{ sql: "insert into copy select #{id}, #{v} where not exists (select 1 from t)" }',
    "renamed": '{ select, id: "#{id}", w: "#{v}" }, { sql: "insert into copy values (#{id}, #{w})" }',
    "coalesce": '{ sql: ["insert into copy (id) values (#{id})", '
    '"update copy set v = coalesce(#{v}, v) where id = #{id}"] }',
    "update": '{ sql: ["insert into copy values (#{id}, null)", "update copy set v = #{v} where id = #{id}"] }',
}
writes = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)


def create(db, table, sources=(), sql_type="json"):
    db.rows(f"create table {table} (id integer primary key, v {sql_type})")
    texts = [text and text.replace("\\", "\\\\") for text in sources] if db.kind == "mariadb" else sources
    literals = ["null" if text is None else f"'{text}'" for text in texts]
    if rows := ", ".join(f"({n}, {literal})" for n, literal in enumerate(literals)):
        db.rows(f"insert into {table} values {rows}")


def stored(db, table="copy"):
    """Each row's JSON, compact, as the server has it. None is SQL's null."""
    text = "hex(v)" if db.kind in ("sqlite", "mariadb") else "encode(convert_to(v::text, 'utf8'), 'hex')"
    found = db.rows(f"select case when v is null then '-' else {text} end from {table} order by id")
    return [None if each == "-" else compact(json.loads(bytes.fromhex(each))) for each in found]


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def write_csv(project, cells):
    csv.writer(text := io.StringIO()).writerows([("id", "v"), *enumerate(cells)])
    project.write("in.csv", text.getvalue())


@writes
async def test_a_copy_between_json_columns_is_exact(db, write):
    create(db, "original", SOURCES)
    create(db, "copy")
    done = await db.flow(f'{{ sql: "select * from original order by id" }}, {write}', {})
    assert (done.dead, stored(db)) == ([], SOURCES)


@pytest.mark.parametrize("kind", ["sqlite", "mariadb"])
async def test_random_values_survive_a_trip_through_another_kind_of_database(pg, kind):
    chance, other = random.Random(1), Database(pg.project, kind)
    pieces = ["", "[", "]", "{", "}", '"', "1", "null", " ", ",", "\\", "å", "true", '"a":']
    texts = ["".join(chance.choices(pieces, k=chance.randrange(5))) for _ in range(300)]
    sources = [None, "null", *(compact(chance.choice([text, text, [text], {text: None}])) for text in texts)]
    create(pg, "original", sources, "jsonb")
    create(pg, "copy", (), "jsonb")
    create(other, "between_them")
    head = f"services: {{ sql: {{ type: sql, url: '{pg.url}' }}, other: {{ type: sql, url: '{other.url}' }} }}"
    for steps in (
        '{ sql: "select * from original" }, { insert: between_them, service: other }',
        '{ sql: "select * from between_them", service: other }, { insert: copy }',
    ):
        await pg.project.flow(steps, {}, head=head)
    assert stored(pg) == sources


async def test_a_column_that_the_query_renames_is_json_if_it_was(db):
    db.rows(f"create table two (v json, note {'longtext' if db.kind == 'mariadb' else 'text'})")
    db.rows("insert into two values ('[1]', '[2]')")
    assert (await db.query("select two.v AS note, note as v from two")).outputs == [{"note": [1], "v": "[2]"}]


async def test_a_value_is_known_under_another_name(db):
    create(db, "original", SOURCES)
    db.rows("create table copy (id integer, w json)")
    await db.flow('{ sql: "select * from original" }, { select, id: "#{id}", w: "#{v}" }, { insert: copy }', {})
    assert stored(db, "(select id, w as v from copy) as renamed") == SOURCES


@writes
async def test_a_csv_cell_spells_its_value(db, write):
    create(db, "copy")
    write_csv(db.project, CELLS)
    done = await db.flow(f"{{ readfile: in.csv, format: csv }}, {write}", {})
    assert (done.dead, stored(db)) == ([], list(CELLS.values()))


async def test_a_text_column_spells_its_value(db):
    create(db, "original", CELLS, "varchar(20)")
    create(db, "copy")
    await db.flow('{ sql: "select * from original" }, { insert: copy }', {})
    assert stored(db) == list(CELLS.values())


async def test_a_cell_with_a_broken_document_fails(lite):
    create(lite, "copy")
    write_csv(lite.project, ['{"a": '])
    assert "not valid JSON" in (await lite.flow("{ readfile: in.csv, format: csv }, { insert: copy }", {})).error


@pytest.mark.parametrize("step", ["insert: copy", 'sql: "insert into copy values (#{id}, #{v})"'])
async def test_a_message_must_say_what_doubtful_text_means(db, step):
    create(db, "copy")
    doubtful = await db.flow(f"{{ {step} }}", *({"id": 0, "v": text} for text in ("[1]", "", "5", '"a"', "{a")))
    assert ["jsonText: parse" in letter.error.message for letter in doubtful.dead] == [True] * 5
    for first, option in ((1, "parse"), (4, "string")):
        bodies = [{"id": n, "v": text} for n, text in enumerate(["[1]", "", "5"], first)]
        await db.flow(f"{{ {step}, jsonText: {option} }}", *bodies)
    assert stored(db) == ["[1]", None, "5", '"[1]"', '""', '"5"']


@pytest.mark.parametrize("binding", ["#{v|json}", "#{= json.dumps(obj.v)}"])
async def test_a_parameter_that_is_made_json_text_is_any_value_exactly(db, binding):
    create(db, "copy")
    sources = [text for text in SOURCES if text]
    bodies = [f'{{"id": {n}, "v": {text}}}' for n, text in enumerate(sources)]
    await db.flow(f'{{ sql: "insert into copy values (#{{id}}, {binding})" }}', *bodies)
    assert stored(db) == sources


@pytest.mark.parametrize("cast", ["#{v}::jsonb", "cast(#{v} as jsonb)"])
async def test_a_cast_says_that_a_document_is_meant(pg, cast):
    assert (await pg.query(f"select {cast} -> 'a' as a", {"v": '{"a": 1}'})).outputs == [{"a": 1}]


async def test_a_table_is_known_to_the_list_that_makes_it(db):
    await db.query(["create table copy (id integer, v json)", "insert into copy values (1, #{v})"], {"v": True})
    assert stored(db) == ["true"]


@pytest.mark.parametrize("before", ["", "{ collect: 2 },"])
@pytest.mark.parametrize("is_csv", [True, False])
def test_a_row_that_was_set_aside_is_replayed_as_it_was_read(lite, is_csv, before):
    create(lite, "original", SOURCES)
    write_csv(lite.project, CELLS)
    read = "{ readfile: in.csv, format: csv }" if is_csv else '{ sql: "select * from original" }'
    steps = f"from: [{read}], do: [{before} {{ insert: copy }}], continueOnError: true"
    lite.project.config(f"{lite.head()}\npipelines: [{{ when: [{{ queue: in }}], {steps} }}]")
    lite.project.publish("in", {})
    lite.project.run_until_idle(code=1)
    create(lite, "copy")
    lite.project.cli("dead", "replay", "--all")
    lite.project.run_until_idle()
    assert stored(lite) == (list(CELLS.values()) if is_csv else SOURCES)


@pytest.mark.parametrize("way", ["{ publish: rows }", '{ collect: all }, { select: "$[*]" }, { insert: copy }'])
async def test_a_cell_whose_source_is_lost_is_never_stored_as_something_else(lite, way):
    create(lite, "copy")
    write_csv(lite.project, CELLS)
    reader = f"{{ when: [{{ queue: in }}], continueOnError: true, do: [{{ readfile: in.csv, format: csv }}, {way}] }}"
    writer = "{ when: [{ queue: rows }], to: [{ insert: copy }] }"
    done = await lite.project.settle(f"{lite.head()}\npipelines: [{reader}, {writer}]", {})
    assert (stored(lite), len(done.dead)) == (['"007"', '"dark"'], len(CELLS) - 2)


def test_a_list_is_replayed_as_it_was_read_with_its_bad_row_taken_out(lite):
    create(lite, "copy")
    write_csv(lite.project, ["", "5", "{broken"])
    steps = "from: [{ readfile: in.csv, format: csv }], do: [{ collect: 9 }, { insert: copy }], continueOnError: true"
    lite.project.config(f"{lite.head()}\npipelines: [{{ when: [{{ queue: in }}], {steps} }}]")
    lite.project.publish("in", {})
    lite.project.run_until_idle(code=1)
    [letter] = lite.project.dead()
    lite.project.cli("dead", "replay", letter["id"], "--data", '[{"id": "0", "v": ""}, {"id": "1", "v": "5"}]')
    lite.project.run_until_idle()
    assert stored(lite) == [None, "5"]


async def test_one_field_is_parsed_with_a_filter(lite):
    create(lite, "copy")
    bodies = [{"id": n, "v": text} for n, text in enumerate(['{"a": 19.90}', "", "{a"])]
    done = await lite.flow('{ select, id: "#{id}", v: "#{v?|parsejson}" }, { insert: copy }', *bodies)
    assert (lite.rows("select v from copy order by id"), "not valid JSON" in done.error) == (
        ['{"a":19.90}', "None"],
        True,
    )


def test_a_dry_run_reads_json_as_a_real_one_does_and_tells_of_a_missing_table(lite):
    create(lite, "copy")
    lite.project.config(f"{lite.head()}\npipelines: [{{ id: main, to: [{{ insert: copy }}, {{ insert: typo }}] }}]")
    assert "two ways" in lite.project.cli("invoke", "main", '{"v": "[1]"}', "--dry-run", code=1).stderr
    said = lite.project.cli("invoke", "main", '{"v": [1]}', "--dry-run").stderr
    assert "typo in sql, where no such table was found" in said
    assert "copy in sql, where" not in said
