"""Bytes to text."""

import codecs
from typing import Annotated, Any

from foopipes.core.arguments import Convert
from foopipes.core.errors import FormatError

BYTE_ORDER_MARK = "\ufeff"

# Any caller can name a charset, and these give text that cannot be stored, or take quadratic time.
_NOT_CHARSETS = frozenset({"utf-7", "punycode", "idna", "unicode-escape", "raw-unicode-escape"})


def _known_encoding(name: Any) -> str:
    try:
        "a".encode(name)
    except (LookupError, TypeError, ValueError):
        raise ValueError(f"{name!r} is not a known encoding, such as utf-8, utf-16 or windows-1252") from None
    if codecs.lookup(name).name in _NOT_CHARSETS:
        raise ValueError(f"{name!r} is not an encoding for documents")
    return str(name)


EncodingName = Annotated[str | None, Convert(_known_encoding, {"type": "string"})]


def codec_name(encoding: str | None) -> str:
    """The usual spelling of an encoding that may have come from outside, as an HTTP charset does."""
    try:
        return codecs.lookup(_known_encoding(encoding)).name if encoding else "utf-8"
    except ValueError as error:
        raise FormatError(f"{error}; set `encoding`") from None


def undecodable(encoding: str, line: int) -> FormatError:
    return FormatError(
        f"line {line} is not {encoding} text; set `encoding` to what it was saved as, such as windows-1252 or utf-16"
    )


def decode_text(data: bytes, encoding: str | None = None, first_line: int = 1) -> str:
    """UTF-8 by default. A byte order mark is left out."""
    encoding = codec_name(encoding)
    try:
        return data.decode(encoding).removeprefix(BYTE_ORDER_MARK)
    except UnicodeDecodeError as error:
        lines_before = data[: error.start].decode(encoding, "replace").count("\n")
        raise undecodable(encoding, first_line + lines_before) from None
