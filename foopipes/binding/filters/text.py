"""Filters that give text, or read it."""

import base64
import hashlib
import hmac
import html
import re
import unicodedata
from typing import Any

from foopipes.binding.filters.registry import Conversion, declare
from foopipes.core.errors import TaskError
from foopipes.core.json import encode_json
from foopipes.core.limits import MAX_BODY_BYTES
from foopipes.core.patterns import Regex
from foopipes.formats.json import parse_json

_HMAC_ALGORITHMS = ("sha256", "sha1", "sha384", "sha512", "md5")
_APOSTROPHES = dict.fromkeys(map(ord, "'\u2019"))


def as_text(value: Any) -> str:
    """Text as it is, and anything else as compact JSON."""
    return value if type(value) is str else encode_json(value).decode()


def _as_bytes(value: Any) -> bytes:
    return value if type(value) is bytes else as_text(value).encode()


@declare("lower", ("Acme", "lower"), takes_empty=True)
def _lower() -> Conversion:
    """In lower case."""
    return lambda value: as_text(value).lower()


@declare("upper", ("Acme", "upper"), takes_empty=True)
def _upper() -> Conversion:
    """In upper case."""
    return lambda value: as_text(value).upper()


@declare("trim", (" a-1 ", "trim"), takes_empty=True)
def _trim(characters: str | None = None) -> Conversion:
    """Without white space, or these characters, at either end."""
    return lambda value: as_text(value).strip(characters)


@declare("replace", ("070-12 34", "replace('-', '')"), takes_empty=True)
def _replace(old: str, new: str) -> Conversion:
    """With `new` in place of each `old`, which is plain text."""
    if not old:
        raise ValueError("the text to replace is empty")

    def replace(value: Any) -> str:
        text = as_text(value)
        if len(new) > len(old) and text.count(old) * (len(new) - len(old)) > MAX_BODY_BYTES:
            raise ValueError(f"the result is larger than the limit of {MAX_BODY_BYTES >> 20} MiB")
        return text.replace(old, new)

    return replace


class NoMatchError(ValueError):
    """A filter found nothing. Under `?` or with a default, that is a missing value rather than a failure."""


@declare("extract", ("Order 1042 shipped", r"extract('Order (\d+)')"))
def _extract(pattern: str) -> Conversion:
    """The first group of a regular expression's first match, or all of the match if it has no group."""
    try:
        regex = Regex(pattern)
    except ValueError as error:
        raise ValueError(f"bad regular expression {pattern[:80]!r}: {error}") from None

    def extract(value: Any) -> str:
        match = regex.search(as_text(value))
        if not match or (found := match[min(regex.groups, 1)]) is None:
            raise NoMatchError("the pattern does not match")
        return found

    return extract


@declare("split", ("a,b", "split(',')"), takes_empty=True)
def _split(separator: str | None = None) -> Conversion:
    """The list of the parts between separators, or between runs of white space. Empty text has none."""
    if separator == "":
        raise ValueError("the separator is empty")
    return lambda value: text.split(separator) if (text := as_text(value)) else []


@declare("truncate", ("A long title", "truncate(7, '…')"), takes_empty=True)
def _truncate(length: int, end: str = "") -> Conversion:
    """At most so many characters, counting the `end` that marks a cut."""
    if length < len(end):
        raise ValueError(f"the length must be at least {len(end)}")
    return lambda value: text if len(text := as_text(value)) <= length else text[: length - len(end)] + end


@declare("slug", ("Crème Brûlée, 2 st", "slug"))
def _slug() -> Conversion:
    """Lower-case ASCII words with `-` between them, for a URL or a file name. Other scripts are transliterated."""
    from anyascii import anyascii

    def slug(value: Any) -> str:
        text = unicodedata.normalize("NFC", as_text(value)).translate(_APOSTROPHES)
        letters = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in text)
        if not (words := re.findall("[a-z0-9]+", anyascii(letters).translate(_APOSTROPHES).lower())):
            raise NoMatchError("it has no letter or digit")
        return "-".join(words)

    return slug


@declare("json", ({"a": 1}, "json"), whole_list=True, takes_null=True, takes_empty=True)
def _json() -> Conversion:
    """JSON text."""
    return lambda value: encode_json(value).decode()


@declare("parsejson", ('{"a":1}', "parsejson"))
def _parsejson() -> Conversion:
    """The value that JSON text spells."""

    def parsejson(value: Any) -> Any:
        try:
            return parse_json(value) if isinstance(value, str | bytes) else value
        except TaskError as error:
            raise ValueError(str(error)) from None

    return parsejson


@declare("html", ("R&D", "html"))
def _html() -> Conversion:
    """Safe inside HTML, XML or a chat message."""
    return lambda value: html.escape(as_text(value))


@declare("raw", ("a/b", "raw"), takes_null=True, takes_empty=True)
def _raw() -> Conversion:
    """The same value, which in a URL is then not [percent-encoded](bindings.md#bound-values-stay-data)."""
    return lambda value: value


@declare("base64", ("ann:pw", "base64"), takes_empty=True)
def _base64() -> Conversion:
    """Base64 of bytes, or of text in UTF-8."""
    return lambda value: base64.b64encode(_as_bytes(value)).decode()


@declare("unbase64", ("YW5uOnB3", "unbase64"), takes_empty=True)
def _unbase64() -> Conversion:
    """The UTF-8 text that Base64 holds. It may be the URL-safe kind, lack its padding or have line breaks."""

    def unbase64(value: Any) -> str:
        packed = b"".join(_as_bytes(value).split())
        try:
            content = base64.b64decode(packed + b"=" * (-len(packed) % 4), altchars=b"-_", validate=True)
        except ValueError:
            raise ValueError("it is not Base64") from None
        try:
            return content.decode()
        except UnicodeDecodeError:
            raise ValueError("what it holds is not UTF-8 text") from None

    return unbase64


@declare("sha256", ("1234", "sha256"))
def _sha256() -> Conversion:
    """The digest in hex: a file name or key for any text, such as a URL."""
    return lambda value: hashlib.sha256(as_text(value).encode()).hexdigest()


@declare("hmac", ("1234", "hmac('secret', encoding='base64')"))
def _hmac(key: str, algorithm: str = "sha256", encoding: str = "hex") -> Conversion:
    """The signature of text or bytes, by sha256, sha1, sha384, sha512 or md5, in hex or base64."""
    if not key:
        raise ValueError("the key is empty")
    if algorithm not in _HMAC_ALGORITHMS:
        raise ValueError(f"the algorithm must be one of {', '.join(_HMAC_ALGORITHMS)}")
    if encoding not in ("hex", "base64"):
        raise ValueError("the encoding must be hex or base64")
    spell = bytes.hex if encoding == "hex" else _base64()
    return lambda value: spell(hmac.digest(key.encode(), _as_bytes(value), algorithm))
