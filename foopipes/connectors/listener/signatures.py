"""Checks that a request was signed by whoever holds the secret."""

import base64
import hmac
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Annotated, Literal

from msgspec import Struct

from foopipes.api import ArgumentError, Arguments, Mark, clock
from foopipes.connectors.listener.refusal import Refusal

TOLERANCE_SECONDS = 300

Headers = Mapping[str, str]
"""With names in lower case."""
SignatureCheck = Callable[[Headers, bytes], None]
"""Raises `Refusal` unless the headers hold a signature of these raw bytes."""


class Signature(Arguments):
    """A provider's `scheme`, or the `header` that holds an HMAC of the body."""

    secret: Annotated[str, Mark.SECRET]
    """The signing secret, as the provider shows it."""
    scheme: Literal["github", "meta", "stripe", "slack", "standard-webhooks"] | None = None
    """Whose way of signing to follow."""
    header: str | None = None
    """Without a scheme: the header that holds the signature."""
    algorithm: Literal["sha256", "sha1", "sha384", "sha512", "md5"] | None = None
    """With `header`: the HMAC's hash. Default: sha256."""
    encoding: Literal["hex", "base64"] | None = None
    """With `header`: how the signature is written. Default: hex."""
    prefix: str | None = None
    """With `header`: text that stands before the signature, such as `sha256=`."""

    def checker(self) -> SignatureCheck:
        if not self.secret.strip():
            raise ArgumentError("the signature's secret is empty, so anyone could sign", "signature")
        if self.scheme and (self.header or self.algorithm or self.encoding or self.prefix):
            raise ArgumentError("a signature with a `scheme` takes only a `secret`", "signature")
        key = self.secret.encode()
        match self.scheme:
            case "github" | "meta":
                return partial(_check_header, _Hmac(key), "x-hub-signature-256", "sha256=")
            case "stripe":
                return partial(_check_stripe, _Hmac(key))
            case "slack":
                return partial(_check_slack, _Hmac(key))
            case "standard-webhooks":
                return partial(_check_standard, _Hmac(_standard_key(self.secret), decode=_from_base64))
        if not self.header:
            raise ArgumentError("a signature needs a `scheme` or a `header`", "signature")
        mac = _Hmac(key, self.algorithm or "sha256", _from_base64 if self.encoding == "base64" else bytes.fromhex)
        return partial(_check_header, mac, self.header.lower(), self.prefix or "")


class _Hmac(Struct, frozen=True):
    key: bytes
    algorithm: str = "sha256"
    decode: Callable[[str], bytes] = bytes.fromhex

    def check(self, preamble: str, body: bytes, prefix: str, offered: Iterable[str]) -> None:
        """One match is enough: a sender that is changing its secret signs with both."""
        mac = hmac.new(self.key, preamble.encode(), self.algorithm)
        mac.update(body)
        expected = mac.digest()
        for signature in offered:
            with suppress(ValueError):
                if signature.startswith(prefix) and hmac.compare_digest(
                    self.decode(signature[len(prefix) :]), expected
                ):
                    return
        raise Refusal(HTTPStatus.UNAUTHORIZED, "the signature does not match")


def _check_header(mac: _Hmac, header: str, prefix: str, headers: Headers, body: bytes) -> None:
    mac.check("", body, prefix, [_required(headers, header)])


def _check_stripe(mac: _Hmac, headers: Headers, body: bytes) -> None:
    fields = [field.strip() for field in _required(headers, "stripe-signature").split(",")]
    timestamp = next((field[2:] for field in fields if field.startswith("t=")), "")
    mac.check(f"{timestamp}.", body, "v1=", fields)
    _check_age(timestamp)


def _check_slack(mac: _Hmac, headers: Headers, body: bytes) -> None:
    timestamp = _required(headers, "x-slack-request-timestamp")
    mac.check(f"v0:{timestamp}:", body, "v0=", [_required(headers, "x-slack-signature")])
    _check_age(timestamp)


def _check_standard(mac: _Hmac, headers: Headers, body: bytes) -> None:
    # Svix, where the standard comes from, sends the same headers under its own name.
    family = "svix" if "svix-id" in headers and "webhook-id" not in headers else "webhook"
    message, timestamp, signatures = (_required(headers, f"{family}-{n}") for n in ("id", "timestamp", "signature"))
    mac.check(f"{message}.{timestamp}.", body, "v1,", signatures.split())
    _check_age(timestamp)


def _required(headers: Headers, name: str) -> str:
    if name not in headers:
        raise Refusal(HTTPStatus.UNAUTHORIZED, f"the header {name} is missing")
    return headers[name]


def _check_age(timestamp: str) -> None:
    """Keeps a request that someone recorded from being sent again later."""
    if not timestamp.isdecimal() or abs(float(timestamp) - clock.now()) > TOLERANCE_SECONDS:
        reason = f"the signature's timestamp is not within {TOLERANCE_SECONDS} seconds of this server's clock"
        raise Refusal(HTTPStatus.UNAUTHORIZED, reason)


def _from_base64(text: str) -> bytes:
    bare = text.rstrip("=")
    return base64.b64decode(bare + "=" * (-len(bare) % 4), altchars=b"-_", validate=True)


def _standard_key(secret: str) -> bytes:
    with suppress(ValueError):
        if key := _from_base64(secret.strip().removeprefix("whsec_")):
            return key
    raise ArgumentError("a standard-webhooks secret is base64, usually after `whsec_`", "signature")
