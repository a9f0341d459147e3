"""The `udplistener` service."""

import asyncio
import logging
import socket
from contextlib import suppress
from functools import partial
from typing import Annotated

from annotated_types import Ge, Le

from foopipes.api import FoopipesError, Host, Item, Outlet, Trigger, UnavailableError, limits

log = logging.getLogger(__name__)

_MOST_BYTES_WAITING = 32 * limits.MIB
_BYTES_PER_MESSAGE = 1024
"""About what a waiting message costs beside its content."""
_SYSTEM_BUFFER_BYTES = 4 * limits.MIB
_REPORT_SECONDS = 10


class _Receiver(asyncio.DatagramProtocol):
    """A sender cannot be made to wait, so what the queue does not take in time is dropped."""

    def __init__(self, name: str, outlet: Outlet) -> None:
        self._name = name
        self._outlet = outlet
        self._bytes_waiting = 0
        self._all_durable = asyncio.Event()
        self._all_durable.set()
        self._dropped = self._reported = 0
        self._next_report: asyncio.TimerHandle | None = None

    def datagram_received(self, data: bytes, addr: object) -> None:
        size = len(data) + _BYTES_PER_MESSAGE
        if self._bytes_waiting + size <= _MOST_BYTES_WAITING:
            with suppress(UnavailableError):
                self._outlet.send(Item(data)).add_done_callback(partial(self._sent, size))
                self._bytes_waiting += size
                self._all_durable.clear()
                return
        self._drop()

    async def finish(self) -> None:
        try:
            await self._all_durable.wait()
        finally:
            if self._next_report:
                self._next_report.cancel()
            self._report()

    def _sent(self, size: int, sending: asyncio.Future[None]) -> None:
        if sending.cancelled() or sending.exception():
            self._drop()
        self._bytes_waiting -= size
        if not self._bytes_waiting:
            self._all_durable.set()

    def _drop(self) -> None:
        self._dropped += 1
        if self._next_report is None:
            self._report_now_and_later()

    def _report_now_and_later(self) -> None:
        later = asyncio.get_running_loop().call_later
        self._next_report = later(_REPORT_SECONDS, self._report_now_and_later) if self._report() else None

    def _report(self) -> bool:
        new, self._reported = self._dropped - self._reported, self._dropped
        if new:
            why = self._outlet.problem or "the queue did not take them in time"
            log.warning(
                "udplistener %s dropped datagrams, %d now and %d in all: %s", self._name, new, self._dropped, why
            )
        return new > 0


class UdpListener(Trigger, names="udplistener"):
    """Gives one binary message for each UDP datagram.

    While the queue cannot keep up, 32 MiB of them wait. Further ones are dropped, and the log says how many.

    ```yaml
    services:
      syslog: { type: udplistener, port: 5514 }
    pipelines:
      - when: [syslog]
        do: [lines]
        to: [{ file: syslog.jsonl, append: true }]
    ```
    """

    port: Annotated[int, Ge(1), Le(65535)]
    """The port to listen on."""
    host: str | None = None
    """The address to listen on. Default: the daemon's `--host`."""

    _address: str
    _socket: socket.socket | None = None

    async def open(self, host: Host) -> None:
        self._address = self.host or host.webhook_host

    async def start(self, outlet: Outlet) -> None:
        # On a reload the listener that this one replaces may have the port. The engine stops it and calls again.
        if not outlet.once:
            try:
                self._socket = await _bind(self._address, self.port)
            except OSError as error:
                place = f"{self._address}:{self.port}"
                raise FoopipesError(f"udplistener {self.name} cannot listen on {place}: {error.strerror}") from None

    async def serve(self, outlet: Outlet) -> None:
        if outlet.once:
            return
        make = partial(_Receiver, self.name, outlet)
        bound, self._socket = self._socket, None
        transport, receiver = await asyncio.get_running_loop().create_datagram_endpoint(make, sock=bound)
        try:
            await outlet.stopping.wait()
        finally:
            transport.close()
        await receiver.finish()

    async def close(self) -> None:
        if self._socket:
            self._socket.close()


async def _bind(host: str, port: int) -> socket.socket:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_DGRAM)
    # A name such as `localhost` has IPv6 addresses too, but most senders use IPv4.
    family, kind, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    bound = socket.socket(family, kind)
    with suppress(OSError):  # Some systems refuse what is over their limit.
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SYSTEM_BUFFER_BYTES)
    try:
        bound.bind(address)
    except OSError:
        bound.close()
        raise
    return bound
