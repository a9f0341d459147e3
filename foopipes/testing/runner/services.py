"""Stand-ins for services. Each is mixed into the real class, whose arguments and load-time checks thus stay."""

import asyncio
import posixpath
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import IO, Any, cast
from urllib.parse import urlsplit

from foopipes.connectors.http import HttpService
from foopipes.connectors.http.transport import Transport
from foopipes.core.broker import Broker
from foopipes.core.documents import Address
from foopipes.core.errors import TaskError
from foopipes.core.http import HttpError, HttpRequest, HttpResponse
from foopipes.core.service import Host, Service
from foopipes.core.store import Store
from foopipes.formats import CsvWriter
from foopipes.formats.gzip import packed_lines, unpacked
from foopipes.remote.service import RemoteFiles
from foopipes.testing.runner.memory import done
from foopipes.testing.runner.values import as_bytes, headers_for, parameters, parsed, parsed_body, url_fits
from foopipes.testing.runner.world import World, world_of


class Unopened:
    """A service that contacts nothing, because it is never really opened."""

    _name: str
    _world: World

    @property
    def problem(self) -> str | None:
        return None

    async def open(self, host: Host) -> None:
        self._world = world_of(host)

    async def close(self) -> None:
        pass


class PluginService:
    """Mixed into a plugin's service. It might contact anything, so it is opened only if the test file says so."""

    _name: str
    _opened = False

    @property
    def left_closed(self) -> bool:
        return not self._opened

    async def open(self, host: Host) -> None:
        if self._name in world_of(host).opened:
            await cast(Service, super()).open(host)
            self._opened = True

    async def close(self) -> None:
        if self._opened:
            await cast(Service, super()).close()


class QueueInMemory(Unopened):
    @property
    def broker(self) -> Broker:
        return self._world.data.backend


class StoreInMemory(Unopened):
    async def put_if(
        self, address: Address, data: Any, accepts: Callable[[Any], bool], *, ttl: float | None = None
    ) -> None:
        await Store.put_if(cast(Store, self), address, data, accepts, ttl=ttl)

    def put(self, address: Address, data: Any, *, ttl: float | None = None) -> asyncio.Future[None]:
        return self._world.data.documents(self._name).put(address, data, ttl=ttl)

    def delete(self, address: Address) -> asyncio.Future[None]:
        return self._world.data.documents(self._name).delete(address)

    async def get(self, address: Address) -> Any:
        return await self._world.data.documents(self._name).get(address)

    def keys(self, index: str, data_type: str) -> AsyncIterator[str]:
        return self._world.data.documents(self._name).keys(index, data_type)


class FilesInMemory(StoreInMemory):
    """Reading falls back on the disk. Appending does not, so what a real run left there changes no test."""

    async def get(self, address: Address) -> Any:
        document = await super().get(address)
        if type(document) is bytes and type(value := parsed(document)) is not str:
            return value
        return document

    def locate(self, name: str) -> str:
        if isinstance(self, RemoteFiles):
            return f"{self._name}:{posixpath.normpath(name)}"
        path = getattr(self, "path", "")
        return self._world.name_of(f"{path}/{name}" if path and not name.startswith("/") else name)

    async def read(self, name: str) -> AsyncGenerator[bytes, None]:
        name = self.locate(name)
        try:
            held = self._world.files.get(name)
            yield (self._world.folder / name).read_bytes() if held is None else bytes(held)
        except OSError as error:
            raise TaskError(f"cannot read {name}: {error.strerror}") from None

    def replace(self, name: str, content: bytes) -> asyncio.Future[None]:
        self._for_writing(name)[:] = content
        return done()

    def replace_from(self, name: str, content: IO[bytes]) -> asyncio.Future[None]:
        content.seek(0)
        return self.replace(name, content.read())

    def check_replacing(self, name: str) -> None:
        pass

    async def was_written_within(self, name: str, seconds: float) -> bool:
        return self.locate(name) in self._world.written

    def rewrite(self, name: str, edit: Callable[[bytes], bytes]) -> asyncio.Future[None]:
        return self.replace(name, edit(bytes(self._for_writing(name))))

    def append(self, name: str, line: bytes, *, gzip: bool = False) -> asyncio.Future[None]:
        content = self._for_writing(name)
        if gzip:
            content += packed_lines(line)
        else:
            content += b"\n" + line if content and not content.endswith(b"\n") else line
        return done()

    def append_csv(
        self,
        name: str,
        rows: Sequence[Mapping[str, Any]],
        delimiter: str | None,
        *,
        keep_formulas: bool = False,
        gzip: bool = False,
    ) -> asyncio.Future[None]:
        held = self._world.files.get(self.locate(name), b"")
        chunks = (bytes(held[start : start + 4096]) for start in range(0, len(held), 4096))
        writer = CsvWriter(unpacked(chunks) if gzip else chunks, delimiter)
        return self.append(name, writer.lines(rows, keep_formulas=keep_formulas), gzip=gzip)

    def _for_writing(self, name: str) -> bytearray:
        name = self.locate(name)
        self._world.written[name] = None
        return self._world.files.setdefault(name, bytearray())


class CannedHttp(HttpService):
    """Only the network is replaced, so redirects, credentials, rates and timeouts work as they really do."""

    async def open(self, host: Host) -> None:
        await super().open(host)
        self._world = world_of(host)

    def connect(self) -> Transport:
        return _CannedNetwork(self._world, self.client_cert is not None)


class _CannedNetwork(Transport):
    def __init__(self, world: World, has_client_cert: bool) -> None:
        self._world = world
        self._has_client_cert = has_client_cert

    async def exchange(self, request: HttpRequest, cleanup: AsyncExitStack) -> HttpResponse:
        headers = {name.lower(): value for name, value in request.headers.items()}
        body = parsed_body(request.body, headers.get("content-type", ""))
        call = {"method": request.method, "url": request.url, "body": body}
        url = urlsplit(request.url)
        certified = self._has_client_cert and request.with_client_cert and url.scheme == "https"
        self._world.note("requests", **call, query=parameters(url.query), headers=headers, clientCert=certified)
        given = self._world.case.given.http
        fitting = [a for a in given if url_fits(a.url, request.url) and a.method in (None, request.method)]
        if not fitting:
            self._world.refuse("`given.http` has no answer for this request", call)
        answer = await self._world.answer([a for a in fitting if "?" in a.url] or fitting)
        if answer.error is not None:
            raise HttpError(answer.error, transient=True).because("connect")
        lines = {name.lower(): values for name, values in answer.headers.items()}
        headers = headers_for(answer.body, {name: ", ".join(values) for name, values in lines.items()})
        return HttpResponse(request, answer.status, headers, _chunks(answer.body), tuple(lines.get("set-cookie", ())))

    async def close(self) -> None:
        pass


async def _chunks(body: Any) -> AsyncIterator[bytes]:
    if content := as_bytes(body):
        yield content
