import pytest

from foopipes.connectors.http.paging import next_link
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
        ("page: p, items: rows, maxPages: 2", [Reply({"rows": [1]})], 2, "maxPages"),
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
