"""OAuth 2 access tokens: by client credentials, a refresh token (RFC 6749) or a signed assertion (RFC 7523)."""

import math
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote_plus, urlencode

from foopipes.api import (
    EMPTY,
    Arguments,
    FormatError,
    HttpRequest,
    Mark,
    Name,
    Pem,
    Secrets,
    TaskError,
    checked_headers,
    clock,
    new_id,
    parse_json,
    read_whole,
)
from foopipes.connectors.http import headers, urls
from foopipes.connectors.http.sign_in.method import FORM, Exchange, Grant, Rotation, SignInMethod
from foopipes.connectors.http.sign_in.signing import STAND_IN, SigningKey, load_key

# A token is given up this many seconds before it expires, or a tenth of its life if that is less.
_MARGIN = 30.0
# In seconds. Salesforce refuses an assertion that lives longer.
_ASSERTION_LIFE = 180
_HEADERS = {"Content-Type": FORM, "Accept": "application/json"}
_JWT_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_JWT_CLIENT = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"


class OAuth2(Arguments):
    """The grant is `refreshToken` if that is given, else an assertion by `privateKey`, else client credentials."""

    token_url: str
    """Where access tokens are fetched."""
    client_id: str
    """The client's id, or a service account's address."""
    client_secret: Annotated[str | None, Mark.SECRET] = None
    """The client's secret."""
    scope: str | None = None
    """The scopes to ask for, with spaces between them."""
    params: Mapping[str, str | None] = EMPTY
    """More fields for the token request, such as `audience` or `resource`. They win, and a null leaves one out."""
    refresh_token: Annotated[str | None, Mark.SECRET] = None
    """The first refresh token. Those that the server replaces it with are kept in `state`."""
    private_key: Name | None = None
    """Signs a JWT assertion: a PEM file, Google's JSON key file, or the text of either."""
    certificate: Name | None = None
    """The key's certificate, for a server that finds the key by its thumbprint: a PEM file, or its text."""
    key_id: str | None = None
    """The assertion's `kid`."""
    claims: Mapping[str, Any] = EMPTY
    """More claims for the assertion, such as `sub` or `aud`. They win, and a null leaves one out."""
    assertion: Literal["grant", "client"] | None = None
    """It is the grant, or stands for the client's secret. Default: client with `certificate` or `refreshToken`."""

    _stands_in = False

    def prepare(self, folder: Path, *, has_client_cert: bool, in_test: bool) -> None:
        """Raises `TaskError`."""
        urls.parse(self.token_url)
        self._key = Pem("privateKey", self.private_key, folder) if self.private_key else None
        self._certificate = Pem("certificate", self.certificate, folder) if self.certificate else None
        self._stands_in = in_test
        if not self._key:
            if self.certificate or self.key_id or self.claims or self.assertion:
                raise TaskError("certificate, keyId, claims and assertion need a privateKey")
            if self.client_secret is None and self.refresh_token is None and not has_client_cert:
                raise TaskError("oauth2 needs 'clientSecret', 'refreshToken' or 'privateKey'")
        elif self.assertion_use == "grant" and self.refresh_token is not None:
            raise TaskError("the grant is either the refreshToken or the assertion, and cannot be both")
        elif self.assertion_use == "client" and self.client_secret:
            raise TaskError("the client proves itself with either clientSecret or privateKey, and not with both")
        else:
            self.signing_key()

    @property
    def assertion_use(self) -> Literal["grant", "client"] | None:
        if not self.private_key:
            return None
        return self.assertion or ("client" if self.certificate or self.refresh_token is not None else "grant")

    @property
    def pems(self) -> list[Pem]:
        return [pem for pem in (self._key, self._certificate) if pem]

    def signing_key(self) -> SigningKey:
        """Read for each assertion, so that a key file can be replaced while the daemon runs."""
        assert self._key
        return STAND_IN if self._stands_in else load_key(self._key, self._certificate)

    def mask(self, secrets: Secrets) -> None:
        secrets.add(self.client_secret or "")
        secrets.add(self.refresh_token or "")
        for name, value in self.params.items():
            secrets.add_variable(name, value or "")
        if self._key:
            self._key.mask(secrets)


