"""Values are right both ways, or the item fails."""

import json

import pytest

from foopipes.api import TaskError, dump_json, parse_json
from foopipes.connectors.sql.columns import Column

AT = {"postgres": "timestamptz", "pgbouncer": "timestamptz", "mariadb": "datetime(6)", "sqlite": "datetime"}


async def through(db, sql_type, *values):
    """Each value, given as JSON, as it is read back; or None if it is refused."""
    db.rows(f"create table v (id integer primary key, v {sql_type})")
    bodies = [f'{{"id": {number}, "v": {value}}}' for number, value in enumerate(values)]
    await db.flow(
        '{ upsert: v, key: [id] }, { sql: "select * from v where id = #{id}" }, { text: "#{id} #{v|json}" }', *bodies
    )
    found = dict(line.split(" ", 1) for line in (db.project.path / "out.jsonl").read_text().splitlines())
    return [found.get(str(number)) for number in range(len(values))]


@pytest.fixture(autouse=True)
def lines_are_text(project, monkeypatch):
    monkeypatch.setattr(project, "lines", lambda name: [])


async def check(db, sql_type, cases):
    assert dict(zip(cases, await through(db, sql_type, *cases), strict=True)) == cases


async def test_integers(db):
    most = "9223372036854775807"
    await check(
        db,
        "bigint",
        {
            most: most,
            '" 42"': "42",
            "5.0": "5",
            '""': "null",
            "5.7": None,
            '"x"': None,
            '"1.000"': None,
            most + "0": None,
        },
    )


async def test_decimals(db):
    long, exact = "1234567890.1234567891", db.kind != "sqlite"
    shown = "19.9000000000" if exact else "19.9"
    await check(
        db, "decimal(30, 10)", {long: long if exact else None, '"19.90"': shown, "0.00000000001": None, '"1,5"': None}
    )


async def test_floats(db):
    await check(db, "real", {"0.1": "0.1", '"1e3"': "1000.0", "true": None})


async def test_doubles_of_any_size(db):
    numbers = [1e300, 1e-80, 1.2345678901234567e-60, 1.2345678901234567e-30, -5e-324, 1e64, 0.0]
    *stored, too_large = await through(db, "double precision", *numbers, "1" + "0" * 400)
    assert (list(map(float, stored)), too_large) == (numbers, None)


async def test_booleans(db):
    await check(db, "boolean", {"true": "true", '"No"': "false", "0": "false", '"t"': "true", '"maybe"': None})


async def test_text(db):
    cases = {'""': '""', "19.90": '"19.90"', '"å😀\\\\"': '"å😀\\\\"', "[1]": '"[1]"', "null": "null"}
    await check(db, "varchar(5)", cases if db.kind == "sqlite" else cases | {'"too long"': None})


@pytest.mark.parametrize("has_zone", [True, False])
async def test_instants(db, has_zone):
    cases = {
        '"2024-07-02T10:30:00+02:00"': '"2024-07-02T08:30:00Z"',
        '"2024-07-02 10:30:00"': '"2024-07-02T10:30:00Z"',
        '"Tue, 02 Jul 2024 10:30:00 CEST"': '"2024-07-02T08:30:00Z"',
        '"01/02/2024"': None,
        '"yesterday"': None,
    }
    await check(
        db,
        AT[db.kind] if has_zone else "timestamp null",
        cases | ({"1704187800123": '"2024-01-02T09:30:00.123Z"'} if has_zone else {}),
    )
    if not has_zone and db.kind != "mariadb":
        assert db.rows("select v from v where id = 0") == ["2024-07-02 08:30:00"]


async def test_dates(db):
    await check(
        db,
        "date",
        {
            '"9999-12-31"': '"9999-12-31"',
            '"2024-01-02T00:00:00Z"': '"2024-01-02"',
            '"2024-01-02T23:30:00-05:00"': None,
            '"2024-02-30"': None,
        },
    )


async def test_json(db):
    document = '{"a":[19.90,null,"\\""]}'
    await check(
        db,
        "json",
        {document: document, json.dumps(document): None, "true": "true"}
        | {text: text for text in ('"text"', '"007"', "null", "0.5", "9223372036854775807")}
        | dict.fromkeys(('"{a"', '""', '"5"', '"null"'))
        | {long: None if db.kind == "sqlite" else long for long in ("0.30000000000000004", "12345678901234567891")},
    )


