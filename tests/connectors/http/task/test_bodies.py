import email
from urllib.parse import parse_qsl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foopipes.api import TaskError
from foopipes.connectors.http.bodies import encode_body

FORM = "application/x-www-form-urlencoded"


@pytest.mark.parametrize(
    ("data", "form", "method", "expected"),
    [
        ({"a": 1}, "auto", "GET", (None, None)),
        ({"a": 1}, "auto", "DELETE", (None, None)),
        ({"a": 1}, "none", "POST", (None, None)),
        ({"a": 2**70}, "auto", "PATCH", (b'{"a":1180591620717411303424}', "application/json")),
        ("text", "json", "DELETE", (b'"text"', "application/json")),
        (b"\xff", "auto", "PUT", (b"\xff", "application/octet-stream")),
        (b"{}", "json", "POST", (b"{}", "application/json")),
        (b"a=1", "formUrlEncoded", "POST", (b"a=1", FORM)),
        ({"a": [1, True], "b": None, "c": {}}, "formUrlEncoded", "POST", (b"a=1&a=true&c=%7B%7D", FORM)),
    ],
)
def test_the_data_is_sent_in_the_form_asked_for(data, form, method, expected):
    assert encode_body(data, form, method) == expected


def parts_of(data):
    body, content_type = encode_body(data, "multipartFormUrlEncoded", "POST")
    message = email.message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + body)
    assert not message.defects
    return [
        (part.get_param("name", header="Content-Disposition"), part.get_filename(), part.get_payload(decode=True))
        for part in message.get_payload()
    ]


@given(st.dictionaries(st.text("abc", min_size=1), st.text(), min_size=1))
def test_any_text_stays_inside_its_field(data):
    body, _ = encode_body(data, "formUrlEncoded", "POST")
    assert dict(parse_qsl(body.decode(), keep_blank_values=True)) == data
    assert parts_of(data) == [(name, None, value.encode()) for name, value in data.items()]


def test_a_field_name_cannot_add_to_its_header():
    assert parts_of({'a"; filename="x\r\n': "1"}) == [("a%22; filename=%22x%0D%0A", None, b"1")]


def test_bytes_in_a_multipart_body_are_a_file():
    assert parts_of(b"\x00\xff") == [("file", "file", b"\x00\xff")]


def test_a_form_needs_an_object():
    with pytest.raises(TaskError, match="object"):
        encode_body([1], "formUrlEncoded", "POST")
