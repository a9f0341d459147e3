"""What the parts of the service use to reach the broker."""

import asyncio

from foopipes.api import Host
from foopipes.backends.rabbitmq.endpoint import AmqpEndpoint
from foopipes.backends.rabbitmq.layout import Layout
from foopipes.backends.rabbitmq.locks import TokenLocks
from foopipes.backends.rabbitmq.management import Management
from foopipes.backends.rabbitmq.publisher import Publisher
from foopipes.backends.rabbitmq.sockets import Sockets


class RabbitClient:
    def __init__(self, endpoint: AmqpEndpoint, layout: Layout, host: Host) -> None:
        self.layout = layout
        self.data = host.data
        self.sockets = Sockets(endpoint)
        self.sockets.bound = not layout.declare
        self.supervisor = self.sockets.supervisor
        self.management = Management(self.sockets)
        self.publisher = Publisher(self.sockets, self.management, layout)
        self.locks = TokenLocks(self.sockets, self.management, self.publisher, layout, host)

    async def close(self) -> None:
        try:
            await self.management.stop()
        finally:
            await asyncio.gather(self.supervisor.close(), self.publisher.close(), self.management.close())
