import json

import pytest

from tests.connectors.sql.test_values import AT

FILL = "insert into t (id, name) values (1, 'a'), (2, 'b'), (3, '50%')"


async def test_a_binding_is_a_parameter_whatever_it_holds(db):
    db.rows("create table texts (id integer, value text)")
    texts = ["'); drop table t; --", "\\'", '"%s ? $1 %(a)s', "#{id} \\ å😀\n"]
    steps = '{ sql: "insert into texts values (#{id}, #{v})" }, { sql: "select value from texts where value = #{v}" }'
    done = await db.flow(steps, *({"id": n, "v": text} for n, text in enumerate(texts)))
    assert done.outputs == [{"value": text} for text in texts]


@pytest.mark.parametrize(
    ("condition", "value", "ids"),
    [
        ("id in (#{v})", [1, "3"], [1, 3]),
        ("id in (#{v})", [], []),
        ("id not in ( #{v} )", [], [1, 2, 3]),
        ("name NOT IN #{v} and name like '%'", ["a"], [2, 3]),
        ("id in (#{v})", 2, [2]),
        ("id in (#{v}, 3)", 2, [2, 3]),
        ("#{v?} is null or id > #{v?}", None, [1, 2, 3]),
        ("name like #{= obj.v + '%'} -- it's a pattern\n", "50", [3]),
    ],
)
async def test_conditions(db, condition, value, ids):
    db.rows(FILL)
    done = await db.query(f"select id from t where {condition} order by id", {"v": value})
    assert (done.outputs, done.dead) == ([{"id": n} for n in ids], [])


async def test_a_failure_names_the_row_that_it_came_from(lite):
    lite.rows(FILL)
    done = await lite.flow('{ sql: "select id from t order by id" }, { assert: "obj.id != 2" }', {})
    assert done.dead[0].error.position.endswith("(row 2)")


async def test_a_list_is_one_transaction(db):
    statements = [
        "insert into t (id, name) values (#{a}, 'a')",
        "select count(*) as n from t",
        "insert into t (id, name) values (#{b}, 'b')",
    ]
    done = await db.flow(f"{{ sql: {json.dumps(statements)} }}", {"a": 1, "b": 1}, {"a": 2, "b": 3})
    assert (done.outputs, len(done.dead), db.rows("select id from t")) == ([{"n": 1}], 1, ["2", "3"])


async def test_no_result_set_passes_the_item_on_and_no_rows_output_nothing(db):
    steps = '{ sql: "delete from t" }, { sql: "select * from t", into: found }'
    assert (await db.flow(steps, {"a": 1})).outputs == [{"a": 1, "found": None}]


async def test_a_stream_holds_nothing_that_later_steps_need(db):
    db.rows(f"insert into t (id, name) values {', '.join(f'({n}, 0)' for n in range(2500))}")
    steps = """{ sql: "select id, repeat from (select id, '%s' as repeat from t) as x order by id" },
        { sql: "update t set name = 'done' where id = #{id}", if: obj.id %% 500 == 0 }, { select: id }"""
    done = await db.flow(
        " ".join((steps % ("x" * 1000)).replace("repeat", "filler").split()), options="maxConnections: 1"
    )
    assert (done.outputs, db.rows("select count(*) from t where name = 'done'")) == (list(range(2500)), ["5"])


async def test_statements_in_to_keep_the_order_of_their_items(db):
    db.rows(FILL)
    step = '{ sql: "update t set name = #{$} where id = 1" }'
    pipeline = f'{{ when: [{{ queue: in }}], do: [{{ select: "$[*]" }}], to: [{step}] }}'
    await db.project.settle(f"{db.head()}\npipelines: [{pipeline}]", list(range(60)))
    assert db.rows("select name from t where id = 1") == ["59"]


async def test_two_columns_of_one_name_are_refused(db):
    db.rows(FILL)
    assert "two columns of the result are named 'id'" in (await db.query("select a.id, b.id from t a, t b")).error


async def test_a_statement_that_cannot_be_in_a_transaction_runs(db):
    assert (await db.query("analyze table t" if db.kind == "mariadb" else "vacuum")).dead == []


async def test_a_cancelled_statement_leaves_the_pool_usable(db):
    endless = "with recursive n (i) as (select 1 union all select i + 1 from n) select max(i) from n"
    slow = {"sqlite": endless, "mariadb": "select sleep(3)"}.get(db.kind, "select pg_sleep(3)")
    steps = f'{{ sql: "{slow}", timeout: 200ms, retries: 0, failOnError: false }}, {{ sql: "select 1 as n" }}'
    assert (await db.flow(steps, options="maxConnections: 1")).outputs == [{"n": 1}]


