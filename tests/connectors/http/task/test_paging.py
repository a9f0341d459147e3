import random

import pytest

from foopipes.connectors.http.paging.page import next_link
from tests.support.web import Reply


def paged(paginate, options=""):
    return f'{{ httpget: "${{WEB}}/?size=2", paginate: {{ {paginate} }}, retryInterval: 1ms, {options} }}'


def linked(body, to):
    return Reply(body, headers={"Link": f'<{to}>; rel="next"'})


def targets(web):
    return [request.target for request in web.requests]


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ('</1>; rel="prev", </3?a=1,2;b>; rel="next", </9>; rel="last"', "/3?a=1,2;b"),
        ('</1>; title="a, <b>; rel=next"; rel=prev,</3> ; REL = Next', "/3"),
        ('</3>; type=a/b; rel="last next"', "/3"),
        ('</3>; rel="next-archive"', None),
        ("", None),
    ],
)
def test_the_next_link_is_found_among_others(header, expected):
    assert next_link(header) == expected


async def test_each_page_is_retried_by_itself(flow, web):
    web.on("/", linked([1], "/2"))
    web.on("/2", *[Reply(status=503)] * 5, linked([2], "3"))
    web.on("/3", *[Reply(status=503)] * 5, Reply([3]))
    assert (await flow(paged("link: true"))).outputs == [[1], [2], [3]]
    assert targets(web) == ["/?size=2", *["/2"] * 6, *["/3"] * 6]


async def test_a_page_that_keeps_failing_fails_the_step_once(flow, web):
    web.on("/", Reply(status=503))
    assert "503" in (await flow(paged("link: true", "retries: 2"))).error
    assert len(web.requests) == 3


async def test_pages_of_rows_are_one_stream(flow, web):
    web.on("/", linked(b"n\n1\n2\n", "/empty"))
    web.on("/empty", linked(b"n\n", "/last"))
    web.on("/last", Reply(status=503), Reply(b"n\n3\n"))
    assert (await flow(paged("link: true", "format: csv"))).outputs == [{"n": "1"}, {"n": "2"}, {"n": "3"}]


async def test_a_next_page_on_another_origin_gets_no_credentials(flow, web, other):
    web.on(
        "/",
        Reply({"links": [{"rel": "next", "href": "?after=a%2Fb"}]}),
        Reply({"links": [{"rel": "next", "href": other.url}]}),
    )
    other.on("/", Reply({"links": []}))
    step = paged("""next: "links[?(@.rel == 'next')].href" """, 'user: "a:b", headers: { X-Key: k }, query: { q: 1 }')
    assert len((await flow(step)).outputs) == 3
    assert targets(web) == ["/?size=2&q=1", "/?after=a%2Fb"]
    sent = [(r.headers["Authorization"], r.headers["X-Key"]) for r in (*web.requests, *other.requests)]
    assert sent == [("Basic YTpi", "k"), ("Basic YTpi", "k"), (None, None)]


@pytest.mark.parametrize("last", [{}, {"next": None}, {"next": ""}, {"next": False}, b""])
async def test_a_cursor_is_sent_as_text_until_there_is_none(flow, web, last):
    web.on("/", Reply({"next": "a&b"}), Reply({"next": 0}), Reply(last))
    done = await flow(paged("cursor: next, param: after", "method: post"), {"q": 1})
    assert (len(done.outputs), done.dead) == (3, [])
    assert targets(web) == ["/?size=2", "/?size=2&after=a%26b", "/?size=2&after=0"]
    assert [request.json for request in web.requests] == [{"q": 1}] * 3


@pytest.mark.parametrize("items", ["rows", '"rows[*]"'])
@pytest.mark.parametrize("last", [Reply({"rows": []}), Reply({"total": 2}), Reply(status=204), Reply(b"<p>", 404)])
async def test_pages_are_counted_until_one_is_empty(flow, web, items, last):
    web.on("/", Reply({"rows": [0]}), Reply({"rows": [None]}), last)
    done = await flow(paged(f"page: p, items: {items}, maxPages: 2", "allowStatus: 404"))
    assert (done.outputs, done.dead) == ([{"rows": [0]}, {"rows": [None]}], [])
    assert targets(web) == ["/?size=2&p=1", "/?size=2&p=2", "/?size=2&p=3"]


