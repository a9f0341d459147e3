"""The real transport: aiohttp, with nothing of its own added to a request and nothing kept from an answer."""

import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from urllib.parse import quote
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
import certifi
from yarl import URL

from foopipes.api import LEFT_AS_WRITTEN_IN_URL, HttpError, HttpRequest, HttpResponse, TaskError
from foopipes.connectors.http.transport import Transport

# aiohttp's own 8 KiB is less than the Content-Security-Policy of many sites.
_LONGEST_HEADER = 64 * 1024
_FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class Network(Transport):
    def __init__(self, ca_certs: Path | None) -> None:
        try:
            tls = ssl.create_default_context()
            tls.load_verify_locations(certifi.where())
            if ca_certs:
                tls.load_verify_locations(ca_certs)
        except OSError as error:
            raise TaskError(f"cannot load the certificates in caCerts: {error}") from None
        self._proxies = getproxies_environment()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
            auto_decompress=False,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )

    async def exchange(self, request: HttpRequest, cleanup: AsyncExitStack) -> HttpResponse:
        try:
            url = _encoded(request.url)
            answer = await self._session.request(
                request.method,
                url,
                headers=request.headers,
                data=request.body or None,
                allow_redirects=False,
                # Just before the whole request times out, so that it is known not to have been sent.
                timeout=aiohttp.ClientTimeout(connect=request.timeout and request.timeout * 0.95),
                proxy=self._proxy(url) if self._proxies else None,
            )
        except _FAILURES as error:
            raise _failure(error) from None
        except ValueError as error:
            raise TaskError(str(error)) from None
        cleanup.callback(answer.release)
        return HttpResponse(request, answer.status, _joined(answer.raw_headers), _chunks(answer.content))

    async def close(self) -> None:
        await self._session.close()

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