class TokenRequests(SignInMethod):
    failure = "cannot get an OAuth 2 token"

    def __init__(self, oauth: OAuth2, exchange: Exchange, secrets: Secrets) -> None:
        self._oauth = oauth
        self._exchange = exchange
        self._secrets = secrets
        self._secret_in_body = False
        oauth.mask(secrets)
        self.settings = {name: value for name, value in vars(oauth).items() if name[0] != "_"}
        if oauth.refresh_token is not None:
            self.series = oauth.token_url, oauth.client_id, oauth.refresh_token

    async def obtain(self, rotation: Rotation | None) -> Grant:
        asked, sent = clock.now(), (rotation and rotation.token) or self._oauth.refresh_token
        answer = await self._ask(sent)
        # Save the new refresh token first, since the old one may be spent even if the answer is of no use.
        if rotation and isinstance(successor := answer.get("refresh_token"), str) and successor not in ("", sent):
            await rotation.save(successor)
        token = answer.get("access_token")
        if not token or not isinstance(token, str):
            said = [str(answer[field])[:300] for field in ("error", "error_description") if answer.get(field)]
            raise TaskError(": ".join(["the answer of tokenUrl holds no access_token", *said]))
        checked_headers({"Authorization": token})
        life = _seconds(answer.get("expires_in"))
        return Grant(token, good_until=None if life is None else asked + life - min(_MARGIN, life / 10))

    async def _ask(self, refresh_token: str | None) -> dict[str, Any]:
        # RFC 6749 has every server take basic authentication, yet some take the secret only in the body.
        places = [self._secret_in_body, not self._secret_in_body] if self._has_secret else [True]
        failures = []
        for in_body in places:
            async with AsyncExitStack() as cleanup:
                response = await self._exchange(self._request(refresh_token, in_body), cleanup)
                if 200 <= response.status < 300:
                    self._secret_in_body = in_body
                    return _parsed(await read_whole(response.chunks))
                failures.append(await response.failure(self._secrets))
            if failures[-1].transient or response.status not in (400, 401, 403):
                raise failures[-1]
        # A server that got as far as the grant knew the client, so that is the answer with the cause.
        cause = next((failure for failure in failures if "invalid_grant" in str(failure)), failures[-1])
        if refresh_token is not None and "invalid_grant" in str(cause):
            cause.args = (f"{cause}; the refresh token is spent or revoked, so put a new one in refreshToken",)
        raise cause

    @property
    def _has_secret(self) -> bool:
        """An empty secret counts only if there is nothing else to sign in with."""
        oauth = self._oauth
        return bool(oauth.client_secret) or (oauth.client_secret == "" and not (self.series or oauth.private_key))

    def _request(self, refresh_token: str | None, secret_in_body: bool) -> HttpRequest:
        oauth, target = self._oauth, urls.parse(self._oauth.token_url)
        form, user = self._grant(refresh_token), target.user
        if oauth.assertion_use == "client":
            assertion = self._assertion({"sub": oauth.client_id, "nbf": int(clock.now())})
            form |= {"client_id": oauth.client_id, "client_assertion_type": _JWT_CLIENT, "client_assertion": assertion}
        elif not self._has_secret:
            form |= {} if oauth.assertion_use else {"client_id": oauth.client_id}
        elif secret_in_body:
            form |= {"client_id": oauth.client_id, "client_secret": oauth.client_secret}
        else:
            user = f"{quote_plus(oauth.client_id)}:{quote_plus(oauth.client_secret or '')}"
        sent = headers.DEFAULTS | headers.build_headers(_HEADERS, user, self._secrets)
        body = urlencode(_without_nulls({**form, **oauth.params})).encode()
        return HttpRequest("POST", target.url, dict(sent.values()), body, with_client_cert=True)

    def _grant(self, refresh_token: str | None) -> dict[str, str | None]:
        scope = {"scope": self._oauth.scope or None}
        if refresh_token is not None:
            return {"grant_type": "refresh_token", "refresh_token": refresh_token, **scope}
        if self._oauth.assertion_use == "grant":
            return {"grant_type": _JWT_GRANT, "assertion": self._assertion(scope)}
        return {"grant_type": "client_credentials", **scope}

    def _assertion(self, claims: Mapping[str, Any]) -> str:
        oauth, now = self._oauth, int(clock.now())
        usual = {"iss": oauth.client_id, "aud": oauth.token_url, "iat": now, "exp": now + _ASSERTION_LIFE}
        everything = _without_nulls({**usual, "jti": new_id(), **claims, **oauth.claims})
        assertion = oauth.signing_key().sign(everything, oauth.key_id)
        self._secrets.add(assertion, passing=True)
        return assertion


def _without_nulls(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _parsed(body: bytes) -> dict[str, Any]:
    try:
        answer = parse_json(body)
    except FormatError:
        raise TaskError("the answer of tokenUrl is not JSON") from None
    return answer if isinstance(answer, dict) else {}


def _seconds(written: Any) -> float | None:
    try:
        return seconds if math.isfinite(seconds := float(written)) else None
    except (TypeError, ValueError, OverflowError):
        return None
