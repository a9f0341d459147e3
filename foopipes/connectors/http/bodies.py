"""An item's data as the body of a request."""

from collections.abc import Iterator
from secrets import token_hex
from typing import Any, Literal
from urllib.parse import urlencode

from foopipes.api import TaskError, as_text, dump_json

BodyForm = Literal["auto", "none", "json", "formUrlEncoded", "multipartFormUrlEncoded"]

# As browsers write them in the name of a form field.
_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A"})


def encode_body(data: Any, form: BodyForm, method: str) -> tuple[bytes, str] | tuple[None, None]:
    """The body and its content type. Bytes are taken to be in that form already, or for multipart to be a file."""
    if form == "none" or (form == "auto" and method in ("GET", "HEAD", "DELETE")):
        return None, None
    raw = type(data) is bytes
    if form == "multipartFormUrlEncoded":
        return _multipart(data)
    if form == "formUrlEncoded":
        return data if raw else urlencode(list(_fields(data))).encode(), "application/x-www-form-urlencoded"
    if form == "auto" and raw:
        return data, "application/octet-stream"
    return data if raw else dump_json(data), "application/json"


def _fields(data: Any) -> Iterator[tuple[str, str]]:
    if not isinstance(data, dict):
        raise TaskError("a form is made from an object, and the data is not one: build one with `select`")
    for name, value in data.items():
        for member in value if isinstance(value, list) else [value]:
            if member is not None:
                yield name, as_text(member)


def _multipart(data: Any) -> tuple[bytes, str]:
    if type(data) is bytes:
        parts = [('name="file"; filename="file"\r\nContent-Type: application/octet-stream', data)]
    else:
        parts = [(f'name="{name.translate(_ESCAPES)}"', value.encode()) for name, value in _fields(data)]
    boundary = token_hex(16)
    pieces: list[bytes] = []
    for description, content in parts:
        pieces += f"--{boundary}\r\nContent-Disposition: form-data; {description}\r\n\r\n".encode(), content, b"\r\n"
    return b"".join([*pieces, f"--{boundary}--\r\n".encode()]), f"multipart/form-data; boundary={boundary}"
