"""Locks between replicas. Each is a quorum queue with a single active consumer, and one message: the token.

The broker delivers to one consumer only, so whoever gets a token holds the lock, and the next is told by getting it.
Tokens need not be unique for that. Every contender sends one, so there is never none, and the holder acknowledges
all but the newest.
"""

import asyncio
import socket
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress

from foopipes.api import Host, ServerUrl, stable_id
from foopipes.backends.rabbitmq.channel import AmqpChannel, AmqpMessage
from foopipes.backends.rabbitmq.endpoint import HEARTBEAT_SECONDS
from foopipes.backends.rabbitmq.layout import Layout, QueueSpec
from foopipes.backends.rabbitmq.management import Management
from foopipes.backends.rabbitmq.properties import Properties, write_properties
from foopipes.backends.rabbitmq.publisher import Publisher, to_queue
from foopipes.backends.rabbitmq.sockets import Sockets
from foopipes.backends.rabbitmq.stream import SHUTDOWN_SECONDS
from foopipes.backends.rabbitmq.wire import BrokerError

_PROPERTIES = write_properties(Properties("application/vnd.foopipes.token"))
_RELEASED = b"released"
"""The body of a token that was sent after its holder had handed back everything else."""
_TAKEOVER_SECONDS = 2
"""After any other end of a holder, each queue takes its messages back by itself, and may be later than the lock's."""
_DELIVERY_SECONDS = 1
_REJOIN_SECONDS = 0.1
# In heartbeats. The broker waits two for a silent client, so a holder gives up before the next one starts.
_RENEW_AFTER, _LOST_AFTER = 0.2, 1.5


