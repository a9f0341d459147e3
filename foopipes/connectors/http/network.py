"""The real transport: aiohttp, with nothing of its own added to a request and nothing kept from an answer."""

import re
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from urllib.parse import quote
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from yarl import URL

from foopipes.api import (
    LEFT_AS_WRITTEN_IN_URL,
    HttpError,
    HttpRequest,
    HttpResponse,
    Identity,
    TaskError,
    client_context,
)
from foopipes.connectors.http.transport import Transport

# aiohttp's own 8 KiB is less than the Content-Security-Policy of many sites.
_LONGEST_HEADER = 64 * 1024
_FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
# aiohttp wraps the `SSLError` in several ways, and each keeps its text.
_ALERT = re.compile(r"\[SSL: \w+?_ALERT_(\w+)\]")
_MOST_REMEMBERED_HOSTS = 1024


class Network(Transport):
    def __init__(self, ca_certs: Path | None, identity: Identity | None) -> None:
        self._identity = identity
        self._hosts_that_answered: set[str] = set()
        self._proxies = getproxies_environment()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=client_context(ca_certs)),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
            auto_decompress=False,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )

    async def exchange(self, request: HttpRequest, cleanup: AsyncExitStack) -> HttpResponse:
        identity = self._identity if request.with_client_cert else None
        try:
            url = _encoded(request.url)
            answer = await self._session.request(
                request.method,
                url,
                headers=request.headers,
                data=request.body or None,
                allow_redirects=False,
                # Connecting times out just before the whole request does, which shows that nothing was sent.
                timeout=aiohttp.ClientTimeout(connect=request.timeout and request.timeout * 0.95),
                proxy=self._proxy(url) if self._proxies else None,
                ssl=identity.context() if identity else True,
            )
        except _FAILURES as error:
            raise self._tls_refusal(request, url, error) or _failure(error) from None
        except ValueError as error:
            raise TaskError(str(error)) from None
        cleanup.callback(answer.release)
        if len(self._hosts_that_answered) < _MOST_REMEMBERED_HOSTS:
            self._hosts_that_answered.add(url.raw_authority)
        cookies = tuple(answer.headers.getall("Set-Cookie", ()))
        return HttpResponse(request, answer.status, _joined(answer.raw_headers), _chunks(answer.content), cookies)

    async def close(self) -> None:
        await self._session.close()

    def _tls_refusal(self, request: HttpRequest, url: URL, error: Exception) -> TaskError | None:
        """The failure, if a client certificate is its cause or may be."""
        if url.scheme != "https":
            return None
        if self._identity and request.with_client_cert:
            cause = "does not accept the client certificate in clientCert"
        elif self._identity:
            cause = "wants a client certificate, and clientCert goes only to the service's own origin"
        else:
            cause = "wants a client certificate: give the service a clientCert"
        alert = match[1].lower().replace("_", " ") if (match := _ALERT.search(str(error))) else ""
        if "certificate" in alert or alert in ("unknown ca", "access denied", "decrypt error"):
            return TaskError(f"the server {cause} (TLS alert: {alert})")
        if alert == "handshake failure":  # all that TLS 1.2 has for a missing certificate
            return TaskError(f"the server refused the TLS handshake, most likely because it {cause}")
        # Many servers hang up with no alert, which cannot be told from one that is down.
        if _is_hang_up(error) and url.raw_authority not in self._hosts_that_answered:
            failure = _failure(error)
            failure.args = (f"{failure}; it may be that the server {cause}",)
            return failure
        return None

    def _proxy(self, url: URL) -> URL | None:
        written = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not written or proxy_bypass_environment(url.host_port_subcomponent, self._proxies):
            return None
        proxy = URL(written if "://" in written else f"http://{written}")
        if proxy.scheme not in ("http", "https"):
            raise TaskError(
                f"the environment names a {proxy.scheme} proxy, and only http and https proxies can be used"
            )
        return proxy


def _is_hang_up(error: Exception) -> bool:
    if isinstance(error, aiohttp.ClientConnectorError):
        return isinstance(error.os_error, ConnectionResetError | ssl.SSLEOFError)
    return isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientOSError | ConnectionResetError)


def _encoded(url: str) -> URL:
    """yarl would also decode what needs no encoding, which breaks a signed URL."""
    parts = URL(url, encoded=True)
    origin = URL(f"{parts.scheme}://{parts.raw_authority}")
    return URL(f"{origin}{quote(parts.raw_path_qs, LEFT_AS_WRITTEN_IN_URL)}", encoded=True)


def _joined(raw: tuple[tuple[bytes, bytes], ...]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in raw:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        with suppress(UnicodeDecodeError):  # HTTP says Latin-1, yet a Location with other letters is usually UTF-8
            value = raw_value.decode()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


async def _chunks(body: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    try:
        while chunk := await body.readany():
            yield chunk
    except _FAILURES as error:
        raise TaskError(f"the body was cut short ({_failure(error)})", transient=True) from None


def _failure(error: Exception) -> TaskError:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        refused = error.certificate_error
        reason = refused.verify_message if isinstance(refused, ssl.SSLCertVerificationError) else refused
        return TaskError(f"the server's certificate is not trusted ({reason}); a private authority goes in caCerts")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        refusal = HttpError(f"the proxy answered {error.status}", transient=error.status >= 500)
        return refusal if 502 <= error.status <= 504 else TaskError(str(refusal), transient=refusal.transient)
    if isinstance(error, aiohttp.ClientResponseError):
        return TaskError(f"the answer is not valid HTTP ({' '.join(error.message.split())[:200]})", transient=True)
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return HttpError("the server closed the connection without an answer", transient=True)
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return HttpError("timed out while connecting", transient=True).because("connect")
    if isinstance(error, aiohttp.ClientConnectorError):
        failure = HttpError(f"cannot connect to {error.host}:{error.port} ({error.os_error})", transient=True)
        return failure.because("connect")
    if isinstance(error, OSError):
        return HttpError(str(error) or type(error).__name__, transient=True)
    return TaskError(str(error) or type(error).__name__, transient=not isinstance(error, aiohttp.InvalidURL))
