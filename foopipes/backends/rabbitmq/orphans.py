"""Messages that the broker took back while this process was working on them.

That follows a lost connection, or a run that outlasts the broker's `consumer_timeout`. Such a run would never be
acknowledged if each redelivery started another.
"""

import math
import time

from foopipes.backends.rabbitmq.channel import Parcel
from foopipes.backends.rabbitmq.messages import fingerprint, has_id

_MOST = 20_000
# Other replicas may get it first, and run out of time too. But with no id, a later message can look the same.
_REMEMBERED_SECONDS = 24 * 3600
_REMEMBERED_WITHOUT_ID_SECONDS = 60


class Orphans:
    def __init__(self) -> None:
        self._by_content: dict[tuple[str, str], list[Parcel]] = {}
        self._until: dict[Parcel, float] = {}
        """When to forget each, which is never while it runs."""

    def add(self, parcel: Parcel) -> None:
        self._by_content.setdefault(_key(parcel), []).append(parcel)
        self._until[parcel] = math.inf
        while len(self._until) > _MOST:
            for oldest in self._by_content.pop(next(iter(self._by_content))):
                del self._until[oldest]

    def finish(self, parcel: Parcel) -> None:
        if parcel in self._until:
            seconds = _REMEMBERED_SECONDS if has_id(parcel) else _REMEMBERED_WITHOUT_ID_SECONDS
            self._until[parcel] = time.monotonic() + seconds
            parcel.properties = parcel.body = b""

    def adopt(self, redelivery: Parcel) -> bool:
        """Says whether it is an orphan's. It is then acknowledged when that is, which may be now."""
        if not self._by_content or (key := _key(redelivery)) not in self._by_content:
            return False
        orphan = self._by_content[key].pop(0)
        if not self._by_content[key]:
            del self._by_content[key]
        remembered_until = self._until.pop(orphan)
        if remembered_until == math.inf:
            orphan.channel, orphan.tag = redelivery.channel, redelivery.tag
        elif time.monotonic() < remembered_until:
            redelivery.channel.acknowledge(redelivery.tag)
        else:
            return False
        return True


def _key(parcel: Parcel) -> tuple[str, str]:
    return parcel.channel.queue, fingerprint(parcel)
