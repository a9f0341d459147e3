"""A bucket, through obstore."""

import asyncio
import html
import io
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import IO, Any

from obstore import exceptions
from obstore.store import S3Store

from foopipes.api import ChangedError, FileServer, FileStatus, LimitError, OutageError, TaskError, limits

_LARGEST_APPENDED = 64 * limits.MIB
_LEAST_PART = 8 * limits.MIB
_MOST_PARTS = 10_000
_CODE = re.compile(r"<Code>(\w+)</Code>(?:\s*<Message>(.*?)</Message>)?", re.DOTALL)
_STATUS = re.compile(r"status code: (\d{3})")
# These refusals are no fault of one file, so the work waits for them to be mended.
_OUTAGE_CODES = (
    "NoSuchBucket",
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "ExpiredToken",
    "InvalidToken",
    "RequestTimeTooSkewed",
    "RequestTimeout",
    "AuthorizationHeaderMalformed",
)


class Bucket(FileServer):
    def __init__(self, bucket: str, folder: str, settings: dict[str, Any], ca_file: Path | None) -> None:
        endpoint = settings.get("endpoint") or os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
        options: Any = {"allow_http": endpoint.startswith("http://"), "timeout": timedelta(minutes=2)}
        if ca_file:
            options["root_certificate"] = ca_file.read_bytes()
        if "access_key_id" in settings:  # so that no token from the environment is sent with them
            keys = {name: settings.pop(name) for name in ("access_key_id", "secret_access_key")}
            credentials = {**keys, "token": settings.pop("session_token", None), "expires_at": None}
            settings["credential_provider"] = lambda: credentials
        self._new_store = partial(S3Store, bucket, retry_config={"max_retries": 0}, **settings)
        self._store, self._options = self._new_store(client_options=options), options
        self._name, self._folder = f"s3://{bucket}", folder
        self._uploads: set[asyncio.Future[Any]] = set()

    async def check(self) -> None:
        with suppress(TaskError), self._translating_errors("list", self._folder):  # keys may be good for writing only
            try:
                async with asyncio.timeout(10):
                    await self._store.list_with_delimiter_async(f"{self._folder}/.foopipes-check".lstrip("/"))
            except TimeoutError:
                raise OutageError("it did not answer within 10 s") from None

    async def status(self, path: str) -> FileStatus | None:
        try:
            with self._translating_errors("read", path), suppress(FileNotFoundError):
                return _status(await self._store.head_async(path))
        except TaskError:
            await self.check()  # the refusal of a HEAD does not say whether the keys are to blame
            raise
        return None

    async def read(self, path: str, status: FileStatus, start: int, size: int) -> bytes:
        with self._translating_errors("read", path):
            try:
                options: Any = {"range": (start, start + size), "if_match": status.tag or None}
                return bytes(await (await self._store.get_async(path, options=options)).bytes_async())
            except (FileNotFoundError, exceptions.PreconditionError):
                raise ChangedError(
                    f"{self._name}/{path} was replaced while it was being read", transient=True
                ) from None

    async def write(self, path: str, content: IO[bytes]) -> None:
        size = content.seek(0, io.SEEK_END)
        content.seek(0)
        part = max(_LEAST_PART, size // _MOST_PARTS + 1)

        async def parts() -> AsyncIterator[bytes]:
            while chunk := await asyncio.to_thread(content.read, part):
                yield chunk

        with self._translating_errors("write", path):
            if size <= part:
                await self._store.put_async(path, content.read(), use_multipart=False)
                return
            # A cancelled upload would stay open in the bucket. Shielded, it fails and aborts once `content` is closed.
            upload = asyncio.ensure_future(self._store.put_async(path, parts(), chunk_size=part, max_concurrency=2))
            self._uploads.add(upload)
            upload.add_done_callback(self._upload_ended)
            await asyncio.shield(upload)

    async def append(self, path: str, status: FileStatus | None, pieces: Sequence[bytes]) -> None:
        if status and status.size > _LARGEST_APPENDED:
            raise LimitError(
                f"cannot append to {self._name}/{path}: each append writes an object anew, so the limit is "
                f"{_LARGEST_APPENDED // limits.MIB} MiB; put the date or the hour in its name"
            )
        earlier = await self.read(path, status, 0, status.size) if status and status.size else b""
        mode: Any = {"e_tag": status.tag} if status else "create"
        with self._translating_errors("write", path):
            try:
                await self._store.put_async(path, b"".join((earlier, *pieces)), mode=mode)
            except (exceptions.PreconditionError, exceptions.AlreadyExistsError):
                raise ChangedError(f"{path} was changed meanwhile") from None

    async def delete(self, path: str) -> None:
        with self._translating_errors("delete", path), suppress(FileNotFoundError):
            await self._store.delete_async(path)

    async def move(self, path: str, status: FileStatus, target: str) -> None:
        """A copy and a delete. An upload that lands between them stays."""
        with self._translating_errors("move", path):
            try:
                await self._if_tagged("x-amz-copy-source-if-match", status, lambda s3: s3.copy_async(path, target))
            except (FileNotFoundError, exceptions.PreconditionError):
                raise ChangedError(f"{path} was changed meanwhile") from None
        if await self.status(path) == status:  # some servers ignore the condition of a delete
            with self._translating_errors("move", path), suppress(FileNotFoundError, exceptions.PreconditionError):
                await self._if_tagged("if-match", status, lambda s3: s3.delete_async(path))

    async def entries(self, folder: str) -> AsyncIterator[tuple[str, FileStatus | None]]:
        with self._translating_errors("list", folder):
            found = await self._store.list_with_delimiter_async(folder or None)
        for prefix in found["common_prefixes"]:
            yield prefix.rpartition("/")[2], None
        for meta in found["objects"]:
            if meta["path"] != folder:  # consoles make an empty object for a folder
                yield meta["path"].rpartition("/")[2], _status(meta)

    async def close(self) -> None:
        if self._uploads:
            await asyncio.wait(self._uploads, timeout=2)

    async def _if_tagged(self, header: str, status: FileStatus, request: Callable[[S3Store], Awaitable[None]]) -> None:
        """obstore takes no condition for a copy or a delete, so the header goes on a client of its own."""
        options = self._options | {"default_headers": {header: status.tag} if status.tag else {}}
        store = await asyncio.to_thread(self._new_store, client_options=options, disable_bulk_delete=True)
        try:
            await request(store)
        except exceptions.BaseError as error:
            if "status code: 501" not in str(error):
                raise
            await request(self._store)  # the server does not implement the condition

    def _upload_ended(self, upload: asyncio.Future[Any]) -> None:
        self._uploads.discard(upload)
        if not upload.cancelled():
            upload.exception()  # marks it as seen, since its caller may have been cancelled

    @contextmanager
    def _translating_errors(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError, ValueError) as error:
            text = str(error).partition("\n\nDebug source")[0]
            code, status = _CODE.search(text), _STATUS.search(text)
            reason = f"{html.unescape(code[2] or '')} ({code[1]})" if code else _cause(str(error)) or text
            is_refusal = isinstance(error, exceptions.InvalidPathError | ValueError) or (status and status[1] < "500")
            is_outage = (code and code[1] in _OUTAGE_CODES) or (status and status[1] in ("408", "429"))
            if is_refusal and not is_outage:
                raise TaskError(f"cannot {action} {self._name}/{path}: {reason}") from None
            raise OutageError(reason) from None


def _status(meta: Any) -> FileStatus:
    """The time is cut to whole seconds, since a listing has milliseconds and a HEAD does not."""
    return FileStatus(meta["size"], int(meta["last_modified"].timestamp()) * 10**9, meta["e_tag"] or "")


def _cause(text: str) -> str | None:
    """The reason in obstore's message, without the times and the URL, which would make each failure look new."""
    if found := re.search(r'message: "([^"]+)"|(InvalidCertificate\(\s*\w+)|(TimedOut)|status code: (.*)', text):
        return " ".join(next(filter(None, found.groups())).replace("(", " ").split())
    return None
