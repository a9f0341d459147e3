"""Signing in as a browser or an app does: one request that gives cookies or a token."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

from foopipes.api import (
    EMPTY,
    Arguments,
    FormatError,
    HttpRequest,
    HttpResponse,
    JsonPath,
    Secrets,
    TaskError,
    as_text,
    checked_headers,
    dump_json,
    parse_json,
    read_whole,
)
from foopipes.connectors.http import urls
from foopipes.connectors.http.sign_in.method import FORM, Grant, Rotation, SignInMethod

OnResponse: TypeAlias = Callable[[HttpResponse], None]
Follow: TypeAlias = Callable[[HttpRequest, AsyncExitStack, OnResponse], Awaitable[HttpResponse]]
"""Sends a request and follows its redirects. The callback gets every answer, and the last is returned."""

# A password's field can have any name, so every field is a secret but these.
_PUBLIC_FIELD = re.compile(
    r"(j_|client_?)?(user|user_?name|name|e?-?mail|login|id|identifier|account|company|tenant|domain|realm|db|database)"
    r"|grant_type|scope|lang(uage)?|locale|submit|action|method|next|remember.*|redirect.*",
    re.IGNORECASE,
)
_LOGIN_PATH = re.compile(r"/(?:(?:log|sign)[-_]?[io]n|sessions?/new|wp-login)(?:\.\w+)?/?(?:;.*)?$", re.IGNORECASE)


class Login(Arguments):
    """A POST that starts a session."""

    url: str
    """Where to sign in. It may go on from `baseUrl`."""
    form: Mapping[str, str] | None = None
    """The fields to send as a form."""
    json: Mapping[str, Any] | None = None
    """The object to send as JSON."""
    headers: Mapping[str, str | None] = EMPTY
    """For this request alone, beside the service's."""
    token: JsonPath | None = None
    """The path of a bearer token in the answer. With none, the cookies are kept."""

    def check(self) -> None:
        """Raises `TaskError`."""
        checked_headers(self.headers)
        if (self.form is None) == (self.json is None):
            raise TaskError("login needs either 'form' or 'json'")


class LoginRequests(SignInMethod):
    failure = "cannot sign in"

    def __init__(
        self, login: Login, url: str, service_headers: Mapping[str, str | None], follow: Follow, secrets: Secrets
    ) -> None:
        self._login = login
        self._url = url
        self._target = urls.parse(url)
        self.origin = self._target.origin
        self._follow = follow
        self._secrets = secrets
        self.gives_token = login.token is not None
        self.settings = url, login.form, login.json, {**service_headers, **login.headers}, self.gives_token
        for secret in _secrets_in(login.form or login.json):
            secrets.add(secret)

    def is_refusal(self, response: HttpResponse) -> bool:
        """Sites turn a session away by sending it to their login page, which must not be taken for the data."""
        if (to := _destination(response)) is None:
            return response.status == 401
        # The form's page need not be where the form is posted.
        return _is_page(to, self._target) or (_names_a_login(to.url) and not _names_a_login(response.request.url))

    async def obtain(self, rotation: Rotation | None) -> Grant:
        cookies: list[tuple[str, str]] = []

        def on_response(response: HttpResponse) -> None:
            cookies.extend((response.request.url, line) for line in response.cookies)
            is_resent = response.status in (307, 308) and response.request.body is not None
            if is_resent and (to := _destination(response)) and to.origin != self.origin:
                raise TaskError(f"{self._target.url} redirects to {to.origin}, and the login goes to no other origin")

        async with AsyncExitStack() as cleanup:
            response = await self._follow(self._request(), cleanup, on_response)
            # The page that a login leads to is for a browser, and need not exist.
            only_landing = response.status == 404 and response.request.method == "GET" and not self.gives_token
            if response.status >= 300 and not only_landing:
                raise await response.failure(self._secrets)
            if self.gives_token:
                return Grant(self._token_in(await read_whole(response.chunks)))
        if not cookies:
            raise TaskError(f"{self._target.url} set no cookie; if it answers with a token, give its path in `token`")
        return Grant(cookies=tuple(cookies))

    def _request(self) -> HttpRequest:
        login = self._login
        body = dump_json(login.json) if login.form is None else urlencode(login.form).encode()
        content_type = "application/json" if login.form is None else FORM
        headers = checked_headers({"Content-Type": content_type, **login.headers})
        return HttpRequest("POST", self._url, headers, body)

    def _token_in(self, body: bytes) -> str:
        assert self._login.token
        try:
            token = next(iter(self._login.token.find(parse_json(body))), None)
        except FormatError:
            raise TaskError(f"the answer of {self._target.url} is not JSON, so it holds no token") from None
        if not token or type(token) not in (str, int):
            # The answer is not shown: it may hold the token under another name.
            raise TaskError(f"the answer of {self._target.url} has no text at the path in `token`")
        return checked_headers({"Authorization": str(token).removeprefix("Bearer ")})["Authorization"]


def _destination(response: HttpResponse) -> urls.Target | None:
    """Where a redirect leads."""
    if not (300 <= response.status < 400 and (location := response.headers.get("location"))):
        return None
    try:
        return urls.parse(urljoin(response.request.url, location))
    except (TaskError, ValueError):
        return None


def _names_a_login(url: str) -> bool:
    return _LOGIN_PATH.search(urlsplit(url).path) is not None


def _is_page(target: urls.Target, page: urls.Target) -> bool:
    """Whether `target` is `page`, perhaps with more parameters, such as where to go next."""
    found, wanted = urlsplit(target.url), urlsplit(page.url)
    same_path = target.origin == page.origin and found.path.rstrip("/") == wanted.path.rstrip("/")
    return same_path and {*parse_qsl(wanted.query)} <= {*parse_qsl(found.query)}


def _secrets_in(fields: Any, name: str = "") -> Iterator[str]:
    if isinstance(fields, Mapping):
        for inner, value in fields.items():
            yield from _secrets_in(value, inner)
    elif isinstance(fields, list):
        for value in fields:
            yield from _secrets_in(value, name)
    elif not _PUBLIC_FIELD.fullmatch(name) and (text := as_text(fields)).lower() not in ("true", "false", "null"):
        yield text
