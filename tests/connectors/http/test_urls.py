from urllib.parse import parse_qsl, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foopipes.api import TaskError
from foopipes.connectors.http import HttpService, urls


@pytest.mark.parametrize(
    ("base", "url", "expected"),
    [
        ("https://a.test/v1", "orders", "https://a.test/v1/orders"),
        ("https://a.test/v1/", "/orders?x=%2F", "https://a.test/v1/orders?x=%2F"),
        ("https://a.test/v1", "", "https://a.test/v1"),
        ("https://a.test/v1?key=k&x=1", "orders?x=2", "https://a.test/v1/orders?key=k&x=2"),
        ("https://a.test", "//b.test/x", "https://a.test/b.test/x"),
        ("https://a.test", "@b.test", "https://a.test/@b.test"),
        ("https://a.test", "jobs:list", "https://a.test/jobs:list"),
        ("https://a.test/v1?key=k", " http://b.test/x ", "http://b.test/x"),
    ],
)
def test_a_relative_url_goes_on_from_the_base_url(base, url, expected):
    assert HttpService(base_url=base).address(url) == expected


def test_query_replaces_its_own_names_and_disturbs_nothing_else():
    merged = urls.with_query("http://a.test/?a=%2f+b&flag&p%61ge=1&keep=1#top", {"page": "2 &", "keep": None})
    assert merged == "http://a.test/?a=%2f+b&flag&keep=1&page=2%20%26"


@given(st.dictionaries(st.text(min_size=1), st.text()))
def test_any_query_arrives_as_it_was_given(query):
    url = urlsplit(urls.with_query("http://a.test/path", query))
    assert (url.netloc, url.path) == ("a.test", "/path")
    assert dict(parse_qsl(url.query, keep_blank_values=True)) == query


def test_an_origin_is_the_scheme_host_and_port_however_they_are_spelled():
    assert urls.parse("HTTP://me:p%40w@A.test:80/x#y") == ("http://A.test:80/x", ("http", "a.test", 80), "me:p@w")
    assert urls.parse("https://[::1]").origin == ("https", "::1", 443)


@pytest.mark.parametrize(
    "url",
    ["file:///x", "ftp://a.test/", "a.test/x", "", "http://", "http://a.test:x/", "http://a b/", "http://a.test/\r\nx"],
)
def test_what_is_no_http_url_is_refused(url):
    with pytest.raises(TaskError, match="URL"):
        HttpService().address(url)


@given(st.text(alphabet="a1.:/@[]%\\?# \né"))
def test_any_text_is_a_url_or_a_clear_error(rest):
    try:
        target = urls.parse(f"http://{rest}")
    except TaskError:
        return
    assert urls.parse(target.url) == (target.url, target.origin, None)
