"""Moving and dropping the backlog that a pipeline left behind."""

import asyncio
from contextlib import suppress
from functools import partial

from foopipes.backends.rabbitmq.channel import MAX_PREFETCH, AmqpMessage
from foopipes.backends.rabbitmq.client import RabbitClient
from foopipes.backends.rabbitmq.inbox import Inbox
from foopipes.backends.rabbitmq.layout import QueueSpec
from foopipes.backends.rabbitmq.messages import readdressed
from foopipes.backends.rabbitmq.publisher import to_queue

_LULL_SECONDS = 1


async def purge_backlog(client: RabbitClient, queue: str) -> int:
    if await client.management.count(queue) is None:
        return 0
    return await client.sockets.retry_forever(f"purge the queue {queue!r}", partial(client.management.purge, queue))


async def move_backlog(client: RabbitClient, queue: str, target: QueueSpec) -> int:
    """Each message leaves only once its copy is confirmed."""

    async def copy() -> None:
        copies = [to_queue(target, readdressed(message), message.body) for message in messages]
        outcomes = dict(zip(messages, await client.publisher.write(copies), strict=True))
        messages[:] = [message for message, error in outcomes.items() if error]
        for message in outcomes.keys() - messages:
            inbox.ack(message)
        if error := next(filter(None, outcomes.values()), None):
            raise error

    total, moved = await client.management.ready_in(queue), 0
    if not total:
        return 0
    inbox = Inbox(client, min(total, MAX_PREFETCH))
    inbox.listen([queue])
    try:
        while moved < total:
            messages: list[AmqpMessage] = []
            with suppress(TimeoutError):
                async with asyncio.timeout(_LULL_SECONDS):
                    messages = await inbox.take(total - moved)
            if not messages and not await client.management.ready_in(queue) + await inbox.count():
                break
            moved += len(messages)
            await client.sockets.retry_forever(f"move the queue {queue!r}", copy)
    finally:
        await inbox.close()
    return moved