class TokenLock:
    """One try for a lock, and the holding of it. Once lost, it is not taken again."""

    def __init__(
        self, sockets: Sockets, management: Management, publisher: Publisher, replica: str, queue: QueueSpec, wait: bool
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.lost: asyncio.Future[None] = self._loop.create_future()
        """Done once another replica may hold it."""
        self.consumers: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """By queue. Two services of one group read the same queues, and only one may if order is to be kept."""
        self.has_peers = False
        """Whether another replica's token has come, so that one is likely to take over."""
        self._sockets = sockets
        self._management = management
        self._publisher = publisher
        self._own_body = replica.encode()
        self._queue = queue
        self._wait = wait
        self._users = 0
        self._decided = asyncio.Event()
        self._channels: set[AmqpChannel] = set()
        self._token: AmqpMessage | None = None
        self._arrival: asyncio.Future[AmqpMessage] = self._loop.create_future()
        self._renewed = 0.0
        self._sending: asyncio.Task[None] | None = None
        self._task = sockets.supervisor.spawn(self._contend_and_hold())
        self._task.add_done_callback(self._clean_up)

    @asynccontextmanager
    async def use(self) -> AsyncIterator["TokenLock"]:
        """Enters once it is held or `lost`. The last user to leave releases it."""
        self._users += 1
        try:
            await self._decided.wait()
            yield self
        finally:
            self._users -= 1
            if not self._users:
                self._lose()
                if not self._renewed:
                    self._task.cancel()
                await self._sockets.wait_on_shutdown(self._task)

    @property
    def is_refused(self) -> bool:
        return self.lost.done() and not self._renewed

    def channel(self) -> AmqpChannel:
        """One that ends with the lock, and hands its messages back before the token goes."""
        if self.lost.done():
            raise BrokerError(f"the lock {self._queue.name!r} was lost")
        self._channels.add(channel := self._socket.channel())
        channel.closed.add_done_callback(lambda _: self._channels.discard(channel))
        return channel

    async def _contend_and_hold(self) -> None:
        if first := await self._contend():
            with suppress(BrokerError):  # The channel has ended, and the token is back already.
                async with first.channel:
                    is_abandoned = first.redelivered and first.body != _RELEASED
                    self._loop.call_later(_TAKEOVER_SECONDS if is_abandoned else 0, self._decided.set)
                    is_still_held = await self._renew(first.channel)
                    self._lose()
                    if self._channels:
                        await asyncio.wait([channel.closed for channel in self._channels])
                    if is_still_held and (self._decided.is_set() or not is_abandoned) and not self._sockets.blocked:
                        await self._mark_released(first.channel)

    async def _contend(self) -> AmqpMessage | None:
        """Only joining the line is retried as a problem. A standby may wait for ever, and is well meanwhile."""
        while True:
            channel = await self._sockets.retry_forever(f"lock {self._queue.name!r}", self._join_line)
            with suppress(BrokerError):
                return await self._wait_for_turn(channel)
            await asyncio.sleep(_REJOIN_SECONDS)

    async def _join_line(self) -> AmqpChannel:
        await self._management.declare(self._queue)
        self._socket = await self._sockets.consuming()
        channel = self._socket.channel()
        channel.on_message, self._token, self._arrival = self._take, None, self._loop.create_future()
        with self._leaving_on_error(channel):
            await channel.consume(self._queue.name, 2)  # the token and its successor
        return channel

    async def _wait_for_turn(self, channel: AmqpChannel) -> AmqpMessage | None:
        with self._leaving_on_error(channel):
            sending = self._send_token()
            if self._wait:
                await channel.wait_for(self._arrival)
            else:
                # The queue has taken a token since it took this consumer, so the active consumer is being sent one.
                either = [sending, self._arrival, channel.ended]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
                await channel.wait_for(self._arrival, _DELIVERY_SECONDS)
                await channel.catch_up()
        if self._arrival.done():
            return self._arrival.result()
        channel.close()
        return None

    @contextmanager
    def _leaving_on_error(self, channel: AmqpChannel) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._renewed = 0
            channel.close()
            raise

    def _take(self, token: AmqpMessage) -> None:
        if self._token:
            token.channel.ack(self._token.tag)
        self.has_peers |= token.body not in (self._own_body, _RELEASED)
        self._token, self._renewed = token, self._loop.time()
        if not self._arrival.done():
            self._arrival.set_result(token)

    async def _renew(self, channel: AmqpChannel) -> bool:
        """Until the last user leaves, or it gives False since no token comes any more.

        A new token shows that this is still the active consumer, and starts the broker's `consumer_timeout` again.
        """
        heartbeat = self._sockets.endpoint.heartbeat or HEARTBEAT_SECONDS
        if self._sending and self._sending.done():
            self._send_token()  # so that the last holder's `_RELEASED` is not left to speak for this one
        while not await channel.wait_for(self.lost, heartbeat * _RENEW_AFTER):
            if self._loop.time() - self._renewed > heartbeat * _LOST_AFTER:
                return False
            if self._sending and self._sending.done():
                self._send_token()
            elif self._token:
                # An alarm stops publishing. This works too, but lets the queue's log grow behind the old token.
                channel.requeue(self._token.tag)
                self._token = None
        return True

    async def _mark_released(self, channel: AmqpChannel) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(SHUTDOWN_SECONDS):
                if self._sending:
                    await self._sending
                self._send_token(_RELEASED)
                while not (self._token and self._token.body == _RELEASED):
                    self._arrival = self._loop.create_future()
                    await channel.wait_for(self._arrival)

    def _send_token(self, body: bytes | None = None) -> asyncio.Task[None]:
        async def send() -> None:
            token = to_queue(self._queue, _PROPERTIES, body or self._own_body)
            if error := (await self._publisher.write([token]))[0]:
                raise error

        if self._sending:
            self._sending.cancel()
        self._sending = self._sockets.supervisor.spawn(self._sockets.retry_forever("", send))
        return self._sending

    def _lose(self) -> None:
        if not self.lost.done():
            self.lost.set_result(None)
        for channel in list(self._channels):
            channel.close()

    def _clean_up(self, _: object) -> None:
        self._lose()
        self._decided.set()
        if self._sending:
            self._sending.cancel()


class SharedTokenLocks(dict[tuple[ServerUrl, str], TokenLock]):
    """By URL and queue. They are the daemon's, or one of two services in a group would wait for the other for ever."""

    def __init__(self, _: Host) -> None:
        super().__init__()

    async def close(self) -> None:
        """Each lock ends with the service that took it."""


class TokenLocks:
    def __init__(
        self, sockets: Sockets, management: Management, publisher: Publisher, layout: Layout, host: Host
    ) -> None:
        self._parts = sockets, management, publisher, stable_id(socket.gethostname(), str(host.data.path))
        self._url = sockets.endpoint.cluster
        self._layout = layout
        self._shared = host.shared(SharedTokenLocks)

    def hold(self, name: str, *, wait: bool = True) -> AbstractAsyncContextManager[TokenLock]:
        """Against every other user, in this process too. Without `wait` it may give one that `is_refused`."""
        return TokenLock(*self._parts, self._layout.lock(name), wait).use()

    def share(self, name: str) -> AbstractAsyncContextManager[TokenLock]:
        """Against other processes only."""
        queue = self._layout.lock(name)
        lock = self._shared.get((self._url, queue.name))
        if lock is None or lock.lost.done():
            lock = self._shared[self._url, queue.name] = TokenLock(*self._parts, queue, wait=True)
        return lock.use()
