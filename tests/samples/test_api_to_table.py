import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.connectors.sql.conftest import db, pg  # noqa: F401
from tests.support.examples import ROOT
from tests.support.waiting import wait_until
from tests.support.web import Reply, web  # noqa: F401

pytestmark = pytest.mark.slow
SAMPLE = (ROOT / "samples/api-to-table/foopipes.yml").read_text()


def install(database, server, sample=SAMPLE):
    database.project.env |= {"SHOP_URL": server.url, "DATABASE_URL": database.url}
    database.project.config(sample)


def page(*ids, name="a", following=None):
    return Reply({"products": [{"id": id_, "name": name, "price": 19.9} for id_ in ids], "next": following})


def ids(database):
    return list(map(int, database.rows("select id from products order by id")))


def test_the_table_follows_the_api_deletions_included(db, web):  # noqa: F811
    def mirror(*pages):
        web.on("/products", *pages)
        db.project.cli("invoke", "mirror")
        return db.rows("select id, name from products order by id")

    install(db, web)
    assert mirror(page(1, 2, following=1), page(3)) == ["1|a", "2|a", "3|a"]
    assert mirror(page(1, name="A", following=1), page(3)) == ["1|A", "3|a"]
    assert mirror(page()) == ["1|A", "3|a"]


def test_runs_that_overlap_delete_no_live_row(pg, web):  # noqa: F811
    overtaken = threading.Event()
    install(pg, web)
    late = lambda request: overtaken.wait(60) and page(2)  # noqa: E731
    web.on("/products", page(1, following=1), late, page(1, following=1), page(2))
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(pg.project.cli, "invoke", "mirror", "--data-dir", "other")
        wait_until(lambda: len(web.requests) == 2 and ids(pg) == [1])
        pg.project.cli("invoke", "mirror")
        overtaken.set()
        slow.result()
    assert ids(pg) == [1, 2]


def test_a_row_that_is_replayed_during_a_later_run_is_not_deleted_by_it(pg, web):  # noqa: F811
    replayed = threading.Event()
    install(pg, web, SAMPLE.replace("when: [hourly]", "when: [{ queue: go }]\n    continueOnError: true"))
    pg.rows("create table products (id integer primary key check (id > 1), name text, price numeric, seen_at bigint)")
    web.on("/products", page(1, 2))
    pg.project.publish("go", {})
    pg.project.run_until_idle(code=1)
    pg.rows("alter table products drop constraint products_id_check")
    web.on("/products", page(1, following=1), lambda request: replayed.wait(60) and page(2))
    with ThreadPoolExecutor() as threads:
        later = threads.submit(pg.project.cli, "invoke", "mirror", "--data-dir", "other")
        wait_until(lambda: ids(pg) == [1, 2])
        pg.project.cli("dead", "replay", "--all")
        pg.project.run_until_idle()
        replayed.set()
        later.result()
    assert ids(pg) == [1, 2]


def test_a_deletion_that_is_replayed_after_a_later_run_deletes_no_live_row(pg, web):  # noqa: F811
    def mirror(*live, code=0):
        web.on("/products", page(*live))
        pg.project.publish("go", {})
        pg.project.run_until_idle(code)

    install(pg, web, SAMPLE.replace("[hourly]", "[{ queue: go }]"))
    mirror(1, 2)
    pg.rows("create table uses (id integer references products); insert into uses values (2)")
    mirror(1, code=1)
    pg.rows("drop table uses")
    mirror(1, 3)
    pg.project.cli("dead", "replay", "--all")
    pg.project.run_until_idle()
    assert (ids(pg), pg.project.dead()) == ([1, 3], [])
