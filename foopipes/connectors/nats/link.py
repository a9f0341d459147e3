"""A connection to NATS, and JetStream's API on it."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nats import errors
from nats.aio.client import Client

from foopipes.api import BrokerService, OutageError, decode_json, dump_json

# The reason reaches the service's `problem`.
logging.getLogger("nats").setLevel(logging.CRITICAL)

ANSWER_SECONDS = 5
_NOT_FOUND = 404


class Link:
    def __init__(self, service: BrokerService, token: str | None, credentials: Path | None) -> None:
        self.last_error = ""
        self._service, self._token, self._credentials = service, token, credentials
        self._nats: Client | None = None
        self._attempts = 0

    @property
    def nats(self) -> Client:
        if not (self._nats and self._nats.is_connected):
            raise OutageError(self.last_error or "the connection was lost")
        return self._nats

    async def check(self) -> None:
        try:
            with self.errors_as_outages():
                if not (self._nats and self._nats.is_connected):
                    await self._connect()
                await self.nats.flush(ANSWER_SECONDS)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        nats, self._nats = self._nats, None
        if nats:
            with suppress(Exception):  # it may never have been open
                async with asyncio.timeout(1):
                    await nats.close()

    async def ask(self, operation: str, request: Any = None) -> Any:
        """Calls JetStream's API. Returns None if the stream, consumer or message does not exist."""
        with self.errors_as_outages():
            body = b"" if request is None else dump_json(request)
            answer = decode_json((await self.nats.request(f"$JS.API.{operation}", body, ANSWER_SECONDS)).data)
        if (error := answer.get("error")) and error["code"] != _NOT_FOUND:
            raise OutageError(f"{error['description']} ({operation})")
        return None if error else answer

    async def streams_of(self, subject: str) -> list[str]:
        return list((await self.ask("STREAM.NAMES", {"subject": subject}))["streams"] or ())

    @contextmanager
    def errors_as_outages(self) -> Iterator[None]:
        try:
            yield
        except errors.NoRespondersError:
            raise OutageError("JetStream does not answer; is the server started with -js?") from None
        except (errors.Error, OSError) as error:
            raise OutageError(self.last_error or str(error) or "it did not answer in time") from None

    async def _connect(self) -> None:
        """The client's own reconnecting gives up after a while, and holds publishes back unseen."""

        async def note(error: Exception) -> None:
            self.last_error = str(error)

        server, self.last_error = self._service.server, ""
        self._attempts += 1
        self._nats = nats = Client()
        await nats.connect(
            f"{server.scheme}://{server.addresses[self._attempts % len(server.addresses)]}",
            error_cb=note,
            name="foopipes",
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            connect_timeout=ANSWER_SECONDS,
            tls=await asyncio.to_thread(self._service.tls),
            user=server.user if server.password else None,
            password=server.password,
            token=self._token or (None if server.password else server.user),
            user_credentials=str(self._credentials) if self._credentials else None,
            skip_subject_validation=True,
        )
        self.last_error = ""
