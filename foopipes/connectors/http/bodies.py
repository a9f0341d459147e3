"""An item's data as the body of a request."""

import base64
from collections.abc import Iterator, Mapping
from secrets import token_hex
from typing import Any, Literal, NamedTuple
from urllib.parse import urlencode

from foopipes.api import (
    EMPTY,
    MEDIA_TYPES,
    Arguments,
    Name,
    TaskError,
    WriteOptions,
    as_text,
    checked_headers,
    dump_json,
    media_type_by_name,
    write_format,
)

BodyForm = Literal["auto", "none", "json", "xml", "csv", "xlsx", "formUrlEncoded", "multipartFormUrlEncoded"]

_BYTES = "application/octet-stream"
# Browsers escape these characters in a form's field names and file names.
_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A"})
_FILE_FIELDS = frozenset({"filename", "contentType", "size", "base64"})


class Upload(Arguments):
    """Sends the data as a file in a multipart form."""

    filename: Name
    """The file's name."""
    field: Name = "file"
    """The form field that holds the file."""
    content_type: str | None = None
    """The file's type. Default: by the extension of its name."""
    fields: Mapping[str, Any] = EMPTY
    """The form's other fields, which are sent before the file."""


class Body(NamedTuple):
    content: bytes
    media_type: str


class _File(NamedTuple):
    name: str
    media_type: str | None
    content: bytes


def has_body(form: BodyForm, method: str) -> bool:
    return form != "none" and not (form == "auto" and method in ("get", "head", "delete"))


def encode_body(data: Any, form: BodyForm, options: WriteOptions, upload: Upload | None) -> Body:
    """Bytes are taken to be encoded already, or for multipart to be a file. Writing `xlsx` blocks."""
    if upload:
        content = data.encode() if type(data) is str and form == "auto" else _document(data, form, options).content
        return _multipart(
            [*_fields(upload.fields), (upload.field, _File(upload.filename, upload.content_type, content))]
        )
    if form == "multipartFormUrlEncoded":
        if type(data) is bytes:
            return _multipart([("file", _File("file", _BYTES, data))])
        return _multipart([(name, _as_file(name, value) or value) for name, value in _fields(data)])
    if form == "formUrlEncoded":
        pairs = None if type(data) is bytes else [(name, as_text(value)) for name, value in _fields(data)]
        return Body(data if pairs is None else urlencode(pairs).encode(), "application/x-www-form-urlencoded")
    return _document(data, form, options)


def _document(data: Any, form: BodyForm, options: WriteOptions) -> Body:
    if form == "xml" or form == "csv" or form == "xlsx":
        written = data.encode() if type(data) is str and form != "xlsx" else data
        return Body(written if type(written) is bytes else write_format(data, form, options), MEDIA_TYPES[form])
    if type(data) is bytes:
        return Body(data, MEDIA_TYPES["json"] if form == "json" else _BYTES)
    return Body(dump_json(data), MEDIA_TYPES["json"])


def _fields(data: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(data, Mapping):
        raise TaskError("a form is made from an object, and the data is not one: build one with `select`")
    for name, value in data.items():
        for member in value if isinstance(value, list) else [value]:
            if member is not None:
                yield name, member


def _as_file(field: str, value: Any) -> _File | None:
    """The file, if the value is `{filename, base64}`, which is how a webhook gives an uploaded one."""
    if type(value) is not dict or not {"filename", "base64"} <= value.keys() <= _FILE_FIELDS:
        return None
    try:
        content = base64.b64decode("".join(value["base64"].split()), validate=True)
    except (AttributeError, ValueError):
        raise TaskError(f"the `base64` of the file in the field {field!r} is not Base64") from None
    media_type = value.get("contentType")
    return _File(as_text(value["filename"] or ""), media_type and as_text(media_type), content)


def _multipart(fields: list[tuple[str, Any]]) -> Body:
    boundary = token_hex(16)
    pieces: list[bytes] = []
    for name, value in fields:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{name.translate(_ESCAPES)}"'
        if type(value) is _File:
            headers = checked_headers({"Content-Type": value.media_type or media_type_by_name(value.name)})
            head += f'; filename="{value.name.translate(_ESCAPES)}"\r\nContent-Type: {headers["Content-Type"]}'
        content = value.content if type(value) is _File else as_text(value).encode()
        pieces += f"{head}\r\n\r\n".encode(), content, b"\r\n"
    return Body(b"".join([*pieces, f"--{boundary}--\r\n".encode()]), f"multipart/form-data; boundary={boundary}")
