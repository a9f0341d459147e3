from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foopipes.api import ArgumentError
from foopipes.connectors.listener.routes import Route, split_path


@pytest.mark.parametrize(
    ("template", "path", "values"),
    [
        ("/", "/", {}),
        ("", "/x", None),
        ("/Orders/", "/oRDERS", {}),
        ("orders", "/orders/", {}),
        ("orders", "/orders/7", None),
        ("orders/{id}", "/orders/Ab", {"id": "Ab"}),
        ("orders/{id}", "/orders", None),
        ("orders/{id}/x", "/orders//x", None),
        ("orders/{id}", "/orders/a%2Fb%20c+%2541", {"id": "a/b c+%41"}),
        ("länder/{id}", "/L%C3%84NDER/%C3%A5", {"id": "å"}),
        ("{index=all}/{id?}", "/", {"index": "all"}),
        ("{index=all}/{id?}", "/jobs/7", {"index": "jobs", "id": "7"}),
        ("{index=all}/list", "/list", None),
        ("{to=a/b}", "/", {"to": "a/b"}),
        ("files/{*rest}", "/files/a/B/c.txt", {"rest": "a/B/c.txt"}),
        ("files/{**rest}", "/files", {"rest": ""}),
        ("{*rest=index.html}", "/", {"rest": "index.html"}),
        ("v{n}/{name}.json", "/V2/a.b.JSON", {"n": "2", "name": "a.b"}),
        ("{name}.json", "/.json", None),
        ("ab{x}ba", "/aba", None),
    ],
)
def test_a_route_gives_its_values(template, path, values):
    assert Route(template).match(split_path(path)) == values


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("a/{id", "one whole"),
        ("{a}.{b}", "one whole"),
        ("{}", "as {name}"),
        ("{id:int}", "constraints"),
        ("{id}/{id}", "same name"),
        ("{*rest}/a", "come last"),
        ("a//b", "two slashes"),
        ("a?b=1", "no query"),
        ("a/*", "any one segment"),
        ("x{id?}", "segment to itself"),
        ("http://localhost:5000/a", "only the path"),
    ],
)
def test_a_wrong_template_names_its_fault(template, cause):
    with pytest.raises(ArgumentError) as raised:
        Route(template)
    assert cause in str(raised.value)
    assert raised.value.argument == "path"


@given(st.lists(st.sampled_from([*"{}/*?=:%.aBİ \n", "{a}", "{b?}", "{*c}", "{d=1}", "%ff", "%41"])).map("".join))
def test_any_template_is_refused_clearly_or_matches_without_failing(template):
    try:
        route = Route(template)
    except ArgumentError as error:
        assert "is not a route: " in str(error)
        return
    for length in range(4):
        values = route.match(["a"] * length)
        assert all(f"{name}" in template for name in values or {})


@given(st.lists(st.tuples(st.sampled_from(["lit", "{}", "{?}", "{=d}", "<{}>"]), st.text(min_size=1)), max_size=5))
def test_any_values_come_back_from_the_path_that_they_were_put_in(parts):
    template = "/".join(form.replace("{", f"{{p{n}") for n, (form, _) in enumerate(parts))
    texts = ["LIT" if form == "lit" else f"<{value}>" if form == "<{}>" else value for form, value in parts]
    path = "/" + "/".join(quote(text, safe="") for text in texts)
    assert Route(template).match(split_path(path)) == {f"p{n}": v for n, (form, v) in enumerate(parts) if form != "lit"}


@pytest.mark.parametrize("order", [1, -1])
async def test_the_most_specific_route_wins_whatever_the_order(hooks, order):
    paths = {"a/b": "a/b", "a/{x}.json": "a/c.json", "a/{x}": "a/c", "a/{x?}": "a", "a/{*x}": "a/b/c", "{x}/b": "z/b"}
    outlets = {template: await hooks.listen(template, path=template) for template in list(paths)[::order]}
    for path in paths.values():
        await hooks.send(path)
    assert {template: [d["path"][1:] for d in outlet.data] for template, outlet in outlets.items()} == {
        template: [path] for template, path in paths.items()
    }


async def test_listeners_share_a_route_by_method_and_other_methods_get_405(hooks):
    reads = await hooks.listen("reads", path="a", methods=["get"])
    writes = await hooks.listen("writes", path="a", methods=["put", "post"])
    assert [(await hooks.send("a", method=method)).status for method in ("GET", "PUT", "POST")] == [202] * 3
    assert (len(reads.data), len(writes.data)) == (1, 2)
    refused = await hooks.send("a", method="DELETE")
    assert (refused.status, refused.headers["Allow"]) == (405, "GET, POST, PUT")
    assert (await hooks.send("b")).status == 404
