"""Moving and dropping the backlog that a pipeline left behind."""

import asyncio
from contextlib import suppress
from pathlib import Path

from foopipes.backends.rabbitmq import requests
from foopipes.backends.rabbitmq.broker import Broker
from foopipes.backends.rabbitmq.channel import MAX_PREFETCH
from foopipes.backends.rabbitmq.inbox import Inbox
from foopipes.backends.rabbitmq.layout import QueueSpec
from foopipes.backends.rabbitmq.messages import readdressed
from foopipes.backends.rabbitmq.properties import write_properties
from foopipes.backends.rabbitmq.publisher import Publisher

_LULL_SECONDS = 1


async def purge_backlog(broker: Broker, queue: str) -> int:
    async def purge() -> int:
        async with broker.channel() as channel:
            return int((await channel.call(requests.Purge(queue=queue))).message_count)

    return await broker.persist(f"purge the queue {queue!r}", purge) if await broker.inspect(queue) else 0


async def move_backlog(broker: Broker, publisher: Publisher, folder: Path, queue: str, target: QueueSpec) -> int:
    """Each message leaves only once its copy is confirmed."""
    total, moved = await broker.ready_in(queue), 0
    if not total:
        return 0
    inbox = Inbox(broker, folder, min(total, MAX_PREFETCH))
    inbox.listen([queue])
    try:
        while moved < total:
            parcels = []
            with suppress(TimeoutError):
                async with asyncio.timeout(_LULL_SECONDS):
                    parcels = await inbox.take(total - moved)
            if not parcels and not await broker.ready_in(queue) + await inbox.count():
                break
            copies = []
            for parcel in parcels:
                properties = readdressed(parcel)
                copies.append(
                    publisher.to_queue(target, write_properties(properties), parcel.body, properties.message_id)
                )
            await asyncio.gather(*copies)
            for parcel in parcels:
                inbox.acknowledge(parcel)
            moved += len(parcels)
    finally:
        await inbox.close()
    return moved
