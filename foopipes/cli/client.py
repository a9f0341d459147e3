"""Commands reach the operations through the management API: a running daemon's, or else one of their own."""

import http.client
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import click

from foopipes.cli.options import data_folder
from foopipes.core.errors import ArgumentError, FoopipesError
from foopipes.core.json import decode_json, encode_json
from foopipes.core.limits import MIB
from foopipes.core.lock import FolderLock

T = TypeVar("T")

_LOCK_TIMEOUT_SECONDS = 60.0
_PAGE_SIZE = 1000


class RefusalError(FoopipesError):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Client:
    def __init__(self, url: str, token: str) -> None:
        self.url = url
        self.token = token
        self._address = urlsplit(url)

    def is_listening(self) -> bool:
        with suppress(OSError), socket.create_connection((self._address.hostname, self._address.port or 80), 5):
            return True
        return False

    def request(self, method: str, *path: str, **options: Any) -> Any:
        with self.open(method, *path, **options) as response, self._explaining_failures():
            return decode_json(response.read() or b"null")

    def items(self, path: str, **query: Any) -> Iterator[Any]:
        """The items of a list, from all of its pages."""
        for page in count():
            answer = self.request("GET", path, query={**query, "page": page, "size": _PAGE_SIZE})
            yield from answer["items"]
            if (page + 1) * _PAGE_SIZE >= answer["total"]:
                return

    def lines(self, response: http.client.HTTPResponse) -> Iterator[Any]:
        """The values of a stream. Unlike `readline`, `read1` fails if the stream is cut short."""
        unfinished: list[bytes] = []
        with self._explaining_failures():
            while chunk := response.read1(65536):
                *ended, rest = chunk.split(b"\n")
                if ended:
                    ended[0], unfinished = b"".join([*unfinished, ended[0]]), []
                unfinished.append(rest)
                yield from map(decode_json, filter(None, ended))

    @contextmanager
    def open(
        self,
        method: str,
        *path: str,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
        content_type: str = "application/json",
    ) -> Iterator[http.client.HTTPResponse]:
        """A `body` that is not bytes is sent as JSON."""
        try:
            target = "/api/v1/" + "/".join(quote(part, safe=":") for part in path)
            target += "?" + urlencode({name: value for name, value in (query or {}).items() if value is not None})
            content = body if body is None or isinstance(body, bytes) else encode_json(body)
        except UnicodeError:
            raise ArgumentError("an argument is not UTF-8 text") from None
        if not all(path):
            raise ArgumentError("a topic, pipeline or id cannot be empty")
        headers = {"Authorization": f"Bearer {self.token.strip()}".encode(), "Content-Type": content_type.encode()}
        with closing(http.client.HTTPConnection(self._address.netloc)) as connection:
            with self._explaining_failures():
                connection.request(method, target, content, headers)
                response = connection.getresponse()
                detail = decode_json(response.read())["detail"] if response.status >= 400 else None
            if detail is not None:
                raise ArgumentError(detail) if response.status == 400 else RefusalError(response.status, detail)
            yield response

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise FoopipesError(f"the daemon at {self._address.netloc} stopped answering: {error!r}") from None


def with_client(config: Path, data_dir: Path | None, work: Callable[[Client], T]) -> T:
    with closing(FolderLock(data_folder(config, data_dir))) as lock:
        client = daemon_or_lock(lock)
        return work(client) if client else _with_own_engine(config, lock, work)


def fetched(config: Path, data_dir: Path | None, rows: Callable[[Client], Iterable[Any]]) -> Iterator[Any]:
    """Spools all rows first, so that a slow reader cannot keep the folder locked and a failure prints nothing."""
    with tempfile.SpooledTemporaryFile(MIB) as spool:

        def fetch(api: Client) -> None:
            for row in rows(api):
                spool.write(encode_json(row) + b"\n")

        with_client(config, data_dir, fetch)
        spool.seek(0)
        yield from map(decode_json, spool)


def daemon_client(config: Path, data_dir: Path | None) -> Client:
    """For a command that makes no sense without a daemon."""
    folder = data_folder(config, data_dir)
    if folder.is_dir():
        with closing(FolderLock(folder)) as lock:
            if client := daemon_or_lock(lock):
                return client
    raise FoopipesError(f"no daemon is running on the data folder {folder}; start one with `foopipes run`")


def daemon_or_lock(lock: FolderLock) -> Client | None:
    """Returns the running daemon's client, or None once the lock is taken. It waits out any other holder."""
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while not lock.try_acquire("command"):
        if (contact := lock.contact()) and (client := Client(contact["url"], contact["token"])).is_listening():
            return client
        if time.monotonic() > deadline:
            raise FoopipesError(f"the data folder is in use by process {lock.holder[1]}, which does not answer")
        time.sleep(0.05)
    return None


def _with_own_engine(config: Path, lock: FolderLock, work: Callable[[Client], T]) -> T:
    import asyncio
    import signal
    from concurrent.futures import Future

    from foopipes import daemon
    from foopipes.cli.logs import start_logging
    from foopipes.cli.loop import run_loop
    from foopipes.core.secrets import Secrets

    secrets, settings = Secrets(), daemon.Settings("command")
    start_logging("info", "text", secrets)
    project = daemon.load(config, secrets, lock.folder)
    result: Future[T] = Future()

    def do_work(url: str) -> None:
        result.set_running_or_notify_cancel()
        try:
            result.set_result(work(Client(url, settings.token)))
        except BaseException as error:
            result.set_exception(error)

    async def main() -> T:
        async with daemon.running(project, lock, settings) as running:
            # The thread must not keep the process alive once a signal has stopped the engine.
            threading.Thread(target=do_work, args=[running.admin_url], daemon=True).start()
            outcome = asyncio.wrap_future(result)
            for stop in signal.SIGINT, signal.SIGTERM:
                asyncio.get_running_loop().add_signal_handler(stop, outcome.cancel)
            await asyncio.wait([outcome])
            if outcome.cancelled():
                running.engine.grace = 0
                raise click.Abort
            return outcome.result()

    return run_loop(main())