def test_a_dry_run_reads_and_prints_what_would_write(db):
    db.rows(FILL)
    steps = [
        {"sql": "select * from t where id = 1"},
        {"sql": "delete from t where id = #{id}"},
        {"sql": "drop table t"},
        {"insert": "t"},
    ]
    db.project.config(f"{db.head()}\npipelines: [{{ id: main, do: {json.dumps(steps)} }}]")
    said = db.project.cli("invoke", "main", "--dry-run")
    assert (json.loads(said.stdout)["name"], db.rows("select count(*) from t")) == ("a", ["3"])
    assert all(line in said.stderr for line in ("delete from t where id = ?", "drop table t", "insert into t"))


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("select * from t where name = '#{name}'", "inside SQL quotes"),
        ("select * from t where name like '%#{name}%'", "inside SQL quotes"),
        ('select "#{name}" from t', "inside SQL quotes"),
        ("select 1 -- #{name}", "or a comment"),
        ("#{query}", "never the text"),
        ("update #{table} set a = 1", "cannot name a table"),
        ("delete from a; delete from b", "write them as a list"),
        (["begin", "select 1"], "leave out begin"),
    ],
)
def test_a_statement_that_cannot_work_is_refused_at_load(project, statement, said):
    head = "services: { sql: { type: sql, url: 'sqlite:///a' } }"
    [problem] = project.problems(f"{head}\npipelines: [{{ id: a, do: [{{ sql: {json.dumps(statement)} }}] }}]")
    assert said in problem


async def test_a_binding_in_quotes_that_only_this_dialect_has_fails(maria):
    assert "inside SQL quotes" in (await maria.query("select 'it\\'s #{a}'", {"a": 1})).error


async def test_sql_beside_another_task_is_that_tasks_field(project):
    assert (await project.flow("{ sql: x, insert: y, select }")).outputs == [{"sql": "x", "insert": "y"}]


async def test_the_id_of_a_new_row_is_asked_for_only_beside_its_insert(maria):
    maria.rows("create table parent (id integer primary key auto_increment)")
    both = await maria.query(["insert into parent values ()", "select last_insert_id() as id"])
    assert (both.outputs, "another run's row" in (await maria.query("select last_insert_id()")).error) == (
        [{"id": 1}],
        True,
    )


def test_a_dry_run_finds_a_row_that_does_not_fit(db):
    db.project.config(f"{db.head()}\npipelines: [{{ id: main, to: [{{ insert: t }}] }}]")
    assert "id cannot take '1,5'" in db.project.cli("invoke", "main", '{"id": "1,5"}', "--dry-run", code=1).stderr


async def test_one_zoned_time_is_converted_for_each_time_column_and_for_no_text_column(db):
    db.rows(f"create table v (a text, at {AT[db.kind]}, b text, again {AT[db.kind]}, c text)")
    statements = ["insert into v values (#{t}, #{t}, #{t}, #{t}, #{t})", "select a, b, c from v where at = again"]
    time = "2024-07-02T10:00:00+02:00"
    done = await db.flow(f"{{ sql: {json.dumps(statements)} }}", {"t": time}, {"t": time})
    assert done.outputs == [dict.fromkeys("abc", time)] * 3


async def test_a_whole_decimal_is_not_divided_as_an_integer(lite):
    done = await lite.flow('{ sql: "select #{v} / 4 as v" }', '{"v": 10.00}', '{"v": 10}')
    assert done.outputs == [{"v": 2.5}, {"v": 2}]


async def test_a_header_and_each_of_its_lines_are_one_transaction(db):
    db.rows("create table lines_of (id integer, n integer, net decimal(5, 2) not null)")
    lines = '{ "#{each line, n in lines[*]}": "insert into lines_of values (#{id}, #{n}, #{line})" }'
    orders = [{"id": n, "lines": lines} for n, lines in enumerate([[1.25, 2.75], [], [1.25, None], [0.005]])]
    done = await db.flow(f'{{ sql: ["insert into t (id, name) values (#{{id}}, #{{name:-a}})", {lines}] }}', *orders)
    assert len(done.dead) == 2 and db.rows("select id from t order by id") == ["0", "1"]
    assert db.rows("select * from lines_of order by n") == ["0|1|1.25", "0|2|2.75"]


async def test_no_statements_pass_the_item_on(lite):
    assert (await lite.flow('{ sql: { "#{each n in all[*]}": "select #{n}" } }', {"all": []})).outputs == [{"all": []}]


async def test_then_can_tell_that_a_row_was_set_aside(lite):
    steps = 'do: [{ select: "$[*]" }], to: [{ upsert: t, key: id }], '
    steps += "then: [{ sql: delete from t, if: not run.failed_items }]"
    config = f"{lite.head()}\npipelines: [{{ when: [{{ queue: in }}], continueOnError: true, {steps} }}]"
    await lite.project.settle(config, [{"id": 1, "name": "a"}, {"id": "bad", "name": "b"}])
    assert lite.rows("select id from t") == ["1"]
    await lite.project.settle(config, [{"id": 2, "name": "c"}])
    assert lite.rows("select id from t") == []