@pytest.mark.parametrize(
    ("paginate", "replies", "pages", "said"),
    [
        ("cursor: c, param: c", [Reply({"c": c}) for c in "aba"], 3, "repeats an earlier cursor"),
        ("link: true", [linked(1, "/?size=2")], 1, "repeats an earlier URL"),
        ("cursor: c, param: c, maxPages: 2", [Reply({"c": c}) for c in "abc"], 2, "maxPages"),
        ("page: p, items: rows, maxPages: 2", [Reply({"rows": [n]}) for n in range(3)], 2, "maxPages"),
        ("page: p, items: rows", [Reply({"rows": [1]})], 1, "the server ignores the parameter p"),
        ("offset: o, items: rows", [Reply({"rows": {"id": 1}})], 0, "must lead to a list"),
        ("cursor: c, param: c, while: more", [Reply({"more": True})], 1, "no next cursor"),
        ("cursor: meta.nextCursor, param: c", [Reply({"meta": {"next_cursor": "a"}})], 1, "it has meta.next_cursor"),
        ("cursor: c, param: c, while: hasMore", [Reply({"c": 1, "has_more": True})], 1, "it has has_more"),
        ("cursor: c, param: c, while: more", [Reply({"c": 1, "has_more": True})], 1, "it has has_more"),
        (
            'cursor: "hits[-1].id", param: c',
            [Reply({"hits": {"hits": [{"id": 1}]}})],
            1,
            "-1 is looked for in an object",
        ),
        ('cursor: "hits[-1].sort", param: c', [Reply({"hits": [{"id": 1}]})], 1, "last item has no 'sort'"),
        ("page: p, totalPages: pages", [Reply({"n": 1})], 1, "no whole number"),
        ("cursor: c, param: c", [Reply({"c": 1}), Reply({"ok": False, "error": "expired"})], 1, "expired"),
        ("page: p, items: rows", [Reply({"rows": [1]}), Reply({"message": "maintenance"})], 1, "page 2: {"),
        ("cursor: c, param: c", [Reply({"rows": [1], "c": 1}), Reply({"message": "maintenance"})], 1, "maintenance"),
        (
            "cursor: c, param: c, items: rows",
            [Reply({"rows": [1], "c": 1}), Reply({"rows": [], "error": "db"})],
            1,
            "db",
        ),
        ("page: p, items: rows", [Reply({"rows": [1]}), Reply({"rows": [], "errors": ["db"]})], 1, "db"),
        ("page: p, items: rwos", [Reply({"rows": [1]})], 0, "nothing at the path"),
        ("page: p, items: rows", [Reply(b'{"rows": [1]}')], 0, "set `format`"),
        ("next: next", [Reply({"next": {"href": "/2"}})], 1, "one text or number"),
        ("next: next", [Reply({"next": "file:///x"})], 1, "not an http"),
    ],
)
async def test_paging_that_cannot_end_well_fails(flow, web, paginate, replies, pages, said):
    web.on("/", *replies)
    done = await flow(paged(paginate))
    assert said in done.error
    assert len(done.outputs) == pages


async def test_a_page_with_no_body_where_a_cursor_led_is_asked_for_again(flow, web):
    no_body = Reply(headers={"Content-Type": "application/json"})
    web.on("/", Reply({"rows": [1], "c": 1}), no_body, Reply({"rows": [2]}))
    done = await flow(paged("cursor: c, param: c, items: rows"))
    assert [page["rows"] for page in done.outputs] == [[1], [2]]


@pytest.mark.parametrize(
    ("items", "last"), [("rows", {}), ("rows", {"page": 2}), ('"rows[*]"', {"message": "no more"})]
)
async def test_a_last_page_may_leave_its_list_out(flow, web, items, last):
    web.on("/", Reply({"page": 1, "rows": [1]}), Reply(last))
    done = await flow(paged(f"page: p, items: {items}"))
    assert (len(done.outputs), done.dead) == (1, [])


@pytest.mark.parametrize("seed", range(5))
async def test_an_offset_goes_on_by_what_was_received(flow, web, seed):
    chance, items = random.Random(seed), list(range(30))
    web.on("/", lambda request: Reply({"rows": items[int(request.query["skip"]) :][: chance.randint(1, 7)]}))
    done = await flow(paged("offset: skip, items: rows", f"query: {{ skip: {seed} }}") + ', { select: "rows[*]" }')
    assert (done.outputs, done.dead) == (items[seed:], [])


