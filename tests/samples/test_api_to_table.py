import pytest

from tests.connectors.sql.conftest import db  # noqa: F401
from tests.support.examples import ROOT
from tests.support.web import Reply, web  # noqa: F401


@pytest.mark.slow
def test_the_table_follows_the_api_deletions_included(db, web):  # noqa: F811
    def mirror(*pages):
        web.on(
            "/products",
            *(Reply({"products": page, "next": n + 1 < len(pages) and n + 1}) for n, page in enumerate(pages)),
        )
        db.project.cli("invoke", "mirror")
        return db.rows("select id, name from products order by id")

    def product(id_, name):
        return {"id": id_, "name": name, "price": 19.9}

    db.project.env |= {"SHOP_URL": web.url, "DATABASE_URL": db.url}
    db.project.config((ROOT / "samples/api-to-table/foopipes.yml").read_text())
    assert mirror([product(1, "a"), product(2, "b")], [product(3, "c")]) == ["1|a", "2|b", "3|c"]
    assert mirror([product(1, "A")], [product(3, "c")]) == ["1|A", "3|c"]
    assert mirror([]) == ["1|A", "3|c"]