async def test_bytes(db):
    await check(
        db,
        "bytea" if AT[db.kind] == "timestamptz" else "blob",
        {'{"base64":"AP8n"}': '{"base64":"AP8n"}', '"a"': '{"base64":"YQ=="}', '{"base64":"!"}': None}
        | {json.dumps(cell): '{"base64":"AP8n"}' for cell in ("\\x00ff27", '{"base64":"AP8n"}')},
    )


UUID = '"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"'


@pytest.mark.parametrize(
    ("sql_type", "cases"),
    [
        ("uuid", {UUID.upper(): UUID, '"x"': None}),
        ("text[]", {'["a,\\"\\\\",null,"NULL",""]': '["a,\\"\\\\",null,"NULL",""]', "[]": "[]"}),
        ("int[]", {"[[1,2],[3,4]]": "[[1,2],[3,4]]", '"[1]"': "[1]", '"{2}"': "[2]", "[5.7]": None}),
        ("numeric(4,2)[]", {"[0,1.5]": "[0.00,1.50]", "[1.005]": None}),
        ("jsonb[]", {'[{"a":1},[2],"[3]",""]': '[{"a":1},[2],"[3]",""]'}),
        ("timestamptz[]", {'["2024-01-02T10:00:00+01:00"]': '["2024-01-02T09:00:00Z"]'}),
        ("interval", {'"1 mon 2 days 3.5 sec"': '"P1M2DT3.5S"', '"P-1DT60S"': '"P-1DT60S"'}),
        ("timestamp", {'"infinity"': '"infinity"', '"9999-12-31 23:59:59.999999"': '"9999-12-31T23:59:59.999999Z"'}),
        ("numeric", {'"NaN"': '"NaN"', "1e30": "1" + "0" * 30}),
        ("char(3)", {'"abc"': '"abc"', '"abcd"': None}),
        ("short", {'"abc"': '"abc"', '"abcd"': None}),
        ("blank", {'""': '""', '"x"': None}),
        ("mood", {'""': "null", '"sad"': '"sad"', '"x"': None}),
        ("daterange", {'"[2024-01-01,)"': '"[\\"2024-01-01\\",)"'}),
        ("inet", {'"10.0.0.1"': '"10.0.0.1"'}),
        ("time", {'"10:30:00"': '"10:30:00"'}),
        ("text", {'"a\\u0000"': None, '"a"': '"a"'}),
    ],
)
async def test_the_types_of_postgres(pg, sql_type, cases):
    pg.rows("create domain short as varchar(3); create type mood as enum ('sad'); create type blank as enum ('')")
    await check(pg, sql_type, cases)


@pytest.mark.parametrize(
    ("sql_type", "cases"),
    [
        ("time", {'"-30:00:01"': '"-30:00:01"'}),
        ("bit(9)", {"257": "257"}),
        ("longtext", {'"[1]"': '"[1]"'}),
        ("enum('a')", {'"a"': '"a"', '"b"': None, '""': "null"}),
        ("enum('a', '')", {'""': '""'}),
        ("bigint unsigned", {"18446744073709551615": "18446744073709551615", "-1": None}),
    ],
)
async def test_the_types_of_mariadb(maria, sql_type, cases):
    await check(maria, sql_type, cases)


async def test_a_time_with_a_zone_is_right_as_a_parameter_and_stays_text_as_text(db):
    db.rows(f"create table v (id integer, at {AT[db.kind]}, written text)")
    statements = [
        "insert into v values (#{id}, #{at}, #{text})",
        "select id, at, written from v where at >= #{since} order by id",
    ]
    since, text = "2024-07-02T10:00:00+02:00", "2024-01-01T00:00:00Z"
    rows = [
        {"id": n, "at": at, "text": text, "since": since}
        for n, at in enumerate(["2024-07-02T09:59:00+02:00", "2024-07-02 08:00:00"])
    ]
    await db.flow(f"{{ sql: {json.dumps(statements)} }}", *rows)
    assert (db.project.path / "out.jsonl").read_bytes() == dump_json(
        {"id": 1, "at": "2024-07-02T08:00:00Z", "written": text}
    ) + b"\n"