async def test_pages_start_at_the_number_in_the_url(flow, web):
    web.on("/", lambda request: Reply([[1], [2], []][int(request.query["p"])]))
    assert (await flow('{ httpget: "${WEB}/?p=0", paginate: { page: p, items: $ } }')).outputs == [[1], [2]]


async def test_two_pages_may_be_alike_by_chance(flow, web):
    web.on("/", Reply([1]), Reply([1]), Reply([2]), Reply([2]), Reply([]))
    assert (await flow(paged("page: p, items: $"))).outputs == [[1], [1], [2], [2]]


async def test_a_cursor_in_a_header_pages_rows(flow, web):
    web.on("/", Reply(b"n\n1\n", headers={"Sforce-Locator": "a"}), Reply(b"n\n2\n", headers={"Sforce-Locator": "null"}))
    done = await flow(paged('cursor: "metadata:response.headers.Sforce-Locator", param: locator', "format: csv"))
    assert (done.outputs, targets(web)) == ([{"n": "1"}, {"n": "2"}], ["/?size=2", "/?size=2&locator=a"])


@pytest.mark.parametrize("path", ['"@odata.nextLink"', """ "$['@odata.nextLink']" """])
async def test_a_next_url_under_a_name_with_dots(flow, web, path):
    web.on("/", Reply({"@odata.nextLink": "/2"}))
    web.on("/2", Reply({"@odata.deltaLink": "/3"}))
    assert (len((await flow(paged(f"next: {path}"))).outputs), targets(web)) == (2, ["/?size=2", "/2"])


async def test_graphql_pages_through_throttling_and_stops_when_told(flow, web):
    def page(end, more):
        return Reply({"data": {"info": {"end": end, "more": more}}})

    web.on("/", page("a", True), Reply({"errors": [{"message": "Throttled"}]}), page("b", False))
    step = paged("cursor: data.info.end, while: data.info.more, body: variables.after", "method: post")
    done = await flow(step, {"query": "q", "variables": {"n": 2}})
    assert (len(done.outputs), done.dead) == (2, [])
    assert [r.json["variables"] for r in web.requests] == [{"n": 2}, *[{"n": 2, "after": "a"}] * 2]


async def test_an_offset_in_the_body_starts_at_its_own_value(flow, web):
    web.on("/", lambda request: Reply({"hits": list(range(6))[request.json["from"] :][:2]}))
    done = await flow(paged("offset: true, body: from, items: hits", "method: post"), {"from": 2})
    assert done.outputs == [{"hits": [2, 3]}, {"hits": [4, 5]}]


async def test_a_sign_of_more_pages_elsewhere_is_a_warning(flow, web):
    web.on("/", Reply({"continuation": "abc"}))
    [warning] = (await flow(paged("link: true"))).records[0].reports["warning"]
    assert "continuation" in warning["message"]


@pytest.mark.parametrize(
    ("paginate", "said"),
    [
        ("offset: o", "`items` is missing"),
        ("cursor: c", "one of `param` and `body`"),
        ("cursor: c, body: after", "method: post"),
        ('next: "config:a"', "reads the page"),
    ],
)
def test_paging_that_cannot_work_is_refused_at_load(project, paginate, said):
    step = f"{{ httpget: 'http://a.test', paginate: {{ {paginate} }} }}"
    [problem] = project.problems(f"config: {{ a: 1 }}\npipelines: [{{ id: a, do: [{step}] }}]")
    assert said in problem


@pytest.mark.parametrize("first", [0, 1])
async def test_a_total_ends_the_pages_and_an_empty_one_does_not(flow, web, first):
    web.on("/", *(Reply(rows, headers={"X-WP-TotalPages": 3}) for rows in ([1], [], [2])), Reply(status=400))
    paginate = 'page: p, items: $, totalPages: "metadata:response.headers.x-wp-totalpages"'
    done = await flow(paged(paginate, f"query: {{ p: {first} }}"))
    assert (done.outputs, done.dead) == ([[1], [2]], [])


async def test_a_mapping_is_sent_in_place_of_the_data_and_takes_the_cursor(flow, web):
    web.on("/", Reply({"next": "a"}), Reply({}))
    await flow(
        paged("cursor: next, body: start", 'method: post, body: { size: 2, id: "#{id}" }'), {"id": 7, "other": 1}
    )
    assert [request.json for request in web.requests] == [{"size": 2, "id": 7}, {"size": 2, "id": 7, "start": "a"}]
