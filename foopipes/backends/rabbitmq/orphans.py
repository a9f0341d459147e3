"""Messages that the broker took back while this process was working on them.

That follows a lost connection, or a run that outlasts the broker's `consumer_timeout`. Such a run would never be
acknowledged if each redelivery started another.
"""

import math
import time
from collections.abc import Hashable

from foopipes.backends.rabbitmq.channel import AmqpMessage
from foopipes.backends.rabbitmq.messages import fingerprint, identity

_MOST = 20_000
# Other replicas may get it first, and run out of time too. But with no id, a later message can look the same.
_REMEMBERED_SECONDS = 24 * 3600
_REMEMBERED_WITHOUT_ID_SECONDS = 60


class Orphans:
    def __init__(self) -> None:
        self._by_content: dict[Hashable, list[AmqpMessage]] = {}
        self._until: dict[AmqpMessage, float] = {}
        """When to forget each, which is never while it runs."""

    def add(self, message: AmqpMessage) -> None:
        self._by_content.setdefault(_key(message), []).append(message)
        self._until[message] = math.inf
        while len(self._until) > _MOST:
            for oldest in self._by_content.pop(next(iter(self._by_content))):
                del self._until[oldest]

    def finish(self, message: AmqpMessage) -> None:
        if message in self._until:
            has_id = identity(message.properties)[0]
            seconds = _REMEMBERED_SECONDS if has_id else _REMEMBERED_WITHOUT_ID_SECONDS
            self._until[message] = time.monotonic() + seconds
            message.properties = message.body = b""

    def forget(self, message: AmqpMessage) -> None:
        """For a message whose run was given up, so that its redelivery runs."""
        if self._until.pop(message, None):
            self._by_content[key := _key(message)].remove(message)
            if not self._by_content[key]:
                del self._by_content[key]

    def adopt(self, redelivery: AmqpMessage) -> bool:
        """True if it repeats an orphan. It then does not run, and is acknowledged once the orphan is finished."""
        if not self._by_content or (key := _key(redelivery)) not in self._by_content:
            return False
        orphan = self._by_content[key].pop(0)
        if not self._by_content[key]:
            del self._by_content[key]
        remembered_until = self._until.pop(orphan)
        if remembered_until == math.inf:
            orphan.channel, orphan.tag = redelivery.channel, redelivery.tag
        elif time.monotonic() < remembered_until:
            redelivery.channel.ack(redelivery.tag)
        else:
            return False
        return True


def _key(message: AmqpMessage) -> Hashable:
    return message.channel.queue, fingerprint(message), identity(message.properties)