@pytest.mark.parametrize(
    "statement",
    [
        "insert into v (note, n, price) values (coalesce('a,', #{text}), #{fraction}, 0)",
        "INSERT INTO v (price) VALUES (#{text})",
        "insert into v values ('a', 1, #{text})",
        "insert into v (n, price) values (1, #{fraction}), (#{fraction}, 1)",
        "update v set note = #{text}, price = #{text} where n = 0",
        "insert into v (note, n) select (select 'a' from t), #{fraction} as n where not exists (select 1 from t)",
        "insert into v select 'a', 1, #{text}",
        "insert into v (n) values (1) on conflict do update set price = #{text}",
        "insert into v (n) values (1) on duplicate key update price = #{text}",
    ],
)
async def test_a_fraction_that_a_statement_would_round_fails(db, statement):
    db.rows("create table v (note text, n integer, price decimal(5, 2))")
    assert "cannot take" in (await db.query(statement, {"fraction": 5.7, "text": "1.005"})).error


async def test_a_statement_stores_what_it_assigns_as_insert_does(db):
    db.rows(f"create table v (n integer, ok boolean, at {AT[db.kind]}, note text)")
    row = {"n": "", "ok": "yes", "at": "2024-01-02T10:00:00+01:00", "note": True}
    await db.flow('{ insert: v }, { sql: "insert into v values (#{n}, #{ok}, #{at}, #{note})" }', row)
    assert (db.rows("select count(*) from v"), len(db.rows("select distinct * from v"))) == (["2"], 1)


async def test_a_parameter_after_a_star_is_not_taken_for_an_earlier_column(db):
    db.rows("create table a (m integer, n integer)")
    db.rows("create table v (m integer, n integer, note text)")
    db.rows("insert into a values (1, 2)")
    await db.query("insert into v select a.*, #{text} from a", {"text": "1.5"})
    assert db.rows("select * from v") == ["1|2|1.5"]


async def test_an_error_names_the_row_of_a_list(pg):
    rows = [{"id": 1, "name": "a"}, {"id": "x", "name": "b"}]
    assert "row 2 of the list: id cannot take 'x'" in (await pg.load("{ insert: t }", rows)).error


async def test_an_error_names_the_binding(pg):
    assert "#{n}, of the type int4, cannot" in (await pg.query("select * from t where id = #{n}", {"n": "x"})).error


async def test_rows_with_an_empty_key_do_not_replace_each_other(lite):
    lite.rows("create table v (a text, b text, primary key (a, b))")
    done = await lite.load("{ upsert: v, key: [a, b] }", {"a": "", "b": "1"}, {"a": "", "b": ""})
    assert (lite.rows("select * from v"), "'a' is empty" in done.error) == (["|1"], True)


async def test_a_zero_date_is_explained(maria):
    maria.rows("create table v (day date); set sql_mode = ''; insert into v values ('0000-00-00')")
    assert "nullif(column, 0)" in (await maria.flow('{ sql: "select * from v" }, { insert: v }', {})).error
    await maria.flow('{ sql: "select nullif(day, 0) as day from v" }, { insert: v }', {})
    assert maria.rows("select count(*) from v where nullif(day, 0) <=> day") == ["1"]


async def test_fractions_that_fit_their_places_are_written(db):
    db.rows("create table v (note text, n integer, price decimal(5, 2))")
    await db.query(
        "insert into v values (#{text}, 1, #{price}), (#{text}, 2, #{price})", {"text": "1.005", "price": 1.25}
    )
    assert db.rows("select * from v order by n") == ["1.005|1|1.25", "1.005|2|1.25"]


async def test_text_is_never_compared_with_a_number_as_zero(db):
    db.rows("insert into t (id, name) values (0, 'zero')")
    await db.query("select * from t where id = #{text}", {"text": "abc"})
    assert not (db.project.path / "out.jsonl").exists()


@pytest.mark.parametrize("number", ["0.10000000000000000001", "18446744073709551617"])
def test_a_number_that_mysql_would_round_inside_json_fails(number):
    column, fitting = Column("v", "json", rounds_in_json=True), '[19.90,18446744073709551615,"0.10000000000000000001"]'
    assert column.convert(parse_json(fitting)) == fitting
    with pytest.raises(TaskError, match=f"would round the number {number}"):
        column.convert(parse_json(f'{{"a": [{number}]}}'))


async def test_sqlite_refuses_the_nan_that_it_would_store_as_null(lite):
    lite.rows("create table v (v real)")
    assert "NaN" in (await lite.load("{ insert: v }", {"v": "NaN"})).error


async def test_a_sqlite_column_with_no_type_keeps_a_number_as_one(lite):
    lite.rows("create table v (v)")
    await lite.load("{ insert: v }", {"v": 5}, {"v": "5"})
    assert lite.rows("select typeof(v) from v") == ["integer", "text"]
