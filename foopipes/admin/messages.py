"""Publishing messages through the management API."""

import asyncio
from collections.abc import Iterable
from itertools import islice
from typing import Any

from foopipes.admin.reach import failing_on_outage
from foopipes.admin.shapes import PublishQuery, RefusedError
from foopipes.core import clock
from foopipes.core.errors import AwaitError, UnroutedError
from foopipes.core.ids import new_id
from foopipes.core.item import Item
from foopipes.core.message import Message
from foopipes.core.queue import QueueService
from foopipes.core.suggest import did_you_mean
from foopipes.runtime.control import Control

_AT_ONCE = 2000


def queue_service(engine: Control, name: str, *, awaited: bool = False) -> QueueService:
    """Finds the service to publish on. Raises `RefusedError` if a message would be lost there."""
    definition = engine.project.services.get(name)
    if not (definition and isinstance(definition.service, QueueService)):
        raise RefusedError(404, f"there is no queue service {name!r}")
    if not (definition.service.durable or engine.is_open or awaited):
        raise RefusedError(409, f"the queue {name!r} is kept in memory, and no daemon is running to take a message")
    return definition.service


async def publish(engine: Control, topic: str, bodies: Iterable[Any], options: PublishQuery) -> int:
    """Returns the number of messages once they are durable. If an awaited one fails, the rest are still sent."""
    service = queue_service(engine, options.service, awaited=options.wait)
    subscribers = engine.subscribers(service, topic)
    if options.wait and service.is_stream:
        raise RefusedError(409, f"a message on {service.name!r} cannot be awaited, as that service only carries it")
    if not subscribers and (options.wait or (options.mandatory and not service.has_other_clients)):
        raise _unrouted(engine, topic, service)
    if options.wait and not service.has_other_clients and (paused := [s for s in subscribers if engine.is_paused(s)]):
        raise RefusedError(409, f"the message cannot be awaited while the pipeline {paused[0]!r} is paused")

    def send(body: Any) -> asyncio.Future[None]:
        message = Message(new_id(), topic, Item(body), clock.now())
        return engine.publish(message, service, options.defer, mandatory=options.mandatory, wait=options.wait)

    count, failure, remaining = 0, None, iter(bodies)
    async with failing_on_outage(lambda: engine.queue_problem(service)):
        try:
            while batch := list(map(send, islice(remaining, _AT_ONCE))):
                count += len(batch)
                for result in await asyncio.gather(*batch, return_exceptions=True):
                    if isinstance(result, AwaitError):
                        failure = failure or result
                    elif result is not None:
                        raise result
        except UnroutedError:
            raise _unrouted(engine, topic, service) from None
    if failure:
        raise RefusedError(424, str(failure))
    return count


def _unrouted(engine: Control, topic: str, service: QueueService) -> RefusedError:
    known = (topic for pipeline in engine.project.enabled for topic in pipeline.topics(service))
    return RefusedError(404, f"no pipeline subscribes to the topic {topic!r}{did_you_mean(topic, known)}")
