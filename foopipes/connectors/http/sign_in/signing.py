"""Signs JWT assertions with a private key."""

import hashlib
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple

from foopipes.api import FormatError, Pem, TaskError, dump_json, parse_json, unescaped

_BY_CURVE = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class SigningKey(NamedTuple):
    key: Any
    algorithm: str
    headers: Mapping[str, str]
    """They tell the server which key this is."""

    def sign(self, claims: Mapping[str, Any], key_id: str | None) -> str:
        from jwt import api_jws

        headers = {**self.headers, **({"kid": key_id} if key_id else {})}
        return api_jws.encode(dump_json(claims), self.key, self.algorithm, headers)


STAND_IN = SigningKey(b"a test signs with this in place of the key", "HS256", {})


def load_key(private_key: Pem, certificate: Pem | None) -> SigningKey:
    """Raises `TaskError`."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    text, headers = _unwrapped(private_key.read())
    try:
        key = load_pem_private_key(unescaped(text).encode(), None)
    except TypeError:
        raise TaskError("privateKey is encrypted; decrypt it with `openssl pkey`") from None
    except (ValueError, UnsupportedAlgorithm):
        raise TaskError("privateKey holds no private key in PEM format") from None
    algorithm = _algorithm_for(key)
    if certificate is None:
        return SigningKey(key, algorithm, headers)
    # Microsoft, which finds the key by its certificate, asks for PSS padding.
    return SigningKey(key, algorithm.replace("RS", "PS"), {"x5t#S256": _thumbprint(certificate, key)})


def _unwrapped(text: str) -> tuple[str, dict[str, str]]:
    """Google hands a key out in a JSON file, beside its id."""
    if not text.lstrip().startswith("{"):
        return text, {}
    try:
        account = parse_json(text)
    except FormatError:
        raise TaskError("privateKey is neither PEM nor valid JSON") from None
    key_id = account.get("private_key_id")
    return str(account.get("private_key")), {"kid": str(key_id)} if key_id else {}


def _algorithm_for(key: object) -> str:
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

    match key:
        case rsa.RSAPrivateKey():
            return "RS256"
        case ec.EllipticCurvePrivateKey() if key.curve.name in _BY_CURVE:
            return _BY_CURVE[key.curve.name]
        case ed25519.Ed25519PrivateKey():
            return "EdDSA"
    raise TaskError("privateKey must be an RSA, P-256, P-384, P-521 or Ed25519 key")


def _thumbprint(certificate: Pem, key: Any) -> str:
    from cryptography.hazmat.primitives.serialization import Encoding
    from cryptography.x509 import load_pem_x509_certificates

    try:
        chain = load_pem_x509_certificates(unescaped(certificate.read()).encode())
    except ValueError:
        raise TaskError("certificate holds no certificate in PEM format") from None
    if not (own := next((one for one in chain if one.public_key() == key.public_key()), None)):
        raise TaskError("privateKey does not belong to the certificate")
    return urlsafe_b64encode(hashlib.sha256(own.public_bytes(Encoding.DER)).digest()).decode().rstrip("=")
